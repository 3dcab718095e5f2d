"""What `encode_*` takes beside plain arrays, and what it refuses rather than change."""

import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import assert_same
from tensorwire import tfserving


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return np.int16([1, 2])


class DlpackOnly:
    def __dlpack__(self, **options):
        return np.int16([1, 2]).__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1.1, np.float64(1.1)),
        (True, np.True_),
        (2**63, np.uint64(2**63)),
        (np.float16(2), np.float16(2)),
        ([[1, 2], [3, 4]], np.int64([[1, 2], [3, 4]])),
        ([], np.float64([])),
        (np.longlong([5]), np.int64([5])),
        (ArrayLike(), np.int16([1, 2])),
        (DlpackOnly(), np.int16([1, 2])),
        (np.ma.array([1.0, 2.0]), np.float64([1, 2])),
        (np.array([(1,)], [("qint16", ">i2")]), np.array([(1,)], [("qint16", "<i2")])),
        (b"a\0", np.array(b"a\0", object)),
        (["é\0", b"\xff\0"], np.array([b"\xc3\xa9\0", b"\xff\0"], object)),
        (np.array(["é", "abc"]), np.array([b"\xc3\xa9", b"abc"], object)),
        (np.array([b"a\0b", b""]), np.array([b"a\0b", b""], object)),
        (np.array([bytearray(b"a"), np.bytes_(b"b"), np.str_("c")], object), np.array([b"a", b"b", b"c"], object)),
        (np.broadcast_to(np.array("a"), (2, 1)), np.array([[b"a"], [b"a"]], object)),
    ],
)
def test_values_that_numpy_can_read(value, expected):
    assert_same(tfserving.decode_tensor(tfserving.encode_tensor(value)), expected)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "element 0 is NoneType"),
        (2**64, "element 0 is int"),
        (np.array([b"a", 1], object), "element 1 is int"),
        (["a", 1], "element 1 is int"),
        ([1, "a"], "mixes strings with int"),
        ([0.5, 2**53 + 1], "cannot hold 9007199254740993"),
        ([-1, 2**63 + 1], "cannot hold"),
        ([[1], [1, 2]], "inhomogeneous"),
        ("\ud800", "no UTF-8 form"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
        ([np.ma.array([1, 2], mask=[0, 1])], "mask"),
        (np.zeros(1, "M8[s]"), "datetime64"),
        (np.zeros(1, "V4"), "V4"),
        (np.zeros(1, [("a", "i1")]), "'a'"),
        (np.zeros(1, [("qint8", "i4")]), "qint8"),
    ],
)
def test_values_that_would_change_are_refused(value, cause):
    with pytest.raises(tw.EncodeError, match=f'^input "x": .*{cause}'):
        tfserving.encode_request({"x": value})


def test_inputs_are_any_mapping_from_text():
    arrays = {"x": np.int8(1)}
    assert tfserving.encode_request(types.MappingProxyType(arrays)) == tfserving.encode_request(arrays)
    with pytest.raises(TypeError, match="dict from name to array, or a table, not ndarray"):
        tfserving.encode_request(np.zeros(2))
    with pytest.raises(tw.EncodeError, match="names must be valid text"):
        tfserving.encode_request({1: 1})
    with pytest.raises(tw.EncodeError, match="occurs twice"):
        tfserving.encode_request(types.SimpleNamespace(items=lambda: [("x", 1), ("x", 2)]))


def test_limits_of_one_format():
    with pytest.raises(tw.EncodeError, match="must be UTF-8, and element 1"):
        tw.coreml.encode_tensor([b"a", b"\xff"])
    with pytest.raises(tw.EncodeError, match="does not fit the int32"):
        tw.mmdeploy.encode_tensor(np.empty((0, 2**31)))
    with pytest.raises(tw.EncodeError, match="no field for name"):
        tfserving.encode_tensor(1, name="x")


def test_functions_and_errors_can_cross_processes():
    assert pickle.loads(pickle.dumps(tfserving.encode_tensor))(1) == tfserving.encode_tensor(1)
    assert type(pickle.loads(pickle.dumps(tw.DecodeError("cause")))) is tw.DecodeError


def test_numpy_and_ml_dtypes_are_imported_on_first_need():
    script = """
import sys
from tensorwire import coreml, kserve, mmdeploy, onnx, tfserving
assert not {"numpy", "ml_dtypes", "google.protobuf"} & sys.modules.keys()
onnx.decode_tensor(onnx.encode_tensor([1.0]))
assert not {"ml_dtypes", "google.protobuf"} & sys.modules.keys()

import ml_dtypes
del ml_dtypes.int4
try:
    onnx.decode_tensor(bytes.fromhex("10164a0101"))
except ValueError as error:
    print(error)
"""
    assert "int4 needs a newer ml_dtypes" in subprocess.check_output([sys.executable, "-c", script], text=True)
