"""Sends what each step of a request says, from a thread of its own."""

import threading

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            steps = [step.decode() for step in pb_utils.get_input_tensor_by_name(request, "steps").as_numpy()]
            if steps == ["raise"]:
                raise ValueError("as asked")
            threading.Thread(target=self.run, args=[request.get_response_sender(), steps]).start()

    def run(self, sender, steps):
        for index, step in enumerate(steps):
            response = pb_utils.InferenceResponse([pb_utils.Tensor("step", np.int32([index]))])
            if step.startswith("error"):
                response = pb_utils.InferenceResponse(error=pb_utils.TritonError("as asked"))
            sender.send(None if step == "end" else response, FINAL if step.endswith("end") else 0)
