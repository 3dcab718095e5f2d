"""What requests and responses say beside their tensors, against upb."""

import random

import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import assert_same, package, sample
from codec.wire import field, upb_class
from tensorwire import kserve, mmdeploy, tfserving
from tensorwire.tfserving import predict_pb2

PredictRequest = upb_class("tfserving", "tensorflow.serving.PredictRequest")
PARAMETERS = {"b": False, "i": -3, "u": 2**64 - 1, "f": 0.5, "s": "é", "n": None}
WRITTEN = {
    "b": {"bool_param": False},
    "i": {"int64_param": -3},
    "u": {"uint64_param": 2**64 - 1},
    "f": {"double_param": 0.5},
    "s": {"string_param": "é"},
    "n": {},
}
MESSAGES = {
    ("tfserving", "request"): "tensorflow.serving.PredictRequest",
    ("tfserving", "response"): "tensorflow.serving.PredictResponse",
    ("onnx", "request"): "onnxruntime.server.PredictRequest",
    ("onnx", "response"): "onnxruntime.server.PredictResponse",
    ("mmdeploy", "request"): "mmdeploy.TensorList",
    ("mmdeploy", "response"): "mmdeploy.Reply",
    ("kserve", "request"): "inference.ModelInferRequest",
    ("kserve", "response"): "inference.ModelInferResponse",
}


def codec(format, kind):
    encode, decode = (getattr(package(format), f"{verb}_{kind}") for verb in ("encode", "decode"))
    return encode, decode, upb_class(format, MESSAGES[format, kind])


@pytest.mark.parametrize(
    ("format", "kind", "header", "fields"),
    [
        (
            "tfserving",
            "request",
            {"model": "m", "version": 2**40, "signature": "s", "outputs": ["b", "a"]},
            {"model_spec": {"name": "m", "version": {"value": 2**40}, "signature_name": "s"}, "output_filter": "ba"},
        ),
        ("tfserving", "request", {"version": 0}, {"model_spec": {"version": {}}}),
        ("tfserving", "request", {"label": ""}, {"model_spec": {"version_label": ""}}),
        (
            "tfserving",
            "request",
            {"client_id": b"\xff", "request_options": field(6, 9), "predict_streamed_options": b""},
            {"client_id": b"\xff", "request_options": {"max_cache_length": 9}, "predict_streamed_options": {}},
        ),
        (
            "tfserving",
            "response",
            {"model": "m", "label": "new"},
            {"model_spec": {"name": "m", "version_label": "new"}},
        ),
        ("onnx", "request", {"outputs": ["y"]}, {"output_filter": ["y"]}),
        ("mmdeploy", "response", {"status": -1, "info": "failed"}, {"status": -1, "info": "failed"}),
        (
            "kserve",
            "request",
            {"model": "m", "version": "07", "id": "i", "parameters": PARAMETERS},
            {"model_name": "m", "model_version": "07", "id": "i", "parameters": WRITTEN},
        ),
        (
            "kserve",
            "request",
            {"outputs": ["y", "z"], "output_parameters": {"z": PARAMETERS}},
            {"outputs": [{"name": "y"}, {"name": "z", "parameters": WRITTEN}]},
        ),
        ("kserve", "response", {"id": "i", "parameters": PARAMETERS}, {"id": "i", "parameters": WRITTEN}),
    ],
)
def test_header_fields_both_ways(format, kind, header, fields):
    encode, decode, message_class = codec(format, kind)
    message = message_class(
        **{name: list(value) if name == "output_filter" else value for name, value in fields.items()}
    )
    assert message_class.FromString(encode({}, **header)) == message
    decoded = decode(message.SerializeToString())
    assert {name: getattr(decoded, name) for name in header} == header


@pytest.mark.parametrize(("format", "kind"), MESSAGES)
@pytest.mark.parametrize("typed", [False, True])
def test_tensors_survive_upb(format, kind, typed):
    encode, decode, message_class = codec(format, kind)
    arrays = {
        "é" * index: sample(name, (index, 50)) for index, name in enumerate(["bool", "int64", "float64", "uint8"])
    }
    message = message_class.FromString(encode(arrays, typed=typed))
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size
    found = getattr(decode(message), "inputs" if kind == "request" else "outputs")
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(found[name], array)


@pytest.mark.parametrize(("format", "kind"), MESSAGES)
def test_every_field_is_optional(format, kind):
    encode, decode, _ = codec(format, kind)
    assert encode({}) == b""
    assert repr(decode(b"")) == f"{kind.capitalize()}()"


@pytest.mark.parametrize(("format", "kind"), MESSAGES)
@pytest.mark.parametrize("typed", [False, True])
def test_tensors_keep_their_order(format, kind, typed):
    (encode, decode, _), rng = codec(format, kind), random.Random(0)
    for count in (2, 3, 50):
        names = rng.sample([f"t{index}" for index in range(100)], count)
        decoded = decode(encode(dict.fromkeys(names, 1), typed=typed))
        assert list(decoded.inputs if kind == "request" else decoded.outputs) == names


def test_only_tensorflow_responses_are_typed_by_default():
    arrays = {"x": np.int32([1])}
    for format, kind in MESSAGES:
        encode = codec(format, kind)[0]
        assert encode(arrays) == encode(arrays, typed=(format, kind) == ("tfserving", "response"))


def test_parameters_of_tensors():
    arrays, parameters = {"x": 1, "y": 2}, {"y": PARAMETERS}
    request = kserve.decode_request(kserve.encode_request(arrays, input_parameters=parameters))
    response = kserve.decode_response(kserve.encode_response(arrays, output_parameters=parameters))
    assert request.input_parameters == response.output_parameters == parameters


def test_split_headers_merge_as_in_upb():
    parts = [
        PredictRequest(model_spec={"name": "m", "version_label": "new"}, request_options={"client_id": b"a"}),
        PredictRequest(model_spec={"version": {"value": 3}}, request_options={"max_cache_length": 2}),
        PredictRequest(model_spec={"version": {}}),
    ]
    data = b"".join(part.SerializeToString() for part in parts)
    request = tfserving.decode_request(data)
    assert (request.model, request.version, request.label) == ("m", 3, None)
    options = PredictRequest.FromString(data).request_options
    assert type(options).FromString(request.request_options) == options


def test_names_survive_being_reused_and_replaced():
    names = ["", "é" * 32, "n" * 65, *map(str, range(10_000))]
    data = tfserving.encode_request({name: index for index, name in enumerate(names)})
    for _ in range(2):
        assert tfserving.decode_request(data).inputs == {name: index for index, name in enumerate(names)}


def test_a_keyword_of_the_wrong_type_is_named():
    with pytest.raises(TypeError, match="outputs"):
        tfserving.encode_request({}, outputs="name")


def test_our_own_messages_decode_with_their_large_values():
    large = sample("float32", (50_000,))
    message = predict_pb2.PredictRequest(request_options={"client_id": large.tobytes(), "max_cache_length": 2})
    message.inputs["x"].CopyFrom(tfserving.make_tensor_proto(large))
    expected, request = message.request_options.SerializeToString(), tfserving.decode_request(message)
    message.Clear()
    assert request.request_options == expected
    assert_same(request.inputs["x"], large)


@pytest.mark.parametrize(
    ("encode", "header", "cause"),
    [
        (tw.onnx.encode_request, {"model": "m"}, "onnx requests have no field for model"),
        (mmdeploy.encode_request, {"outputs": ["y"]}, "no field for outputs"),
        (kserve.encode_request, {"client_id": b""}, "no field for client_id"),
        (tfserving.encode_response, {"status": 1}, "no field for status"),
        (tfserving.encode_request, {"version": 1, "label": "new"}, "not both"),
        (tfserving.encode_request, {"version": "new"}, "not an integer"),
        (tfserving.encode_request, {"version": 2**63}, "64-bit"),
        (tfserving.encode_request, {"request_options": b"\xff"}, "request_options"),
        (kserve.encode_request, {"parameters": {"p": 2**64}}, "does not fit 64 bits"),
        (kserve.encode_request, {"input_parameters": {"y": {}}}, "not among the inputs"),
        (kserve.encode_request, {"output_parameters": {"y": {}}}, "not among the outputs"),
    ],
)
def test_a_header_that_would_be_lost_is_refused(encode, header, cause):
    with pytest.raises(tw.EncodeError, match=cause):
        encode({"x": 1}, **header)


@pytest.mark.parametrize(
    ("values", "dtype", "error"),
    [
        ([1, "a"], None, TypeError),
        ([1.5, b"a"], None, TypeError),
        ([7, 8], "int4", OverflowError),
        (-1, "uint4", OverflowError),
    ],
)
def test_make_tensor_proto_changes_no_python_value(values, dtype, error):
    with pytest.raises(error):
        tw.tfserving.make_tensor_proto(values, dtype)
