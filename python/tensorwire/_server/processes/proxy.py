"""The handler that the server is given for a pool of worker processes.

Only the user's handler moves to them. The port, the queue, batching and the metrics stay in the parent, so the
calls of one connection spread over all workers, and a worker's death loses no count.
"""

import copy
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..call import Call
from ..declarations import Described
from ..handlers import Handler, Outputs
from .channel import Channel, Ready
from .pool import Pool
from .remote_call import PackedCall, Question, answer


def load_in_processes(load: Callable[[], Handler], count: int, files: Callable[[], Iterable[Path]] = tuple) -> Handler:
    """The result declares what the workers' handler declares. They end when it is freed. `Pool` has the arguments."""
    pool = Pool(load, files)
    try:
        ready = pool.start(count)
    except BaseException:
        pool.close()
        raise
    return (_Streaming if ready.is_streaming else _Unary)(pool, ready)


class _Proxy(Described):
    """It raises copies of the workers' exceptions: one that a local names makes a cycle, which would keep it alive."""

    def __init__(self, pool: Pool, ready: Ready) -> None:
        vars(self).update(ready.declarations)
        self._pool, self.health = pool, pool.health
        weakref.finalize(self, pool.close)
        self.__signature__ = inspect.signature((lambda inputs, call: None) if ready.wants_call else lambda inputs: None)


class _Unary(_Proxy):
    def __call__(self, inputs: dict[str, Any], call: Call | None = None) -> Outputs:
        with self._pool.lease((inputs, call and PackedCall.of(call))) as channel:
            reply: Outputs | BaseException = _next_reply(channel, call)
        if isinstance(reply, BaseException):
            raise copy.copy(reply)
        return reply


class _Streaming(_Proxy):
    def __call__(self, inputs: dict[str, Any], call: Call | None = None) -> Iterator[Outputs]:
        with self._pool.lease((inputs, call and PackedCall.of(call))) as channel:
            while isinstance(reply := _next_reply(channel, call), dict):
                try:
                    yield reply
                except GeneratorExit:
                    channel.send(False)
                else:
                    channel.send(True)
        if reply is not None:
            raise copy.copy(reply)


def _next_reply(channel: Channel, call: Call | None) -> Any:
    while isinstance(message := channel.receive(), Question) and call:
        channel.send(answer(call, message))
    return message
