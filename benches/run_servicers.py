"""One servicer on upb's messages, served by tensorwire, grpcio and pygrpc-native.

`python run_servicers.py STYLE PACKAGE PORT` runs one of the servers until it is terminated.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import grpc
import numpy as np
from harness import Table, figure, ratio, save
from load import GRPC, Load, framed, running, take_turns
from servers import UNLIMITED, model
from upb_codec import TfRequest, TfResponse, encode_tfserving, fill_tf_tensor, read_tf_tensor

SERVICE = "bench.Model"
OURS, GRPCIO, NATIVE = PACKAGES = ["tensorwire", "grpcio", "pygrpc-native"]
MODULES = {GRPCIO: "grpc", NATIVE: "pygrpc_native"}
REPLIES = 200
# Label, method, shape, connections, streams on each.
CASES = [
    ("Tiny call, no work", "Name", (1, 4), 4, 8),
    ("Tiny call, float32[1,4]", "Predict", (1, 4), 4, 8),
    ("Image, float32[1,3,224,224]", "Predict", (1, 3, 224, 224), 4, 2),
    (f"Stream of {REPLIES} tiny replies", "Count", (1, 4), 4, 2),
]


class Servicer:
    def Name(self, request: Any, context: object) -> Any:
        response = TfResponse()
        response.model_spec.name = request.model_spec.name
        return response

    def Predict(self, request: Any, context: object) -> Any:
        response = TfResponse()
        fill_tf_tensor(response.outputs["y"], model(read_tf_tensor(request.inputs["x"])), False)
        return response

    def Count(self, request: Any, context: object) -> Iterator[Any]:
        for number in range(REPLIES):
            response = TfResponse()
            response.model_spec.version.value = number
            yield response


class AsyncServicer:
    same = Servicer()

    async def Name(self, request: Any, context: object) -> Any:
        return self.same.Name(request, context)

    async def Predict(self, request: Any, context: object) -> Any:
        return self.same.Predict(request, context)

    async def Count(self, request: Any, context: object) -> AsyncIterator[Any]:
        for response in self.same.Count(request, context):
            yield response


def add_servicer(servicer: Any, server: Any) -> None:
    """What grpcio-tools would generate."""
    codec = (TfRequest.FromString, TfResponse.SerializeToString)
    handlers = {
        "Name": grpc.unary_unary_rpc_method_handler(servicer.Name, *codec),
        "Predict": grpc.unary_unary_rpc_method_handler(servicer.Predict, *codec),
        "Count": grpc.unary_stream_rpc_method_handler(servicer.Count, *codec),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    server.add_registered_method_handlers(SERVICE, handlers)


def serve(package: str, port: int) -> None:
    if package == OURS:
        server = import_module(OURS).Server(port=port, servicer_workers=2)
        add_servicer(Servicer(), server)
        return server.run()
    server = import_module(MODULES[package]).server(ThreadPoolExecutor(2), options=UNLIMITED)
    add_servicer(Servicer(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


async def serve_async(package: str, port: int) -> None:
    if package == OURS:
        server = import_module(OURS).Server(port=port)
        add_servicer(AsyncServicer(), server)
        async with server:
            await asyncio.Event().wait()
    server = import_module(f"{MODULES[package]}.aio").server(options=UNLIMITED)
    add_servicer(AsyncServicer(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await asyncio.Event().wait()


def checked_size(port: int, method: str, request: bytes) -> int:
    expected = getattr(Servicer(), method)(TfRequest.FromString(request), None)
    with grpc.insecure_channel(f"127.0.0.1:{port}", options=UNLIMITED) as channel:
        replies = list(channel.unary_stream(f"/{SERVICE}/{method}")(request))
    assert list(map(TfResponse.FromString, replies)) == (list(expected) if method == "Count" else [expected])
    return sum(len(framed(reply)) for reply in replies)


def main() -> None:
    table = Table(
        "Servicers",
        "Calls per second under h2load, which shares the cores; the median of nine turns. Every server has the same "
        "servicer and upb's messages. Sync servicers get two threads, and async ones run on uvloop.",
        ["Call; connections x streams", "Style", *PACKAGES, f"Over {GRPCIO}", f"Over {NATIVE}"],
    )
    for style in ("sync", "async"):
        with ExitStack() as stack:
            ports = {
                name: stack.enter_context(running(sys.executable, __file__, style, name)).port for name in PACKAGES
            }
            for label, method, shape, connections, streams in CASES:
                request = encode_tfserving({"x": np.random.default_rng(0).random(shape, np.float32)}, False)
                options, measures = [*GRPC, f"-c{connections}", f"-m{streams}"], {}
                for name, port in ports.items():
                    url, size = f"http://127.0.0.1:{port}/{SERVICE}/{method}", checked_size(port, method, request)
                    load = Load(url, framed(request), size, options)
                    measures[name] = lambda load=load: load.rate(0.4)
                rates = take_turns(measures, rounds=9)
                leads = (ratio(rates[OURS] / rates[peer]) for peer in (GRPCIO, NATIVE))
                table.add(f"{label}; {connections} x {streams}", style, *map(figure, rates.values()), *leads)
    save("servicers", [table], peers=["grpcio", "pygrpc-native", "protobuf", "uvloop"])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["sync", package, port]:
            serve(package, int(port))
        case ["async", package, port]:
            import_module("uvloop").run(serve_async(package, int(port)))
        case _:
            main()
