"""Handlers that bring their own workers: a class with an instance for each thread, or a pool of processes."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._native.rpc import Queue
from .declarations import Described, describe_handler
from .handlers import Handler, is_async, is_streaming, wants_call

if TYPE_CHECKING:
    from .model import Model
    from .workers import Workers


class Crew(Protocol):
    """A group's workers, from one load until their queue ends. They then close themselves."""

    def serve(self, queue: Queue, model: "Model", workers: "Workers") -> None: ...

    def close(self) -> None:
        """End them now, and wait for their clean-up. It may be called again."""


class Traits(NamedTuple):
    """What a worker has found out about its handler. They become the group's attributes."""

    signatures: Any
    platform: str
    batch_by: Any
    class_labels: Any
    wants_call: bool
    is_async: bool
    is_streaming: bool

    @classmethod
    def of(cls, handler: Handler, *, strict: bool) -> "Traits":
        described = describe_handler(handler, strict=strict)
        declared = described.signatures, described.platform, described.batch_by, dict(described.class_labels)
        return cls(*declared, wants_call(handler), is_async(handler), is_streaming(handler))


class WorkerGroup(Described):
    """It is loaded before it is added, so that a failure shows at once; and again if the server restarts."""

    count: int = 1
    """Of its threads or processes."""
    wants_call: bool = False
    is_async: bool = False
    is_streaming: bool = False
    _unserved: "weakref.finalize[[Crew, int], WorkerGroup] | None" = None

    def start(self) -> Crew:
        """Return once all workers are ready. If one fails, close the others and raise."""
        raise NotImplementedError

    def load(self) -> None:
        self._unserved = weakref.finalize(self, _close, self.start(), os.getpid())

    def serve(self, queue: Queue, model: "Model", workers: "Workers") -> Crew:
        loaded = self._unserved and self._unserved.detach()
        # A forked child has none of the threads.
        crew: Crew = loaded[2][0] if loaded and loaded[2][1] == os.getpid() else self.start()
        crew.serve(queue, model, workers)
        return crew

    def discard(self) -> None:
        """Close the workers, unless they have been given a queue."""
        if self._unserved:
            self._unserved()

    def __call__(self, inputs: object) -> Any:
        raise TypeError("only its workers can run this handler")


def _close(crew: Crew, owner: int) -> None:
    if owner == os.getpid():
        crew.close()


def discard(handler: Callable[..., object]) -> None:
    if isinstance(handler, WorkerGroup):
        handler.discard()


@contextlib.contextmanager
def discarding_on_failure(handler: Callable[..., object]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        discard(handler)
        raise
