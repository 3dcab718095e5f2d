"""The exceptions that tensorwire raises."""

from collections.abc import Mapping
from enum import Enum, IntEnum
from types import MappingProxyType


class DecodeError(ValueError):
    """Bytes that are not a valid message, or a tensor that cannot become an array."""

    __module__ = "tensorwire"


class EncodeError(ValueError):
    """A value that the format cannot carry unchanged."""

    __module__ = "tensorwire"


class StatusCode(IntEnum):
    """gRPC's status codes."""

    __module__ = "tensorwire"

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16

    def __eq__(self, other: object) -> bool:
        """A code also equals grpcio's, so that `except` blocks written for that keep working."""
        if isinstance(other, Enum) and type(other).__module__ in ("grpc", "tensorwire.grpc"):
            return self.name == other.name
        return int.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return int.__hash__(self)


class RpcError(Exception):
    """A call that failed. A handler raises it to choose the code and the text that its caller sees.

    `code` may be a `StatusCode`, its number or name, or a `grpc.StatusCode`.
    """

    __module__ = "tensorwire"

    metadata: Mapping[str, str | bytes] = MappingProxyType({})
    """In a client: the headers and trailers that came with the failure."""

    _callee: str | None = None
    """The model, if `Server.predict` raised it."""

    def __init__(self, code: int | str | Enum, message: str = "") -> None:
        name = code.name if isinstance(code, Enum) else code
        if isinstance(name, str) and name.upper() not in StatusCode.__members__:
            raise ValueError(f"{name!r} is not a status code; the codes are {', '.join(StatusCode.__members__)}")
        self.code = StatusCode[name.upper()] if isinstance(name, str) else StatusCode(name)
        if self.code == StatusCode.OK:
            raise ValueError("OK is not the code of an error")
        self.message = str(message)
        super().__init__(self.code, self.message)

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"
