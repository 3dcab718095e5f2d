"""Asks TensorFlow Serving which versions of a model are up, and for its signatures."""

import sys

import grpc
from google.protobuf.json_format import MessageToJson
from tensorflow.core.framework import types_pb2
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2_grpc,
)

with grpc.insecure_channel(sys.argv[1]) as channel:
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "resnet"})
    status = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request, timeout=60)
    request = get_model_metadata_pb2.GetModelMetadataRequest(metadata_field=["signature_def"])
    request.model_spec.name = "resnet"
    metadata = prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata(request, timeout=60)

for version in status.model_version_status:
    state = get_model_status_pb2.ModelVersionStatus.State.Name(version.state)
    print(version.version, state, version.state == version.AVAILABLE, version.HasField("status"))
print(MessageToJson(status))

signatures = get_model_metadata_pb2.SignatureDefMap()
print(metadata.metadata["signature_def"].Unpack(signatures))
for name, tensor in sorted(signatures.signature_def["serving_default"].inputs.items()):
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    print(name, tensor.WhichOneof("encoding"), types_pb2.DataType.Name(tensor.dtype), shape)
print(MessageToJson(metadata, sort_keys=True, descriptor_pool=metadata.DESCRIPTOR.file.pool))
