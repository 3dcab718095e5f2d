"""The everyday work that a profile-guided build learns from. Code that it never runs is optimized for size."""

import asyncio
import contextlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal
from urllib.request import Request, urlopen

import ml_dtypes
import numpy as np
import tensorwire as tw
from numpy.typing import NDArray
from tensorwire import coreml, grpc, kserve, mmdeploy, onnx, tfserving
from tensorwire.onnx.onnx_ml_pb2 import ModelProto
from tensorwire.protobuf import json_format, text_format
from tensorwire.tfserving.predict_pb2 import PredictRequest

Arrays = dict[str, NDArray[Any]]
Job = Callable[[], object]

PROTOCOLS: list[Literal["tfserving", "kserve", "onnx", "mmdeploy"]] = ["tfserving", "kserve", "onnx", "mmdeploy"]
random = np.random.default_rng(1)
ROW, IMAGE = random.random((1, 8), np.float32), random.random((1, 3, 192, 192), np.float32)
TOKENS = random.integers(0, 50_000, (16, 256))
WORDS = np.array([b"w%d" % number for number in random.integers(0, 10**7, 500)], object)


def repeat(job: Job, seconds: float = 0.15) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        job()


def codec_jobs() -> Iterator[Job]:
    def there_and_back(format: Any, arrays: Arrays, typed: bool) -> None:
        with contextlib.suppress(tw.EncodeError):  # Not every format has every type, or typed fields.
            format.decode_request(format.encode_request(arrays, typed=typed))
            format.decode_response(format.encode_response(arrays, typed=typed))

    narrow = [(TOKENS % 8).astype(dtype) for dtype in (bool, "u1", "i4", "f2", "f8", ml_dtypes.int4)]
    for format in (tfserving, kserve, onnx, mmdeploy):
        yield partial(there_and_back, format, {f"x{index}": ROW for index in range(50)}, False)
        for array in (ROW, IMAGE, TOKENS, WORDS, *narrow):
            yield from (partial(there_and_back, format, {"x": array}, typed) for typed in (False, True))
    for array in (ROW, IMAGE, *narrow):
        yield lambda array=array: coreml.decode_tensor(coreml.encode_tensor(array))
    for dtype in ("u1", "f2", "f4", "f8"):
        image = IMAGE[0].astype(dtype)
        swapped = image.astype(image.dtype.newbyteorder())
        planes = image.transpose(1, 2, 0).copy().transpose(2, 0, 1)
        for array in (image[0].T, image.transpose(1, 2, 0), planes, image.T.copy().T, image[:, 8:-8, 8:-8], swapped):
            yield partial(onnx.encode_tensor, array)


def example_jobs() -> Iterator[Job]:
    dense = {"id": random.integers(0, 10**5, 500), "score": random.random(500, np.float32), "word": WORDS}
    lengths = random.integers(0, 12, 500)
    ragged = {"ids": [TOKENS[0, :n].tolist() for n in lengths], "words": [WORDS[:n].tolist() for n in lengths]}
    for columns in (dense, dense | ragged):
        yield partial(tfserving.encode_examples, columns)
        yield partial(tfserving.decode_examples, tfserving.encode_examples(columns))


def build_model() -> bytes:
    model = ModelProto(ir_version=9)
    for index in range(200):
        node = model.graph.node.add(op_type="Gemm", name=f"layer{index}", input=[f"x{index}", "w"])
        node.output.append(f"x{index + 1}")
        node.attribute.add(name="axes", type=7).ints.extend([0, index])
        model.graph.initializer.add(name=f"w{index}", data_type=1, dims=ROW.shape, raw_data=ROW.tobytes())
    return model.SerializeToString()


def edit_model(data: bytes) -> None:
    model, copy = ModelProto.FromString(data), ModelProto()
    for node in model.graph.node:
        _ = list(node.input), node.output[0], node.HasField("domain"), node.ListFields()
        node.name = f"{node.op_type}{sum(sum(each.ints) + each.i for each in node.attribute)}"
    copy.CopyFrom(model)
    _ = copy == ModelProto.FromString(model.SerializeToString())


def pass_request(field: str, array: NDArray[Any]) -> None:
    request = PredictRequest()
    request.model_spec.name = "model"
    tensor = request.inputs["x"]
    tensor.dtype = 1
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    if field == "tensor_content":
        tensor.tensor_content = array.tobytes()
    else:
        getattr(tensor, field).extend(array.ravel())
    inputs = PredictRequest.FromString(request.SerializeToString()).inputs
    for _, tensor in inputs.items():
        _ = np.asarray(getattr(tensor, field)), [dim.size for dim in inputs["x"].tensor_shape.dim]


def message_jobs(folder: Path) -> Iterator[Job]:
    (path := folder / "model.onnx").write_bytes(data := build_model())
    yield from (build_model, partial(ModelProto.FromString, data), partial(edit_model, data))
    yield lambda: dict(onnx.load_weights(path))
    for field, array in (("tensor_content", ROW), ("float_val", ROW), ("float_val", IMAGE), ("int64_val", TOKENS)):
        yield partial(pass_request, field, array)


def format_jobs() -> Iterator[Job]:
    model = ModelProto.FromString(build_model())
    for index, node in enumerate(model.graph.node):
        node.attribute.add(name="alpha", type=1, f=index / 7)
    yield lambda: json_format.Parse(json_format.MessageToJson(model), ModelProto())
    yield lambda: json_format.Parse(json_format.MessageToJson(model, indent=None), ModelProto())
    yield lambda: json_format.ParseDict(json_format.MessageToDict(model), ModelProto())
    yield lambda: text_format.Parse(text_format.MessageToString(model), ModelProto())


def stub_jobs() -> Iterator[Job]:
    async def call_in_turn(address: str, request: bytes) -> None:
        async with grpc.aio.insecure_channel(address) as channel:
            for _ in range(50):
                await channel.unary_unary("/Echo/Once")(request)

    methods = {
        "Once": grpc.unary_unary_rpc_method_handler(lambda request, _: request[:100]),
        "Each": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    }
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Echo", methods)])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    with grpc.insecure_channel(address) as channel:
        for request in (ROW.tobytes(), IMAGE.tobytes()):
            yield partial(channel.unary_unary("/Echo/Once"), request)
            yield lambda request=request: asyncio.run(call_in_turn(address, request))
        yield lambda: list(channel.stream_stream("/Echo/Each")(iter([ROW.tobytes()] * 100)))
    server.stop(None)


def handler(inputs: Arrays) -> Arrays:
    return {"y": inputs["x"][:, :1] + 1}


async def async_handler(inputs: Arrays) -> Arrays:
    return handler(inputs)


def streaming_handler(inputs: Arrays) -> Iterator[Arrays]:
    yield from [handler(inputs)] * 100


async def call_together(address: str, protocol: Any, x: NDArray[Any], calls: int) -> None:
    async def call_in_turn() -> None:
        for _ in range(calls):
            await client.predict({"x": x})

    async with tw.AsyncClient(address, protocol) as client:
        await asyncio.gather(*(call_in_turn() for _ in range(16)))


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if scope["type"] == "http":
        body, count = (await receive())["body"], int(scope["query_string"])
        headers = [(b"content-type", b"text/plain")] + [(b"content-length", b"%d" % len(body))] * (count == 1)
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for left in reversed(range(count)):
            await send({"type": "http.response.body", "body": body, "more_body": left > 0})


def call_jobs() -> Iterator[Job]:
    for function, options in ((handler, {}), (async_handler, {}), (handler, {"max_batch_size": 16})):
        server = tw.Server(port=0, tensor_content=function is handler)
        server.add_model("default", function, inputs={"x": "float32"}, **options)
        with server:
            for protocol in PROTOCOLS:
                for x, calls in ((ROW, 100), (IMAGE, 5)):
                    yield lambda job=(server.address, protocol, x, calls): asyncio.run(call_together(*job))
                    with tw.Client(server.address, protocol, timeout=60 if options else None) as client:
                        yield partial(client.predict, {"x": x})
            for way in ({"transport": "http"}, {"compression": "gzip"}):
                with tw.Client(server.address, "kserve", **way) as client:
                    yield from (partial(client.predict, {"x": x}) for x in (ROW, IMAGE, IMAGE.round(1)))
            for x in (ROW, IMAGE, IMAGE.transpose(0, 2, 3, 1)):
                url = f"http://{server.address}/v1/models/default:predict"
                body = json.dumps({"instances": x.tolist()}).encode()
                yield lambda request=(url, body): urlopen(*request).read()
            part = b'--B\r\nContent-Disposition: form-data; name="x"\r\n\r\n[1.5, 2]\r\n'
            for content_type, body in (
                ("application/json", json.dumps({"x": ROW.tolist()}).encode()),
                ("application/json", json.dumps([{"x": ROW[0].tolist()}] * 200).encode()),
                ("multipart/form-data; boundary=B", part * 20 + b"--B--"),
            ):
                plain = Request(f"http://{server.address}/models/default", body, {"content-type": content_type})
                yield lambda plain=plain: urlopen(plain).read()
    server = tw.Server(port=0)
    server.add_model("default", streaming_handler, workers=4)
    server.mount("/app", app)
    with server, tw.Client(server.address, "kserve") as client, ThreadPoolExecutor(4) as threads:
        for count in (1, 50):
            yield lambda count=count: urlopen(f"http://{server.address}/app?{count}", b"hello").read()
        yield lambda: list(threads.map(list, [client.stream({"x": ROW}) for _ in range(16)]))


def pipeline_jobs() -> Iterator[Job]:
    async def awaiting(inputs: Arrays) -> Arrays:
        return await server.predict_async(inputs, model="middle")

    server = tw.Server(port=0)
    server.add_model("last", handler, max_batch_size=16)
    server.add_model("middle", lambda inputs: server.predict(inputs, model="last"), workers=2)
    server.add_model("default", awaiting, default=True)
    with server:
        yield from (partial(server.predict, {"x": x}) for x in (ROW, IMAGE))
        yield lambda: asyncio.run(call_together(server.address, "kserve", ROW, 20))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for jobs in (
            codec_jobs(),
            example_jobs(),
            message_jobs(Path(folder)),
            format_jobs(),
            stub_jobs(),
            call_jobs(),
            pipeline_jobs(),
        ):
            for job in jobs:
                repeat(job)
