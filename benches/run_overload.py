"""Answers in time, and their p99, against offered load: the server beside Triton and mosec. Draws docs/overload.svg."""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from html import escape
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np
from harness import Table, duration, save
from kserve_load import METHOD, peers, serving
from tensorwire import kserve

CHART = Path(__file__).parents[1] / "docs/overload.svg"
RUN_SECONDS, DEADLINE_SECONDS, RAMP_SECONDS = 0.02, 0.5, 1.0
LOADS = (0.5, 1, 2, 4, 10)
MODEL = replace(
    peers.DOUBLE,
    source=f"import time\ndef predict(inputs): return time.sleep({RUN_SECONDS}) or {{'y': inputs['x'] * 2}}",
)
# What an operator who knows the callers' deadline would tell the peers: room for a wait and then a run.
QUEUE_SECONDS = DEADLINE_SECONDS - 3 * RUN_SECONDS
QUEUE_POLICY = (
    f"dynamic_batching {{ default_queue_policy {{ default_timeout_microseconds: {QUEUE_SECONDS * 1e6:.0f} }} }}"
)
COLOURS = ["#2563a8", "#56b4e9", "#d55e00", "#e69f00", "#007a5a", "#66c2a5"]

Call = Callable[[], Awaitable[bool]]
"""Makes one call, and tells whether the right answer came before the deadline."""


class Entrant(NamedTuple):
    start: Callable[[], AbstractContextManager[peers.Peer]]
    connect: Callable[[peers.Peer], AbstractAsyncContextManager[Call]]


class Point(NamedTuple):
    share_of_capacity: float
    p99: float | None


@asynccontextmanager
async def over_grpc(server: peers.Peer) -> AsyncIterator[Call]:
    request = kserve.encode_request({"x": np.float32([[21]])}, model="m")

    async def call() -> bool:
        try:
            reply = await method(request, timeout=DEADLINE_SECONDS)
        except grpc.RpcError:
            return False
        return kserve.decode_response(reply).outputs["y"].tolist() == [[42]]

    async with grpc.aio.insecure_channel(server.grpc) as channel:
        method = channel.unary_unary(METHOD)
        yield call


@asynccontextmanager
async def over_http(path: str, body: object, server: peers.Peer) -> AsyncIterator[Call]:
    """A caller states no deadline, and hangs up when it passes."""
    data, (host, port) = json.dumps(body), server.http.split(":")
    request = f"POST {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\ncontent-length: {len(data)}\r\n\r\n{data}"

    async def call() -> bool:
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                reader, writer = await asyncio.open_connection(host, port)
                with closing(writer):
                    writer.write(request.encode())
                    head, _, reply = (await reader.read()).partition(b"\r\n\r\n")
        except OSError:
            return False
        return head.startswith(b"HTTP/1.1 200") and b"42" in reply

    yield call


async def offer(calls: AbstractAsyncContextManager[Call], load: float, seconds: int) -> Point:
    """Open loop: calls arrive at random times, whatever became of the earlier ones."""

    async def latency(due: float) -> float | None:
        return time.monotonic() - due if await call() else None

    async with calls as call:
        warm_up = [await call() for _ in range(10)]
        assert warm_up[-1], "the server does not answer one caller in time"
        times = random.Random(0)
        per_second = range(round(load / RUN_SECONDS))
        arrivals = sorted(second + times.random() for second in range(seconds) for _ in per_second)
        began, tasks = time.monotonic(), []
        for arrival in arrivals:
            await asyncio.sleep(began + arrival - time.monotonic())
            tasks.append(asyncio.create_task(latency(began + arrival)))
        latencies = await asyncio.gather(*tasks)
    # Answers are counted by when they came, so that neither the first full queue nor the last adds to the rate.
    in_time = [
        wait
        for arrival, wait in zip(arrivals, latencies, strict=True)
        if wait is not None and wait <= DEADLINE_SECONDS and RAMP_SECONDS <= arrival + wait < seconds
    ]
    p99 = float(np.percentile(in_time, 99)) if in_time else None
    return Point(len(in_time) * RUN_SECONDS / (seconds - RAMP_SECONDS), p99)


def entrants(folder: Path) -> dict[str, Entrant]:
    (folder / "function.py").write_text(MODEL.source)
    ours = partial(serving, f"m={folder / 'function.py'}:predict")
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [21]}
    to_mosec = partial(over_http, "/inference", {"x": [[21]]})
    return {
        "tensorwire, gRPC": Entrant(ours, over_grpc),
        "tensorwire, HTTP": Entrant(ours, partial(over_http, "/v2/models/m/infer", {"inputs": [tensor]})),
        "Triton, gRPC": Entrant(partial(peers.triton, MODEL), over_grpc),
        "Triton, gRPC, tuned": Entrant(partial(peers.triton, replace(MODEL, config=QUEUE_POLICY)), over_grpc),
        "mosec, HTTP": Entrant(partial(peers.mosec, MODEL), to_mosec),
        "mosec, HTTP, tuned": Entrant(
            partial(peers.mosec, MODEL, f"--capacity={QUEUE_SECONDS / RUN_SECONDS - 4:.0f}"), to_mosec
        ),
    }


def chart(results: Mapping[str, Sequence[Point]]) -> str:
    """Two panels of lines, with the loads evenly spaced."""
    top, height, width = 40, 200, 300

    def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    def panel(left: int, title: str, most: int, unit: str, value: Callable[[Point], float | None]) -> list[str]:
        xs = [left + width * index / (len(LOADS) - 1) for index in range(len(LOADS))]
        shapes = [text(left + width / 2, 22, title), text(left + width / 2, top + height + 36, "Offered load")]
        shapes += [text(x, top + height + 18, f"{load:g}x") for x, load in zip(xs, LOADS, strict=True)]
        for step in range(6):
            y = top + height * (1 - step / 5)
            shapes.append(f'<path d="M{left} {y:.0f}h{width}" stroke="#ddd"/>')
            shapes.append(text(left - 8, y + 4, f"{most * step // 5}{unit}", "end"))
        for colour, points in zip(COLOURS, results.values(), strict=True):
            values = zip(xs, map(value, points), strict=True)
            places = [(round(x), round(top + height * (1 - y / most))) for x, y in values if y is not None]
            line = " ".join(f"{x},{y}" for x, y in places)
            shapes.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
            shapes += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in places]
        return shapes

    shapes = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="800" height="340" viewBox="0 0 800 340" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        *panel(60, "Answers in time, as a share of capacity", 100, "%", lambda point: point.share_of_capacity * 100),
        *panel(470, "p99 of those answers", round(DEADLINE_SECONDS * 1000), " ms", lambda p: p.p99 and p.p99 * 1000),
    ]
    for index, (colour, name) in enumerate(zip(COLOURS, results, strict=True)):
        x, y = 130 + 200 * (index // 2), 300 + 20 * (index % 2)
        shapes += [f'<path d="M{x} {y}h20" stroke="{colour}" stroke-width="3"/>', text(x + 26, y + 4, name, "start")]
    return "\n".join([*shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="how long each load is offered")
    seconds = parser.parse_args().seconds
    table = Table(
        "Answers in time under overload",
        f"One worker runs a model that takes {duration(RUN_SECONDS)}, so capacity is {1 / RUN_SECONDS:.0f} calls a "
        f"second. Calls arrive at random for {seconds:g} s, at a multiple of that, and each must be answered in "
        f"{duration(DEADLINE_SECONDS)}: gRPC callers state that deadline, and HTTP callers just hang up. A cell has "
        f"the answers in time after the first {RAMP_SECONDS:g} s, as a share of capacity, and their p99. tensorwire "
        "has no option set. A tuned peer was set up for this deadline and run time: Triton with a queue timeout, and "
        f"mosec with a short queue. Triton {peers.VERSIONS['Triton']}, mosec {peers.VERSIONS['mosec']}.",
        ["Server", *(f"{load:g}x" for load in LOADS)],
    )
    results: dict[str, list[Point]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, entrant in entrants(Path(folder)).items():
            points = results[name] = []
            for load in LOADS:
                with entrant.start() as server:  # A new one each time, since a peer may be left with a long queue.
                    points.append(asyncio.run(offer(entrant.connect(server), load, seconds)))
            table.add(name, *(f"{share:.0%}" + (f", {duration(p99)}" if p99 else "") for share, p99 in points))
    save("overload", [table], peers=["grpcio"])
    CHART.write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
