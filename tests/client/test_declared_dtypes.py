"""Python's numbers take the dtype that the server declares, and cached metadata outlives no model."""

import json
import threading

import grpc
import numpy as np
import pytest
import tensorwire as tw
from server.support import SERVICES, assert_arrays, fails, metric, steady_load

from client import mocks

CLIENTS = [("tfserving", "grpc"), ("tfserving", "http"), ("kserve", "grpc"), ("kserve", "http")]
every_client = pytest.mark.parametrize(("protocol", "transport"), CLIENTS)


def replace(server, handler, **model):
    server.add_model("m", handler, replace=True, **model)


@every_client
def test_numbers_and_empty_lists_take_the_declared_dtype(serve, either, protocol, transport):
    declared = {"x": "float32", "k": "uint8", "ids": "int32", "text": str}
    client = either(serve(inputs=declared, outputs=declared), protocol, transport=transport)
    outputs = client.predict({"x": [[0.1, 2]], "k": 5, "ids": (1.0, 2), "text": []})
    expected = {"x": np.float32([[0.1, 2]]), "k": np.array(5, np.uint8), "ids": np.int32([1, 2])}
    assert_arrays(outputs, expected | {"text": np.array([], object)})


@every_client
@pytest.mark.parametrize(("value", "text"), [([1, 1.5], "1.5"), ([256], "256"), (-1, "-1")])
def test_a_number_that_would_change_is_refused_by_name(serve, connect, protocol, transport, value, text):
    with fails("INVALID_ARGUMENT", text):
        connect(serve(inputs={"k": "uint8"}), protocol, transport=transport).predict({"k": value})


@pytest.mark.parametrize("value", [np.float64([1]), np.float64(1), [np.float64([1])]], ids=repr)
def test_an_array_keeps_its_dtype(serve, connect, value):
    with fails("INVALID_ARGUMENT", "expected float32, got float64"):
        connect(serve(inputs={"x": "float32"})).predict({"x": value})


def test_a_stream_and_a_call_within_the_server_take_them_too(serve, either):
    def twice(inputs):
        yield from (inputs, inputs)

    client = either(server := serve(twice, inputs={"x": "int8"}), "onnx")
    assert [reply["x"].dtype for reply in client.stream({"x": [1]})] == [np.int8] * 2
    replace(server, twice, inputs={"x": "float16"})
    assert [reply["x"].dtype for reply in client.stream({"x": [1]})] == [np.float16] * 2
    replace(server, lambda inputs: inputs, inputs={"x": "int8"})
    assert_arrays(server.predict({"x": [1]}), {"x": np.int8([1])})


def test_a_server_that_does_not_tell_gets_numpys_dtype(stack, connect):
    def echo(request, context):
        return tw.tfserving.encode_response(tw.tfserving.decode_request(request).inputs)

    assert connect(mocks.grpcio(stack, echo)).predict({"x": [0.5]})["x"].dtype == np.float64


def test_a_question_that_is_never_answered_does_not_fail_the_call(stack, connect):
    released = threading.Event()
    server = mocks.grpcio(stack, lambda request, context: tw.tfserving.encode_response({"y": [1]}))
    hang = {"GetModelMetadata": grpc.unary_unary_rpc_method_handler(lambda request, context: released.wait())}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICES["tfserving"], hang)])
    stack.callback(released.set)
    assert connect(server).predict({"x": [0.5]})["y"].tolist() == [1]


@every_client
def test_the_inputs_of_a_model_that_replaces_another(serve, connect, protocol, transport):
    client = connect(server := serve(), protocol, transport=transport)
    for dtype, value in [(None, 1), ("int8", 1), ("float32", 1.5), ("float64", 0.1), ("uint16", 300)]:
        replace(server, lambda inputs: inputs, inputs={"x": dtype}, outputs={"x": dtype})
        assert_arrays(client.predict({"x": [value]}), {"x": np.array([value], dtype)})
    assert metric(server, "calls_total", code="OK") == 5


@pytest.mark.parametrize(
    "options",
    [{"transport": "http"}, {"protocol": "kserve", "shared_memory": True}],
    ids=str,
)
def test_the_outputs_of_a_model_that_replaces_another(serve, connect, options):
    client = connect(server := serve(options={"shared_memory": True}), **options)
    for outputs in [
        {"y": np.int64([1])},
        {"y": np.float32([0.5])},
        {"y": np.float64([0.1])},
        {"z": np.float64([0.1])},
        {"z": np.array([b"text"], object)},
        {"a": np.int8([1]), "b": np.array([True])},
        {"b": np.uint8([1])},
    ]:
        declared = {name: array.dtype for name, array in outputs.items()}
        replace(server, lambda inputs, outputs=outputs: outputs, outputs=declared)
        assert_arrays(found := client.predict({"x": np.int64([1])}, model="m"), outputs)
        assert "tensorwire-outputs" not in found.metadata


def test_a_reply_of_tensorflow_serving_that_belies_the_metadata_is_read_again(stack, connect):
    model, requests = {"dtype": "DT_INT64", "value": 1}, []

    def talk(connection):
        with connection.makefile("rb") as incoming:
            while line := incoming.readline():
                headers = dict(header.lower().split(b":", 1) for header in iter(incoming.readline, b"\r\n"))
                incoming.read(int(headers.get(b"content-length", 0)))
                requests.append(line.split()[0])
                signatures = {"serving_default": {"outputs": {"y": {"dtype": model["dtype"]}}}}
                metadata = {"metadata": {"signature_def": {"signature_def": signatures}}}
                body = json.dumps(metadata if requests[-1] == b"GET" else {"outputs": [model["value"]]}).encode()
                connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))

    client = connect(mocks.Listener(stack, talk), transport="http")
    assert_arrays(client.predict({"x": [1]}), {"y": np.int64([1])})
    model |= {"dtype": "DT_FLOAT", "value": 0.5}
    assert_arrays(client.predict({"x": [1]}), {"y": np.float32([0.5])})
    assert requests.count(b"POST") == 2


def test_no_call_fails_while_a_model_is_replaced(serve, connect):
    server = serve(inputs={"x": "int8"})
    clients = [connect(server, protocol, transport=transport) for protocol, transport in CLIENTS]
    with steady_load(*(lambda client=client: client.predict({"x": [1]}) for client in clients)) as results:
        for dtype in ("int16", "float32", "uint8"):
            replace(server, lambda inputs: inputs, inputs={"x": dtype})
            assert [client.predict({"x": [2]}).popitem()[1].item() for client in clients] == [2] * 4
    assert all(outputs.popitem()[1].item() == 1 for outputs in results)


@pytest.mark.parametrize("options", [{}, {"transport": "http"}, {"shared_memory": True}], ids=str)
def test_output_parameters_ask_for_classes(serve, connect, options):
    outputs = {"x": tw.TensorSpec("float32", [None], labels=["low", "high"])}
    client = connect(serve(options={"shared_memory": True}, outputs=outputs), "kserve", **options)
    call = {"model": "m", "output_parameters": {"x": {"classification": 1}}}
    assert client.predict({"x": np.float32([1, 2])}, outputs=["x"], **call)["x"].item().endswith(b":1:high")
    with pytest.raises(tw.EncodeError, match="output"):
        client.predict({"x": np.float32([1, 2])}, **call)
