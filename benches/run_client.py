"""The client, beside tritonclient and grpcio with upb. `python run_client.py PORT` is its server."""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from typing import Any

import grpc
import numpy as np
import tensorwire as tw
import tritonclient.grpc
import tritonclient.http
import uvloop
from harness import Table, duration, figure, race, ratio, save
from load import running
from numpy.typing import NDArray
from servers import UNLIMITED, model
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse

Array = NDArray[Any]
INFER = "/inference.GRPCInferenceService/ModelInfer"
SHAPES = [(1, 4), (1, 3, 224, 224), (32, 3, 224, 224)]
AT_ONCE = 64


def serve(port: int) -> None:
    server = tw.Server(port=port, shared_memory=True)
    server.add_model("m", lambda inputs: {"y": model(inputs["x"])}, inputs={"x": "float32"}, outputs={"y": "float32"})
    server.run()


def to_request(x: Array) -> bytes:
    request = ModelInferRequest(model_name="m", raw_input_contents=[x.tobytes()])
    request.inputs.add(name="x", datatype="FP32", shape=x.shape)
    return request.SerializeToString()


def from_reply(data: bytes) -> Array:
    reply = ModelInferResponse.FromString(data)
    return np.frombuffer(reply.raw_output_contents[0], np.float32).reshape(reply.outputs[0].shape)


def ours(client: tw.Client) -> Callable[[Array], Array]:
    return lambda x: client.predict({"x": x}, model="m")["y"]


def tritons(package: Any, client: Any) -> Callable[[Array], Array]:
    return lambda x: client.infer("m", [package.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]).as_numpy("y")


def one_at_a_time(address: str, stack: ExitStack) -> list[Table]:
    channel = stack.enter_context(grpc.insecure_channel(address, options=UNLIMITED))
    own = {
        "tensorwire": ours(stack.enter_context(tw.Client(address, "kserve"))),
        "HTTP": ours(stack.enter_context(tw.Client(address, "kserve", transport="http"))),
        "Shared memory": ours(stack.enter_context(tw.Client(address, "kserve", shared_memory=True))),
    }
    peers = {
        f"tritonclient {name}": tritons(package, stack.enter_context(package.InferenceServerClient(address)))
        for name, package in (("gRPC", tritonclient.grpc), ("HTTP", tritonclient.http))
    }
    peers["grpcio with upb"] = channel.unary_unary(INFER, to_request, from_reply, _registered_method=True)
    clients = Table(
        "Clients",
        "One KServe call at a time, from an array to an array, against one tensorwire server in another process. "
        "Median time per call, the server's share included.",
        ["Request", "tensorwire", *peers, "Over the best peer"],
    )
    paths = Table(
        "The client's paths",
        "The same calls, over each of the client's transports.",
        ["Request", "gRPC", *list(own)[1:]],
    )
    for shape in SHAPES:
        x, label = np.random.default_rng(0).random(shape, np.float32), f"float32[{','.join(map(str, shape))}]"
        for call in (own | peers).values():
            np.testing.assert_array_equal(call(x), model(x), strict=True)
        times = race({name: lambda call=call, x=x: call(x) for name, call in (own | peers).items()}, seconds=0.1)
        lead = min(times[name] for name in peers) / times["tensorwire"]
        clients.add(label, *(duration(times[name]) for name in ["tensorwire", *peers]), ratio(lead))
        paths.add(label, *(duration(times[name]) for name in own))
    return [clients, paths]


async def rate(call: Callable[[], Awaitable[object]], seconds: float = 0.5) -> float:
    async def repeat() -> int:
        count = 0
        while time.perf_counter() < start + seconds:
            await call()
            count += 1
        return count

    start = time.perf_counter()
    return sum(await asyncio.gather(*(repeat() for _ in range(AT_ONCE)))) / (time.perf_counter() - start)


async def many_at_once(address: str) -> Mapping[str, float]:
    x = np.random.default_rng(0).random(SHAPES[0], np.float32)
    async with tw.AsyncClient(address, "kserve") as client, grpc.aio.insecure_channel(address) as channel:
        infer = channel.unary_unary(INFER, to_request, from_reply, _registered_method=True)
        calls = {"tensorwire": lambda: client.predict({"x": x}, model="m"), "grpc.aio": lambda: infer(x)}
        for y in ((await calls["tensorwire"]())["y"], await calls["grpc.aio"]()):
            np.testing.assert_array_equal(y, model(x), strict=True)
        turns = [{name: await rate(call) for name, call in calls.items()} for _ in range(5)]
    return {name: statistics.median(turn[name] for turn in turns) for name in calls}


def main() -> None:
    concurrent = Table(
        "Async clients",
        f"Calls per second of float32[1,4] from {AT_ONCE} tasks on one connection; the median of five turns.",
        ["Event loop", "tensorwire", "grpc.aio with upb", "Ratio"],
    )
    with running(sys.executable, __file__) as server, ExitStack() as stack:
        address = f"127.0.0.1:{server.port}"
        tables = one_at_a_time(address, stack)
        for name, run in (("asyncio", asyncio.run), ("uvloop", uvloop.run)):
            rates = run(many_at_once(address))
            concurrent.add(name, *map(figure, rates.values()), ratio(rates["tensorwire"] / rates["grpc.aio"]))
    save("client", [*tables, concurrent], peers=["grpcio", "protobuf", "tritonclient"])


if __name__ == "__main__":
    serve(int(sys.argv[1])) if sys.argv[1:] else main()
