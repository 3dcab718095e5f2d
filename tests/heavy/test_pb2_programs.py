"""Programs that people have, with TensorFlow's modules and with ours."""

import pytest
from pb2_programs import run_both_ways, serving
from tensorwire import tfserving
from tensorwire.tfserving import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

TENSORFLOW = ["tensorflow", "tensorflow_serving"]


class Resnet(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    def Predict(self, request, context):
        scores = tfserving.make_ndarray(request.inputs["images"]).mean((1, 2))
        response = predict_pb2.PredictResponse.FromString(tfserving.encode_response({"scores": scores}))
        response.model_spec.CopyFrom(request.model_spec)
        return response

    def GetModelStatus(self, request, context):
        versions = [{"version": 3, "state": "AVAILABLE", "status": {}}, {"version": 2, "state": "END"}]
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=versions)

    def GetModelMetadata(self, request, context):
        images = {"name": "images:0", "dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": -1}, {"size": 224}]}}
        signatures = {"serving_default": {"inputs": {"images": images}}}
        response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=request.model_spec)
        response.metadata[request.metadata_field[0]].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=signatures)
        )
        return response


@pytest.fixture(scope="module")
def address():
    with serving(
        Resnet(),
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server,
        model_service_pb2_grpc.add_ModelServiceServicer_to_server,
    ) as address:
        yield address


def test_image_client(address, tmp_path):
    printed = run_both_ways("image_client", address, cwd=tmp_path, upstream=[*TENSORFLOW, "google"])
    assert printed.startswith("DT_FLOAT [2, 3] True\n") and printed.count("float_val: 0.") == 6


def test_status_client(address, tmp_path):
    printed = run_both_ways("status_client", address, cwd=tmp_path, upstream=TENSORFLOW)
    assert "3 AVAILABLE True True" in printed and "images name DT_FLOAT [-1, 224]" in printed


def test_warmup_writer(tmp_path):
    printed = run_both_ways("warmup_writer", cwd=tmp_path, upstream=["tensorflow_serving"])
    assert [line.split()[0] for line in printed.splitlines()] == ["predict_log", "predict_log", "classify_log"]
