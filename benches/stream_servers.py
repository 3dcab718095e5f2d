"""The streaming servers that are compared. `python stream_servers.py NAME PORT` runs one until it is terminated."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

SERVICE = "inference.GRPCInferenceService"
METHOD = f"/{SERVICE}/ModelStreamInfer"


def tokens(count: int) -> Iterator[NDArray[Any]]:
    return iter(np.arange(4 * count, dtype=np.int32).reshape(count, 1, 4))


def generate(inputs: dict[str, NDArray[Any]]) -> Iterator[dict[str, NDArray[Any]]]:
    for y in tokens(inputs["count"].item()):
        yield {"y": y}


async def generate_async(inputs: dict[str, NDArray[Any]]) -> AsyncIterator[dict[str, NDArray[Any]]]:
    for y in tokens(inputs["count"].item()):
        yield {"y": y}


def serve_tensorwire(handler: Callable[..., Any], port: int) -> None:
    import tensorwire as tw

    server = tw.Server(port=port)
    server.add_model("m", handler, workers=64 if handler is generate else None)
    server.run()


def upb_replies() -> Callable[[bytes], Iterator[bytes]]:
    from upb_codec import message_class

    request_class = message_class("kserve", "inference.ModelInferRequest")
    reply_class = message_class("kserve", "inference.ModelStreamInferResponse")

    def replies(data: bytes) -> Iterator[bytes]:
        request, reply = request_class.FromString(data), reply_class()
        response = reply.infer_response
        response.model_name, response.model_version = request.model_name, "1"
        response.parameters["triton_final_response"].bool_param = False
        response.outputs.add(name="y", datatype="INT32", shape=[1, 4])
        contents = response.raw_output_contents
        contents.append(b"")
        for y in tokens(np.frombuffer(request.raw_input_contents[0], np.int64).item()):
            contents[0] = y.tobytes()
            yield reply.SerializeToString()

    return replies


def register(server: Any, behaviour: Callable[..., object], port: int) -> None:
    import grpc

    handlers = {"ModelStreamInfer": grpc.stream_stream_rpc_method_handler(behaviour)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    server.add_registered_method_handlers(SERVICE, handlers)
    server.add_insecure_port(f"127.0.0.1:{port}")


def serve_grpcio(port: int) -> None:
    import grpc

    replies, server = upb_replies(), grpc.server(ThreadPoolExecutor(32))
    register(server, lambda requests, _: (reply for request in requests for reply in replies(request)), port)
    server.start()
    server.wait_for_termination()


def serve_grpcio_aio(port: int) -> None:
    import grpc
    import uvloop

    replies = upb_replies()

    async def stream(requests: AsyncIterator[bytes], _: object) -> AsyncIterator[bytes]:
        async for request in requests:
            for reply in replies(request):
                yield reply

    async def serve() -> None:
        server = grpc.aio.server()
        register(server, stream, port)
        await server.start()
        await asyncio.Event().wait()

    uvloop.run(serve())


SERVERS: dict[str, Callable[[int], None]] = {
    "tensorwire": partial(serve_tensorwire, generate),
    "tensorwire async": partial(serve_tensorwire, generate_async),
    "grpcio": serve_grpcio,
    "grpcio aio": serve_grpcio_aio,
}

if __name__ == "__main__":
    SERVERS[sys.argv[1]](int(sys.argv[2]))
