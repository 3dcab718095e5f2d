"""Programs that people have, with protoc's or coremltools' modules and with ours. TensorFlow's are in tests/heavy."""

from itertools import cycle
from pathlib import Path

import grpc
from pb2_programs import run_both_ways, serving
from pb2_support import protoc, run_python
from tensorwire.mmdeploy import inference_pb2, inference_pb2_grpc
from tensorwire.onnx import from_array, predict_pb2, prediction_service_pb2_grpc, to_array

PROTOS = Path(__file__).parents[2] / "protos"


def test_onnx_runtime_server_client(tmp_path):
    class Doubler(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            doubled = from_array(to_array(request.inputs["digit"]) * 2)
            return predict_pb2.PredictResponse(outputs={request.output_filter[0]: doubled})

    protoc(PROTOS / "onnx", tmp_path)
    with serving(Doubler(), prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server) as address:
        printed = run_both_ways("onnx_client", address, cwd=tmp_path, upstream=["onnx", "onnx_ml_pb2"])
    assert printed.endswith("[[[0.0, 2.0, 4.0], [6.0, 8.0, 10.0]]]\n")


def test_mmdeploy_client(tmp_path):
    class Flaky(inference_pb2_grpc.InferenceServicer):
        is_up = cycle([False, False, True])

        def Init(self, request, context):
            return inference_pb2.Reply(info=f"{len(request.weights)} bytes, {request.HasField('device')}")

        def OutputNames(self, request, context):
            return inference_pb2.Names(names=["input"])

        def Inference(self, request, context):
            if not next(self.is_up):
                context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
            return inference_pb2.Reply(data=request.data)

    protoc(PROTOS / "mmdeploy", tmp_path)
    with serving(Flaky(), inference_pb2_grpc.add_InferenceServicer_to_server) as address:
        printed = run_both_ways("mmdeploy_client", address, cwd=tmp_path, upstream=["google", "inference_pb2"])
    assert "5000 bytes, True" in printed and printed.count("retrying") == 2 and "input True [[[[1." in printed


def test_mil_editor(tmp_path):
    code = """
        import runpy
        spec = runpy.run_path(sys.argv[1])["new_model"]().get_spec()
        open("program.pb", "wb").write(spec.mlProgram.SerializeToString())
    """
    workload = Path(__file__).parent / "workloads" / "coremltools_work.py"
    run_python(code, workload, cwd=tmp_path, without=["tensorflow"])
    printed = run_both_ways("mil_editor", "program.pb", cwd=tmp_path, upstream=["coremltools", "google"])
    assert 'type: "tanh"' in printed and 'outputs: "probabilities"' in printed and 'key: "bias"' not in printed
