"""What the server's tests share: grpcio with upb as the other side, plain HTTP, and commands."""

import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorwire as tw
from codec.wire import bundled_pool
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

SERVICES = {
    "tfserving": "tensorflow.serving.PredictionService",
    "onnx": "onnxruntime.server.PredictionService",
    "mmdeploy": "mmdeploy.Inference",
    "kserve": "inference.GRPCInferenceService",
}
METHODS = {"tfserving": "Predict", "onnx": "Predict", "mmdeploy": "Inference", "kserve": "ModelInfer"}
PROTOCOLS = list(SERVICES)
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def double(inputs):
    return {"y": inputs["x"] * 2}


def assert_arrays(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def method_classes(protocol, method, service=None):
    descriptor = bundled_pool(protocol).FindServiceByName(service or SERVICES[protocol]).methods_by_name[method]
    return GetMessageClass(descriptor.input_type), GetMessageClass(descriptor.output_type)


def grpc_call(server, protocol, method, request=None, *, service=None, with_call=False, **options):
    """Call with grpcio. `request` is bytes, or the message as protobuf's JSON."""
    request_class, reply_class = method_classes(protocol, method, service)
    data = request if isinstance(request, bytes) else ParseDict(request or {}, request_class()).SerializeToString()
    with grpc.insecure_channel(server.address, options=UNLIMITED) as channel:
        stub = channel.unary_unary(f"/{service or SERVICES[protocol]}/{method}", None, reply_class.FromString)
        return (stub.with_call if with_call else stub)(data, **{"timeout": 60, **options})


@contextmanager
def fails(code, text=""):
    """Expect this status from grpcio's client or from ours."""
    with pytest.raises((grpc.RpcError, tw.RpcError)) as caught:
        yield caught
    error = caught.value
    found = (error.code.name, error.message) if isinstance(error, tw.RpcError) else (error.code().name, error.details())
    assert found[0] == code, found
    assert re.search(text, found[1]), found


@dataclass
class HttpReply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def fetch(server, path, body=None, headers=None, *, method=None, tls=None):
    """`body` is bytes, text, an iterator of chunks, or a dict to send as JSON."""
    address = getattr(server, "http_address", server)
    if isinstance(body, dict):
        body, headers = json.dumps(body), {"content-type": "application/json", **(headers or {})}
    if tls:
        connection = http.client.HTTPSConnection(address, timeout=60, context=tls)
    else:
        connection = http.client.HTTPConnection(address, timeout=60)
    try:
        body = body.encode() if isinstance(body, str) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        return HttpReply(response.status, response.headers, response.read())
    finally:
        connection.close()


def open_socket(server):
    host, port = server.address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=60)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


def metric(server, name, **labels):
    """The sum of the series that have these labels."""
    from prometheus_client.openmetrics.parser import text_string_to_metric_families

    families = text_string_to_metric_families(fetch(server, "/metrics").body.decode())
    samples = [sample for family in families for sample in family.samples if sample.name == f"tensorwire_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


class Gate:
    """A handler that waits until the test opens it, and notes what it was given."""

    def __init__(self, handler=double):
        self.handler, self.seen, self.opened = handler, [], threading.Event()

    def __call__(self, inputs):
        self.seen.append({name: array.copy() for name, array in inputs.items()})
        assert self.opened.wait(60)
        return self.handler(inputs)


def megabytes(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@dataclass
class Command:
    process: subprocess.Popen
    address: str
    http_address: str
    errors: Path

    @property
    def log(self):
        return self.errors.read_text()


@contextmanager
def serving(*arguments, program=("-m", "tensorwire", "serve"), **popen):
    """Run a program until it has printed where it serves."""
    with tempfile.NamedTemporaryFile() as errors:
        command = [sys.executable, *program, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, **popen) as process:
            try:
                line = process.stdout.readline()
                assert " on " in line, Path(errors.name).read_text()
                addresses = line.strip().rsplit(" on ", 1)[1].split(" and ")
                yield Command(process, addresses[0], addresses[-1], Path(errors.name))
            finally:
                process.kill()


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )


@contextmanager
def steady_load(*calls):
    """Repeat each call in a thread of its own. Yields the results, and raises the first failure at the end."""
    results, failures, stop = [], [], threading.Event()

    def repeat(call):
        while not stop.wait(0.001) and len(results) < 1_000_000:
            try:
                results.append(call())
            except Exception as error:
                failures.append(error)

    threads = [threading.Thread(target=repeat, args=[call]) for call in calls]
    for thread in threads:
        thread.start()
    try:
        yield results
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not failures, f"{len(failures)} calls failed, first with {failures[0]!r}"


def onnx_model(factor):
    """Serialized: y = x * factor, for x of float32[rows,3]."""
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 3]) for name in "xy")
    weights = [numpy_helper.from_array(np.float32(factor), "factor")]
    return onnx_graph([helper.make_node("Mul", ["x", "factor"], ["y"])], [x], [y], weights)


def onnx_graph(nodes, inputs, outputs, weights=()):
    from onnx import helper

    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
