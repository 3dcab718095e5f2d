"""Runs an ensemble's steps, each as soon as its inputs are there."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncGenerator, Awaitable, Sequence
from typing import NamedTuple

from ...._client.results import Outputs
from ...._errors import RpcError
from ...._server.call import Call
from ...._server.handlers import LastReply
from ...._server.local_calls import LocalOptions
from ...._server.server import Server
from ..rows import check_batch_size
from .graph import Graph, Step
from .tensors import Array, gather

Tensors = dict[str, Array]

# Callers choose the outputs, and so the plans.
_KEPT_PLANS = 64


class _Stage(NamedTuple):
    """Steps with one reply each, and then perhaps a decoupled one. The next stage runs for each of its replies."""

    steps: list[Step]
    is_chain: bool
    """Whether each step needs the one before."""
    stream: Step | None


class EnsembleHandler:
    def __init__(self, server: Server, name: str, graph: Graph) -> None:
        self._server, self._name, self._outputs, self._max_rows = server, name, graph.outputs, graph.max_rows
        self._plan = functools.lru_cache(_KEPT_PLANS)(functools.partial(_plan, graph))

    async def answer(self, inputs: Tensors, call: Call) -> Tensors:
        check_batch_size(inputs, self._max_rows)
        (stage,) = self._plan(call.outputs)
        await self._run_stage(stage, inputs, _inherited(call))
        return gather(self._outputs, inputs)

    async def stream(self, inputs: Tensors, call: Call) -> AsyncGenerator[Tensors, None]:
        check_batch_size(inputs, self._max_rows)
        stages = self._plan(call.outputs)
        async with contextlib.aclosing(self._replies(stages, inputs, _inherited(call), True)) as replies:
            async for reply in replies:
                yield reply

    async def _replies(
        self, stages: Sequence[_Stage], tensors: Tensors, inherited: LocalOptions, is_last: bool
    ) -> AsyncGenerator[Tensors, None]:
        """`is_last` is whether the earlier stages are known to have nothing more."""
        await self._run_stage(stages[0], tensors, inherited)
        if not (step := stages[0].stream):
            yield (LastReply if is_last else dict)(gather(self._outputs, tensors))
            return
        replies = self._server.stream_async(gather(step.inputs, tensors), **(step.options | inherited))
        async with contextlib.aclosing(replies):
            while (outputs := await self._next_reply(step, replies)) is not None:
                is_final = is_last and "triton_final_response" in outputs.parameters
                async with contextlib.aclosing(
                    self._replies(stages[1:], _written(step, outputs), inherited, is_final)
                ) as later:
                    async for reply in later:
                        yield reply

    async def _next_reply(self, step: Step, replies: AsyncGenerator[Outputs, None]) -> Outputs | None:
        try:
            return await anext(replies, None)
        except RpcError as error:
            raise self._as_own(step, error) from None

    def _run_stage(self, stage: _Stage, tensors: Tensors, inherited: LocalOptions) -> Awaitable[None]:
        return (self._run_in_turn if stage.is_chain else self._run_side_by_side)(stage.steps, tensors, inherited)

    async def _run_side_by_side(self, steps: Sequence[Step], tensors: Tensors, inherited: LocalOptions) -> None:
        async def run(step: Step) -> None:
            for other in step.after & tasks.keys():
                await tasks[other]
            await self._run_in_turn([step], tensors, inherited)

        async with asyncio.TaskGroup() as group:
            tasks = {step: group.create_task(run(step)) for step in steps}

    async def _run_in_turn(self, steps: Sequence[Step], tensors: Tensors, inherited: LocalOptions) -> None:
        for step in steps:
            try:
                outputs = await self._server.predict_async(gather(step.inputs, tensors), **(step.options | inherited))
            except RpcError as error:
                raise self._as_own(step, error) from None
            tensors |= _written(step, outputs)

    def _as_own(self, step: Step, error: RpcError) -> RpcError:
        """Triton's clients expect a step's code, and this prefix."""
        return RpcError(error.code, f"in ensemble '{self._name}', {error.message} (in its step {step.model!r})")


def _inherited(call: Call) -> LocalOptions:
    """What each step's call takes from the ensemble's. Most have neither, and an option costs a check at each step."""
    return {"id": call.id, "parameters": call.parameters} if call.id or call.parameters else {}


def _written(step: Step, outputs: Tensors) -> Tensors:
    return {step.outputs[name]: array for name, array in outputs.items()}


def _plan(graph: Graph, wanted: tuple[str, ...]) -> list[_Stage]:
    """Only the steps that the wanted outputs need. The checks at load leave all of a stage before its stream."""
    tensors, needed = set(wanted) or {output.tensor for output in graph.outputs}, []
    for step in reversed(graph.steps):
        if not tensors.isdisjoint(step.outputs.values()):
            tensors.update(source.tensor for source in step.inputs)
            needed.append(step)
    stages, steps = [], list[Step]()
    for next_step in [*reversed(needed), None]:
        if next_step and not next_step.is_streaming:
            steps.append(next_step)
        else:
            is_chain = all(before in after.after for before, after in itertools.pairwise(steps))
            stages.append(_Stage(steps, is_chain, next_step))
            steps = []
    return stages
