"""ASGI's lifespan protocol: an app's startup and shutdown, and the state that its requests share."""

import asyncio
import logging
from typing import Any

from .types import App, Message

logger = logging.getLogger("tensorwire")


class Lifespan:
    def __init__(self, app: App, subject: str) -> None:
        self._app, self.subject = app, subject
        self.state: dict[str, Any] = {}
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None
        self._answer: asyncio.Future[Message]
        self._phase = "startup"
        self._error: BaseException | None = None
        self._speaks_only_http = False

    async def start_up(self) -> None:
        self._task = asyncio.create_task(self._run())
        answer = await self._ask("startup")
        if answer is None and self._error and self._events.empty() and not self._speaks_only_http:
            logger.warning("%s raised in its lifespan, and is served without one", self.subject, exc_info=self._error)
        elif answer and answer["type"].endswith(".failed"):
            # Starlette's message is the traceback of the error that it raises.
            cause = repr(self._error) if self._error else answer.get("message") or "it gave no reason"
            raise RuntimeError(f"{self.subject} failed to start: {cause}") from self._error

    async def shut_down(self) -> None:
        if not self._task or self._task.done() or self._task.cancelling():
            return
        answer = await self._ask("shutdown") or {"type": ""}
        if self._error or answer["type"].endswith(".failed"):
            cause = repr(self._error) if self._error else answer.get("message")
            logger.error("%s failed to shut down: %s", self.subject, cause, exc_info=self._error)

    async def _ask(self, phase: str) -> Message | None:
        """None if the app ends without an answer, which ASGI takes to mean that it has no lifespan."""
        assert self._task
        self._phase, self._answer = phase, asyncio.get_running_loop().create_future()
        self._events.put_nowait({"type": f"lifespan.{phase}"})
        either: list[asyncio.Future[Any]] = [self._answer, self._task]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        return self._answer.result() if self._answer.done() else None

    async def _run(self) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        try:
            await self._app(scope, self._events.get, self._send)
        except (Exception, SystemExit) as error:
            self._error = error
            if self._answer.done() and self._answer.result()["type"] == "lifespan.startup.complete":
                logger.error("the lifespan of %s failed", self.subject, exc_info=error)

    async def _send(self, message: Message) -> None:
        kind = message["type"]
        if kind in (f"lifespan.{self._phase}.complete", f"lifespan.{self._phase}.failed") and not self._answer.done():
            self._answer.set_result(message)
        # A task of Starlette's lifespan has failed while the server runs, and that error is about to be raised.
        elif kind != "lifespan.shutdown.failed":
            self._speaks_only_http = kind.startswith("http.")
            raise RuntimeError(f"expected an answer to 'lifespan.{self._phase}', not {kind!r}")
