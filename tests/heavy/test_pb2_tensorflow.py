"""`make_tensor_proto` and `make_ndarray` beside TensorFlow's, and the modules beside tensorflow-serving-api's."""

import ml_dtypes
import numpy as np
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
