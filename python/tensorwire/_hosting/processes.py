"""Runs a handler in child processes, for one that holds the GIL.

Only the handler moves. The port, the queue, batching and the metrics stay in the parent, so the
calls of one connection spread over all children, and a child's death loses no count.
"""

import asyncio
import atexit
import contextlib
import logging
import multiprocessing
import pickle
import queue
import signal
import threading
import traceback
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from .._arrays import as_array
from .._errors import RpcError, StatusCode
from .._rpc.call import Call
from .._rpc.model import is_async, wants_call
from .loaded import Loaded

logger = logging.getLogger("tensorwire")

_WAIT_FOR_CHILD_SECONDS = 60
_MAX_RESTART_PAUSE_SECONDS = 30


class HandlerFailed(Exception):
    """Holds the traceback from a child."""


def load_in_processes(load: Callable[[], Loaded], count: int) -> Loaded:
    """Call `load`, which must pickle, in `count` children. They end when the handler is dropped."""
    pool = _Pool(load)
    try:
        description, takes_call = pool.start(count)
    except BaseException:
        pool.close()
        raise

    def with_call(inputs: dict[str, Any], call: Call) -> Mapping[str, Any]:
        return pool.call(inputs, call)

    handler = with_call if takes_call else lambda inputs: pool.call(inputs)
    weakref.finalize(handler, pool.close)
    return description._replace(handler=handler)


class _Child(NamedTuple):
    process: BaseProcess
    connection: Connection


class _Pool:
    def __init__(self, load: Callable[[], Loaded]) -> None:
        self._load = load
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self._processes: set[BaseProcess] = set()
        self._closed = threading.Event()

    def start(self, count: int) -> tuple[Loaded, bool]:
        children = [self._spawn() for _ in range(count)]
        # After multiprocessing's own exit hook is in place, so that this one runs before it waits for them.
        atexit.register(self.close)
        descriptions = [self._await_ready(child) for child in children]
        for child in children:
            threading.Thread(target=self._keep_alive, args=[child], name="tensorwire supervisor", daemon=True).start()
        return descriptions[0]

    def _spawn(self) -> _Child:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=_serve, args=(self._load, theirs), name="tensorwire worker")
            process.start()
        self._processes.add(process)
        return _Child(process, ours)

    def _await_ready(self, child: _Child) -> tuple[Loaded, bool]:
        try:
            description: tuple[Loaded, bool] = _unwrap(child.connection.recv_bytes())
        except (EOFError, OSError):
            raise ChildProcessError("a worker process died while it loaded the model") from None
        self._idle.put(child.connection)
        return description

    def _keep_alive(self, child: _Child) -> None:
        pause = 0.0
        while True:
            child.process.join()
            self._processes.discard(child.process)
            if self._closed.wait(pause):
                return
            logger.error(
                "worker process %s ended with status %s; starting another", child.process.pid, child.process.exitcode
            )
            try:
                child = self._spawn()
                if self._closed.is_set():
                    child.process.kill()
                self._await_ready(child)
                pause = 0.0
            except Exception as error:
                pause = min(2 * pause + 0.5, _MAX_RESTART_PAUSE_SECONDS)
                logger.error("the new worker process failed to start: %a", str(error))

    def call(self, *arguments: object) -> Mapping[str, Any]:
        message = pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL)
        while True:
            try:
                connection = self._idle.get(timeout=_WAIT_FOR_CHILD_SECONDS)
            except queue.Empty:
                raise RpcError(StatusCode.UNAVAILABLE, "no worker process is running") from None
            try:
                connection.send_bytes(message)
                break
            except OSError:  # It died while idle, so another can take the call.
                connection.close()
        try:
            reply = connection.recv_bytes()
        except (EOFError, OSError):
            connection.close()
            raise ChildProcessError("the worker process died during the call") from None
        self._idle.put(connection)
        outputs: Mapping[str, Any] = _unwrap(reply)
        return outputs

    def close(self) -> None:
        self._closed.set()
        atexit.unregister(self.close)
        for process in list(self._processes):
            process.kill()


def _unwrap(message: bytes) -> Any:
    value = pickle.loads(message)
    if isinstance(value, Exception):
        raise value
    return value


def _serve(load: Callable[[], Loaded], parent: Connection) -> None:
    # A terminal or a service manager signals the whole group, but draining is the parent's job.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError), asyncio.Runner() as runner:
        try:
            loaded = load()
        except Exception as error:
            is_plain = isinstance(error, ImportError | OSError | ValueError)
            return parent.send(ValueError(str(error) if is_plain else traceback.format_exc()))
        handler: Any = loaded.handler
        parent.send((loaded._replace(handler=dict), wants_call(handler)))
        run = (lambda *arguments: runner.run(handler(*arguments))) if is_async(handler) else handler
        while True:
            parent.send_bytes(_answer(run, pickle.loads(parent.recv_bytes())))


def _answer(handler: Callable[..., Mapping[str, Any]], arguments: tuple[object, ...]) -> bytes:
    try:
        outputs = {name: as_array(value) for name, value in handler(*arguments).items()}
        return pickle.dumps(outputs, pickle.HIGHEST_PROTOCOL)
    except RpcError as error:
        return pickle.dumps(RpcError(error.code, error.message))
    except Exception:
        return pickle.dumps(HandlerFailed(traceback.format_exc()))
