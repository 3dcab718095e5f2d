import json

import triton_python_backend_utils as pb_utils
from subtracting import subtract

from .utils import add


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.offset = float(config["parameters"]["offset"]["string_value"])
        self.dtype = pb_utils.triton_string_to_numpy(
            pb_utils.get_output_config_by_name(config, "difference")["data_type"]
        )

    def execute(self, requests):
        responses = []
        for request in requests:
            a = pb_utils.get_input_tensor_by_name(request, "a").as_numpy()
            b = pb_utils.get_input_tensor_by_name(request, "b")
            b = 1 if b is None else b.as_numpy()
            a += self.offset
            tensors = [
                pb_utils.Tensor("sum", add(a, b)),
                pb_utils.Tensor("difference", subtract(a, b).astype(self.dtype)),
            ]
            responses.append(pb_utils.InferenceResponse(output_tensors=tensors))
        return responses
