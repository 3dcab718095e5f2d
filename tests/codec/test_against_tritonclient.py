"""Both ways against Triton's client."""

import pytest
from codec.arrays import DTYPES, SHAPES, assert_same, sample
from codec.schemas import differences
from tensorwire import kserve
from tritonclient.grpc import InferInput, InferRequestedOutput, InferResult, service_pb2
from tritonclient.grpc._utils import _get_inference_request
from tritonclient.utils import np_to_triton_dtype


def triton_request(array, **options):
    tensor = InferInput("x", list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
    defaults = dict.fromkeys(["outputs", "timeout", "parameters", "sequence_start", "sequence_end"])
    defaults |= {"model_name": "m", "model_version": "", "request_id": "", "sequence_id": 0, "priority": 0}
    return _get_inference_request(inputs=[tensor], **defaults | options)


def test_the_schema_is_the_core_of_tritons():
    only_ours, only_upstream = differences("kserve", service_pb2)
    assert all("ModelMetadataResponse" in name and "properties" in name.lower() for name in only_ours)
    # The config lacks the fields that no model of ours can have.
    config = ("ModelConfig/", "ModelInput/", "ModelOutput/", "ModelInstanceGroup/", "ModelOptimizationPolicy")
    others = {name for name in only_upstream if not name.removeprefix("inference.").startswith(config)}
    assert others == {f"inference.GRPCInferenceService/{method}" for method in ("LogSettings", "TraceSetting")}


@pytest.mark.parametrize("name", DTYPES["kserve"])
def test_tensors_both_ways(name):
    for seed, shape in enumerate(SHAPES):
        array = sample(name, shape, seed)
        theirs = triton_request(array)
        assert service_pb2.ModelInferRequest.FromString(kserve.encode_request({"x": array}, model="m")) == theirs
        assert_same(kserve.decode_request(theirs).inputs["x"], array)
        response = service_pb2.ModelInferResponse.FromString(kserve.encode_response({"first": 1, "y": array}))
        assert_same(InferResult(response).as_numpy("y"), array)


def test_a_request_with_every_option_is_written_back_unchanged():
    options = {"request_id": "i", "model_version": "3", "priority": 2, "timeout": 9, "parameters": {"p": 0.5}}
    sequence = {"sequence_id": 4, "sequence_start": True, "sequence_end": False}
    theirs = triton_request(sample("int8", (2,)), outputs=[InferRequestedOutput("y", 5)], **options, **sequence)
    request = kserve.decode_request(theirs)
    assert request.parameters == {"priority": 2, "timeout": 9, "p": 0.5, **sequence}
    fields = ("model", "version", "id", "outputs", "parameters", "output_parameters")
    ours = kserve.encode_request(request.inputs, **{name: getattr(request, name) for name in fields})
    assert service_pb2.ModelInferRequest.FromString(ours) == theirs
