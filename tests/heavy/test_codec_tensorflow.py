"""Both ways against TensorFlow's Python helpers and its C++ parser."""

from importlib import import_module

import numpy as np
import pytest
import tensorflow as tf
from codec.arrays import COMMON, COMPLEX, DTYPES, QUANTIZED, SHAPES, assert_same, dtype_named, sample, without_nans
from codec.schemas import differences
from codec.wire import bundled_files
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis import predict_pb2
from tensorwire import tfserving


def test_the_schemas_are_those_of_tensorflow_serving():
    paths = [
        file.name.removesuffix(".proto").replace("xla/tsl", "tensorflow/tsl") for file in bundled_files("tfserving")
    ]
    modules = [
        import_module(f"{path.replace('/', '.')}_pb2") for path in paths if path.startswith("tensorflow_serving")
    ]
    only_ours, only_upstream = differences("tfserving", *modules)
    assert not only_ours
    assert only_upstream == {"tensorflow.serving.PredictionLog/session_run_log"}


@pytest.mark.parametrize("name", DTYPES["tfserving"])
def test_python_helpers_both_ways(name):
    for seed, shape in enumerate(SHAPES):
        array = without_nans(sample(name, shape, seed))
        if name in QUANTIZED:
            theirs = tf.make_tensor_proto(array[name], tf.as_dtype(name))
        else:
            theirs = tf.make_tensor_proto(array)
        assert_same(tfserving.decode_tensor(theirs), array)
        for typed in (False, True):
            assert_same(tf.make_ndarray(TensorProto.FromString(tfserving.encode_tensor(array, typed=typed))), array)


@pytest.mark.parametrize("name", DTYPES["tfserving"])
def test_the_runtime_both_ways(name):
    dtype = tf.as_dtype(name if name in QUANTIZED else dtype_named(name))
    for seed, shape in enumerate(SHAPES):
        array = sample(name, shape, seed)
        for typed in (False, True):
            parsed = tf.io.parse_tensor(tfserving.encode_tensor(array, typed=typed), dtype)
            found = np.asarray(parsed.numpy(), object if name == "object" else None)
            if name in ("int4", "int2"):  # The runtime fills their spare bits with the sign.
                found = found.astype(np.int8).astype(array.dtype)
            assert_same(found.view(array.dtype), array)
        # TensorFlow has no kernel that serializes the other types.
        if name in (*COMMON, *COMPLEX, "object"):
            assert_same(tfserving.decode_tensor(tf.io.serialize_tensor(parsed).numpy()), array)


@pytest.mark.parametrize("values", [[1.5, 2.5], [3], [b"a", b"b"], [True], [1j], np.float16([1, 2])])
def test_the_fill_rule(values):
    theirs = tf.make_tensor_proto(values, shape=[2, 3])
    assert_same(tfserving.decode_tensor(theirs), tf.make_ndarray(theirs))


def test_a_request_as_stock_clients_write_it():
    array, request = sample("float32", (2, 3)), predict_pb2.PredictRequest(output_filter=["y"])
    request.model_spec.name, request.model_spec.version.value = "m", 2
    request.inputs["x"].CopyFrom(tf.make_tensor_proto(array))
    ours = tfserving.encode_request({"x": array}, model="m", version=2, outputs=["y"])
    assert ours == request.SerializeToString(deterministic=True)
