"""`tensorwire predict` with JSON and streams, and `tensorwire describe`."""

import json

import pytest
import tensorwire as tw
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


@pytest.mark.parametrize(
    ("declared", "shape"), [(None, [1]), ((bytes, [None]), [1]), ((bytes, [None, 1]), [1, 1]), ((bytes, []), [])]
)
def test_a_file_is_sent_as_its_bytes(serve, tmp_path, capsys, declared, shape):
    (file := tmp_path / "a=cat.json").write_bytes(b"\xff\xd8\0")
    assert main(["predict", serve(inputs={"image": declared}).address, f"image=@{file}"]) == 0
    header, value = capsys.readouterr().out.splitlines()
    assert (header, value.strip("[]")) == (f"image: string{shape}", repr(b"\xff\xd8\0"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_loses_its_byte_order_mark_only_for_a_str(serve, tmp_path, capsys, encoding):
    (file := tmp_path / "a.txt").write_text("café", encoding)
    server = serve(lambda inputs: {"n": [len(inputs[name][0]) for name in "tb"]}, inputs={"t": str, "b": bytes})
    assert main(["predict", server.address, f"t=@{file}", f"b=@{file}"]) == 0
    assert list(map(int, capsys.readouterr().out.splitlines()[1].strip("[]").split())) == [4, file.stat().st_size]


def test_files_are_rows_or_uint8_and_nothing_else(serve, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("a")
    (tmp_path / "b.txt").write_text("bc")
    assert main(["predict", serve().address, "x=@a.txt", "x=@b.txt"]) == 0
    assert main(["predict", serve(inputs={"x": ("uint8", [None, None])}).address, "x=@b.txt"]) == 0
    assert capsys.readouterr().out == 'x: string[2]\n["a" "bc"]\nx: uint8[1, 2]\n[[98 99]]\n'
    address = serve(inputs={"x": "float32"}).address
    for argument, text in [("x=@a.txt", "the input is float32"), ("x=a.txt", "write x=@a.txt"), ("x=@no", "'no'")]:
        assert main(["predict", address, argument]) == 1
        assert text in capsys.readouterr().err


def test_text_is_printed_as_text_that_cannot_act_on_the_terminal(serve, capsys):
    texts = ["Zürich 東京", 'a\n"b"\\', "\x1b[2J\u202e\x9b"]
    assert main(["predict", serve().address, f"x={json.dumps(texts)}"]) == 0
    assert capsys.readouterr().out.splitlines()[1] == r'["Zürich 東京" "a\n\"b\"\\" "\x1b[2J\u202e\x9b"]'


@pytest.mark.parametrize(
    "body",
    [
        {"text": "one", "x": [1, 2]},
        {"text": ["a", "b"], "x": [[1, None], [3, 4]], "heat": None, "k": [None, 2]},
        [{"text": "a", "x": [1, 2], "heat": 2}, {"text": "b", "x": [3, 4], "k": 1}],
    ],
    ids=str,
)
def test_plain_json_means_what_it_does_to_curl(serve, tmp_path, body):
    seen = []
    declared = {
        "text": (str, [None]),
        "x": ("float16", [None, 2]),
        "heat": tw.TensorSpec("float32", [None], default=0.5),
        "k": tw.TensorSpec("int8", [None], default=5),
    }
    server = serve(lambda inputs: seen.append(repr(inputs)) or inputs, inputs=declared)
    assert fetch(server, "/models/m", json.dumps(body)).status == 200
    (file := tmp_path / "request").write_text(json.dumps(body), encoding="utf-16")
    assert main(["predict", server.address, f"@{file}"]) == 0
    assert seen[0] == seen[1]


@pytest.mark.parametrize("flags", [[], ["--protocol=kserve", "--transport=http"]], ids=str)
def test_any_kserve_body_that_the_server_takes(serve, tmp_path, capsys, flags):
    scores = {"name": "scores", "datatype": "FP32", "shape": [-1], "data": [1, None, 3]}
    raw = {"name": "raw", "datatype": "UINT8", "shape": [2], "parameters": {"binary_data_size": 2, "unit": "mm"}}
    outputs = [{"name": "scores", "parameters": {"classification": 1, "binary_data": False}}, {"name": "raw"}]
    body = {"id": "7", "inputs": [scores, raw], "outputs": outputs, "parameters": {"binary_data_output": True}}
    text, seen = json.dumps(body).encode(), []
    server = serve(lambda inputs, call: seen.append((repr(inputs), call.id, call.input_parameters)) or inputs)
    length = {"inference-header-content-length": len(text)}
    assert fetch(server, "/v2/models/m/infer", text + b" \xff", length).status == 200
    (file := tmp_path / "request.bin").write_bytes(text + b" \xff")
    assert main(["predict", server.address, str(file), *flags]) == 0
    assert seen[0] == seen[1]
    assert ':2"]\nraw: uint8[2]\n[ 32 255]' in capsys.readouterr().out
