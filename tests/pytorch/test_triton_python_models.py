"""A model.py that passes its tensors to and from torch by DLPack."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import tensorwire as tw

CONFIG = """
backend: "python"
input [{ name: "half" data_type: TYPE_BF16 dims: [-1, 2] }, { name: "full" data_type: TYPE_FP32 dims: [-1, 2] }]
output [{ name: "half" data_type: TYPE_BF16 dims: [2, -1] }, { name: "full" data_type: TYPE_FP32 dims: [-1, 2] }]
"""
MODEL = """
import torch
import triton_python_backend_utils as pb_utils
from torch.utils.dlpack import from_dlpack, to_dlpack

class TritonPythonModel:
    def execute(self, requests):
        half, full = (pb_utils.get_input_tensor_by_name(requests[0], name) for name in ("half", "full"))
        half = pb_utils.Tensor.from_dlpack("half", to_dlpack(from_dlpack(half.to_dlpack()).T * 2))
        full = pb_utils.Tensor.from_dlpack("full", torch.from_dlpack(full).requires_grad_() * 2)
        return [pb_utils.InferenceResponse([half, full])]
"""


def test_capsules_and_tensors_in_bfloat16_too(tmp_path):
    (tmp_path / "m/1").mkdir(parents=True)
    (tmp_path / "m/config.pbtxt").write_text(CONFIG)
    (tmp_path / "m/1/model.py").write_text(MODEL)
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    flags = [f"--model-repository={tmp_path}", "--grpc-port=0", "--http-port=0"]
    with subprocess.Popen([sys.executable, "-m", "tensorwire", "serve", *flags], stdout=subprocess.PIPE) as server:
        try:
            with tw.Client(server.stdout.readline().decode().split(" on ")[1].split()[0], "kserve") as client:
                outputs = client.predict({"half": x.astype(ml_dtypes.bfloat16), "full": x}, model="m")
        finally:
            server.kill()
    np.testing.assert_array_equal(outputs["half"], (x.T * 2).astype(ml_dtypes.bfloat16), strict=True)
    np.testing.assert_array_equal(outputs["full"], x * 2, strict=True)
