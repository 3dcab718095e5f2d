"""JSON is read strictly, and no number is changed in silence, in any dialect."""

import json

import numpy as np
import pytest
from server.support import fetch


def kserve(data, datatype="FP32", parameters="{}"):
    tensor = f'{{"name": "x", "datatype": "{datatype}", "shape": [2], "data": [{data}]}}'
    return "/v2/models/m/infer", f'{{"parameters": {parameters}, "inputs": [{tensor}]}}'


def places(text):
    """Each place of a body that a value can stand in."""
    for datatype in ("FP32", "FP64", "FP16", "INT32"):
        yield kserve(f"{text}, 1", datatype)
    yield kserve("1, 2", parameters=f'{{"p": {text}}}')
    yield "/v1/models/m:predict", f'{{"instances": [{text}]}}'
    yield "/v1/models/m:predict", f'{{"instances": [1], "other": [{text}]}}'
    yield "/v1/models/m:predict", f'{{"inputs": {{"x": {{"dataType": 1, "dims": [1], "floatData": [{text}]}}}}}}'
    yield "/v2/models/m/generate", f'{{"x": {text}}}'


@pytest.mark.parametrize(
    "text",
    ["+1", "+1.5", ".5", "-.5", "1.", "1.e3", "007", "-01", "00.5", "1e", "0x1", "inf", "iNf", "nan", "-NaN", "-"],
)
def test_what_is_not_a_json_number_is_refused_everywhere(serve, text):
    server = serve()
    assert [body for path, body in places(text) if fetch(server, path, body).status != 400] == []
    assert [body for path, body in places("10") if fetch(server, path, body).status != 200] == []


def test_a_bare_control_character_is_refused(serve):
    reply = fetch(serve(), "/v1/models/m:predict", '{"instances": ["a\tb"]}')
    assert (reply.status, "control character" in reply.json["error"]) == (400, True)


@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32", "FP64"])
def test_null_is_nan_only_in_a_kserve_float_tensor(serve, datatype):
    server = serve(lambda inputs: {"y": inputs["x"] != inputs["x"]})
    assert fetch(server, *kserve("1, null", datatype)).json["outputs"][0]["data"] == [False, True]
    assert fetch(server, *kserve("1, null", "INT32")).status == 400
    assert fetch(server, "/v1/models/m:predict", '{"instances": [{"x": [0.5, null]}]}').status == 400


def test_an_integer_is_not_rounded_into_a_guessed_dtype(serve):
    server, declared = serve(), serve(inputs={"input": "float64"})
    for path, body in [
        ("/v1/models/m:predict", {"instances": [[2**53 + 1, 0.5]]}),
        ("/v1/models/m:predict", {"instances": [{"x": -(2**53) - 1}, {"x": 0.5}]}),
        ("/v1/models/m:regress", {"examples": [{"x": [0.5, 2**24 + 1]}]}),
        ("/v2/models/m/generate", {"x": [0.5, 2**53 + 1]}),
    ]:
        reply = fetch(server, path, body)
        assert (reply.status, "declares no dtype" in reply.json["error"]) == (400, True), body
    exact = [2**24 + 1, 2**70, 0.5]
    assert fetch(server, "/v1/models/m:predict", {"instances": exact}).json["predictions"] == exact
    assert fetch(declared, "/v1/models/m:predict", {"instances": [2**53 + 1, 0.5]}).json["predictions"][0] == 2**53


def test_undeclared_numbers_keep_their_digits(serve):
    server, numbers = serve(), [1700000000.5, 1700000001.25, 123456.789, 0.1, 1e300]
    for body in ({"instances": numbers}, {"instances": [{"x": number} for number in numbers]}):
        assert fetch(server, "/v1/models/m:predict", body).json == {"predictions": numbers}
    assert fetch(server, "/v1/models/m:predict", {"inputs": {"x": numbers}}).json == {"outputs": numbers}
    assert fetch(server, "/v2/models/m/generate", {"x": numbers}).json["x"] == numbers


def test_a_parameter_keeps_its_value_or_is_refused(serve):
    seen = []
    server = serve(lambda inputs, call: seen.append(call.parameters) or inputs)
    kept = {"a": 2**64 - 1, "b": -(2**63), "c": 1e308, "d": -np.inf, "e": None, "f": False, "g": "é"}
    assert fetch(server, *kserve("1, 2", parameters=json.dumps(kept))).status == 200
    assert seen == [kept]
    for text in (str(2**64 + 1), "1e999", "-1e999"):
        assert fetch(server, *kserve("1, 2", parameters=f'{{"p": {text}}}')).status == 400
