"""Both ways on the tensors of onnx's node test cases, which are slow to generate."""

import warnings

import numpy as np
import onnx
import tensorwire as tw
from codec.arrays import assert_same
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


def test_the_tensors_of_the_node_test_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    values = [value for case in cases for inputs, outputs in case.data_sets for value in (*inputs, *outputs)]
    tensors = [value for value in values if isinstance(value, onnx.TensorProto)]
    tensors += [
        numpy_helper.from_array(np.asarray(value)) for value in values if isinstance(value, np.ndarray | np.generic)
    ]
    assert len(tensors) > 4000
    for theirs in tensors:
        found = tw.onnx.decode_tensor(theirs)
        if found.dtype == object:
            assert (found.shape, found.ravel().tolist()) == (tuple(theirs.dims), theirs.string_data)
            continue
        assert_same(found, numpy_helper.to_array(theirs))
        for typed in (False, True):
            ours = onnx.TensorProto.FromString(tw.onnx.encode_tensor(found, typed=typed))
            assert_same(numpy_helper.to_array(ours), found)
