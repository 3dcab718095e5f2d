"""One request to an app. The native side reads and writes ASGI's messages, and this side waits."""

import asyncio
import logging
from typing import Any

from ..._errors import StatusCode
from ..._native.rpc import AsgiRequest, Batch, Waker
from ..event_loop import REPLIES_IN_A_ROW, EventLoop
from ..failures import fail, status_in
from .types import App, Message

logger = logging.getLogger("tensorwire")


class Request:
    _changed: asyncio.Event
    _ticket: int
    _waker: Waker | None = None
    """Most requests never wait, and so have none."""
    _sent = 0

    def __init__(self, batch: Batch, events: EventLoop) -> None:
        self._batch, self._events, self._native = batch, events, AsgiRequest(batch)

    async def run(self, app: App, common: dict[str, Any], state: dict[str, Any], subject: str) -> None:
        native = self._native
        try:
            scope = native.scope(common)
            scope["state"] = state.copy()
            await app(scope, self._receive, self._send)
            if not native.is_over():
                missing = "completing" if native.has_started_reply() else "starting"
                raise RuntimeError(f"the app returned without {missing} its reply")
        except BaseException as error:
            task: Any = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task.cancelling():
                self._batch.fail(StatusCode.UNAVAILABLE, "the server is stopping")
                raise
            # A status is logged only if it comes too late for a caller who has waited for it.
            if native.has_started_reply() and (status := status_in(error)) and status.code != StatusCode.CANCELLED:
                logger.error("the handler of %s failed", subject, exc_info=error)
                self._batch.fail(status.code, "")
            else:
                fail(self._batch, subject, error)
        finally:
            if self._waker:
                self._events.remove_waker(self._ticket)
                self._changed.set()

    def _watch(self) -> Waker:
        self._changed = asyncio.Event()
        self._ticket, self._waker = self._events.add_waker(self._changed.set)
        return self._waker

    async def _receive(self) -> Message:
        while (message := self._native.receive(self._waker)) is None:
            if self._waker:
                self._changed.clear()
                await self._changed.wait()
            else:
                self._watch()
        return message

    async def _send(self, message: Message) -> None:
        if self._native.send(message):
            waker = self._waker or self._watch()
            while (may_go_on := self._batch.poll_reader(waker)) is None:
                self._changed.clear()
                await self._changed.wait()
            self._sent += 1
            # Other tasks get a turn, among them the app's own that listens for the disconnect.
            if not may_go_on:
                self._changed.set()
            if not may_go_on or self._sent % REPLIES_IN_A_ROW == 0:
                await asyncio.sleep(0)
        elif self._waker:
            self._changed.set()
