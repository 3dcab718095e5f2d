"""The reply forms and status codes that stock clients rely on, as grpcio and tritonclient see them."""

import base64
import uuid

import grpc
import ml_dtypes
import numpy as np
import pytest
import tensorwire as tw
import tritonclient.grpc as triton
from codec.wire import bundled_pool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from server.support import METHODS, SERVICES, X, assert_arrays, double, every_protocol, fails, grpc_call
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

RAW = base64.b64encode(X.tobytes()).decode()
TF_X = {"dtype": "DT_FLOAT", "tensorShape": {"dim": [{"size": 2}, {"size": 3}]}, "tensorContent": RAW}
ONNX_X = {"dataType": 1, "dims": [2, 3], "rawData": RAW}
MM_X = {"name": "x", "dtype": "float32", "shape": [2, 3], "data": RAW}
DECLARED = {"inputs": {"x": ("float32", [None, 3])}, "outputs": {"y": (np.float32, ["rows", 3])}}
MODEL_SERVICE = "tensorflow.serving.ModelService"


def tf_predict(server, inputs=None, outputs=(), **spec):
    request = {"modelSpec": {"name": "m", **spec}, "inputs": inputs or {"x": TF_X}, "outputFilter": list(outputs)}
    return grpc_call(server, "tfserving", "Predict", request)


def test_tfserving_answers_in_typed_fields_with_the_resolved_spec(serve):
    server = serve(double, labels="stable")
    server.add_model("m", lambda inputs: {"y": inputs["x"] * 7}, version=7)
    for spec, version, factor in [({}, 7, 7), ({"version": 1}, 1, 2), ({"versionLabel": "stable"}, 1, 2)]:
        reply = tf_predict(server, **spec)
        assert list(reply.outputs["y"].float_val) == (X * factor).ravel().tolist()
        assert not reply.outputs["y"].tensor_content
        assert (reply.model_spec.name, reply.model_spec.version.value) == ("m", version)
        assert reply.model_spec.signature_name == "serving_default"


def test_tfserving_answers_in_tensor_content_by_option(serve):
    tensor = tf_predict(serve(double, {"tensor_content": True})).outputs["y"]
    assert (tensor.tensor_content, list(tensor.float_val)) == ((X * 2).tobytes(), [])


@pytest.mark.parametrize(
    ("mistake", "code", "text"),
    [
        ({"name": ""}, "INVALID_ARGUMENT", "names no model"),
        ({"name": "other"}, "NOT_FOUND", r"Servable not found for request: Latest\(other\)"),
        ({"version": 0}, "NOT_FOUND", r"Specific\(m, 0\)"),
        ({"versionLabel": "canary"}, "INVALID_ARGUMENT", "canary"),
        ({"signatureName": "other"}, "FAILED_PRECONDITION", "serving_default"),
        ({"inputs": {"z": TF_X}}, "INVALID_ARGUMENT", 'no input "z"'),
        ({"inputs": {"x": TF_X, "z": TF_X}}, "INVALID_ARGUMENT", 'no input "z"'),
        ({"inputs": {"x": TF_X | {"dtype": "DT_INT32"}}}, "INVALID_ARGUMENT", r"float32\[\?,3\], got int32\[2,3\]"),
        ({"inputs": {"x": {"dtype": "DT_FLOAT"}}}, "INVALID_ARGUMENT", r"got float32\[\]"),
        ({"inputs": {"x": TF_X | {"tensorContent": "AAAA"}}}, "INVALID_ARGUMENT", "needs 24 bytes"),
        ({"outputs": ["z"]}, "INVALID_ARGUMENT", 'no output "z"'),
        ({"outputs": ["y", "y"]}, "INVALID_ARGUMENT", "twice"),
        ({"name": "é%41\n" * 1000}, "NOT_FOUND", r"(?s)^Servable not found for request: Latest\(é%41\n.*TRUNCATED$"),
    ],
)
def test_tfserving_mistakes(serve, mistake, code, text):
    with fails(code, text):
        tf_predict(serve(double, **DECLARED), **mistake)


def test_a_missing_input_is_named(serve):
    with fails("INVALID_ARGUMENT", r'input "mask" \(bool\) is missing'):
        tf_predict(serve(inputs={"x": "float32", "mask": bool}))


def test_tfserving_metadata(serve):
    server = serve(double, version=3, inputs=DECLARED["inputs"] | {"text": str}, outputs=["y"])
    request = {"modelSpec": {"name": "m"}, "metadataField": ["signature_def"]}
    reply = grpc_call(server, "tfserving", "GetModelMetadata", request)
    signatures = GetMessageClass(
        bundled_pool("tfserving").FindMessageTypeByName("tensorflow.serving.SignatureDefMap")
    )()
    assert reply.metadata["signature_def"].Unpack(signatures)
    signature = signatures.signature_def["serving_default"]
    assert reply.model_spec.version.value == 3
    assert (signature.inputs["x"].dtype, [dim.size for dim in signature.inputs["x"].tensor_shape.dim]) == (1, [-1, 3])
    assert (signature.inputs["text"].dtype, signature.inputs["text"].tensor_shape.unknown_rank) == (7, True)
    assert list(signature.outputs) == ["y"]
    for fields in ([], ["signature_def", "other"]):
        with fails("INVALID_ARGUMENT", "metadata_field"):
            grpc_call(server, "tfserving", "GetModelMetadata", request | {"metadataField": fields})


def test_tfserving_status(serve):
    server = serve()
    server.add_model("m", double, version=2)

    def status(**spec):
        reply = grpc_call(server, "tfserving", "GetModelStatus", {"modelSpec": spec}, service=MODEL_SERVICE)
        return [(entry.version, entry.state, entry.HasField("status")) for entry in reply.model_version_status]

    assert status(name="m") == status(name="m", versionLabel="ignored") == [(2, 30, True), (1, 30, True)]
    assert status(name="m", version=1) == [(1, 30, True)]
    with fails("NOT_FOUND"):
        status(name="m", version=3)


def test_methods_that_are_not_offered(serve):
    server = serve()
    with fails("UNIMPLEMENTED", "HandleReloadConfigRequest"):
        grpc_call(server, "tfserving", "HandleReloadConfigRequest", service=MODEL_SERVICE)


def test_onnx_is_raw_only_if_every_input_was(serve):
    server = serve(double)
    raw = grpc_call(server, "onnx", "Predict", {"inputs": {"x": ONNX_X}}).outputs["y"]
    assert (raw.raw_data, raw.HasField("data_location"), raw.HasField("name")) == ((X * 2).tobytes(), True, False)
    for other in ({"dataType": 7, "int64Data": [1]}, {"dataType": 8, "stringData": ["YQ=="]}):
        typed = grpc_call(server, "onnx", "Predict", {"inputs": {"x": ONNX_X, "other": other}}).outputs["y"]
        assert (list(typed.float_data), typed.HasField("raw_data")) == ((X * 2).ravel().tolist(), False)


def test_onnx_request_ids_and_codes(serve):
    server, sent = serve(double), [("x-ms-client-request-id", "mine")]
    calls = [
        grpc_call(server, "onnx", "Predict", {"inputs": {"x": ONNX_X}}, with_call=True, metadata=sent) for _ in "ab"
    ]
    first, second = (dict(call.initial_metadata()) for _, call in calls)
    assert uuid.UUID(first["x-ms-request-id"]) != uuid.UUID(second["x-ms-request-id"])
    assert first["x-ms-client-request-id"] == "mine"
    with fails("UNIMPLEMENTED", "^ONNX Runtime Status Code: 9"):
        grpc_call(server, "onnx", "Predict", {"inputs": {"x": ONNX_X | {"dataType": 99}}})
    with fails("INVALID_ARGUMENT", "^ONNX Runtime Status Code: 2. .*negative") as caught:
        grpc_call(server, "onnx", "Predict", {"inputs": {"x": ONNX_X | {"dims": [-1]}}}, metadata=sent)
    assert dict(caught.value.initial_metadata())["x-ms-client-request-id"] == "mine"


def test_protocols_without_names_use_the_only_or_the_default_model(serve, connect):
    server = serve(double)
    onnx, mmdeploy = connect(server, "onnx"), connect(server, "mmdeploy")
    server.add_model("other", lambda inputs: {"y": inputs["x"] * 3})
    for client in (onnx, mmdeploy):
        with fails("FAILED_PRECONDITION", "default=True"):
            client.predict({"x": X})
    server.add_model("chosen", lambda inputs: {"y": inputs["x"] * 4}, default=True)
    for client in (onnx, mmdeploy, connect(server)):
        assert_arrays(client.predict({"x": X}), {"y": X * 4})


def test_mmdeploy_serves_the_model_when_uploads_are_off(serve):
    server = serve(double, outputs=["y"])
    assert grpc_call(server, "mmdeploy", "Echo").info == "echo"
    refusal = grpc_call(server, "mmdeploy", "Init", {"weights": "AAAA"})
    assert refusal.status == -1
    assert "uploads are off" in refusal.info
    assert grpc_call(server, "mmdeploy", "Destroy").status == 0
    assert grpc_call(server, "mmdeploy", "OutputNames").names == ["y"]
    reply = grpc_call(server, "mmdeploy", "Inference", {"data": [MM_X]})
    assert (reply.status, reply.info) == (0, "Stage Inference: success")
    assert [(t.name, t.dtype, t.shape, t.data) for t in reply.data] == [("y", "float32", [2, 3], (X * 2).tobytes())]
    for bad in (MM_X | {"shape": [7]}, MM_X | {"name": "z"}):
        assert grpc_call(server, "mmdeploy", "Inference", {"data": [bad]}).status == -1


def test_mmdeploy_learns_output_names_that_are_not_declared(serve):
    server = serve(double)
    assert grpc_call(server, "mmdeploy", "OutputNames").names == []
    grpc_call(server, "mmdeploy", "Inference", {"data": [MM_X]})
    assert grpc_call(server, "mmdeploy", "OutputNames").names == ["y"]


def test_mmdeploy_loads_uploaded_weights(serve, connect):
    def load(weights, call):
        assert call.parameters == {"name": "a.dlc", "device": "GPU"}
        (factor,) = weights

        def scale(inputs):
            return {"scaled": inputs["x"] * factor}

        scale.outputs = ["scaled"]
        return scale

    server = serve(None, {"mmdeploy_loader": load})
    client = connect(server, "mmdeploy")
    for factor in (3, 5):
        upload = {"name": "a.dlc", "device": "GPU", "weights": base64.b64encode(bytes([factor])).decode()}
        assert grpc_call(server, "mmdeploy", "Init", upload).info == "Stage Init: success"
        assert grpc_call(server, "mmdeploy", "OutputNames").names == ["scaled"]
        assert_arrays(client.predict({"x": X}), {"scaled": X * factor})
    with fails("NOT_FOUND"):
        connect(server, "onnx").predict({"x": X})
    assert grpc_call(server, "mmdeploy", "Destroy").status == 0
    assert grpc_call(server, "mmdeploy", "Inference", {"data": [MM_X]}).status == -1
    assert grpc_call(server, "mmdeploy", "Init", upload | {"weights": ""}).status == -1


def test_tritonclient_uses_the_six_core_methods(serve, stack):
    client = stack.enter_context(triton.InferenceServerClient(serve(double, version=4, **DECLARED).address))
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("m", "4")) == (True, True, True)
    assert client.get_server_metadata().version == tw.__version__
    metadata = client.get_model_metadata("m")
    assert (metadata.versions, metadata.inputs[0].datatype, metadata.outputs[0].shape) == (["4"], "FP32", [-1, 3])
    x = triton.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)
    result = client.infer("m", [x], request_id="first", compression_algorithm="deflate")
    np.testing.assert_array_equal(result.as_numpy("y"), X * 2, strict=True)
    assert (result.get_response().id, result.get_response().model_version) == ("first", "4")
    for call, code in [
        (lambda: client.is_model_ready("other"), "NOT_FOUND"),
        (lambda: client.infer("m", [x], model_version="new"), "INVALID_ARGUMENT"),
        (lambda: client.infer("m", [x, x]), "INVALID_ARGUMENT"),
        (lambda: client.get_log_settings(), "UNIMPLEMENTED"),
    ]:
        with pytest.raises(InferenceServerException, match=code):
            call()


def test_tritonclient_gets_every_dtype_back(serve, stack):
    client = stack.enter_context(triton.InferenceServerClient(serve().address))
    arrays = {np.dtype(dtype).name: X.astype(dtype) for dtype in [*"?bhilBHILefd", ml_dtypes.bfloat16]}
    arrays |= {"bytes": np.array([b"a\0", b"", b"\xff"], object), "empty": np.zeros((0, 2), np.int8)}
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]
    result = client.infer("m", inputs)
    assert_arrays({name: result.as_numpy(name) for name in arrays}, arrays)


def test_health_and_reflection(serve, stack):
    channel = stack.enter_context(grpc.insecure_channel(serve().address))
    check = health_pb2_grpc.HealthStub(channel).Check
    for name in ("", "PredictionService", *SERVICES.values()):
        assert check(health_pb2.HealthCheckRequest(service=name)).status == health_pb2.HealthCheckResponse.SERVING
    with fails("NOT_FOUND"):
        check(health_pb2.HealthCheckRequest(service="other"))
    reflection = ProtoReflectionDescriptorDatabase(channel)
    assert set(reflection.get_services()) >= {*SERVICES.values(), MODEL_SERVICE, "grpc.health.v1.Health"}
    assert reflection.FindFileContainingSymbol("mmdeploy.Inference").package == "mmdeploy"


@every_protocol
def test_gzip_and_damaged_bytes(serve, protocol):
    server, codec, x = serve(double), getattr(tw, protocol), np.arange(300_000, dtype=np.float32) // 100
    data = codec.encode_request({"x": x}, **({"model": "m"} if protocol in ("tfserving", "kserve") else {}))
    reply = grpc_call(server, protocol, METHODS[protocol], data, compression=grpc.Compression.Gzip)
    assert_arrays(codec.decode_response(reply).outputs, {"y": x * 2})
    if protocol == "mmdeploy":
        assert grpc_call(server, protocol, METHODS[protocol], data[:-9]).status == -1
    else:
        with fails("INVALID_ARGUMENT"):
            grpc_call(server, protocol, METHODS[protocol], data[:-9])
