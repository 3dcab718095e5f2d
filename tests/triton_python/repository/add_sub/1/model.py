import numpy as np
import triton_python_backend_utils as pb_utils
import utils


class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse([pb_utils.Tensor("sum", np.float32([[utils.OLD]]))]) for _ in requests]
