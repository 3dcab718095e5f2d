"""Both ways against the onnx package."""

import warnings

import onnx
import pytest
import tensorwire as tw
from codec.arrays import DTYPES, SHAPES, assert_same, sample, without_nans
from codec.schemas import differences
from onnx import helper, numpy_helper

NUMERIC = [name for name in DTYPES["onnx"] if name != "object"]


def test_the_schema_is_that_of_onnx():
    only_ours, only_upstream = differences("onnx", onnx.onnx_ml_pb2)
    assert all(name.startswith("onnxruntime.server.") for name in only_ours)
    assert not only_upstream


def test_every_data_type_is_covered():
    assert {helper.tensor_dtype_to_np_dtype(code).name for code in helper.get_all_tensor_dtypes()} == {*DTYPES["onnx"]}


@pytest.mark.parametrize("name", NUMERIC)
def test_raw_tensors_are_the_same_bytes(name):
    for seed, shape in enumerate(SHAPES):
        array = sample(name, shape, seed)
        theirs = numpy_helper.from_array(array, "x")
        assert tw.onnx.encode_tensor(array, name="x") == theirs.SerializeToString()
        assert_same(tw.onnx.decode_tensor(theirs), array)


@pytest.mark.parametrize("name", NUMERIC)
def test_typed_tensors_both_ways(name):
    for seed, shape in enumerate(SHAPES):
        array = without_nans(sample(name, shape, seed))
        ours = onnx.TensorProto.FromString(tw.onnx.encode_tensor(array, typed=True))
        onnx.checker.check_tensor(ours)
        assert not ours.HasField("raw_data")
        assert_same(numpy_helper.to_array(ours), array)
        with warnings.catch_warnings(action="ignore"):
            theirs = helper.make_tensor("x", ours.data_type, shape, array)
        assert_same(tw.onnx.decode_tensor(theirs), numpy_helper.to_array(theirs))


def test_strings_both_ways():
    for shape in SHAPES:
        array = sample("object", shape)
        theirs = numpy_helper.from_array(array)
        assert onnx.TensorProto.FromString(tw.onnx.encode_tensor(array)) == theirs
        assert_same(tw.onnx.decode_tensor(theirs), array)
