"""Each part of a request is delivered or refused, and tensors keep their order."""

import json
import random
import sys

import numpy as np
import pytest
from server.support import X, fails, fetch, grpc_call
from server.triton_support import Region, both_transports, sent
from tensorwire import tfserving
from tensorwire._cli import main

PREDICT, INFER = "/v1/models/m:predict", "/v2/models/m/infer"
JSON = {"accept": "application/json"}
NAMES = random.Random(0).sample([f"t{index}" for index in range(12)], 12)


def kserve_input(name, **more):
    return {"name": name, "datatype": "INT64", "shape": [1], "data": [1], **more}


def onnx_inputs(names):
    return {name: {"dataType": 7, "dims": [1], "int64Data": [1]} for name in names}


@pytest.fixture
def noting(serve):
    """A server, and the parameters of each call that it got."""
    seen = []

    def handler(inputs, call):
        seen.append(dict(call.parameters))
        return {"outputs": np.float32([1]), "scores": np.float32([[1]])}

    return serve(handler), seen


@pytest.mark.parametrize(
    ("path", "body", "reply_names"),
    [
        (PREDICT, {"inputs": {name: [1] for name in NAMES}}, lambda reply: reply["outputs"]),
        (
            PREDICT,
            {"instances": [dict.fromkeys(NAMES, 1), dict.fromkeys(sorted(NAMES), 2)]},
            lambda reply: reply["predictions"][1],
        ),
        (PREDICT, {"inputs": onnx_inputs(NAMES)}, lambda reply: reply["outputs"]),
        (INFER, {"inputs": list(map(kserve_input, NAMES))}, lambda reply: [each["name"] for each in reply["outputs"]]),
        ("/v2/models/m/generate", dict.fromkeys(NAMES, 1), lambda reply: list(reply)[2:]),
    ],
    ids=["columns", "rows", "onnx", "kserve", "generate"],
)
def test_json_keeps_the_order_of_tensors(serve, path, body, reply_names):
    seen = []
    server = serve(lambda inputs: seen.extend(inputs) or dict(reversed(inputs.items())))
    assert list(reply_names(fetch(server, path, body, JSON).json)) == NAMES[::-1]
    assert seen == NAMES


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (PREDICT, {"instances": [1]}),
        (PREDICT, {"inputs": {"x": [1]}}),
        (PREDICT, {"inputs": onnx_inputs("x")}),
        ("/score", {"inputs": onnx_inputs("x")}),
        ("/v1/models/m:classify", {"examples": [{"x": 1}]}),
        ("/v1/models/m:regress", {"examples": [{"x": 1}]}),
        (INFER, {"inputs": [kserve_input("x")], "model_name": "m"}),
    ],
    ids=str,
)
def test_parameters_and_keys_that_the_protocol_lacks_are_delivered(noting, path, body):
    server, seen = noting
    given = {"parameters": {"top_k": 3, "stop": ["a", {"b": 1}]}, "temperature": 0.1, "unset": None}
    assert fetch(server, path, given | body).status == 200
    assert seen == [{"top_k": 3, "stop": '["a", {"b": 1}]', "temperature": 0.1}]
    assert "given twice" in fetch(server, path, body | given | {"top_k": 4}).body.decode()


def test_the_parameters_of_an_input_are_delivered_without_those_of_the_transport(serve):
    seen = []
    server = serve(lambda inputs, call: seen.append(call.input_parameters) or inputs)
    binary = kserve_input("a", data=None, parameters={"binary_data_size": 8})
    text = json.dumps({"inputs": [binary, kserve_input("b", parameters={"content_type": "np"}, unit="m")]}).encode()
    assert fetch(server, INFER, text + bytes(8), {"inference-header-content-length": str(len(text))}).status == 200
    assert seen == [{"b": {"content_type": "np", "unit": "m"}}]


@both_transports
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/shm")
def test_inputs_in_shared_memory_keep_their_places(api, serve, stack):
    seen = []
    server = serve(lambda inputs: seen.append(list(inputs)) or {}, {"shared_memory": True})
    client = stack.enter_context(api.InferenceServerClient(server.address))
    region = Region.make(stack, X.nbytes).register(client)
    for shared in (NAMES[:1], NAMES[1::2], NAMES[3:7], NAMES):
        client.infer("m", [(region.input if name in shared else sent)(api, name, X) for name in NAMES])
    assert seen == [NAMES] * 4


def test_tensorflow_servings_options_are_delivered_or_refused(noting):
    server, seen = noting

    def predict(**fields):
        grpc_call(server, "tfserving", "Predict", tfserving.encode_request({"x": X}, model="m", **fields))

    predict(client_id=b"me", request_options=b"")
    assert seen == [{"client_id": "me"}]
    for field, message in {"predict_streamed_options": b"\x08\x01", "request_options": b"\x10\x01"}.items():
        with fails("UNIMPLEMENTED", field):
            predict(**{field: message})


def test_a_later_task_cannot_name_another_version(noting):
    server, _ = noting
    server.add_model("m", dict, version=2)

    def multi_inference(*versions):
        tasks = [
            {"modelSpec": {"name": "m", "version": version}, "methodName": f"tensorflow/serving/{method}"}
            for version, method in zip(versions, ["regress", "classify"], strict=True)
        ]
        return grpc_call(
            server, "tfserving", "MultiInference", {"tasks": tasks, "input": {"exampleList": {"examples": [{}]}}}
        )

    assert len(multi_inference(1, 1).results) == len(multi_inference(1, None).results) == 2
    with fails("INVALID_ARGUMENT", "same model and version"):
        multi_inference(1, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_command_keeps_the_order_and_the_digits_of_json(serve, tmp_path, encoding):
    seen, body = [], {name: [1700000000.5] for name in NAMES}
    server = serve(lambda inputs: seen.extend((name, array.tolist()) for name, array in inputs.items()) or inputs)
    (file := tmp_path / "request.json").write_text(json.dumps(body), encoding)
    assert main(["predict", server.address, str(file), "last=[0.1]"]) == 0
    assert seen == [*body.items(), ("last", [0.1])]
