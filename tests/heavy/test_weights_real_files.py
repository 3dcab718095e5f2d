"""A published model in the Hugging Face cache, and a warm-up file that TensorFlow writes."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tensorwire as tw
from codec.arrays import assert_same
from huggingface_hub import hf_hub_download
from onnx.numpy_helper import to_array
from tensorflow_serving.apis import prediction_log_pb2
from tensorwire.tfserving._warmup import predict_request, read_records


@pytest.fixture(scope="module")
def path():
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def test_every_tensor_equals_that_of_onnx(path):
    graph, weights = onnx.load(path).graph, tw.onnx.load_weights(path)
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    assert weights.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert_same(weights[name], to_array(tensor))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_reading_every_byte_takes_little_memory_of_our_own(path):
    def anonymous_bytes():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    before, arrays = anonymous_bytes(), dict(tw.onnx.load_weights(path))
    assert all(np.isfinite(array.max()) for array in arrays.values() if array.size)
    assert anonymous_bytes() - before < path.stat().st_size / 10


def test_a_warm_up_file(tmp_path):
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.inputs["x"].CopyFrom(tf.make_tensor_proto([1, 2]))
    with tf.io.TFRecordWriter(str(tmp_path / "warmup")) as writer:
        writer.write(log.SerializeToString())
    assert list(map(predict_request, read_records(tmp_path / "warmup"))) == [
        log.predict_log.request.SerializeToString()
    ]
