"""TensorFlow Serving's own stubs against our server, our client against its servicer, and SavedModels."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tritonclient.grpc as triton
from huggingface_hub import hf_hub_download
from server.support import X, assert_arrays, double, eventually, fails, fetch, serving, steady_load
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
)
from tokenizers import Padding, Tokenizer

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["A tensor crosses the wire.", "Le tenseur arrive inchangé, et sans copie."]


def stock_request(model, arrays, signature=""):
    inputs = {name: tf.make_tensor_proto(array) for name, array in arrays.items()}
    return predict_pb2.PredictRequest(model_spec={"name": model, "signature_name": signature}, inputs=inputs)


def stock_predict(server, *arguments):
    with grpc.insecure_channel(server.address) as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(
            stock_request(*arguments), timeout=60
        )
    return {name: tf.make_ndarray(tensor) for name, tensor in reply.outputs.items()}


def triton_predict(server, model, arrays, datatype, output):
    inputs = [triton.InferInput(name, x.shape, datatype).set_data_from_numpy(x) for name, x in arrays.items()]
    with triton.InferenceServerClient(server.address) as client:
        return client.infer(model, inputs).as_numpy(output)


def signatures(server):
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "m"}, metadata_field=["signature_def"])
    with grpc.insecure_channel(server.address) as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata(request)
    found = get_model_metadata_pb2.SignatureDefMap()
    assert reply.metadata["signature_def"].Unpack(found)
    return found.signature_def


def test_the_stock_stubs(serve, stack):
    server = serve(inputs=None, outputs=None)
    arrays = {np.dtype(dtype).name: X.astype(dtype) for dtype in "?bhilBHILefdFD"}
    arrays |= {"one": np.float32([1]), "text": np.array([b"a", b"\xff"], object)}
    assert_arrays(stock_predict(server, "m", arrays), arrays)
    stub = model_service_pb2_grpc.ModelServiceStub(stack.enter_context(grpc.insecure_channel(server.address)))
    (status,) = stub.GetModelStatus(
        get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"})
    ).model_version_status
    assert (status.version, status.state) == (1, get_model_status_pb2.ModelVersionStatus.AVAILABLE)


@pytest.mark.parametrize("typed", [False, True])
def test_our_client_against_the_stock_servicer(connect, stack, typed):
    class Servicer(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            outputs = double({"x": tf.make_ndarray(request.inputs["x"])})
            return predict_pb2.PredictResponse(outputs={"y": tf.make_tensor_proto(outputs["y"])})

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Servicer(), server)
    client = connect(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    server.start()
    stack.callback(server.stop, 0)
    for dtype in "bhilBHefdF":
        assert_arrays(client.predict({"x": X.astype(dtype)}, typed=typed), {"y": X.astype(dtype) * 2})


@pytest.fixture(scope="module")
def minilm():
    """The model's file, some tokens, and what onnxruntime makes of them."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    encodings, path = tokenizer.encode_batch(SENTENCES, padding=Padding()), hf_hub_download(MINILM, "onnx/model.onnx")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    tokens = {name: np.int64([getattr(encoding, field) for encoding in encodings]) for name, field in fields.items()}
    return path, tokens, onnxruntime.InferenceSession(path).run(None, tokens)[0]


def test_stock_clients_get_what_onnxruntime_gives(minilm):
    path, tokens, states = minilm
    with serving(path, "--model=m", "--port=0") as server:
        assert_arrays(stock_predict(server, "m", tokens), {"last_hidden_state": states})
        np.testing.assert_array_equal(triton_predict(server, "m", tokens, "INT64", "last_hidden_state"), states)


def test_the_embeddings_example(minilm):
    _, tokens, states = minilm
    means = np.stack(
        [rows[mask == 1].mean(axis=0) for rows, mask in zip(states, tokens["attention_mask"], strict=True)]
    )
    expected, text = (
        means / np.linalg.norm(means, axis=1, keepdims=True),
        np.array([s.encode() for s in SENTENCES], object),
    )
    with serving(0, program=[Path(__file__).parents[2] / "examples/embeddings.py"]) as server:
        np.testing.assert_allclose(stock_predict(server, "minilm", {"text": text})["embedding"], expected, atol=1e-6)
        np.testing.assert_allclose(
            triton_predict(server, "minilm", {"text": text}, "BYTES", "embedding"), expected, atol=1e-6
        )


def save_model(folder, factor):
    module = tf.Module()
    module.factor, module.calls = tf.Variable(float(factor)), tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float32, "x")])
    def scale(x):
        return {"y": x * module.factor, "calls": module.calls.assign_add(1)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def parse(text):
        return {"number": tf.strings.to_number(text)}

    tf.saved_model.save(module, str(folder), signatures={"serving_default": scale, "parse": parse})


def test_saved_model_versions_with_all_signatures_and_warm_up(tmp_path, connect):
    base = tmp_path / "base"
    save_model(base / "1", 1)
    (base / "1/assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(base / "1/assets.extra/tf_serving_warmup_requests")) as writer:
        for request in [stock_request("any", {"x": X})] * 2 + [stock_request("any", {"text": ["1"]}, "parse")]:
            writer.write(prediction_log_pb2.PredictionLog(predict_log={"request": request}).SerializeToString())
    save_model(tmp_path / "2", 2)
    (weights,) = (tmp_path / "2/variables").glob("*.data-*")
    whole = weights.read_bytes()
    weights.write_bytes(whole[: len(whole) // 2])

    with serving("--model_name=m", f"--model_base_path={base}", "--port=0", "--poll=0.1") as server:
        assert_arrays(stock_predict(server, "m", {"x": X}), {"y": X, "calls": np.int32(3)})
        assert_arrays(stock_predict(server, "m", {"text": ["2.5"]}, "parse"), {"number": np.float32([2.5])})
        assert fetch(server, "/v1/models/m:predict", {"signature_name": "parse", "instances": ["4"]}).json == {
            "predictions": [4]
        }
        assert signatures(server)["parse"].inputs["text"].dtype == tf.string.as_datatype_enum
        with fails("INVALID_ARGUMENT", "^StringToNumberOp could not") as caught:
            stock_predict(server, "m", {"text": ["four"]}, "parse")
        assert ".py" not in caught.value.details()

        client = connect(server, "kserve")
        with steady_load(lambda: client.predict({"x": X}, model="m")["y"][0, 0]) as factors:
            (tmp_path / "2").rename(base / "2")
            eventually(lambda: "version 2 is not served" in server.log)
            assert set(factors) == {1}
            (base / "2/variables" / weights.name).write_bytes(whole)
            eventually(lambda: 2 in factors)


def test_a_tensorflow_1_saved_model(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "inner_name")
        y = x * v1.get_variable("factor", initializer=3.0)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "old"), {"my/image:0": x}, {"scores": y})
    with serving(tmp_path / "old", "--model=m", "--port=0") as server:
        assert list(signatures(server)["serving_default"].inputs) == ["my/image:0"]
        assert_arrays(stock_predict(server, "m", {"my/image:0": X}), {"scores": X * 3})
