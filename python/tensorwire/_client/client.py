"""The clients."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from functools import cached_property
from typing import Any, Self, Unpack, cast

from .._native import rpc
from .._rpc.wakeup import Wakeup
from .base import BaseClient, CallOptions, ExampleOptions, PredictOptions
from .results import ModelInfo, Outputs

# A stream whose replies have all arrived lets other tasks run after this many.
_REPLIES_AT_ONCE = 32


class Client(BaseClient):
    """Calls a server, or its replicas, over one protocol. Threads may share it.

    It connects on first use, and again after a connection is lost. A call that no server has processed is sent again
    until its deadline; `retries` also repeats one that failed with UNAVAILABLE. `timeout`, `metadata` and
    `wait_for_ready` are the defaults for each call. `metadata` and `token` may be functions, which each call calls.
    With `tracing`, each call carries OpenTelemetry's current trace context.
    """

    __module__ = "tensorwire"
    _is_blocking = True

    def predict(self, inputs: Any, **options: Unpack[PredictOptions]) -> Outputs:
        """Send a dict of arrays, or a table, and return a dict of arrays. A failure raises `RpcError`.

        The options are `model`, `version`, `label`, `signature`, `outputs`, `id`, `parameters`, `input_parameters`,
        `output_parameters`, `typed`, `timeout` (seconds), `metadata` and `wait_for_ready`. One that the protocol cannot
        carry is an error. Python's numbers, and lists of them, take the dtype that the model declares.
        """
        outputs: Outputs = self._start("predict", inputs, options).wait()
        return outputs

    def stream(self, inputs: Any, **options: Unpack[PredictOptions]) -> Generator[Outputs, None, None]:
        """Like `predict`, but yield each reply of a streaming model. Leaving the loop cancels the call.

        Whatever the client's protocol, this is Triton's `ModelStreamInfer`. `timeout` is for the whole stream.
        """
        return self._replies(self._start("stream", inputs, options))

    def classify(self, columns: Any, **options: Unpack[ExampleOptions]) -> Outputs:
        """Send each row as a `tf.Example`, and return `classes` and `scores`, with a row for each."""
        return cast(Outputs, self._start_on_examples("classify", columns, options).wait())

    def regress(self, columns: Any, **options: Unpack[ExampleOptions]) -> Outputs:
        """Send each row as a `tf.Example`, and return `outputs`, with a number for each."""
        return cast(Outputs, self._start_on_examples("regress", columns, options).wait())

    def ready(self, **options: Unpack[CallOptions]) -> bool:
        """Whether `model`, or else the server, takes calls. One that is missing or cannot be reached does not."""
        return cast(bool, self._start("ready", {}, options).wait())

    def wait_until_ready(self, **options: Unpack[CallOptions]) -> None:
        """Return once `ready` is true. After `timeout`, raise DEADLINE_EXCEEDED with the reason why it is not."""
        self._start("wait_until_ready", {}, options).wait()

    def describe(self, **options: Unpack[CallOptions]) -> ModelInfo:
        """The inputs, outputs, versions and signatures of `model`, as far as the protocol tells them."""
        return cast(ModelInfo, self._start("describe", {}, options).wait())

    def close(self) -> None:
        """Hang up, once the calls that are under way have ended."""
        if self._release:
            self._release()
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @staticmethod
    def _replies(pending: rpc.Pending) -> Generator[Outputs, None, None]:
        try:
            yield from iter(pending.wait, None)
        finally:
            pending.cancel()


class AsyncClient(BaseClient):
    """`Client` for asyncio. It serves one event loop at a time, and cancelling a task cancels its call."""

    __module__ = "tensorwire"
    _is_blocking = False

    async def predict(self, inputs: Any, **options: Unpack[PredictOptions]) -> Outputs:
        """Like `Client.predict`."""
        outputs: Outputs = await self._wakeup.result(self._start, "predict", inputs, options)
        return outputs

    def stream(self, inputs: Any, **options: Unpack[PredictOptions]) -> AsyncGenerator[Outputs, None]:
        """Like `Client.stream`, for `async for`."""
        return self._replies(self._start("stream", inputs, options))

    async def classify(self, columns: Any, **options: Unpack[ExampleOptions]) -> Outputs:
        """Like `Client.classify`."""
        return cast(Outputs, await self._wakeup.result(self._start_on_examples, "classify", columns, options))

    async def regress(self, columns: Any, **options: Unpack[ExampleOptions]) -> Outputs:
        """Like `Client.regress`."""
        return cast(Outputs, await self._wakeup.result(self._start_on_examples, "regress", columns, options))

    async def ready(self, **options: Unpack[CallOptions]) -> bool:
        """Like `Client.ready`."""
        return cast(bool, await self._wakeup.result(self._start, "ready", {}, options))

    async def wait_until_ready(self, **options: Unpack[CallOptions]) -> None:
        """Like `Client.wait_until_ready`."""
        await self._wakeup.result(self._start, "wait_until_ready", {}, options)

    async def describe(self, **options: Unpack[CallOptions]) -> ModelInfo:
        """Like `Client.describe`."""
        return cast(ModelInfo, await self._wakeup.result(self._start, "describe", {}, options))

    async def close(self) -> None:
        """Hang up, once the calls that are under way have ended."""
        if self._release:
            await asyncio.to_thread(self._release)
        self._native.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @cached_property
    def _wakeup(self) -> Wakeup:
        return Wakeup()

    async def _replies(self, pending: rpc.Pending) -> AsyncGenerator[Outputs, None]:
        try:
            while True:
                for _ in range(_REPLIES_AT_ONCE):
                    if (outputs := await self._wakeup.result(lambda: pending)) is None:
                        return
                    yield outputs
                await asyncio.sleep(0)
        finally:
            pending.cancel()
