"""Messages and calls between a server and a worker process, from any thread and at any time."""

import contextlib
import functools
import itertools
import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ..._native.rpc import Pipe
from .exceptions import pack_failure, unpack_failure

logger = logging.getLogger("tensorwire")

_TELL, _ASK, _CANCEL, _RESULT, _FAILURE = range(5)

TRIM = "trim memory"
"""The one message that is for the worker itself, and not for its object."""

Dispatch = Callable[..., Any]


class Link:
    """`listen` gives what the other side sends to `dispatch`, which must not block for long: it may return a Future.

    The worker's sends wait for room, and copy their values at once. The parent's are `is_queued` and never wait, so
    that a busy worker holds up nothing else, and the two cannot wait for each other.
    """

    def __init__(self, incoming: Pipe, outgoing: Pipe, *, is_queued: bool) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._ids = itertools.count()
        self._asked: dict[int, Future[Any]] = {}
        self._answering: dict[int, Future[Any]] = {}
        self._sending, self._progress = threading.RLock(), threading.Condition()
        self.told = self._heard = 0
        self._has_ended = False
        self._outbox: queue.SimpleQueue[tuple[int, int, Any] | None] | None = None
        if is_queued:
            self._outbox = queue.SimpleQueue()
            threading.Thread(target=self._send_queued, args=[self._outbox], name="tensorwire link", daemon=True).start()

    def tell(self, name: str, *arguments: object) -> None:
        with self._sending:
            self._post(_TELL, 0, (name, *arguments))
            self.told += 1

    def ask(self, name: str, *arguments: object) -> Future[Any]:
        """Cancelling the result cancels the other side's. If that side ends first, it has a ChildProcessError."""
        future = self._asked[id := next(self._ids)] = Future()
        future.add_done_callback(functools.partial(self._on_settled, id))
        if self._has_ended:
            self._fail(id, died())
        else:
            self._post(_ASK, id, (name, *arguments))
        return future

    def wait_to_hear(self, told: int) -> None:
        """Until that many of the other side's one-way messages have been handled."""
        if self._heard < told:
            with self._progress:
                self._progress.wait_for(lambda: self._heard >= told or self._has_ended)

    def listen(self, dispatch: Dispatch, on_end: Callable[[], None] = lambda: None) -> None:
        """Until the other side has gone. `on_end` hears of that before the questions that it left open fail."""
        try:
            with contextlib.suppress(EOFError):
                while True:
                    self._handle(dispatch, *self._incoming.receive())
        finally:
            on_end()
            with self._progress:
                self._has_ended = True
                self._progress.notify_all()
            for id in list(self._asked):
                self._fail(id, died())
            for future in list(self._answering.values()):
                future.cancel()
            if self._outbox:
                self._outbox.put(None)

    def _handle(self, dispatch: Dispatch, kind: int, id: int, body: Any) -> None:
        if kind == _TELL:
            self._hear(dispatch, body)
        elif kind == _ASK:
            self._answer(dispatch, id, body)
        elif kind == _CANCEL and (future := self._answering.get(id)):
            future.cancel()
        elif kind == _RESULT and (future := self._asked.get(id)):
            with contextlib.suppress(InvalidStateError):
                future.set_result(body)
        elif kind == _FAILURE:
            self._fail(id, unpack_failure(body))

    def _hear(self, dispatch: Dispatch, message: tuple[Any, ...]) -> None:
        try:
            dispatch(*message)
        except Exception:
            logger.exception("the message %a between a server and its worker process failed", message[0])
        with self._progress:
            self._heard += 1
            self._progress.notify_all()

    def _answer(self, dispatch: Dispatch, id: int, question: tuple[Any, ...]) -> None:
        try:
            result = dispatch(*question)
        except Exception as error:
            return self._post(_FAILURE, id, pack_failure(error))
        if not isinstance(result, Future):
            return self._post(_RESULT, id, result)
        self._answering[id] = result
        result.add_done_callback(functools.partial(self._on_answered, id))

    def _on_answered(self, id: int, future: Future[Any]) -> None:
        del self._answering[id]
        if future.cancelled():
            self._post(_FAILURE, id, pack_failure(RuntimeError("the task was cancelled")))
        elif error := future.exception():
            self._post(_FAILURE, id, pack_failure(error))
        else:
            self._post(_RESULT, id, future.result())

    def _on_settled(self, id: int, future: Future[Any]) -> None:
        del self._asked[id]
        if future.cancelled():
            self._post(_CANCEL, id, None)

    def _fail(self, id: int, error: Exception) -> None:
        if future := self._asked.get(id):
            with contextlib.suppress(InvalidStateError):
                future.set_exception(error)

    def _post(self, kind: int, id: int, body: object) -> None:
        if self._outbox:
            self._outbox.put((kind, id, body))
        else:
            self._send(kind, id, body)

    def _send_queued(self, outbox: "queue.SimpleQueue[tuple[int, int, Any] | None]") -> None:
        for message in iter(outbox.get, None):
            try:
                self._send(*message)
            except Exception:
                logger.exception("a message to a worker process could not be sent")
            del message

    def _send(self, kind: int, id: int, body: object) -> None:
        try:
            self._outgoing.send((kind, id, body))
        except EOFError:
            pass  # `listen` fails whatever waits for an answer.
        except Exception as error:
            if kind == _ASK:
                self._fail(id, error)
            elif kind == _RESULT:
                self._send(_FAILURE, id, pack_failure(error))
            else:
                raise


def on_thread(function: Callable[..., Any], *arguments: object) -> Future[Any]:
    """For an answer that blocks."""
    future = Future[Any]()

    def run() -> None:
        with contextlib.suppress(InvalidStateError):  # It was cancelled.
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="tensorwire answer", daemon=True).start()
    return future


def died() -> ChildProcessError:
    return ChildProcessError("the worker process died during the call")
