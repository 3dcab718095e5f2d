"""`tensorwire.load_model` on ONNX files, and on the folders that hold them."""

import os

import ml_dtypes
import numpy as np
import pytest
import tensorwire as tw
from hosting.support import save, vector, write
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from server.support import X, assert_arrays, fails, fetch, run_python

ONES = np.ones(2, np.float32)


@pytest.fixture
def client(tmp_path, serve, connect):
    def start(*graph, transport="grpc", **options):
        return connect(serve(tw.load_model(save(tmp_path / "m.onnx", *graph, **options))), transport=transport)

    return start


def test_an_input_with_a_default_may_be_given_or_not(client):
    model = client([node("Mul", ["x", "k"], ["y"])], [vector("x"), vector("k")], [vector("y")], {"k": ONES * 3})
    assert_arrays(model.predict({"x": ONES}), {"y": ONES * 3})
    assert_arrays(model.predict({"x": ONES, "k": ONES * 5}), {"y": ONES * 5})


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_inputs_and_outputs_of_optional_type(client, transport):
    optional = helper.make_optional_type_proto(vector("").type)
    nodes = [node("OptionalHasElement", ["x"], ["has"]), node("Identity", ["x"], ["y"])]
    outputs = [helper.make_tensor_value_info("has", T.BOOL, []), helper.make_value_info("y", optional)]
    model = client(nodes, [helper.make_value_info("x", optional), vector("other")], outputs, transport=transport)
    assert_arrays(model.predict({"x": ONES, "other": ONES}), {"has": np.True_, "y": ONES})
    assert_arrays(model.predict({"other": ONES}), {"has": np.False_})


@pytest.mark.parametrize(("key_type", "keys"), [(T.INT64, {"int64s": [7, 3]}), (T.STRING, {"strings": ["7", "3"]})])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_zip_map_gives_its_tensor(tmp_path, key_type, keys, is_renamed):
    dicts = helper.make_sequence_type_proto(helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(1, [])))
    labels = {f"classlabels_{kind}": values for kind, values in keys.items()}
    nodes = [node("ZipMap", ["x"], ["inner" if is_renamed else "p"], domain="ai.onnx.ml", **labels)]
    nodes += [node("Identity", ["inner"], ["p"])] * is_renamed
    x = helper.make_tensor_value_info("x", T.FLOAT, ["n", 2])
    model = tw.load_model(save(tmp_path / "m.onnx", nodes, [x], [helper.make_value_info("p", dicts)]))
    assert_arrays(model({"x": np.float32([[0.25, 0.75]])}), {"p": np.float32([[0.25, 0.75]])})
    assert model.class_labels == {"p": ["7", "3"]}


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "int4", "uint4"])
def test_narrow_types_cross_both_ways(client, name):
    values = np.float32([1, 2, 3])
    narrow = values.astype(getattr(ml_dtypes, name))
    code = helper.np_dtype_to_tensor_dtype(narrow.dtype)
    nodes = [node("Cast", ["a"], ["wide"], to=T.FLOAT), node("Cast", ["b"], ["narrow"], to=code)]
    model = client(nodes, [vector("a", code), vector("b")], [vector("wide"), vector("narrow", code)])
    for size in (3, 0):
        outputs = model.predict({"a": narrow[:size], "b": values[:size]})
        assert_arrays(outputs, {"wide": values[:size], "narrow": narrow[:size]})


def test_what_no_protocol_carries_is_named_at_load(tmp_path, caplog):
    sequence = helper.make_tensor_sequence_value_info("list", T.FLOAT, None)
    nodes = [node("SequenceConstruct", ["x"], ["list"]), node("Neg", ["x"], ["y"])]
    model = tw.load_model(save(tmp_path / "m.onnx", nodes, [vector("x")], [sequence, vector("y")]))
    assert_arrays(model({"x": ONES}), {"y": -ONES})
    assert "output 'list' is left out: it is seq(tensor(float))" in caplog.text
    length = helper.make_tensor_value_info("n", T.INT64, [])
    with pytest.raises(ValueError, match="input 'list' is seq"):
        tw.load_model(save(tmp_path / "m.onnx", [node("SequenceLength", ["list"], ["n"])], [sequence], [length]))


def test_the_runtimes_reason_reaches_the_caller_without_its_source_lines(client):
    model = client([node("Add", ["x", "positions"], ["y"])], [vector("x")], [vector("y")], {"positions": ONES})
    with fails("INVALID_ARGUMENT", "broadcast.* 2 by 5") as caught:
        model.predict({"x": np.ones(5, np.float32)})
    assert ".h:" not in caught.value.message


def adding(place):
    """y = x + w, with the weights in one of the places where a graph can have them."""
    weights = np.full(50_000, 2, np.float32)
    tensor, add = numpy_helper.from_array(weights, "w"), node("Add", ["x", "w"], ["y"])
    if place == "initializer":
        return [add], [vector("x")], [vector("y")], {"w": weights}
    if place == "constant":
        return [node("Constant", [], ["w"], value=tensor), add], [vector("x")], [vector("y")]
    branch = helper.make_graph([node("Add", ["x", "w"], ["sum"])], "branch", [], [vector("sum")], [tensor])
    test = [node("ReduceSum", ["x"], ["total"], keepdims=0), node("Cast", ["total"], ["any"], to=T.BOOL)]
    return [*test, node("If", ["any"], ["y"], then_branch=branch, else_branch=branch)], [vector("x")], [vector("y")]


@pytest.mark.parametrize("place", ["initializer", "constant", "subgraph"])
def test_a_copy_over_external_data_changes_no_answer(tmp_path, place):
    external = {"save_as_external_data": True, "location": "weights", "convert_attribute": True}
    model = tw.load_model(save(tmp_path / "m.onnx", *adding(place), **external))
    with open(tmp_path / "weights", "r+b") as file:
        file.write(bytes((tmp_path / "weights").stat().st_size))
    assert set(model({"x": np.float32([1])})["y"]) == {3}
    (tmp_path / "weights").write_bytes(b"")
    assert set(model({"x": np.float32([1])})["y"]) == {3}
    with pytest.raises(ValueError, match=r"m\.onnx"):
        tw.load_model(tmp_path / "m.onnx")


def test_providers(tmp_path):
    path = write(tmp_path / "m.onnx", 2)
    for providers in ("cpu", ["CPUExecutionProvider"]):
        assert_arrays(tw.load_model(path, providers=providers, threads=1)({"x": X}), {"y": X * 2})
    with pytest.raises(ValueError, match=r"no provider 'abacus'; it has .*CPUExecutionProvider"):
        tw.load_model(path, providers="abacus")


@pytest.mark.parametrize(
    "files",
    [
        {"net.ONNX": 2, "._net.ONNX": b""},
        {"config.json": "{}", "onnx/model.onnx": 2, "onnx/model_int8.onnx": 3, "1_Pooling/config.json": "{}"},
        {"onnx/encoder.onnx": 2},
        {"model.onnx/model.onnx": 2},
        {"model.onnx": 3, "9/model.onnx": 4, f"{2**63 - 1}/model.onnx": 2, f"{2**63}/model.onnx": 5},
        {"model.onnx": 2, "0/events.log": ""},
    ],
)
def test_the_model_in_a_folder_is_found(tmp_path, files):
    for name, contents in files.items():
        write(tmp_path / name, contents)
    assert_arrays(tw.load_model(tmp_path)({"x": X}), {"y": X * 2})


def test_a_folder_of_several_files_is_not_guessed_at(tmp_path):
    write(tmp_path / "encoder.onnx", 1), write(tmp_path / "decoder.onnx", 1)
    with pytest.raises(ValueError, match=r"decoder\.onnx, encoder\.onnx"):
        tw.load_model(tmp_path)


def test_a_loaded_model_brings_its_signature(tmp_path, serve):
    metadata = fetch(serve(tw.load_model(write(tmp_path / "m.onnx", 2))), "/v2/models/m").json
    assert metadata["platform"] == "onnx_onnxv1"
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]


@pytest.mark.parametrize("contents", [b"PK\x03\x04", b"\x80\x04\x95", b"\x08\x01\0\0\0\0\0\0{", b""])
def test_a_file_that_no_back_end_takes_is_refused(tmp_path, contents):
    with pytest.raises(ValueError, match=r"no back end takes .*model\.pt2, which is "):
        tw.load_model(write(tmp_path / "model.pt2", contents))


def test_an_onnx_file_is_known_by_its_contents_too(tmp_path):
    assert_arrays(tw.load_model(write(tmp_path / "blob", 2))({"x": X}), {"y": X * 2})


@pytest.mark.parametrize(("given", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnxruntime_is_imported_unless_the_user_has_chosen(tmp_path, given, expected):
    # A stand-in, so that the real one never starts with its telemetry on.
    write(tmp_path / "onnxruntime.py", "import os; print(os.environ.get('ORT_DISABLE_TELEMETRY')); raise SystemExit")
    write(tmp_path / "m.onnx", 2)
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | given
    program = "import sys; sys.path.insert(0, '.'); import tensorwire; tensorwire.load_model('m.onnx')"
    assert run_python("-c", program, cwd=tmp_path, env=variables).stdout == f"{expected}\n"
