"""The CPU time that one more model adds to a pipeline, with `Server.predict` and with a client over loopback."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import tensorwire as tw
from harness import Table, duration, ratio, save
from numpy.typing import NDArray
from opentelemetry.sdk.trace import TracerProvider

Arrays = dict[str, NDArray[Any]]
Cost = Callable[[], tuple[float, float]]

HOPS = 100
ROUNDS = 7
PAYLOADS = {"float32[1,4]": np.ones((1, 4), np.float32), "An image, 602 kB": np.ones((1, 3, 224, 224), np.float32)}


def first_element(inputs: Arrays) -> Arrays:
    return {"y": inputs["x"].ravel()[:1]}


async def first_element_async(inputs: Arrays) -> Arrays:
    return first_element(inputs)


def contender(stack: ExitStack, kind: str, x: NDArray[Any], seconds: float, *, way: str) -> Cost:
    """A handler makes `HOPS` inner calls, so that the outer call's own cost is a hundredth part."""

    def in_turn(inputs: Arrays) -> Arrays:
        return [predict(inputs, model="inner") for _ in range(HOPS)][-1]

    async def awaiting(inputs: Arrays) -> Arrays:
        if kind == "async, 100 at once, to a batch":
            return (await asyncio.gather(*(predict_async(inputs, model="inner") for _ in range(HOPS))))[-1]
        return [await predict_async(inputs, model="inner") for _ in range(HOPS)][-1]

    def measure() -> tuple[float, float]:
        cpu, start, hops = time.process_time(), time.perf_counter(), 0
        while not hops or time.perf_counter() < start + seconds:
            assert server.predict({"x": x}, model="outer")["y"].tolist() == [1]
            hops += HOPS
        return (time.process_time() - cpu) / hops, (time.perf_counter() - start) / hops

    server = tw.Server(port=0, tracing=way == "traced" and TracerProvider())
    if kind.endswith("batch"):
        server.add_model(
            "inner", lambda inputs: {"y": inputs["x"].reshape(len(inputs["x"]), -1)[:, 0]}, max_batch_size=32
        )
    else:
        server.add_model("inner", first_element_async if kind.endswith("to async") else first_element)
    server.add_model("outer", in_turn if kind.startswith("sync") else awaiting)
    stack.enter_context(server)
    predict: Any = stack.enter_context(tw.Client(server.address)).predict if way == "client" else server.predict
    predict_async: Any = tw.AsyncClient(server.address).predict if way == "client" else server.predict_async
    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    seconds = parser.parse_args().seconds
    table = Table(
        "A hop in a pipeline",
        "The process's CPU time for each inner call to a model that does nothing, on both sides, and the time that it "
        f"takes; the median of {ROUNDS} turns. Tracing is by OpenTelemetry's SDK, with no sampling and no export.",
        ["Input", "Handlers", "CPU", "Time", "CPU with a client over loopback", "Ratio", "CPU with tracing"],
    )
    for payload, x in PAYLOADS.items():
        for kind in ("sync to sync", "async to sync", "async to async", "async, 100 at once, to a batch"):
            with ExitStack() as stack:
                costs = [contender(stack, kind, x, seconds, way=way) for way in ("local", "client", "traced")]
                turns = [[cost() for cost in costs] for _ in range(ROUNDS)]
            local, client, traced = (statistics.median(turn[way][0] for turn in turns) for way in range(3))
            elapsed = statistics.median(turn[0][1] for turn in turns)
            table.add(payload, kind, *map(duration, (local, elapsed, client)), ratio(client / local), duration(traced))
    save("hops", [table], peers=["opentelemetry-sdk"])


if __name__ == "__main__":
    main()
