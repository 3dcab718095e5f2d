"""What becomes of an exception from a handler."""

import logging

from .._errors import RpcError, StatusCode
from .._native.rpc import Batch
from .model import Model
from .regrouping import Regrouped

logger = logging.getLogger("tensorwire")

_FAILED = "the handler failed; the server's log has the details"


def fail(batch: Batch, model: Model, error: BaseException) -> None:
    if isinstance(error, RpcError):
        batch.fail(error.code, error.message.encode(errors="backslashreplace").decode())
    elif not isinstance(error, Regrouped) and batch.fail(StatusCode.INTERNAL, _FAILED):
        logger.error("the handler of model %a failed", model.name, exc_info=error)
