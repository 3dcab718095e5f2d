"""TensorFlow Serving's Classify, Regress and MultiInference, answered by a Python handler."""

import numpy as np
import pytest
import tensorwire as tw
from google.protobuf.json_format import MessageToDict
from server.support import fails, fetch, grpc_call


def example(**features):
    return {"features": {"feature": {name: {"floatList": {"value": [x]}} for name, x in features.items()}}}


INPUT = {"exampleListWithContext": {"examples": [example(x=1), example(x=2, scale=0.5)], "context": example(scale=3)}}
SPEC = {"name": "m", "version": "1", "signatureName": "serving_default"}
CLASSES = [[{"label": "small", "score": -y}, {"label": "large", "score": y}] for y in (3, 1)]
CLASSIFIED = {"classifications": [{"classes": classes} for classes in CLASSES]}
REGRESSED = {"regressions": [{"value": 3}, {"value": 1}]}


def model(inputs, call):
    columns = tw.tfserving.decode_examples(inputs["inputs"])
    y = (columns["x"] * columns["scale"]).reshape(-1, 1)
    if call.method == "regress":
        return {"outputs": y}
    return {"classes": [["small", "large"]] * len(y), "scores": np.hstack([-y, y])}


@pytest.mark.parametrize("options", [{}, {"max_batch_size": 1}])
def test_over_grpc_an_examples_own_feature_wins_over_the_contexts(serve, options):
    server, request = serve(model, **options), {"modelSpec": {"name": "m"}, "input": INPUT}
    for method, result in [("Classify", CLASSIFIED), ("Regress", REGRESSED)]:
        assert MessageToDict(grpc_call(server, "tfserving", method, request)) == {"modelSpec": SPEC, "result": result}
    tasks = [
        {"modelSpec": {"name": "m"}, "methodName": f"tensorflow/serving/{name}"} for name in ("regress", "classify")
    ]
    assert MessageToDict(grpc_call(server, "tfserving", "MultiInference", {"tasks": tasks, "input": INPUT}))[
        "results"
    ] == [
        {"modelSpec": SPEC, "regressionResult": REGRESSED},
        {"modelSpec": SPEC, "classificationResult": CLASSIFIED},
    ]


def test_over_rest(serve):
    server, body = serve(model), {"context": {"scale": 3.0}, "examples": [{"x": 1.0}, {"x": [2.0], "scale": 0.5}]}
    assert fetch(server, "/v1/models/m:regress", body).json == {"results": [3, 1]}
    pairs = [[[found["label"], found["score"]] for found in classes] for classes in CLASSES]
    assert fetch(server, "/v1/models/m/versions/1:classify", body).json == {"results": pairs}


def test_json_features_keep_their_kinds(serve):
    seen = []
    server = serve(
        lambda inputs: seen.append(tw.tfserving.decode_examples(inputs["inputs"])) or {"outputs": np.ones(1, "f")}
    )
    features = {"ids": [2**62 + 1, -1], "mixed": [1, 2.5], "tags": ["é", {"b64": "/w=="}], "flag": True}
    assert fetch(server, "/v1/models/m:regress", {"examples": [features]}).status == 200
    expected = {"ids": [2**62 + 1, -1], "mixed": [1, 2.5], "tags": ["é".encode(), b"\xff"], "flag": [1]}
    assert {name: column.ravel().tolist() for name, column in seen[0].items()} == expected
    for bad in ({"x": [[1]]}, {"x": [1, "a"]}, {"x": {"y": 1}}, [1]):
        assert fetch(server, "/v1/models/m:regress", {"examples": [bad]}).status == 400


@pytest.mark.parametrize("nothing", [[], None])
def test_an_empty_feature_has_the_value_field_that_tensorflow_needs(serve, nothing):
    seen = []
    server = serve(lambda inputs: seen.extend(inputs["inputs"]) or {"outputs": np.ones(1, "f")})
    assert fetch(server, "/v1/models/m:regress", {"examples": [{"tags": nothing}]}).status == 200
    assert seen == [b"\n\n\n\x08\n\x04tags\x12\x00"]


@pytest.mark.parametrize(
    ("method", "outputs", "text"),
    [
        ("Classify", {"y": 1}, '"classes" or "scores"'),
        ("Classify", {"scores": np.ones(2, "f")}, r"float32\[2,classes\]"),
        ("Classify", {"classes": [["a"]] * 2, "scores": np.ones((2, 2), "f")}, r'"scores" must be'),
        ("Regress", {"outputs": np.ones(2)}, r"but it is float64\[2\]"),
        ("Regress", {"outputs": np.ones(3, "f")}, r"float32\[2\]"),
    ],
)
def test_outputs_of_another_form_are_named(serve, method, outputs, text):
    with fails("INVALID_ARGUMENT", text):
        grpc_call(serve(lambda inputs: outputs), "tfserving", method, {"modelSpec": {"name": "m"}, "input": INPUT})


def test_mistakes(serve):
    server, task = serve(model), {"modelSpec": {"name": "m"}, "methodName": "tensorflow/serving/regress"}
    server.add_model("tensors", dict, inputs=["x"])
    for method, request, code, text in [
        ("Regress", {"modelSpec": {"name": "m"}, "input": {}}, "INVALID_ARGUMENT", "no example"),
        ("Regress", {"modelSpec": {"name": "tensors"}}, "INVALID_ARGUMENT", "for predict, not for regress"),
        ("Classify", {"modelSpec": {"name": "other"}}, "NOT_FOUND", "other"),
        ("MultiInference", {}, "INVALID_ARGUMENT", "no task"),
        ("MultiInference", {"tasks": [task, task]}, "INVALID_ARGUMENT", "twice"),
        ("MultiInference", {"tasks": [task, {"modelSpec": {"name": "tensors"}}]}, "INVALID_ARGUMENT", "same model"),
        ("MultiInference", {"tasks": [task | {"methodName": "predict"}]}, "UNIMPLEMENTED", "predict"),
    ]:
        with fails(code, text):
            grpc_call(server, "tfserving", method, {"input": INPUT} | request)
