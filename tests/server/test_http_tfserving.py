"""TensorFlow Serving's REST API, and what all HTTP dialects share."""

import base64
import gzip
import json
import zlib

import numpy as np
import pytest
from server.support import X, assert_arrays, double, fetch, open_socket

PREDICT = "/v1/models/m:predict"
BODY = json.dumps({"instances": [{"x": row} for row in X.tolist()]})
REPLY = {"predictions": (X * 2).tolist()}


@pytest.fixture
def inputs_of(serve):
    """What the handler gets for a body."""

    def post(body, **model):
        seen = []
        reply = fetch(serve(lambda inputs: seen.append(inputs) or {"y": [0]}, **model), PREDICT, body)
        assert reply.status == 200, reply.body
        return seen[0]

    return post


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"instances": [[1, 2], [3, 4]]}, {"input": np.int64([[1, 2], [3, 4]])}),
        ({"inputs": [1, 2.5]}, {"input": np.float64([1, 2.5])}),
        ({"inputs": 3}, {"input": np.int64(3)}),
        ({"inputs": [[], []]}, {"input": np.zeros((2, 0))}),
        ({"inputs": {"a": [True], "b": "é\n\0"}}, {"a": np.array([True]), "b": np.array("é\n\0".encode(), object)}),
        ({"inputs": {"b64": "/wA="}}, {"input": np.array(b"\xff\0", object)}),
        ({"inputs": {"b64": "a", "y": 1}}, {"b64": np.array(b"a", object), "y": np.int64(1)}),
        ({"instances": [{"b64": "/wA="}, "a"]}, {"input": np.array([b"\xff\0", b"a"], object)}),
        (
            {"instances": [{"a": 1, "b": [2]}, {"b": [4], "a": 0.5}]},
            {"a": np.float64([1, 0.5]), "b": np.int64([[2], [4]])},
        ),
        ({"instances": [2**63 - 1, -(2**63), 2**53 + 1]}, {"input": np.int64([2**63 - 1, -(2**63), 2**53 + 1])}),
        ('{"inputs": [NaN, Infinity, -Infinity, 1e-3]}', {"input": np.float64([np.nan, np.inf, -np.inf, 1e-3])}),
        ({"inputs": [1], "signature_name": None, "more": [{"]": '"'}]}, {"input": np.int64([1])}),
    ],
)
def test_without_a_signature(inputs_of, body, expected):
    assert_arrays(inputs_of(body), expected)


def test_a_signature_gives_names_and_dtypes(inputs_of):
    assert_arrays(inputs_of({"instances": [1, 2]}, inputs={"x": "float64"}), {"x": np.float64([1, 2])})
    assert_arrays(inputs_of({"inputs": {"x": 2**64 - 1}}, inputs={"x": "uint64"}), {"x": np.uint64(2**64 - 1)})


def test_a_declared_integer_may_end_in_point_zero(inputs_of):
    body = '{"instances": [-3.0, 9007199254740993.0]}'
    assert_arrays(inputs_of(body, inputs={"x": "int64"}), {"x": np.int64([-3, 2**53 + 1])})


@pytest.mark.parametrize("dtype", list("?bhilBHILefd"))
def test_random_values_survive_exactly(serve, dtype):
    random, server = np.random.default_rng(1), serve(inputs={"x": dtype})
    for shape in [(), (1,), (300,), (7, 1, 5), (40, 3), (2, 0)]:
        x = np.frombuffer(random.bytes(8 * int(np.prod(shape))), dtype, int(np.prod(shape))).reshape(shape)
        x = x.view(np.uint8) > 127 if dtype == "?" else x
        reply = fetch(server, PREDICT, json.dumps({"inputs": x.tolist()}, indent=random.choice([None, 2])))
        np.testing.assert_array_equal(np.array(reply.json["outputs"], dtype), x, strict=True)


def test_reply_forms(serve):
    outputs = {"y": np.float32([[1, np.nan], [0.1, -np.inf]]), "a_bytes": [b"a", b"b"], "text": ['"é', b"\xff"]}
    server = serve(lambda inputs: outputs)
    rows = fetch(server, PREDICT, {"instances": [0]})
    assert rows.headers["content-type"] == "application/json"
    assert rows.body.decode() == (
        '{"predictions":[{"y":[1.0,NaN],"a_bytes":{"b64":"YQ=="},"text":"\\"é"},'
        '{"y":[0.1,-Infinity],"a_bytes":{"b64":"Yg=="},"text":{"b64":"/w=="}}]}'
    )
    assert fetch(server, PREDICT, {"inputs": 0}).json["outputs"]["a_bytes"] == [{"b64": "YQ=="}, {"b64": "Yg=="}]
    outputs["scalar"] = 1
    assert "equal first dimensions" in fetch(server, PREDICT, {"instances": [0]}).json["error"]


@pytest.mark.parametrize(
    ("dtype", "body", "text"),
    [
        ("float32", {"instances": [[1, 2], [3]]}, "ragged"),
        ("float32", {"instances": [[1], 2]}, "ragged"),
        ("float32", {"instances": [1, [2]]}, "fits float32"),
        ("float32", {"instances": [{"x": [1]}, {"x": [1, 2]}]}, "ragged"),
        ("float32", {"instances": [{"x": 1}, {"z": 1}]}, "same keys"),
        ("float32", {"instances": [{"z": 1}]}, 'no input "z"'),
        ("float32", {"inputs": {"x": 1, "z": 1}}, 'no input "z"'),
        ("float32", {"inputs": 1, "parameters": [1]}, '"parameters": expected an object'),
        ("string", {"instances": ["a", {"b64": "", "more": 1}]}, "expected a string or"),
        ("float32", '{"instances": [1], [2], "a": 1}', "trailing characters"),
        ("float32", {"instances": []}, "empty"),
        ("float32", {"instances": 1}, "a list"),
        ("float32", {"instances": [1], "inputs": [1]}, "either"),
        ("float32", {"instances": [1], "signature_name": "other"}, "signature"),
        ("int32", {"instances": [None]}, "null"),
        ("float32", {"instances": ["1"]}, "fits float32"),
        ("float32", {"instances": [1e39]}, "fits float32"),
        ("float16", {"instances": [70000]}, "fits float16"),
        ("int32", {"instances": [1.5]}, "fits int32"),
        ("uint8", {"instances": [256]}, "256"),
        ("uint64", {"instances": [-1]}, "fits uint64"),
        (None, {"instances": [2**63]}, "fits int64"),
        ("bool", {"instances": [1]}, "fits bool"),
        ("string", {"instances": [{"b64": "*"}]}, "base64"),
        ("string", '{"instances": ["\\ud800"]}', "escape"),
        ("complex64", {"instances": [1]}, "no JSON form"),
        ("float32", '{"instances": [1, 2,]}', "byte 20"),
        ("float32", '{"instances": [1 2]}', "expected `,`"),
        ("float32", '{"instances": [1]} x', "trailing characters"),
        ("float32", '{"instances": [1], "instances": [2]}', "twice"),
        ("float32", '{"instances": [[1]', "where it ends"),
        ("float32", '{"instances": [1]}'.encode("utf-16"), "UTF-16"),
        ("float32", "", "where it ends"),
        ("float32", '{"instances": ' + "[" * 100_000 + "]" * 100_000 + "}", "deeper than"),
        ("float32", '{"instances": [1], "x": ' + '{"a":' * 100_000 + "1" + "}" * 100_001, "deeper than"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_body_says_why(serve, dtype, body, text):
    reply = fetch(serve(inputs={"x": dtype}), PREDICT, body)
    assert reply.status == 400
    assert text in reply.json["error"]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (BODY, {}),
        (BODY, {"content-type": "application/x-www-form-urlencoded"}),
        (BODY, {"content-type": "application/octet-stream"}),
        (BODY, {"content-type": "Application/JSON; charset=UTF-8"}),
        (BODY.encode("utf-8-sig"), {}),
        ("\r\n" + json.dumps(json.loads(BODY), indent="\t").replace("\n", "\r\n") + "\r\n", {}),
        ([BODY[:7].encode(), BODY[7:].encode()], {}),
        (gzip.compress(BODY.encode()), {"content-encoding": "GZIP"}),
        ([gzip.compress(BODY.encode())], {"content-encoding": "gzip"}),
        (zlib.compress(BODY.encode()), {"content-encoding": "deflate"}),
    ],
    ids=range(10),
)
def test_ordinary_variations(serve, body, headers):
    assert fetch(serve(double), PREDICT, body, headers).json == REPLY


def test_base64_as_tools_write_it(inputs_of):
    data = bytes(range(256))
    for text in (base64.encodebytes(data), base64.urlsafe_b64encode(data).rstrip(b"=")):
        assert inputs_of({"inputs": [{"b64": text.decode()}]})["input"].tolist() == [data]


def test_expect_100_continue(serve):
    server = serve(double, {"max_request_bytes": 1000})
    head = (
        f"POST {PREDICT} HTTP/1.1\r\nexpect: 100-continue\r\nconnection: close\r\ncontent-length: %d\r\n\r\n".encode()
    )
    with open_socket(server) as peer, peer.makefile("rb") as answer:
        peer.sendall(head % len(BODY))
        assert answer.readline().startswith(b"HTTP/1.1 100")
        peer.sendall(BODY.encode())
        assert json.loads(answer.read().rsplit(b"\r\n\r\n", 1)[1]) == REPLY
    with open_socket(server) as peer, peer.makefile("rb") as answer:
        peer.sendall(head % 1001)
        assert answer.readline().startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_too_much_still_reads_the_refusal(serve, chunked):
    body = b" " * 30_000_000
    reply = fetch(serve(options={"max_request_bytes": 1000}), PREDICT, [body] if chunked else body)
    assert (reply.status, "max_request_bytes" in reply.json["error"]) == (413, True)


def test_routes(serve):
    server = serve(double, labels=["a b"])
    server.add_model("m", lambda inputs: 1 / 0, version=2)
    server.add_model("é/x:y", double)
    for model in ("m/versions/1", "m/labels/a%20b", "%C3%A9%2Fx:y"):
        assert fetch(server, f"/v1/models/{model}:predict?query", BODY).json == REPLY
    for path, body, status in [
        (PREDICT, BODY, 500),
        ("/v1/models/other:predict", BODY, 404),
        ("/v1/models/m/versions/3:predict", BODY, 404),
        ("/v1/models/m/versions/x:predict", BODY, 400),
        ("/v1/models/m:classify", {"examples": []}, 400),
        ("/v1/models/other", None, 404),
        ("/v1/models/m/other", None, 400),
        ("/v1/other", None, 400),
    ]:
        reply = fetch(server, path, body)
        assert (reply.status, list(reply.json)) == (status, ["error"]), path
    assert fetch(server, PREDICT).status == 405
    assert fetch(server, PREDICT, BODY, {"content-encoding": "br"}).status == 415


def test_status_and_metadata(serve):
    server = serve(double, version=3, inputs={"x": ("float32", [-1, 3])})
    available = {"version": "3", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert fetch(server, "/v1/models/m").json == {"model_version_status": [available]}
    metadata = fetch(server, "/v1/models/m/versions/3/metadata").json
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "3"}
    shape = {"dim": [{"size": "-1", "name": ""}, {"size": "3", "name": ""}], "unknown_rank": False}
    assert metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"] == {
        "x": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "x:0"}
    }
