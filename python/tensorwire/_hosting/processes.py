"""Runs a handler in worker processes, for one that holds the GIL.

Only the handler moves. The port, the queue, batching and the metrics stay in the parent, so the
calls of one connection spread over all workers, and a worker's death loses no count.
"""

import atexit
import contextlib
import functools
import logging
import multiprocessing.util  # Its exit hook waits for the workers, so it must be registered before ours ends them.
import queue
import socket
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from multiprocessing.process import BaseProcess
from typing import Any

from .._errors import RpcError, StatusCode
from .._server.call import Call
from .._server.model import Described, Handler, Outputs
from . import worker
from .channel import Channel, Job, Ready
from .layout import ModelFiles
from .provenance import Provenance
from .remote_call import PackedCall, Question, answer
from .runtime import NEEDS_CALL, Arrays
from .snapshot import Snapshot

logger = logging.getLogger("tensorwire")

_WAIT_FOR_WORKER_SECONDS = 60
_MAX_RESTART_PAUSE_SECONDS = 30
_CLEAN_UP_SECONDS = 3


def load_in_processes(load: Callable[[Any], Handler], source: ModelFiles | str, count: int) -> Handler:
    """Call `load`, which must pickle, on `source` in `count` workers. They end when the handler is dropped."""
    snapshot = Snapshot(source) if isinstance(source, ModelFiles) else None
    load_source = functools.partial(load, snapshot.files if snapshot else source)
    pool = _Pool(Job(load_source, not snapshot, logging.root.level), snapshot)
    try:
        ready = pool.start(count)
    except BaseException:
        pool.close()
        raise
    return (_Streaming if ready.is_streaming else _Unary)(pool, ready)


class _Remote(Described):
    def __init__(self, pool: "_Pool", ready: Ready) -> None:
        vars(self).update(vars(ready.described))
        self._pool = pool
        if ready.wants_call:
            self.__signature__ = NEEDS_CALL
        weakref.finalize(self, pool.close)


class _Unary(_Remote):
    def __call__(self, inputs: Arrays, call: Call | None = None) -> Outputs:
        with self._pool.begin(inputs, call) as channel:
            reply: Outputs | BaseException = _next_reply(channel, call)
        if isinstance(reply, BaseException):
            raise reply
        return reply


class _Streaming(_Remote):
    def __call__(self, inputs: Arrays, call: Call | None = None) -> Iterator[Outputs]:
        with self._pool.begin(inputs, call) as channel:
            while isinstance(reply := _next_reply(channel, call), dict):
                try:
                    yield reply
                except GeneratorExit:
                    channel.send(False)
                else:
                    channel.send(True)
        if reply is not None:
            raise reply


def _next_reply(channel: Channel, call: Call | None) -> Any:
    while isinstance(message := channel.receive(), Question) and call:
        channel.send(answer(call, message))
    return message


class _Pool:
    def __init__(self, job: Job, snapshot: Snapshot | None) -> None:
        self._job, self._snapshot, self._provenance = job, snapshot, Provenance()
        self._idle: queue.SimpleQueue[Channel] = queue.SimpleQueue()
        self._processes: dict[Channel, BaseProcess] = {}
        self._changed, self._closed = threading.Condition(), threading.Event()
        atexit.register(self.close)

    def start(self, count: int) -> Ready:
        starts = [Future[Ready]() for _ in range(count)]
        for start in starts:
            threading.Thread(target=self._keep_alive, args=[start], name="tensorwire supervisor", daemon=True).start()
        first, *_ = [start.result() for start in starts]
        return first

    def _keep_alive(self, start: Future[Ready]) -> None:
        """Linux ends a worker when the thread that started it ends, so this one outlasts its workers."""
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                with self._worker() as (process, ready):
                    if not start.done():
                        start.set_result(ready)
            except Exception as error:
                if not start.done():
                    return start.set_exception(error)
                pause = min(2 * pause + 0.5, _MAX_RESTART_PAUSE_SECONDS)
                if not self._closed.is_set():
                    logger.error("the new worker process failed to start: %a", str(error))
                continue
            pause = 0.0
            if not self._closed.is_set():
                logger.error("worker process %s ended with status %s; starting another", process.pid, process.exitcode)

    @contextlib.contextmanager
    def _worker(self) -> Iterator[tuple[BaseProcess, Ready]]:
        """Start a worker and put it to work. Leaving the block waits until it has ended."""
        ours, theirs = socket.socketpair()
        channel = Channel(ours, self._provenance.modules)
        process = multiprocessing.get_context("spawn").Process(target=worker.main, args=[theirs], name="tensorwire")
        with theirs, self._changed:
            if self._closed.is_set():
                raise ChildProcessError("the model has been unloaded")
            process.start()
            self._processes[channel] = process

        def watch() -> None:
            process.join()
            channel.cut()

        watcher = threading.Thread(target=watch, name="tensorwire supervisor", daemon=True)
        watcher.start()
        try:
            ready = self._admit(channel)
            self._idle.put(channel)
            yield process, ready
        except BaseException:
            process.kill()
            raise
        finally:
            watcher.join()
            with self._changed:
                del self._processes[channel]
                self._changed.notify_all()

    def _admit(self, channel: Channel) -> Ready:
        try:
            channel.send(self._job)
            ready: Ready | Exception = channel.receive()
        except EOFError:
            raise ChildProcessError("a worker process died while it loaded the model") from None
        if isinstance(ready, Exception):
            raise ready
        with self._changed:
            self._provenance.digests = ready.provenance.digests | self._provenance.digests
        if changed := ready.provenance.differences(self._provenance):
            raise ValueError(f"{changed[0]} has changed since this version was loaded; put it back, or restart")
        return ready

    @contextlib.contextmanager
    def begin(self, inputs: Arrays, call: Call | None) -> Iterator[Channel]:
        """Send the call to an idle worker, which is held until the block ends."""
        while True:
            try:
                channel = self._idle.get(timeout=_WAIT_FOR_WORKER_SECONDS)
            except queue.Empty:
                raise RpcError(StatusCode.UNAVAILABLE, "no worker process is running") from None
            with contextlib.suppress(EOFError):  # It died while idle, so another can take the call.
                channel.send((inputs, call and PackedCall.of(call)))
                break
        try:
            yield channel
        except EOFError:
            raise ChildProcessError("the worker process died during the call") from None
        except BaseException:
            channel.cut()  # The worker is in the middle of an exchange; it ends, and is replaced.
            raise
        self._idle.put(channel)

    def close(self) -> None:
        """An idle worker gets a moment for its exit hooks, which end the processes that its handler has started."""
        atexit.unregister(self.close)
        with self._changed:
            self._closed.set()
            idle = set()
            with contextlib.suppress(queue.Empty):
                while True:
                    idle.add(channel := self._idle.get_nowait())
                    channel.cut()
            self._changed.wait_for(lambda: idle.isdisjoint(self._processes), _CLEAN_UP_SECONDS)
            for process in self._processes.values():
                process.kill()
        if self._snapshot:
            self._snapshot.remove()
