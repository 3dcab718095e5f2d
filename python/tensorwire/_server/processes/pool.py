"""A pool of worker processes, and the supervisor threads that restart them."""

import atexit
import contextlib
import logging
import multiprocessing.util  # Its exit hook waits for the workers, so it must be registered before ours ends them.
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from multiprocessing.process import BaseProcess
from pathlib import Path

from ..._errors import RpcError, StatusCode
from ..._native.rpc import Health
from ..file_stamps import Stamps, stamps
from ..handlers import Handler
from . import worker
from .channel import Channel, Job, Ready
from .user_files import files_near

logger = logging.getLogger("tensorwire")

_WAIT_FOR_RESTART_SECONDS = 60
_MAX_RESTART_PAUSE_SECONDS = 30
_EXIT_HOOK_SECONDS = 3
_NO_WORKER = "no worker process is running; the server's log says why"


class Pool:
    """Each of its workers calls `load`, which must pickle, and then runs the handler that this returns.

    `files` lists what `load` reads, as far as that is known. If one of those, or of the user's own files, has changed
    when a worker is restarted, all the others are restarted too, so that they all give the same answers.
    """

    def __init__(self, load: Callable[[], Handler], files: Callable[[], Iterable[Path]]) -> None:
        self.health = Health()
        self._job, self._files = Job(load, logging.root.level), files
        self._stamps: Stamps = {}
        self._processes: dict[Channel, BaseProcess] = {}
        self._serving: set[Channel] = set()
        """The workers that have loaded the handler, and have neither died nor been retired."""
        self._idle: deque[Channel] = deque()
        self._waiters: deque[object] = deque()
        self._fail_calls_at = 0.0
        """While no worker is serving, calls wait for a restart until this time."""
        self._changed, self._closed = threading.Condition(), threading.Event()

    def start(self, count: int) -> Ready:
        """Return once all have loaded the handler, or raise the first failure."""
        atexit.register(self.close)
        starts = [Future[Ready]() for _ in range(count)]
        for start in starts:
            threading.Thread(target=self._supervise, args=[start], name="tensorwire supervisor", daemon=True).start()
        first, *_ = [start.result() for start in starts]
        self._stamps = self._current_stamps(first)
        return first

    def _supervise(self, start: Future[Ready]) -> None:
        """Keep one worker running. Linux ends a worker when the thread that started it ends, so this thread stays."""
        pause, has_died = 0.0, False
        while not self._closed.wait(pause):
            try:
                with self._spawn() as (process, channel):
                    ready = self._load(channel)
                    if start.done() and not ready.declares_the_same(start.result()):
                        raise ValueError("the model's inputs, outputs or arguments have changed; load it again")
                    self._admit(channel, ready, replaces_dead_worker=has_died)
                    if not start.done():
                        start.set_result(ready)
            except Exception as error:
                if not start.done():
                    return start.set_exception(error)
                pause, has_died = min(2 * pause + 0.5, _MAX_RESTART_PAUSE_SECONDS), True
                with self._changed:
                    self._fail_calls_at = 0.0
                    self._changed.notify_all()
                if not self._closed.is_set():
                    logger.error("the new worker process failed to start: %a", str(error))
                continue
            pause, has_died = 0.0, self._withdraw(channel)
            if has_died and not self._closed.is_set():
                logger.error("worker process %s ended with status %s; starting another", process.pid, process.exitcode)

    @contextlib.contextmanager
    def _spawn(self) -> Iterator[tuple[BaseProcess, Channel]]:
        """Start a process. Leaving the block waits until it has died, or has exited because its channel was cut."""
        ours, theirs = socket.socketpair()
        channel = Channel(ours)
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
            yield process, channel
            channel.is_cut.wait()
            watcher.join(_EXIT_HOOK_SECONDS)
        finally:
            process.kill()
            watcher.join()
            with self._changed:
                del self._processes[channel]

    def _load(self, channel: Channel) -> Ready:
        try:
            channel.send(self._job)
            ready: Ready | Exception = channel.receive()
        except EOFError:
            raise ChildProcessError("a worker process died while it loaded the model") from None
        if isinstance(ready, Exception):
            raise ready
        return ready

    def _current_stamps(self, ready: Ready) -> Stamps:
        return stamps([*self._files(), *files_near(ready.user_modules)])

    def _admit(self, channel: Channel, ready: Ready, *, replaces_dead_worker: bool) -> None:
        """Files are compared only after a death. Otherwise one that always changes would restart workers for ever."""
        current = self._current_stamps(ready) if replaces_dead_worker else None
        with self._changed:
            if current is not None:
                changed = [path for path, stamp in self._stamps.items() if current.get(path) != stamp]
                if changed and self._serving:
                    logger.warning("%a has changed, so all the model's worker processes are replaced", str(changed[0]))
                    self._retire_all()
                self._stamps = current
            self._serving.add(channel)
            self._idle.append(channel)
            self.health.set_problem(None)
            self._changed.notify_all()

    def _retire_all(self) -> None:
        """An idle worker ends now, and a busy one when `lease` gets it back."""
        self._serving.clear()
        while self._idle:
            self._idle.pop().cut()

    def _withdraw(self, channel: Channel) -> bool:
        """Take a failed worker out of service. Returns False if it had been retired."""
        with self._changed:
            if channel not in self._serving:
                return False
            self._serving.remove(channel)
            if channel in self._idle:
                self._idle.remove(channel)
            if not self._serving:
                self._fail_calls_at = time.monotonic() + _WAIT_FOR_RESTART_SECONDS
                self.health.set_problem(_NO_WORKER)
                self._changed.notify_all()
            return True

    @contextlib.contextmanager
    def lease(self, request: object) -> Iterator[Channel]:
        """Send `request` to an idle worker, which is held until the block ends."""
        while True:
            channel = self._take_idle()
            with contextlib.suppress(EOFError):  # It died while idle, so another can take the call.
                channel.send(request)
                break
        try:
            yield channel
        except BaseException as error:
            channel.cut()  # It may be in the middle of an exchange, so it is replaced.
            if isinstance(error, EOFError):
                raise ChildProcessError("the worker process died during the call") from None
            raise
        with self._changed:
            if channel in self._serving:
                self._idle.append(channel)
                self._changed.notify_all()
            else:
                channel.cut()

    def _take_idle(self) -> Channel:
        """First come, first served: while a worker restarts, there are more callers than workers."""
        with self._changed:
            self._waiters.append(ticket := object())
            try:
                while not (self._idle and self._waiters[0] is ticket):
                    patience = None if self._serving else self._fail_calls_at - time.monotonic()
                    if patience is not None and patience <= 0:
                        raise RpcError(StatusCode.UNAVAILABLE, _NO_WORKER)
                    self._changed.wait(patience)
                return self._idle.popleft()
            finally:
                self._waiters.remove(ticket)
                if self._waiters:
                    self._changed.notify_all()

    def close(self) -> None:
        """Returns at once. An idle worker gets a moment for its exit hooks, which end its handler's own children."""
        atexit.unregister(self.close)
        with self._changed:
            self._closed.set()
            self._fail_calls_at = 0.0
            self._retire_all()
            for channel, process in self._processes.items():
                if not channel.is_cut.is_set():
                    process.kill()
            self._changed.notify_all()
