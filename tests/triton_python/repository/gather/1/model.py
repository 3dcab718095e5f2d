"""Makes three calls at once, since `batcher` runs only when it has three."""

import asyncio

import numpy as np
import triton_python_backend_utils as pb_utils


def infer(model, tensor, **options):
    return pb_utils.InferenceRequest(
        model_name=model, inputs=[tensor], requested_output_names=[], **options
    ).async_exec()


class TritonPythonModel:
    async def execute(self, requests):
        x = pb_utils.get_input_tensor_by_name(requests[0], "x").as_numpy()
        answers = await asyncio.gather(*(infer("batcher", pb_utils.Tensor("x", x[None, :end])) for end in (1, 2, 3)))
        case = pb_utils.Tensor("case", np.array(["header"], dtype=object))
        header = await infer("probe", case, request_id="inner", correlation_id=4, flags=1, parameters={"k": 1})
        sums = [
            pb_utils.get_output_tensor_by_name(each, "y").as_numpy()[0, 0] for each in answers if not each.has_error()
        ]
        errors = [each.error().message() for each in answers if each.has_error()]
        tensors = {
            "y": np.int32(sums),
            "errors": np.array(errors, dtype=object),
            "header": header.output_tensors()[0].as_numpy(),
        }
        return [pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in tensors.items()])]
