"""Both ways against coremltools."""

import ml_dtypes
import numpy as np
import pytest
from codec.arrays import SHAPES, assert_same, sample, without_nans
from codec.schemas import differences
from coremltools.converters.mil.backend.mil import helper
from coremltools.converters.mil.frontend.milproto import load
from coremltools.converters.mil.mil import types
from coremltools.proto import MIL_pb2
from tensorwire import coreml


def read_with_coremltools(data):
    return np.asarray(load._load_value(None, MIL_pb2.Value.FromString(data)))


def test_the_schema_is_that_of_coremltools():
    assert differences("coreml", MIL_pb2) == (set(), set())


@pytest.mark.parametrize("name", ["bool", "float16", "float32", "int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_numbers_both_ways(name):
    for seed, shape in enumerate(SHAPES):
        array = without_nans(sample(name, shape, seed))
        theirs = helper.create_tensor_value(array) if shape else helper.create_scalar_value(array[()])
        assert MIL_pb2.Value.FromString(coreml.encode_tensor(array)) == theirs
        assert_same(coreml.decode_tensor(theirs), array)
        assert_same(read_with_coremltools(coreml.encode_tensor(array)), array)


@pytest.mark.parametrize(("name", "variant"), [("int64", "longInts"), ("float64", "doubles")])
def test_wide_numbers_are_in_their_own_variants(name, variant):
    array = without_nans(sample(name, (40,)))
    ours = MIL_pb2.Value.FromString(coreml.encode_tensor(array))
    assert getattr(ours.immediateValue.tensor, variant).values == array.tolist()
    assert MIL_pb2.DataType.Name(ours.type.tensorType.dataType) == name.upper()


@pytest.mark.parametrize("name", ["int4", "uint6", "uint4", "uint3", "uint2", "uint1"])
def test_packed_integers_both_ways(name):
    count = 2 ** int(name[-1])
    for seed, shape in enumerate([(1,), (2,), (3,), (3, 7, 61)]):
        values = sample("uint8", shape, seed).astype(int) % count - (count // 2 if name == "int4" else 0)
        theirs = helper.create_tensor_value(values.astype(types.nptype_from_builtin(types.string_to_builtin(name))))
        ours = coreml.encode_tensor(values, dtype=name)
        assert MIL_pb2.Value.FromString(ours) == theirs
        assert read_with_coremltools(ours).tolist() == values.tolist()
        if name != "uint1" or hasattr(ml_dtypes, name):
            assert coreml.decode_tensor(theirs).astype(int).tolist() == values.tolist()


def test_strings_both_ways():
    assert coreml.decode_tensor(helper.create_scalar_value("é")).tolist() == "é".encode()
    assert read_with_coremltools(coreml.encode_tensor("é")).tolist() == "é"
    assert read_with_coremltools(coreml.encode_tensor([["a", "é"]])).tolist() == [["a", "é"]]
