import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        square, scale = (
            pb_utils.get_input_tensor_by_name(requests[0], name).as_numpy() for name in ("square", "scale")
        )
        return [pb_utils.InferenceResponse([pb_utils.Tensor("trace", square.trace(axis1=1, axis2=2) * scale)])]
