"""The `model.py` of Triton's Python back end, which serves `predict` of the `function.py` beside it."""

import json
import runpy
from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton


def reply(outputs):
    return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])


class TritonPythonModel:
    def initialize(self, arguments):
        self.predict = runpy.run_path(str(Path(__file__).with_name("function.py")))["predict"]
        self.streams = triton.using_decoupled_model_transaction_policy(json.loads(arguments["model_config"]))

    def execute(self, requests):
        calls = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        if self.streams:
            for request, inputs in zip(requests, calls, strict=True):
                sender = request.get_response_sender()
                for outputs in self.predict(inputs):
                    sender.send(reply(outputs))
                sender.send(flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
            return None
        if len(calls) == 1:
            return [reply(self.predict(calls[0]))]
        # The dynamic batcher only gathers requests: joining them is left to the model.
        outputs = self.predict({name: np.concatenate([inputs[name] for inputs in calls]) for name in calls[0]})
        replies, start = [], 0
        for inputs in calls:
            end = start + len(next(iter(inputs.values())))
            replies.append(reply({name: array[start:end] for name, array in outputs.items()}))
            start = end
        return replies
