"""A pool of worker processes, and the supervisor threads that restart them."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._errors import RpcError, StatusCode
from ..._native.rpc import Health, usable_cores
from ..failures import remote_info
from ..file_stamps import Stamps, stamps
from ..threads import CLOSE_SECONDS
from . import pickling
from .process import NeverSent, WorkerProcess
from .user_files import files_near

if TYPE_CHECKING:
    from .listener import Listener

logger = logging.getLogger("tensorwire")

_WAIT_FOR_RESTART_SECONDS = 60
_MAX_RESTART_PAUSE_SECONDS = 30
_STABLE_SECONDS = 10
_TRIM_SECONDS = 2
_NO_WORKER = "no worker process is running; the server's log says why"


class Pool:
    """Each worker calls `factory`, which must pickle, with its number. The result has `describe`, and maybe `close`.

    `WorkerProcess` says how the two sides talk, and `listener.exited` hears of each process that has ended.
    `files` lists what `factory` reads, as far as that is known. If one of those, or of the user's own files, has
    changed when a worker is restarted, all the others are restarted too, so that they all give the same answers.
    """

    def __init__(
        self,
        factory: Callable[[int], object],
        count: int,
        listener: "Listener",
        files: Callable[[], Iterable[Path]],
        health: Health,
    ) -> None:
        self.health = health
        self._factory, self._count, self._listener, self._files = pickling.dumps(factory), count, listener, files
        # Otherwise torch and numpy would start a thread for every core in every process.
        share = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count))} if count > 1 else {}
        self._env = share | dict(os.environ)
        self._stamps: Stamps = {}
        self._supervisors: list[threading.Thread] = []
        self._loading: set[WorkerProcess] = set()
        self._serving: deque[WorkerProcess] = deque()
        """The workers that are ready, and have neither died nor been retired. The next to be leased is first."""
        self._retiring: set[WorkerProcess] = set()
        """They end with their last lease."""
        self._waiters: deque[object] = deque()
        self._fail_calls_at = 0.0
        """While no worker is serving, calls wait for a restart until this time."""
        self._lock = threading.Lock()
        self._changed, self._closed = threading.Condition(self._lock), threading.Event()

    def start(self) -> Any:
        """Return the first worker's description once all are ready. If one fails, close the others and raise."""
        starts = [Future[tuple[Any, list[Path]]]() for _ in range(self._count)]
        try:
            for arguments in enumerate(starts):
                thread = threading.Thread(target=self._supervise, args=arguments, name="tensorwire supervisor")
                thread.daemon = True
                thread.start()
                self._supervisors.append(thread)
            # One that is still loading could not be closed.
            for start in starts:
                start.exception()
            (description, modules), *_ = [start.result() for start in starts]
        except BaseException:
            self.close()
            raise
        self._stamps = self._current_stamps(modules)
        return description

    def _supervise(self, worker: int, start: Future[tuple[Any, list[Path]]]) -> None:
        """Keep one worker running. Linux ends a worker when the thread that started it ends, so this thread stays."""
        pause, has_died = 0.0, False
        while not self._closed.wait(pause):
            try:
                process = self._load(worker, start, replaces_dead_worker=has_died)
            except Exception as error:
                if not start.done():
                    return start.set_exception(error)
                pause, has_died = _longer(pause), True
                with self._lock:
                    self._fail_calls_at = 0.0
                    self._changed.notify_all()
                if not self._closed.is_set():
                    logger.error("the new worker process failed to start: %a", str(error), exc_info=remote_info(error))
                continue
            loaded = time.monotonic()
            while not process.is_ending.wait(_TRIM_SECONDS):
                process.trim()
            has_died = self._withdraw(process)
            # One that a call has killed is replaced at once, or a bad request could keep the others waiting.
            is_crash_loop = has_died and not process.was_leased and time.monotonic() < loaded + _STABLE_SECONDS
            pause = _longer(pause) if is_crash_loop else 0.0
            status = process.reap(CLOSE_SECONDS)
            if has_died and not self._closed.is_set():
                logger.error("worker process %s ended with status %s; starting another", process.pid, status)
            del process  # Its shared memory goes with it.

    def _load(self, worker: int, start: Future[tuple[Any, list[Path]]], *, replaces_dead_worker: bool) -> WorkerProcess:
        with self._lock:
            if self._closed.is_set():
                raise ChildProcessError("the model has been unloaded")
            self._loading.add(process := WorkerProcess(self._listener, self._env))
        try:
            description, modules = process.call("load", self._factory, worker, logging.root.level)
            if start.done() and repr(description) != repr(start.result()[0]):
                raise ValueError("the model's inputs, outputs or arguments have changed; load it again")
            # Files are compared only after a death. Otherwise one that always changes would restart workers for ever.
            self._admit(process, self._current_stamps(modules) if replaces_dead_worker else None)
        except Exception as error:
            has_died = process.is_ending.is_set() and isinstance(error, ChildProcessError)
            process.retire()
            status = process.reap(CLOSE_SECONDS)
            if has_died:
                raise ChildProcessError(
                    f"a worker process ended with status {status} while it loaded the model"
                ) from None
            raise
        finally:
            with self._lock:
                self._loading.discard(process)
        if not start.done():
            start.set_result((description, modules))
        return process

    def _current_stamps(self, modules: list[Path]) -> Stamps:
        return stamps([*self._files(), *files_near(modules)])

    def _admit(self, process: WorkerProcess, current: Stamps | None) -> None:
        with self._lock:
            if current is not None:
                changed = [path for path, stamp in self._stamps.items() if current.get(path) != stamp]
                if changed and self._serving:
                    logger.warning("%a has changed, so all the model's worker processes are replaced", str(changed[0]))
                    self._retire_all()
                self._stamps = current
            self._loading.remove(process)
            self._serving.append(process)
            self.health.set_problem(None)
            self._changed.notify_all()

    def _retire_all(self) -> None:
        while self._serving:
            if (process := self._serving.pop()).leases:
                self._retiring.add(process)
            else:
                process.retire()

    def _withdraw(self, process: WorkerProcess) -> bool:
        """Take a worker that is ending out of service. Returns False if it had been retired."""
        with self._lock:
            self._retiring.discard(process)
            if process not in self._serving:
                return False
            self._serving.remove(process)
            if not self._serving and not self._closed.is_set():
                self._fail_calls_at = time.monotonic() + _WAIT_FOR_RESTART_SECONDS
                self.health.set_problem(_NO_WORKER)
            self._changed.notify_all()
            return True

    def call(self, name: str, *arguments: object) -> Any:
        """`WorkerProcess.call` on an idle worker."""
        process, result = self.begin(name, *arguments)
        self.give_back(process)
        return result

    def begin(self, name: str, *arguments: object) -> tuple[WorkerProcess, Any]:
        """As `call`, but the worker stays leased if that succeeds."""
        while True:
            process = self.take()
            try:
                return process, process.call(name, *arguments)
            except BaseException as error:
                self.give_back(process)
                if not isinstance(error, NeverSent):
                    raise

    def take(self) -> WorkerProcess:
        """Lease an idle worker. First come, first served: while one restarts, there are more callers than workers."""
        with self._lock:
            if not self._waiters:
                for process in self._serving:
                    if not process.leases and not process.is_ending.is_set():
                        return self._lease(process)
            self._waiters.append(ticket := object())
            try:
                while not (self._waiters[0] is ticket and (best := self._least_busy()) and not best.leases):
                    self._changed.wait(self._patience())
                return self._lease(best)
            finally:
                self._waiters.remove(ticket)
                self._changed.notify_all()

    def share(self) -> WorkerProcess | None:
        """Lease the least busy worker, for calls that can overlap. None while a restart is awaited."""
        with self._lock:
            if process := self._least_busy():
                return self._lease(process)
            self._patience()
            return None

    def _least_busy(self) -> WorkerProcess | None:
        running = [process for process in self._serving if not process.is_ending.is_set()]
        return min(running, key=lambda process: process.leases, default=None)

    def _lease(self, process: WorkerProcess) -> WorkerProcess:
        process.leases += 1
        process.was_leased = True
        self._serving.remove(process)
        self._serving.append(process)
        return process

    def _patience(self) -> float | None:
        """How long a call may yet wait for a worker."""
        patience = None if self._serving else self._fail_calls_at - time.monotonic()
        if patience is not None and patience <= 0:
            raise RpcError(StatusCode.UNAVAILABLE, _NO_WORKER)
        return patience

    def give_back(self, process: WorkerProcess) -> None:
        with self._lock:
            process.leases -= 1
            if process in self._retiring and not process.leases:
                process.retire()
            if self._waiters:
                self._changed.notify_all()

    def close(self) -> None:
        """Idle workers close their objects and run their exit hooks. Busy ones are killed."""
        with self._lock:
            self._closed.set()
            self._fail_calls_at = 0.0
            self._retire_all()
            for process in self._loading | self._retiring:
                if not process.is_ending.is_set():
                    process.kill()
            self._changed.notify_all()
        for thread in set(self._supervisors) - {threading.current_thread()}:
            thread.join()


def _longer(pause: float) -> float:
    return min(2 * pause + 0.5, _MAX_RESTART_PAUSE_SECONDS)
