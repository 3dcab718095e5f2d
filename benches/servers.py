"""The servers that the benchmarks compare. `python servers.py NAME PORT` runs one until it is terminated."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

SERVICE = "tensorflow.serving.PredictionService"
METHOD = f"/{SERVICE}/Predict"
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]


def model(x: NDArray[Any]) -> NDArray[Any]:
    return x.reshape(len(x), -1)[:, :1000] * 2


def handler(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {"y": model(inputs["x"])}


async def async_handler(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {"y": model(inputs["x"])}


def serve_tensorwire(port: int, handler: Callable[..., Any] = handler, **options: Any) -> None:
    import tensorwire as tw

    server = tw.Server(port=port, tensor_content=True, **options)
    server.add_model("m", handler, inputs={"x": "float32"})
    server.run()


def upb_predict() -> Callable[..., bytes]:
    from upb_codec import TfRequest, TfResponse, fill_tf_tensor, read_tf_tensor

    def predict(data: bytes, context: object = None) -> bytes:
        response = TfResponse()
        response.model_spec.name = "m"
        fill_tf_tensor(response.outputs["y"], model(read_tf_tensor(TfRequest.FromString(data).inputs["x"])), False)
        return response.SerializeToString()

    return predict


def register(server: Any, predict: Callable[..., object], port: int) -> None:
    import grpc

    handlers = {"Predict": grpc.unary_unary_rpc_method_handler(predict)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    server.add_registered_method_handlers(SERVICE, handlers)
    server.add_insecure_port(f"127.0.0.1:{port}")


def serve_sync(package: str, port: int) -> None:
    server = __import__(package).server(ThreadPoolExecutor(2), options=UNLIMITED)
    register(server, upb_predict(), port)
    server.start()
    server.wait_for_termination()


def serve_aio(package: str, port: int) -> None:
    import uvloop

    predict = upb_predict()

    async def predict_async(data: bytes, context: object) -> bytes:
        return predict(data)

    async def serve() -> None:
        server = __import__(f"{package}.aio").aio.server(options=UNLIMITED)
        register(server, predict_async, port)
        await server.start()
        await asyncio.Event().wait()

    uvloop.run(serve())


def serve_event_queue(port: int) -> None:
    """pygrpc-native's lowest layer, which has no servicers, contexts or threads of its own in Python."""
    from pygrpc_native import EVENT_CALL, NativeGrpcFront

    predict = upb_predict()
    front = NativeGrpcFront(f"127.0.0.1:{port}", [(METHOD, False)], io_threads=1)
    front.start()
    while (events := front.recv_batch(64)) is not None:
        for kind, call, _, data, _ in events:
            if kind == EVENT_CALL:
                front.respond(call, predict(data))


def serve_fastapi(port: int) -> None:
    import orjson
    import uvicorn
    from fastapi import FastAPI, Request, Response

    app = FastAPI()

    @app.post("/v1/models/m:predict")
    async def predict(request: Request) -> Response:
        x = np.array(orjson.loads(await request.body())["instances"], np.float32)
        body = orjson.dumps({"predictions": model(x)}, option=orjson.OPT_SERIALIZE_NUMPY)
        return Response(body, media_type="application/json")

    uvicorn.run(app, port=port, log_level="error", loop="uvloop", http="httptools")


SERVERS: dict[str, Callable[[int], None]] = {
    "tensorwire": serve_tensorwire,
    "tensorwire, no busy polling": partial(serve_tensorwire, busy_poll=False),
    "tensorwire, an async handler": partial(serve_tensorwire, handler=async_handler),
    "tensorwire, a JSON access log": partial(serve_tensorwire, access_log="json"),
    "grpcio": partial(serve_sync, "grpc"),
    "grpcio aio": partial(serve_aio, "grpc"),
    "pygrpc-native": partial(serve_sync, "pygrpc_native"),
    "pygrpc-native aio": partial(serve_aio, "pygrpc_native"),
    "pygrpc-native events": serve_event_queue,
    "FastAPI": serve_fastapi,
}

if __name__ == "__main__":
    SERVERS[sys.argv[1]](int(sys.argv[2]))
