"""`from_array` and `to_array` beside onnx's."""

import numpy as np
import onnx
import pytest
import tensorwire as tw
from onnx import helper, numpy_helper
from tensorwire.onnx import from_array, to_array

TYPES = sorted(helper.get_all_tensor_dtypes())


def sample(data_type, shape):
    values = (np.arange(np.prod(shape, dtype=int)) % 2).reshape(shape)
    if data_type == onnx.TensorProto.STRING:
        return np.array([f"é{value}" for value in values.flat], object).reshape(shape)
    return values.astype(helper.tensor_dtype_to_np_dtype(data_type))


def describe(array):
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


@pytest.mark.parametrize("data_type", TYPES, ids=onnx.TensorProto.DataType.Name)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
def test_results_are_onnxs(data_type, shape):
    array = sample(data_type, shape)
    theirs = numpy_helper.from_array(array, "w")
    assert from_array(array, "w").SerializeToString() == theirs.SerializeToString()
    assert from_array(array) == numpy_helper.from_array(array)
    for tensor in (theirs, helper.make_tensor("w", data_type, shape, array.ravel())):
        expected = numpy_helper.to_array(tensor)
        for got in (to_array(tensor), to_array(tw.pb2.convert(tensor, tw.onnx.onnx_ml_pb2.TensorProto))):
            assert describe(got) == describe(expected)
            assert got.flags.aligned and (got.flags.writeable or tensor.HasField("raw_data"))


def test_external_data(tmp_path):
    array = np.arange(6, dtype=np.float32)
    (tmp_path / "w.bin").write_bytes(array.tobytes())
    tensor = from_array(array)
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value="w.bin")
    assert np.array_equal(to_array(tensor, str(tmp_path)), array)
    with pytest.raises(ValueError, match="external"):
        to_array(tensor)
