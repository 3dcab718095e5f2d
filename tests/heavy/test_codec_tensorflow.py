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


def test_examples_are_read_as_parse_example_reads_them():
    rng, count = np.random.default_rng(0), 200
    columns = {
        "id": rng.integers(-(2**63), 2**63, count),
        "image": rng.random((count, 2, 3), np.float32),
        "age": [None if index % 3 else index for index in range(count)],
        "tags": [[rng.bytes(3) for _ in range(index % 4)] for index in range(count)],
        "tokens": [rng.integers(0, 50_000, index) for index in range(count)],
    }
    (context,) = tfserving.encode_examples({"id": [0], "query": ["shared"]})
    rows = [context + row for row in tfserving.encode_examples(columns)]
    spec = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "image": tf.io.FixedLenFeature([2, 3], tf.float32),
        "age": tf.io.FixedLenFeature([], tf.int64, -1),
        "query": tf.io.FixedLenFeature([], tf.string),
        "tags": tf.io.RaggedFeature(tf.string),
        "tokens": tf.io.RaggedFeature(tf.int64),
    }
    theirs = tf.io.parse_example(rows, spec)
    ours = tfserving.decode_examples(rows, dict.fromkeys(spec) | {"age": -1, "image": np.zeros((2, 3))})
    for name in ("id", "image", "age", "query"):
        assert_same(ours[name], theirs[name].numpy())
    for name in ("tags", "tokens"):
        assert [row.tolist() for row in ours[name]] == theirs[name].to_list() == list(map(list, columns[name]))
    assert_same(ours["id"], columns["id"])
    assert_same(ours["image"], columns["image"])
    assert_same(tfserving.decode_examples(tf.constant(rows), ["id"])["id"], columns["id"])
