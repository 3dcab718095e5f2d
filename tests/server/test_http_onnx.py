"""ONNX Runtime Server's HTTP API, with Google's json_format on the other side."""

import uuid

import ml_dtypes
import numpy as np
import pytest
from google.protobuf import json_format
from server.support import X, assert_arrays, double, fetch, method_classes
from tensorwire import onnx

Request, Response = method_classes("onnx", "Predict")
PREDICT = "/v1/models/m:predict"
JSON = {"content-type": "application/json", "accept": "application/json"}
BINARY = onnx.encode_request({"x": X})
TEXT = json_format.MessageToJson(Request.FromString(BINARY))


@pytest.mark.parametrize("snake_case", [False, True])
@pytest.mark.parametrize("typed", [False, True])
def test_json_is_protobufs_both_ways(serve, typed, snake_case):
    arrays = {np.dtype(dtype).name: X.astype(dtype) for dtype in [*"?bhilBHILefdF", ml_dtypes.bfloat16, ml_dtypes.int4]}
    arrays |= {"wide": np.int64([2**63 - 1, -(2**53) - 1]), "unsigned": np.uint64(2**64 - 1), "none": X[:0]}
    arrays |= {"odd": np.float32([np.nan, np.inf, -np.inf, 0.1, np.finfo(np.float32).max])}
    if typed:
        arrays["text"] = np.array([b"\xff\0", b""], object)
    request = Request.FromString(onnx.encode_request(arrays, typed=typed))
    reply = fetch(serve(), PREDICT, json_format.MessageToJson(request, preserving_proto_field_name=snake_case), JSON)
    expected = Response.FromString(onnx.encode_response(arrays, typed=typed))
    ours, googles = reply.json["outputs"], json_format.MessageToDict(expected)["outputs"]
    assert (
        np.float32(ours["odd"].pop("floatData", [])).tobytes()
        == np.float32(googles["odd"].pop("floatData", [])).tobytes()
    )
    assert ours == googles


@pytest.mark.parametrize(
    ("accept", "answered"),
    [
        (None, "application/octet-stream"),
        ("*/*", "application/octet-stream"),
        ("text/html", "application/octet-stream"),
        ("application/x-protobuf", "application/x-protobuf"),
        ("application/vnd.google.protobuf", "application/vnd.google.protobuf"),
        ("application/json, text/plain, */*", "application/json"),
    ],
)
@pytest.mark.parametrize(
    ("content_type", "body"), [("application/x-protobuf", BINARY), ("application/json; a=b", TEXT)]
)
def test_accept_chooses_the_replys_form(serve, content_type, body, accept, answered):
    reply = fetch(serve(double), PREDICT, body, {"content-type": content_type} | ({"accept": accept} if accept else {}))
    assert reply.headers["content-type"] == answered
    message = json_format.Parse(reply.body, Response()) if answered == "application/json" else reply.body
    assert_arrays(onnx.decode_response(message).outputs, {"y": X * 2})


def test_routes_and_versions(serve):
    server = serve(lambda inputs: {"version": 1})
    server.add_model("m", lambda inputs: {"version": 2}, version=2)

    def version(path):
        return onnx.decode_response(fetch(server, path, TEXT).body).outputs["version"]

    for path in ("/score", PREDICT, "/v1/models/default/versions/1:classify", "/v1/models/m:regress"):
        assert version(path) == 1
    assert version("/v1/models/m/versions/2:predict") == 2
    server.remove_model("m", version=1)
    assert version(PREDICT) == 2
    assert (fetch(server, "/score").status, fetch(server, "/other", TEXT).status) == (405, 404)


def test_the_filter_and_the_request_ids(serve):
    body = {
        "inputs": {name: {"dataType": "FLOAT", "floatData": [1], "future": 1} for name in "ab"},
        "outputFilter": ["b"],
    }
    reply = fetch(serve(), PREDICT, body, JSON | {"x-ms-client-request-id": "mine"})
    assert reply.json == {"outputs": {"b": {"dataType": 1, "floatData": [1]}}}
    assert (uuid.UUID(reply.headers["x-ms-request-id"]).version, reply.headers["x-ms-client-request-id"]) == (4, "mine")


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        ({"dataType": 1, "dims": ["2"], "floatData": [1]}, "needs 2 values"),
        ({"dataType": 1, "dims": [-1]}, "negative"),
        ({"dataType": 99}, "unknown dtype"),
        ({"dataType": 1, "floatData": [[1]]}, "flat list"),
        ({"dataType": 2, "int32Data": [256]}, "does not fit uint8"),
        ({"dataType": 7, "int64Data": ["1.5"]}, "fits int64"),
        ({"dataType": 1, "data_type": 1}, "twice"),
        ({"dataType": 1, "rawData": "!"}, "base64"),
        ({"dataType": 1, "dataLocation": "EXTERNAL"}, "external"),
    ],
)
def test_a_mistake_gets_this_dialects_error_body(serve, tensor, text):
    reply = fetch(serve(), PREDICT, {"inputs": {"x": tensor}})
    assert (reply.status, reply.json["error_code"], len(reply.json)) == (400, 400, 2)
    assert text in reply.json["error_message"]
    assert reply.body.endswith(b"\n")
    assert "x-ms-request-id" in reply.headers


def test_a_body_of_neither_dialect_gets_the_keys_of_both(serve):
    reply = fetch(serve(), PREDICT, BINARY)
    assert (reply.status, reply.json["error_code"], reply.json["error"]) == (400, 400, reply.json["error_message"])
