"""`tensorwire inspect`."""

import json

import ml_dtypes
import numpy as np
import pytest
from codec.arrays import DTYPES, assert_same, package, sample
from codec.wire import field, tensor
from onnx.numpy_helper import from_array
from tensorwire import tfserving
from tensorwire._cli import main
from tensorwire.tfserving.meta_graph_pb2 import SignatureDef
from weights.models import LFS_POINTER, VALUES, blob_file, blob_value, external, graph, mlmodel, record, save


@pytest.fixture
def inspect(capsys):
    def run(*arguments, status=0):
        assert main(["inspect", *map(str, arguments)]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


@pytest.fixture
def request_file(tmp_path):
    def write(arrays):
        (tmp_path / "request").write_bytes(tfserving.encode_request(arrays))
        return tmp_path / "request", "--format", "tfserving-request"

    return write


def test_the_table(inspect, tmp_path):
    (tmp_path / "data").write_bytes(VALUES.tobytes())
    tensors = [from_array(np.full((40, 30), 0.25, np.float16), "\x1b[2Jweight"), external("data")]
    assert inspect(save(tmp_path / "m.onnx", graph(tensors)), "--stats").splitlines() == [
        "NAME           DTYPE    SHAPE      SIZE  ENCODING        MIN   MAX  NANS",
        "\\x1b[2Jweight  float16  [40, 30]  2,400  raw_data       0.25  0.25     0",
        "w              float32  [3]          12  external data     1     3     0",
        "2 tensors, 2,412 bytes",
    ]


def test_json_of_a_core_ml_model(inspect, tmp_path):
    path = mlmodel(tmp_path, blob_value(dtype="uint3"), blob_file(b"\xd1\x01", code=12, padding=7))
    described = {"name": "w", "dtype": "uint3", "shape": [3], "size": 2, "encoding": "blob"}
    assert json.loads(inspect(path, "--json")) == {"format": "coreml-model", "tensors": [described]}


@pytest.mark.parametrize("format", DTYPES)
def test_every_kind_of_message(format, inspect, tmp_path):
    kinds = [kind for kind in ("tensor", "request", "response") if hasattr(package(format), f"encode_{kind}")]
    for kind in kinds:
        encode = getattr(package(format), f"encode_{kind}")
        (tmp_path / "x.pb").write_bytes(encode(VALUES if kind == "tensor" else {"x": VALUES}))
        [row] = json.loads(inspect(tmp_path / "x.pb", "--format", f"{format}-{kind}", "--json"))["tensors"]
        assert (row["name"], row["shape"], row["size"]) == ("x", [3], 12)
        assert f"{format}-{kind}" in inspect(tmp_path / "x.pb", status=1)


def test_a_warm_up_file_is_known_by_its_checksum(inspect, tmp_path):
    log = field(6, field(1, tfserving.encode_request({"x": VALUES})))
    (tmp_path / "any").write_bytes(record(log) * 2)
    assert [row["name"] for row in json.loads(inspect(tmp_path / "any", "--json"))["tensors"]] == ["0/x", "1/x"]
    (tmp_path / "other").write_bytes(record(log) + record(field(2, b"")))
    assert "record 1: the PredictionLog holds classify_log" in inspect(tmp_path / "other", status=1)


def test_a_saved_models_signatures(inspect, tmp_path):
    tensors = {
        "inputs": {"ids": {"coo_sparse": {}, "dtype": "DT_INT64"}},
        "outputs": {"y": {"name": "add:0", "dtype": "DT_HALF", "tensor_shape": {"dim": [{"size": -1}, {"size": 2}]}}},
    }
    signature = SignatureDef(method_name="tensorflow/serving/predict", **tensors).SerializeToString()
    signatures = [field(5, field(1, name) + field(2, signature)) for name in ("main", "__saved_model_init_op")]
    data = field(2, field(1, field(4, "serve")) + field(2, b"a graph") + b"".join(signatures))
    (tmp_path / "saved_model.pb").write_bytes(data)
    assert inspect(tmp_path).splitlines() == [
        "TAGS   SIGNATURE  METHOD   ROLE    NAME  DTYPE    SHAPE    TENSOR",
        "serve  main       predict  input   ids   int64    -        (sparse)",
        "serve  main       predict  output  y     float16  [-1, 2]  add:0",
        "1 signature",
    ]
    (tmp_path / "saved_model.pb").write_bytes(data[:-1])
    assert "saved_model.pb is damaged" in inspect(tmp_path / "saved_model.pb", status=1)


def test_statistics(inspect, request_file):
    long = np.zeros(600_000, np.float32)
    long[[0, 300_000, -2, -1]] = np.nan, -5, 7, np.nan
    cases = {
        "long": (long, -5, 7, 2),
        "bfloat16": (np.array([np.nan, -np.inf, 1.5], ml_dtypes.bfloat16), "-Infinity", 1.5, 1),
        "nan": (np.float16("nan"), None, None, 1),
        "empty": (np.zeros(0), None, None, 0),
        "uint64": (np.uint64([1, 2**64 - 1]), 1, 2**64 - 1, 0),
        "int4": (np.array([-8, 7], ml_dtypes.int4), -8, 7, 0),
        "qint8": (np.array([(-1,), (2,)], [("qint8", "i1")]), -1, 2, 0),
        "bool": ([True, False], 0, 1, 0),
        "complex": ([complex("nan"), 1j], None, None, 1),
        "string": (["a"], None, None, None),
    }
    arguments = request_file({name: case[0] for name, case in cases.items()})
    rows = json.loads(inspect(*arguments, "--stats", "--json"))["tensors"]
    found = {row["name"]: (row["min"], row["max"], row["nans"]) for row in rows}
    assert found == {name: case[1:] for name, case in cases.items()}


@pytest.mark.filterwarnings("ignore:invalid value")
def test_export_keeps_every_value_and_needs_no_pickle(inspect, request_file, tmp_path):
    arrays = {name: sample(name, (5, 2)) for name in DTYPES["tfserving"]} | {"file": VALUES, "/a/../b:0": VALUES}
    inspect(*request_file(arrays), "--npz", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert sorted(saved) == sorted(arrays)
        for name, array in arrays.items():
            if array.dtype.type.__module__ == "numpy":
                assert_same(saved[name].astype(object) if name == "object" else saved[name], array)
            else:
                assert saved[name].dtype.kind in "iuf"
                np.testing.assert_array_equal(saved[name], array.astype(np.float32))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [({"x": [b"a\0"]}, "ends in NUL"), ({"a\0b": 1}, "cannot keep the name"), ({"a": 1, "a.npy": 2}, "cannot keep")],
)
def test_export_refuses_what_it_would_change(arrays, cause, inspect, request_file, tmp_path):
    assert cause in inspect(*request_file(arrays), "--npz", tmp_path / "out.npz", status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["request"]


def test_a_failed_export_names_the_file_that_was_asked_for(inspect, request_file, tmp_path):
    assert inspect(*request_file({}), "--npz", tmp_path / "absent/out.npz", status=1).endswith("out.npz'\n")


def test_faults_are_one_line_that_names_the_file(inspect, request_file, tmp_path):
    (tmp_path / "pointer").write_bytes(LFS_POINTER)
    (tmp_path / "fill").write_bytes(tensor("tfserving", "float32", [2**40]))
    for arguments, cause in (
        ([tmp_path / "absent.onnx"], "No such file"),
        ([tmp_path / "pointer"], "Git LFS pointer"),
        ([tmp_path / "fill", "--format", "tfserving-tensor"], "above the limit"),
        ([tmp_path / "fill", "--format", "kserve-request"], "read as kserve-request"),
        ([*request_file({}), "--npz", tmp_path / "request"], "would overwrite"),
    ):
        [line] = inspect(*arguments, status=1).splitlines()
        assert cause in line and arguments[0].name in line
