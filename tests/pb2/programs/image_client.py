"""Sends a batch of images to TensorFlow Serving and reads the scores from `float_val`."""

import sys

import grpc
import numpy as np
from tensorflow import make_ndarray, make_tensor_proto
from tensorflow.core.framework import types_pb2
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

images = np.random.default_rng(0).random((2, 224, 224, 3), np.float32)
request = predict_pb2.PredictRequest()
request.model_spec.name = "resnet"
request.model_spec.signature_name = "serving_default"
request.model_spec.version.value = 3
request.inputs["images"].CopyFrom(make_tensor_proto(images, dtype=types_pb2.DT_FLOAT, shape=images.shape))
request.output_filter.append("scores")

with grpc.insecure_channel(sys.argv[1]) as channel:
    stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
    response = stub.Predict(request, 60)
    later = stub.Predict.future(request, 60).result()

scores = response.outputs["scores"]
print(types_pb2.DataType.Name(scores.dtype), [dim.size for dim in scores.tensor_shape.dim], later == response)
print(scores.float_val, scores.float_val[:3], int(np.argmax(scores.float_val)), make_ndarray(scores).tolist())
print(response)
