"""One stub and one servicer on `tensorwire.grpc` and on grpcio. `python run_stubs.py PACKAGE PORT` is a server."""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import numpy as np
from harness import Table, duration, race, ratio, save
from load import running
from run_servicers import SERVICE, Servicer, add_servicer
from upb_codec import TfRequest, TfResponse, encode_tfserving

OURS, GRPCIO = "tensorwire.grpc", "grpc"
# Each is the client's package and the server's.
PAIRS = {"tensorwire.grpc": (OURS, OURS), "grpcio": (GRPCIO, GRPCIO), "Our client, grpcio's server": (OURS, GRPCIO)}
SHAPES = {"Tiny call, float32[1,4]": (1, 4), "Image, float32[1,3,224,224]": (1, 3, 224, 224)}


def serve(package: str, port: int) -> None:
    server = import_module(package).server(ThreadPoolExecutor(2))
    add_servicer(Servicer(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


def predict_on(channel: Any) -> Any:
    """What grpcio-tools would generate."""
    return channel.unary_unary(f"/{SERVICE}/Predict", TfRequest.SerializeToString, TfResponse.FromString, True)


def blocking(addresses: dict[str, str], request: Any) -> dict[str, float]:
    with ExitStack() as stack:
        stubs = {
            name: predict_on(stack.enter_context(import_module(client).insecure_channel(addresses[server])))
            for name, (client, server) in PAIRS.items()
        }
        assert all(stub(request) == Servicer().Predict(request, None) for stub in stubs.values())
        return race({name: lambda stub=stub: stub(request) for name, stub in stubs.items()}, seconds=0.1)


async def seconds_per_call(call: Callable[[Any], Awaitable[object]], request: Any) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + 0.1:
        await call(request)
        count += 1
    return (time.perf_counter() - start) / count


async def awaited(addresses: dict[str, str], request: Any) -> dict[str, float]:
    channels = {
        name: import_module(client).aio.insecure_channel(addresses[server]) for name, (client, server) in PAIRS.items()
    }
    stubs = {name: predict_on(channel) for name, channel in channels.items()}
    for stub in stubs.values():
        assert await stub(request) == Servicer().Predict(request, None)
    turns = [{name: await seconds_per_call(stub, request) for name, stub in stubs.items()} for _ in range(9)]
    await asyncio.gather(*(channel.close() for channel in channels.values()))
    return {name: statistics.median(turn[name] for turn in turns) for name in stubs}


def main() -> None:
    table = Table(
        "Stubs",
        "One call at a time, with upb's messages and the same sync servicer in another process. The first two columns "
        "have one package at both ends. Median time per call.",
        ["Call", "Channel", *PAIRS, "Over grpcio"],
    )
    with ExitStack() as stack:
        ports = {
            package: stack.enter_context(running(sys.executable, __file__, package)).port for package in (OURS, GRPCIO)
        }
        addresses = {package: f"127.0.0.1:{port}" for package, port in ports.items()}
        for label, shape in SHAPES.items():
            request = TfRequest.FromString(
                encode_tfserving({"x": np.random.default_rng(0).random(shape, np.float32)}, False)
            )
            for style, times in [
                ("sync", blocking(addresses, request)),
                ("aio", asyncio.run(awaited(addresses, request))),
            ]:
                table.add(
                    label, style, *map(duration, times.values()), ratio(times["grpcio"] / times["tensorwire.grpc"])
                )
    save("stubs", [table], peers=["grpcio", "protobuf"])


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
