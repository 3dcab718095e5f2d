"""Checks of the options that the server and the clients share."""

import operator
import re

# Longer than any real wait, and short enough for every clock that it is added to.
_MAX_SECONDS = 10**9


def natural(option: str, value: int, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{option} must be an integer, not {value!r}")
    if not least <= value < 2**63:
        raise ValueError(f"{option} must be at least {least} and below 2**63, not {value}")
    return operator.index(value)


def positive(option: str, value: int) -> int:
    return natural(option, value, least=1)


def port(value: int) -> None:
    if not 0 <= value <= 65535:
        raise ValueError(f"a port is a number from 0 to 65535, not {value}")


def seconds(option: str, value: float) -> float:
    if not value >= 0:
        raise ValueError(f"{option} must be a number of seconds, zero or more, not {value}")
    return min(float(value), _MAX_SECONDS)


def token(value: str) -> str:
    """A token read from a file ends in a newline, which no header could carry."""
    if not re.fullmatch(r"[!-~]+", value := value.strip()):
        raise ValueError("a token must be printable ASCII without spaces, and cannot be empty")
    return value
