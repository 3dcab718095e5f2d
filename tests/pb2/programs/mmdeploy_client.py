"""Uploads a model to an mmdeploy device and runs it, through an interceptor that retries."""

import sys

import grpc
import inference_pb2
import inference_pb2_grpc
import numpy as np


class Retry(grpc.UnaryUnaryClientInterceptor):
    def intercept_unary_unary(self, continuation, details, request):
        for _ in range(3):
            outcome = continuation(details, request)
            if outcome.code() != grpc.StatusCode.UNAVAILABLE:
                break
            print("retrying", details.method, request.ByteSize())
        return outcome


with grpc.insecure_channel(sys.argv[1]) as channel:
    stub = inference_pb2_grpc.InferenceStub(grpc.intercept_channel(channel, Retry()))
    reply = stub.Init(inference_pb2.Model(name="end2end.dlc", weights=bytes(5000), device=inference_pb2.Model.CPU))
    print(reply.status, reply.info, list(stub.OutputNames(inference_pb2.Empty()).names))
    image = np.ones((1, 2, 2, 3), np.float32)
    tensor = inference_pb2.Tensor(name="input", dtype="float32", data=image.tobytes(), shape=list(image.shape))
    for output in stub.Inference(inference_pb2.TensorList(data=[tensor])).data:
        print(output.name, output.HasField("dtype"), np.frombuffer(output.data, np.float32).reshape(output.shape))
