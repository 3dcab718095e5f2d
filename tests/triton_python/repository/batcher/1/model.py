import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request, len(requests)) for request in requests]

    def answer(self, request, count):
        x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy()
        if (x < 0).any():
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("negative", pb_utils.TritonError.INVALID_ARG))
        seen = np.array([[f"{request.request_id()} {request.parameters()} among {count}"]] * len(x), dtype=object)
        y = x.sum(axis=1, keepdims=True, dtype=np.int32)
        return pb_utils.InferenceResponse([pb_utils.Tensor("y", y), pb_utils.Tensor("seen", seen)])
