"""How an exception crosses from one process to another."""

import copy
import sys
import traceback
from types import TracebackType

from ..._errors import RpcError
from ..failures import RemoteTraceback, status_in

Failure = tuple[Exception, str]
"""A copy that the other process can open without importing the user's code, and the traceback, if that says more."""

_NOT_THE_USERS = sys.stdlib_module_names | {"tensorwire"}


def pack_failure(error: BaseException) -> Failure:
    kind, plain = type(error), error
    if status := status_in(error):
        plain = RpcError(status.code, status.message)
        plain._callee = status._callee
    elif (
        kind.__module__ not in ("builtins", "tensorwire")
        or not all(isinstance(argument, str | bytes | int) for argument in error.args)
        or vars(error)
    ):
        plain = RuntimeError(f"{kind.__name__}: {_text_of(error)}")
    # These would end a generator, a task or the program.
    if not isinstance(plain, Exception) or isinstance(plain, StopIteration | StopAsyncIteration):
        plain = RuntimeError(repr(error))
    frames = _from_users_code(error.__traceback__)
    if not frames and isinstance(error, RpcError | TypeError | ValueError):  # One of our own refusals.
        return plain, ""
    return plain, "".join(traceback.format_exception(kind, error, frames or error.__traceback__))


def unpack_failure(failure: Failure) -> Exception:
    # A copy: raising one that the caller's locals hold makes a cycle, which keeps the call's arrays alive.
    error, trace = copy.copy(failure[0]), failure[1]
    if trace:
        error.add_note(RemoteTraceback(f"In the other process:\n{trace.rstrip()}"))
    return error


def _from_users_code(frames: TracebackType | None) -> TracebackType | None:
    while frames and str(frames.tb_frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_USERS:
        frames = frames.tb_next
    return frames


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"
