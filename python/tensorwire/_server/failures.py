"""What becomes of an exception from a handler."""

import logging

from .._errors import RpcError, StatusCode
from .._native.rpc import Batch, ControlReply

logger = logging.getLogger("tensorwire")

_FAILED = "the handler failed; the server's log has the details"

# These are as true of a call as of the inner call that it made. Any other would mislead: NOT_FOUND would say that the
# outer model is missing, and PERMISSION_DENIED that credentials are wrong which the inner model never saw.
_PASSED_ON = frozenset(
    [
        StatusCode.CANCELLED,
        StatusCode.DEADLINE_EXCEEDED,
        StatusCode.INTERNAL,
        StatusCode.INVALID_ARGUMENT,
        StatusCode.OUT_OF_RANGE,
        StatusCode.RESOURCE_EXHAUSTED,
        StatusCode.UNAVAILABLE,
    ]
)
_INNER = "in the call to model "


class RemoteTraceback(str):
    """Of an exception from another process. It is a note and not the cause, so that it is printed last."""


def fail(batch: Batch, subject: str, error: BaseException) -> None:
    cause, message = status_in(error), _FAILED
    if cause and cause._callee is None:
        batch.fail(cause.code, encodable(cause.message), error)
        return
    if cause:
        # Only the innermost model is named, so that the reason survives any depth.
        where = "" if cause.message.startswith(_INNER) else f"{_INNER}{cause._callee!r}: "
        if cause.code in _PASSED_ON:
            batch.fail(cause.code, encodable(where + cause.message), error)
            return
        message = f"{where}{cause}"
    # There is none if the callers are to run again, or have been told already by an `error` that has their ids.
    suffix = "" if (request_id := batch.request_id) is None else f" (request id {request_id!a})"
    if batch.fail(StatusCode.INTERNAL, encodable(message) + suffix, error):
        logger.error("the handler of %s failed%s", subject, suffix, exc_info=remote_info(error) or error)


def remote_info(error: BaseException) -> tuple[type[BaseException], BaseException, None] | None:
    """The `exc_info` of an error that has brought its traceback. The frames in this process only carried it."""
    is_remote = any(isinstance(note, RemoteTraceback) for note in getattr(error, "__notes__", ()))
    return (type(error), error, None) if is_remote else None


def status_in(error: BaseException) -> RpcError | None:
    """An `asyncio.TaskGroup` raises a group, even for one failure."""
    if isinstance(error, BaseExceptionGroup):
        causes = [status_in(member) for member in error.exceptions]
        return causes[0] if all(causes) else None
    return error if isinstance(error, RpcError) else None


def fail_control_call(reply: ControlReply, method: str, error: BaseException) -> None:
    if isinstance(error, RpcError):
        reply.fail(error.code, encodable(error.message))
    else:
        reply.fail(StatusCode.INTERNAL, _FAILED)
        logger.error("the handler of control call %s failed", method, exc_info=error)


def encodable(text: str) -> str:
    """Escapes the surrogates that a file's name may hold, which native code would refuse."""
    return text.encode(errors="backslashreplace").decode()
