"""Model files whose declared shapes show that they cannot be batched."""

import re

import numpy as np
import onnx
import pytest
import tensorwire as tw
from hosting.support import write
from server.support import serving
from tensorwire._cli import main

ONES = np.ones((1, 3), np.float32)
UNBATCHABLE = {
    "fixed": "(float[n,3] x) => (float[3,n] y) { y = Transpose(x) }",
    "named": "(float[n,m] x) => (float[m,n] y) { y = Transpose(x) }",
    "inferred": "(float[n,3] x) => (float[?,?] y) { y = Transpose(x) }",
    "square": "(float[n,3] x) => (float[n,n] y) { t = Transpose(x) y = MatMul(x, t) }",
    "scalar": "(float[n,3] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }",
}
CONFIG = """
max_batch_size: 3
input [{ name: "x" data_type: TYPE_FP32 dims: [3] }]
output [{ name: "y" data_type: TYPE_FP32 dims: [%d] }]
dynamic_batching {}
"""


def export(folder, graph):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {graph}')
    return write(folder / "m/1/model.onnx", model.SerializeToString())


@pytest.mark.parametrize("kind", UNBATCHABLE)
def test_a_file_whose_rows_are_not_the_callers_is_served_only_without_batching(tmp_path, serve, connect, kind):
    model = tw.load_model(export(tmp_path, UNBATCHABLE[kind]))
    with pytest.raises(ValueError, match=r"output .y."):
        tw.Server().add_model("m", model, max_batch_size=3)
    assert connect(serve(model)).predict({"x": ONES})["y"].sum() == 3


@pytest.mark.parametrize(
    ("kind", "size", "flags"),
    [("fixed", -1, []), ("named", 3, []), ("square", 3, []), ("scalar", 1, []), ("named", -1, ["--processes=1"])],
)
def test_a_triton_config_does_not_hide_the_files_shapes(tmp_path, capsys, kind, size, flags):
    export(tmp_path, UNBATCHABLE[kind]), write(tmp_path / "m/config.pbtxt", CONFIG % size)
    assert main(["serve", f"--model-repository={tmp_path}", "--port=0", *flags]) == 1
    assert re.search("output .y.", capsys.readouterr().err)


def test_padding_that_could_not_be_cut_off_is_refused(tmp_path, capsys):
    path = export(tmp_path, "(float[n,length] x) => (float[n,twice] y) { y = Concat<axis = 1>(x, x) }")
    assert main(["serve", str(path), "--port=0", "--max-batch-size=3", "--pad=x=0"]) == 1
    assert re.search("output .y.", capsys.readouterr().err)


def test_without_batching_a_triton_config_may_give_a_scalar_one_dimension(tmp_path, connect):
    export(tmp_path, UNBATCHABLE["scalar"]), write(tmp_path / "m/config.pbtxt", 'output { name: "y" dims: [1] }')
    with serving(f"--model-repository={tmp_path}", "--port=0") as server:
        assert connect(server).predict({"x": ONES})["y"] == 3
