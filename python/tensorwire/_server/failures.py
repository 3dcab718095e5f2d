"""What becomes of an exception from a handler."""

import logging

from .._errors import RpcError, StatusCode
from .._native.rpc import Batch, ControlReply

logger = logging.getLogger("tensorwire")

_FAILED = "the handler failed; the server's log has the details"


def fail(batch: Batch | ControlReply, subject: str, error: BaseException) -> None:
    if isinstance(error, RpcError):
        batch.fail(error.code, encodable(error.message))
    elif batch.fail(StatusCode.INTERNAL, _FAILED):
        logger.error("the handler of %s failed", subject, exc_info=error)


def encodable(text: str) -> str:
    """Escapes the surrogates that a file's name may hold, which native code would refuse."""
    return text.encode(errors="backslashreplace").decode()
