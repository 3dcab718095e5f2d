"""Status codes and errors."""

import enum
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from ._grpcio import loaded


class StatusCode(enum.Enum):
    """The outcome of a call. A code equals grpcio's of the same name."""

    OK = (0, "ok")
    CANCELLED = (1, "cancelled")
    UNKNOWN = (2, "unknown")
    INVALID_ARGUMENT = (3, "invalid argument")
    DEADLINE_EXCEEDED = (4, "deadline exceeded")
    NOT_FOUND = (5, "not found")
    ALREADY_EXISTS = (6, "already exists")
    PERMISSION_DENIED = (7, "permission denied")
    RESOURCE_EXHAUSTED = (8, "resource exhausted")
    FAILED_PRECONDITION = (9, "failed precondition")
    ABORTED = (10, "aborted")
    OUT_OF_RANGE = (11, "out of range")
    UNIMPLEMENTED = (12, "unimplemented")
    INTERNAL = (13, "internal")
    UNAVAILABLE = (14, "unavailable")
    DATA_LOSS = (15, "data loss")
    UNAUTHENTICATED = (16, "unauthenticated")

    def __eq__(self, other: object) -> bool:
        return self.value == other.value if isinstance(other, enum.Enum) and other.name == self.name else NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)


class RpcError(Exception):
    """A call that failed. One that a channel raises has the methods of a `Call`."""


# If grpcio came first, `is` and `except` work in both directions.
if not TYPE_CHECKING:
    StatusCode, RpcError = loaded("StatusCode") or StatusCode, loaded("RpcError") or RpcError

CODES = list(StatusCode)
"""By number."""


def number_of(code: object) -> int:
    """Anything but a status code, be it ours or grpcio's, is UNKNOWN."""
    name = code.name if isinstance(code, enum.Enum) else ""
    return StatusCode.__members__.get(name, StatusCode.UNKNOWN).value[0]


@runtime_checkable
class Status(Protocol):
    """What `abort_with_status` takes."""

    code: StatusCode
    details: str
    trailing_metadata: Any


class Compression(enum.IntEnum):
    NoCompression = 0
    Deflate = 1
    Gzip = 2


class FutureTimeoutError(Exception):
    """The wait ended before the call did."""


class FutureCancelledError(Exception):
    """The call was cancelled, so it has no result."""


class BaseError(Exception):
    """The base of the errors of `aio` that are no call's status."""


class AbortError(BaseError):
    """Raised by `abort` in an async method."""


class UsageError(BaseError):
    """A method was called when it cannot work."""


BaseError.__module__ = AbortError.__module__ = UsageError.__module__ = "tensorwire.grpc.aio"


class _EndOfStream:
    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return other is self or other is end_of_stream()

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "<grpc.aio.EOF>"


_EOF = _EndOfStream()


def end_of_stream() -> Any:
    """`aio.EOF`. Programs compare it by identity, so it is grpcio's whenever that is loaded."""
    theirs = loaded("EOF", "grpc.aio")
    return _EOF if theirs is None else theirs
