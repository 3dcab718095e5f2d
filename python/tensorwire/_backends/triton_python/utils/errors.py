"""The errors that a model raises, and those that it puts in a response."""

from enum import IntEnum

from ...._errors import StatusCode


class TritonModelException(Exception):
    """Fails the load, or all requests of an `execute`."""


class ErrorCode(IntEnum):
    """Each has the number of its gRPC status."""

    UNKNOWN = StatusCode.UNKNOWN
    INTERNAL = StatusCode.INTERNAL
    NOT_FOUND = StatusCode.NOT_FOUND
    INVALID_ARG = StatusCode.INVALID_ARGUMENT
    UNAVAILABLE = StatusCode.UNAVAILABLE
    UNSUPPORTED = StatusCode.UNIMPLEMENTED
    ALREADY_EXISTS = StatusCode.ALREADY_EXISTS
    CANCELLED = StatusCode.CANCELLED


class TritonError:
    """Fails one request."""

    UNKNOWN = ErrorCode.UNKNOWN
    INTERNAL = ErrorCode.INTERNAL
    NOT_FOUND = ErrorCode.NOT_FOUND
    INVALID_ARG = ErrorCode.INVALID_ARG
    UNAVAILABLE = ErrorCode.UNAVAILABLE
    UNSUPPORTED = ErrorCode.UNSUPPORTED
    ALREADY_EXISTS = ErrorCode.ALREADY_EXISTS
    CANCELLED = ErrorCode.CANCELLED

    def __init__(self, message: str | bytes, code: ErrorCode = INTERNAL) -> None:
        self._message = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
        self._code = ErrorCode(code)

    def message(self) -> str:
        return self._message

    def code(self) -> ErrorCode:
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, {self._code.name})"


def not_offered(name: str) -> str:
    return f"tensorwire's triton_python_backend_utils does not offer {name}"
