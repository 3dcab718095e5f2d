"""A worker process: loads a handler, and answers the calls that its parent sends."""

import asyncio
import contextlib
import ctypes
import inspect
import multiprocessing
import os
import signal
import socket
import sys
import threading
import traceback
from typing import Any

from ..._arrays import as_array
from ..._errors import RpcError
from ..._tables import entries_of
from ..declarations import describe_handler
from ..handlers import is_streaming, wants_call, with_call
from ..signals import caught
from . import logs
from .channel import Channel, HandlerFailed, Job, Ready
from .remote_call import Question
from .user_files import user_modules

_PR_SET_PDEATHSIG = 1


def main(end: socket.socket) -> None:
    _die_with_parent()
    end.set_inheritable(False)
    parent = Channel(end)
    # A terminal or a service manager signals the whole group, but draining is the parent's job. The signals are
    # caught, not ignored, since every program that a handler starts would ignore them too.
    with caught(signal.SIGINT, lambda *_: None), caught(signal.SIGTERM, lambda *_: None):
        with contextlib.suppress(EOFError), asyncio.Runner() as runner:
            handler = _load(parent)
            streams = is_streaming(handler)
            while True:
                _answer(handler, streams, parent, runner)
        # Before Python 3.13, multiprocessing waits for the workers of an executor before this tells them to end.
        threading._shutdown()  # type: ignore[attr-defined]


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    if sys.platform == "linux":
        # The kernel needs no GIL for this, which a busy handler may never give up.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent.pid:
            os._exit(1)
        return

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, name="tensorwire parent", daemon=True).start()


def _load(parent: Channel) -> Any:
    job: Job = parent.receive()
    logs.configure(job.log_level)
    try:
        handler = job.load()
        described = describe_handler(handler)
    except Exception as error:
        is_plain = isinstance(error, ImportError | OSError | ValueError)
        parent.send(ValueError(str(error) if is_plain else traceback.format_exc()))
        return None
    declarations = {
        "signatures": described.signatures,
        "platform": described.platform,
        "batch_by": described.batch_by,
        "class_labels": dict(described.class_labels),
    }
    parent.send(Ready(declarations, wants_call(handler), is_streaming(handler), user_modules()))
    return with_call(handler) if wants_call(handler) else handler


def _answer(handler: Any, streams: bool, parent: Channel, runner: asyncio.Runner) -> None:
    """Send the outputs, or an exception. A stream ends with None, and after each item is told whether to go on."""
    inputs, packed = parent.receive()
    # A handler may hand its Call to other threads, which may keep it.
    lock, has_ended = threading.Lock(), False

    def ask(message: Question | dict[str, Any]) -> Any:
        with lock:
            if has_ended:
                return None
            parent.send(message)
            return parent.receive()

    last: object = None
    try:
        result = handler(inputs) if packed is None else handler(inputs, packed.unpack(ask))
        if streams:
            with contextlib.closing(_blocking(result, runner) if inspect.isasyncgen(result) else result) as items:
                for outputs in items:
                    if not ask(_arrays(outputs)):
                        break
        else:
            last = _arrays(runner.run(result) if inspect.iscoroutine(result) else result)
    except RpcError as error:
        last = RpcError(error.code, error.message)
    except Exception:
        last = HandlerFailed(traceback.format_exc())
    with lock:
        has_ended = True
        parent.send(last)


def _blocking(items: Any, runner: asyncio.Runner) -> Any:
    async def wait(step: Any) -> Any:
        return await step

    end = object()
    try:
        while (item := runner.run(wait(anext(items, end)))) is not end:
            yield item
    finally:
        runner.run(wait(items.aclose()))


def _arrays(outputs: object) -> dict[str, Any]:
    return {name: as_array(value) for name, value in entries_of(outputs, "output").items()}
