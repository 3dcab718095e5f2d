"""`make_tensor_proto` and `make_ndarray` beside TensorFlow's, and the modules beside tensorflow-serving-api's."""

import array
import collections
import enum
import fractions

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pb2_support import run_python
from tensorflow.core.framework import types_pb2
from tensorwire.tfserving import make_ndarray, make_tensor_proto

NAMES = [name for name, number in types_pb2.DataType.items() if 0 < number < 100]
DTYPES = [tf.as_dtype(types_pb2.DataType.Value(name)) for name in NAMES if name not in ("DT_RESOURCE", "DT_VARIANT")]
VALUES = [
    *(1.5, 3, 2**40, True, 1j, "é", b"a\0", None, [], [1, 2.5], [[1, 2], [3, 4]], (True, False), [1, 2**40]),
    *(["a", b"b\0"], [[1], [2, 3]], np.float64(2), np.arange(4.0), np.arange(4, dtype=">i4"), np.array(["a", "bc"])),
    *(np.arange(8).reshape(2, 4)[:, ::2], np.ones(4, ml_dtypes.bfloat16), tf.constant([1, 2])),
]
OPTIONS = [
    {},
    *({"shape": shape} for shape in ([], [1], [4], [2, 2], [3, 2], [0], tf.TensorShape([4]))),
    {"shape": [4], "verify_shape": True},
    {"shape": [2, 2], "allow_broadcast": True},
    {"verify_shape": True, "allow_broadcast": True},
    *({"dtype": dtype} for dtype in (tf.float32, np.int64, types_pb2.DT_HALF, "float", "int32", "bool", float)),
]


def outcome(make, *arguments, **options):
    try:
        return make(*arguments, **options).SerializeToString()
    except OverflowError:
        return OverflowError
    except (TypeError, ValueError) as error:
        return TypeError if isinstance(error, TypeError) else ValueError


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("values", VALUES, ids=repr)
def test_make_tensor_proto(values):
    got, expected = (
        [outcome(make, values, **each) for each in OPTIONS] for make in (make_tensor_proto, tf.make_tensor_proto)
    )
    assert [
        (each, a, b) for each, a, b in zip(OPTIONS, got, expected, strict=True) if a not in (b, OverflowError)
    ] == []
    # TensorFlow wraps a Python int that does not fit, and we refuse it.
    assert got.count(OverflowError) == (str(2**40) in repr(values))


Dimension = tf.compat.v1.Dimension
UNUSUAL_VALUES = [
    *(Dimension(3), [Dimension(3), 4], [[Dimension(1)], [Dimension(2)]], tf.TensorShape([2, 3]).dims),
    *(
        bytearray(b"ab"),
        memoryview(b"abcd").cast("H"),
        array.array("d", [1, 2]),
        pd.Series([1, 2]),
        np.matrix([[1, 2]]),
    ),
    *(
        np.str_("é"),
        np.bytes_(b"a"),
        np.bool_(True),
        np.array("a"),
        np.array([b"a", "b"], object),
        [np.str_("a"), b"b"],
    ),
    *([np.int8(1), 2], [np.float16(1), 2], [np.array(1), np.array(2)], [np.arange(2), np.arange(2)], [np.bool_(True)]),
    *([tf.constant(1), tf.constant(2)], [tf.constant("a")], tf.constant(["a", "b"]), tf.Variable([1.0, 2.0])),
    *(collections.namedtuple("Pair", "a b")(1, 2), enum.IntEnum("Number", "ONE").ONE, fractions.Fraction(1, 2)),
    *([(1,), (2,)], (1,), [[], []], [True, 2], [1j, 2], 2**63, [2**63, 1], "", [""], np.nan, np.empty((0, 2), "U1")),
    *(np.array([(1,), (2,)], tf.qint8.as_numpy_dtype), np.array([1.5, 2]), np.ma.array([1, 2]), np.ones((2, 2)).T),
]
UNUSUAL_OPTIONS = [
    {},
    *({"dtype": dtype} for dtype in (tf.int32, tf.uint64, tf.float64, tf.bfloat16, tf.complex64, tf.string, tf.qint8)),
    *({"dtype": dtype} for dtype in (bool, int, complex, str, bytes, object, np.dtype("i2"), np.bytes_, "string")),
    *({"dtype": dtype} for dtype in ("half", "double", "int64_ref", 103, np.int32(3), np.float32(1), "int4")),
    *({"shape": shape} for shape in ([Dimension(2)], np.array([2, 2]), (2.0,), [2, 0], range(1, 3))),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("values", UNUSUAL_VALUES, ids=lambda values: type(values).__name__)
def test_make_tensor_proto_takes_all_that_tensorflows_takes(values):
    got, expected = {}, {}
    for options in UNUSUAL_OPTIONS:
        try:
            expected[str(options)] = tf.make_tensor_proto(values, **options).SerializeToString()
        except Exception:
            continue
        got[str(options)] = outcome(make_tensor_proto, values, **options)
    if "9223372036854775808" in repr(values):
        expected = {options: OverflowError if got[options] is OverflowError else expected[options] for options in got}
    assert [(options, got[options], want) for options, want in expected.items() if got[options] != want] == []


def test_dimensions_are_integers():
    assert make_ndarray(make_tensor_proto([Dimension(3), 4], tf.int64, [Dimension(2)])).tolist() == [3, 4]


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("shape", [(), (1,), (0, 2), (2, 3)])
def test_every_dtype(dtype, shape):
    array = np.full(shape, b"a", object) if dtype == tf.string else np.ones(shape, dtype.as_numpy_dtype)
    theirs = tf.make_tensor_proto(array, dtype)
    for named in (dtype, dtype.name, dtype.as_datatype_enum):
        assert make_tensor_proto(array, named).SerializeToString() == theirs.SerializeToString()
    got, expected = make_ndarray(make_tensor_proto(array)), tf.make_ndarray(theirs)
    assert (got.dtype, got.shape, got.tolist()) == (expected.dtype, expected.shape, expected.tolist())
    assert got.flags.writeable and got.flags.aligned


@pytest.mark.parametrize("order", [1, -1])
def test_either_import_order(order):
    code = """
        from importlib import import_module
        for name in sys.argv[1:]:
            request = import_module(name).PredictRequest()
            print(request.DESCRIPTOR.full_name)
        import tensorflow as tf
        from tensorwire.tfserving.predict_pb2 import PredictRequest
        request = PredictRequest()
        request.inputs["x"].CopyFrom(tf.make_tensor_proto([1, 2]))
        print(tf.make_ndarray(request.inputs["x"]))
    """
    modules = ["tensorflow_serving.apis.predict_pb2", "tensorwire.tfserving.predict_pb2"]
    assert run_python(code, *modules[::order]) == "tensorflow.serving.PredictRequest\n" * 2 + "[1 2]\n"
