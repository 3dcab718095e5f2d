"""Keeps a request for ONNX Runtime Server as JSON, sends it, and prints the reply as JSON."""

import sys

import grpc
import numpy as np
import onnx_ml_pb2
import predict_pb2
import prediction_service_pb2_grpc
from google.protobuf import json_format

digit = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
tensor = onnx_ml_pb2.TensorProto()
tensor.dims.extend(digit.shape)
tensor.data_type = onnx_ml_pb2.TensorProto.FLOAT
tensor.raw_data = digit.tobytes()

request = predict_pb2.PredictRequest()
request.inputs["digit"].CopyFrom(tensor)
request.output_filter.append("doubled")
print(body := json_format.MessageToJson(request))

with grpc.insecure_channel(sys.argv[1]) as channel:
    stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
    response = stub.Predict(json_format.Parse(body, predict_pb2.PredictRequest()), timeout=60)

print(json_format.MessageToDict(response, preserving_proto_field_name=True))
output = response.outputs["doubled"]
print(np.frombuffer(output.raw_data, np.float32).reshape(output.dims).tolist())
