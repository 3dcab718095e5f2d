"""`tensorwire predict` with JSON and streams, and `tensorwire describe`."""

import json

import pytest
from server.support import double, fetch
from tensorwire._cli import main

KSERVE = {"inputs": [{"name": "x", "datatype": "INT16", "shape": [1, 2], "data": [1, 2]}]}


@pytest.mark.parametrize(
    "body", [[[1, 2]], {"x": [[1.0, 2]]}, {"inputs": {"x": [[1, 2]]}}, {"instances": [{"x": [1, 2]}]}, KSERVE], ids=str
)
def test_json_takes_the_dtype_that_the_model_declares(serve, tmp_path, capsys, body):
    (file := tmp_path / "x.json").write_text(json.dumps(body), encoding="utf-8-sig")
    assert main(["predict", serve(double, inputs={"x": "int16"}).address, str(file)]) == 0
    assert capsys.readouterr().out == "y: int16[1, 2]\n[[2 4]]\n"


@pytest.mark.parametrize("declared", [None, {"only": None}])
@pytest.mark.parametrize(
    "body",
    [
        {"instances": [[1, 2]], "signature_name": "serving_default"},
        {"inputs": [[1.5, 2]]},
        {"instances": [{"b64": "/w=="}]},
        {"instances": [{"only": {"b64": "aGk="}}, {"only": "é"}]},
        {"inputs": [KSERVE["inputs"][0] | {"name": "only"}], "id": "7", "parameters": {"factor": 3}},
        {"inputs": [KSERVE["inputs"][0] | {"name": "only"}], "outputs": [{"name": "b"}]},
    ],
    ids=str,
)
def test_the_body_of_a_request_means_what_it_does_over_http(serve, tmp_path, body, declared):
    seen = []

    def note(inputs, call):
        seen.append((repr(inputs), call.id, call.parameters, call.outputs))
        return {"a": [1], "b": [2]}

    server, is_kserve = serve(note, inputs=declared), "datatype" in str(body)
    assert fetch(server, "/v2/models/m/infer" if is_kserve else "/v1/models/m:predict", body).status == 200
    (file := tmp_path / "request.json").write_text(json.dumps(body))
    assert main(["predict", server.address, str(file), "--protocol", "kserve" if is_kserve else "tfserving"]) == 0
    assert seen[0] == seen[1]


def test_the_signature_of_a_body_is_asked_for(serve):
    with pytest.raises(SystemExit, match="other"):
        main(["predict", serve(inputs=["x"]).address, 'x={"signature_name": "other", "instances": [1]}'])


@pytest.mark.parametrize(
    ("argument", "text"),
    [
        ("x=[1.5]", "fits int16"),
        ("x=[70000]", "fits int16"),
        ("x=[[1],[1,2]]", "ragged"),
        ("other=[0.5,9007199254740993]", "fits float64"),
        ("other=[1e999]", "fits float64"),
        ('x={"instances": [1], "context": 2}', "no field for parameters"),
        ("x=" + json.dumps(KSERVE | {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}), "cannot send"),
        ("text=hello", "write text='[\"hello\"]'"),
    ],
)
def test_json_that_would_change_is_refused(serve, capsys, argument, text):
    assert main(["predict", serve(inputs={"x": "int16"}).address, argument]) == 1
    assert text in capsys.readouterr().err


def test_a_stream_of_strings_reads_as_text(serve, capsys):
    def words(inputs):
        yield from ({"text": word} for word in [*inputs["text"], "\x1b\t\xa0\u200c", b"caf\xc3", b"\xa9\xc3"])

    assert main(["predict", serve(words).address, 'text=["Hi ", "there\\n"]', "--stream"]) == 0
    assert capsys.readouterr().out == "Hi there\n\\x1b\t\xa0\u200ccafé\\xc3\n"


def test_describe(serve, capsys):
    server = serve(inputs={"x": ("float32", [None, 3])})
    assert main(["describe", server.address, "--model=m", "--transport=http"]) == 0
    lines = ["model: m", "versions: 1", "signature serving_default (predict)", "  input x: float32[?, 3]"]
    assert capsys.readouterr().out.splitlines() == [*lines, "  outputs are not declared"]
    assert main(["describe", server.address, "--protocol=kserve", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["inputs"] == {"x": ["float32", [None, 3]]}
    with pytest.raises(SystemExit, match="NOT_FOUND"):
        main(["describe", server.address, "--model=other"])
