"""The first string of a request names the method that answers it, and the others are its arguments."""

import json
import os
import threading

import numpy as np
import triton_python_backend_utils as pb_utils
from c_python_backend_utils import InferenceRequest, InferenceResponse, MetricFamily, Tensor, TritonError

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def reply(**arrays):
    return InferenceResponse([Tensor(name, array) for name, array in arrays.items()])


def text(value):
    return reply(text=np.array([json.dumps(value)], dtype=object))


def shown(response):
    tensors = {tensor.name(): tensor.as_numpy().tolist() for tensor in response.output_tensors()}
    return "error" if response.has_error() else tensors


def raises(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return type(error).__name__


class TritonPythonModel:
    def initialize(self, args):
        self.args = args
        self.depths = MetricFamily(name="depth", description="How deep", kind=MetricFamily.GAUGE)
        self.gauges = [self.depths.Metric(labels={"side": side}) for side in ("a", "a", "b")]

    def execute(self, requests):
        (self.request,) = requests
        name, *arguments = (string.decode() for string in self.request.inputs()[0].as_numpy())
        response = getattr(self, name)(*arguments)
        return response if isinstance(response, list | tuple) else [response]

    def arguments(self):
        return text(self.args | {"model_config": json.loads(self.args["model_config"])})

    def place(self):
        folders = [self.args["model_repository"], pb_utils.get_model_dir(), __file__]
        return text([__name__, *(os.path.relpath(folder, os.path.dirname(folders[0])) for folder in folders)])

    def header(self):
        request = self.request
        return text(
            {
                "id": request.request_id(),
                "parameters": json.loads(request.parameters()),
                "outputs": sorted(request.requested_output_names()),
                "sequence": [request.correlation_id(), request.flags()],
                "timeout": request.timeout(),
                "others": [request.is_cancelled(), request.trace().get_context()],
            }
        )

    def strings(self):
        return reply(text=np.array([b"\xff\0", "é", 1.5, None], dtype=object))

    def fixed_strings(self):
        return reply(text=np.array([[b"a", b"bc"]]))

    def no_strings(self):
        return reply(text=np.array([], dtype=object))

    def undeclared(self):
        return reply(number=np.arange(6).reshape(2, 3).T, extra=np.int8([1]))

    def nothing(self):
        return reply()

    def dlpack(self):
        tensor = Tensor("number", np.float32([1, 2]))
        assert tensor.is_cpu() and tensor.shape() == [2]
        return reply(number=np.from_dlpack(tensor) * 2)

    def error(self, code):
        return InferenceResponse(output_tensors=[], error=TritonError("as asked", getattr(TritonError, code)))

    def exception(self):
        raise pb_utils.TritonModelException("as asked")

    def too_many(self):
        return [reply(), reply()]

    def no_list(self):
        return (reply(),)

    def no_response(self):
        return [1]

    def from_thread(self):
        threading.Timer(0.01, self.request.get_response_sender().send, [text("late"), FINAL]).start()
        return [None]

    def misuse(self):
        return text(
            [
                raises(Tensor, "x", [1.0]),
                raises(Tensor, "", np.zeros(1)),
                raises(Tensor, "x", np.array([1j])),
                raises(Tensor("x", np.array([b""], dtype=object)).to_dlpack),
                raises(InferenceResponse, [None]),
                raises(InferenceResponse, error="no"),
                raises(getattr, pb_utils, "no_such_name"),
            ]
        )

    def helpers(self):
        config = json.loads(self.args["model_config"])
        encoded = pb_utils.serialize_byte_tensor(np.array([b"ab", "c"], dtype=object))
        dtypes = [pb_utils.triton_to_numpy_type(number) for number in range(1, 14)]
        return text(
            [
                pb_utils.get_input_config_by_name(config, "case")["dims"],
                pb_utils.get_output_config_by_name(config, "absent"),
                pb_utils.using_decoupled_model_transaction_policy(config),
                encoded.hex(),
                [string.decode() for string in pb_utils.deserialize_bytes_tensor(encoded)],
                " ".join(np.dtype(dtype).char for dtype in dtypes if np.dtype(dtype).kind != "i"),
                [pb_utils.numpy_to_triton_type(dtype) for dtype in (np.int8, np.int64, np.float32, np.bytes_)],
            ]
        )

    def metrics(self):
        first, same, other = self.gauges
        first.set(5)
        same.increment(-2)
        return text([first.value(), other.value()])

    def readiness(self):
        return text(
            [pb_utils.is_model_ready(*model) for model in [["add_sub"], ["add_sub", "1"], ["add_sub", "3"], ["no"]]]
        )

    def call(self, model, version="-1", *outputs):
        inputs = [Tensor("a", np.float32([[1, 2]]))]
        request = InferenceRequest(
            model_name=model, model_version=int(version), inputs=inputs, requested_output_names=list(outputs)
        )
        return text(shown(request.exec()))

    def call_stream(self, *steps):
        inputs = [Tensor("steps", np.array(steps, dtype=object))]
        request = InferenceRequest(model_name="repeat", inputs=inputs, requested_output_names=["step"])
        return text([shown(response) for response in request.exec(decoupled=True)])

    def call_stream_plainly(self):
        inputs = [Tensor("steps", np.array(["end"], dtype=object))]
        return text(shown(InferenceRequest(model_name="repeat", inputs=inputs, requested_output_names=[]).exec()))

    def call_as_stream(self, model):
        request = InferenceRequest(
            model_name=model, inputs=[Tensor("a", np.float32([[1, 2]]))], requested_output_names=[]
        )
        return text([shown(response) for response in request.exec(decoupled=True)])
