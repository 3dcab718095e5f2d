"""How the server describes itself: /models, /openapi.json, and the headers of the page."""

import json

import numpy as np
import pytest
import tensorwire as tw
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from server.support import fetch
from tensorwire._server.declarations import Described, Signature, to_specs

INPUTS = {
    "image": tw.TensorSpec(bytes, [None], description="A JPEG"),
    "top_k": tw.TensorSpec("uint8", [None], default=5),
    "city": tw.TensorSpec(str, [None, 1], optional=True),
}
OUTPUTS = {"scores": tw.TensorSpec("float32", [None, 2], labels=["cat", "dog"])}
BROWSER = {"accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}


def classify(inputs):
    return {"scores": np.full((len(inputs["image"]), 2), [0.5, np.nan], np.float32)}


def count(inputs):
    yield {"n": 1}


def test_models_lists_each_model_with_its_signature(serve):
    server = serve(classify, inputs=INPUTS, outputs=OUTPUTS, version=2, max_batch_size=8)
    server.add_model("m", count, version=1, labels=["old"])
    server.add_model("a", count)
    plain = {"optional": False, "description": ""}
    assert fetch(server, "/models/m").json == {
        "name": "m",
        "version": 2,
        "versions": [1, 2],
        "labels": {"old": 1},
        "ready": True,
        "streams": False,
        "max_batch_size": 8,
        "file_input": "image",
        "inputs": [
            {**plain, "name": "image", "dtype": "bytes", "shape": [None], "description": "A JPEG"},
            {**plain, "name": "top_k", "dtype": "uint8", "shape": [None], "optional": True, "default": 5},
            {**plain, "name": "city", "dtype": "str", "shape": [None, 1], "optional": True},
        ],
        "outputs": [{**plain, "name": "scores", "dtype": "float32", "shape": [None, 2], "labels": ["cat", "dog"]}],
    }
    old = fetch(server, "/models/m/labels/old").json
    assert (old["version"], old["streams"], old["inputs"]) == (1, True, None)
    assert fetch(server, "/models").json == {"models": [fetch(server, f"/models/{name}").json for name in "am"]}
    assert fetch(server, "/models/other").status == 404
    refused = fetch(server, "/models/m", method="PUT")
    assert (refused.status, refused.headers["allow"]) == (405, "GET, HEAD, POST")


def test_each_of_several_signatures_is_listed_and_can_be_called(serve):
    class Two(Described):
        signatures = tuple(Signature(name, to_specs("inputs", {name: "int8"})) for name in ("a", "b"))

        def __call__(self, inputs):
            return inputs

    server = serve(Two())
    listed = fetch(server, "/models/m").json["signatures"]
    assert [(each["name"], each["inputs"][0]["name"]) for each in listed] == [("a", "a"), ("b", "b")]
    assert fetch(server, "/models/m?signature_name=b", {"b": [1]}).json == {"b": [1]}
    assert 'it has ["a", "b"]' in fetch(server, "/models/m", {"b": [1]}).json["error"]
    validate(fetch(server, "/openapi.json").json)


def test_the_openapi_document_is_valid_and_has_a_working_path_for_any_name(serve):
    server = serve(None)
    validate(fetch(server, "/openapi.json").json)
    names = ["a b", "a_b", "a%20b", "{id}", "x/versions/1", "x", "<é>'\"\n", "$ref", "a:predict", "~1#?"]
    dtypes = ["bool", "int8", "int64", "uint64", "float16", "float64", "complex64", str, bytes, None]
    for name, dtype in zip(names, dtypes, strict=True):
        shapes = [None, [], [0], [None], [None, 1], [2, "n", 3]]
        tensors = {f"{name}{at}": tw.TensorSpec(dtype, shape, optional=True) for at, shape in enumerate(shapes)}
        server.add_model(name, lambda inputs: {}, inputs=tensors | {name: tensors[f"{name}3"]}, outputs=tensors)
    server.add_model("x", count, version=2, labels=["{new}"])
    server.add_model("classify", classify, inputs=INPUTS, outputs=OUTPUTS)
    document = fetch(server, "/openapi.json").json
    validate(document)
    paths = document["paths"].keys() - {"/models", "/models/classify"}
    assert {fetch(server, path).json["name"] for path in paths} == set(names)
    assert {fetch(server, path, {}).status for path in paths} == {200}
    assert list(document["paths"]["/models/x/labels/%7Bnew%7D"]["post"]["responses"]["200"]["content"]) == [
        "text/event-stream"
    ]
    assert "/models/x/versions/1" in paths


@pytest.mark.parametrize(
    ("body", "is_good"),
    [
        ({"image": ["a", {"b64": "/w=="}], "top_k": [None, 255], "city": [["a"], ["b"]]}, True),
        ({"image": "a", "top_k": None, "city": "Oslo"}, True),
        ([{"image": "a", "city": "Oslo"}, {"image": "b", "top_k": 1, "city": "Bern"}], True),
        ({"top_k": [1]}, False),
        ({"image": [None]}, False),
        ({"image": [["a"]]}, False),
        ({"image": "a", "top_k": 256}, False),
        ([{"image": "a", "other": 1}], False),
    ],
)
def test_the_schemas_agree_with_the_server(serve, body, is_good):
    server = serve(classify, inputs=INPUTS, outputs=OUTPUTS)
    document = fetch(server, "/openapi.json").json
    operation, reply = document["paths"]["/models/m"]["post"], fetch(server, "/models/m", json.dumps(body))

    def fits(holder, value):
        schema = holder["content"]["application/json"]["schema"]
        return Draft202012Validator(schema | {"components": document["components"]}).is_valid(value)

    assert (fits(operation["requestBody"], body), reply.status) == (is_good, 200 if is_good else 400)
    assert fits(operation["responses"]["200"], reply.json) == is_good
    assert fits(operation["responses"]["default"], reply.json) != is_good


def test_the_page_needs_no_token_and_tells_nothing_of_the_server(serve):
    guarded, empty = serve(classify, {"token": "secret"}, inputs=INPUTS), serve(None)
    page = fetch(guarded, "/docs")
    assert (page.status, page.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert page.body == fetch(empty, "/docs").body == fetch(guarded, "/", headers=BROWSER).body
    assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'sha256-")
    assert [fetch(guarded, path).status for path in ("/models", "/models/m", "/openapi.json")] == [401] * 3
    document = fetch(guarded, "/openapi.json", headers={"authorization": "Bearer secret"}).json
    validate(document)
    assert document["security"] == [{"token": []}]
    assert fetch(guarded, "/").body == fetch(guarded, "/", headers={"accept": "*/*"}).body == b"Healthy"
