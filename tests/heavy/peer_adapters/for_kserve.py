"""`python for_kserve.py FOLDER [KServe's flags]` serves `predict` of each FOLDER/NAME/function.py."""

import asyncio
import logging
import runpy
import sys
from pathlib import Path

import kserve
import uvloop
from kserve.utils.numpy_codec import from_np_dtype


class Function(kserve.Model):
    def __init__(self, source):
        super().__init__(source.parent.name)
        self.function = runpy.run_path(str(source))["predict"]
        self.ready = True

    async def predict(self, request, headers=None):
        outputs, binary = [], request.from_grpc or request.use_binary_outputs
        for name, array in self.function({tensor.name: tensor.as_numpy() for tensor in request.inputs}).items():
            outputs.append(kserve.InferOutput(name, list(array.shape), from_np_dtype(array.dtype)))
            outputs[-1].set_data_from_numpy(array, binary_data=binary)
        return kserve.InferResponse(
            request.id, self.name, outputs, use_binary_outputs=binary, requested_outputs=request.request_outputs
        )


uvloop.install()
asyncio.set_event_loop(uvloop.new_event_loop())
server = kserve.ModelServer()
logging.disable(logging.INFO)
server.start([Function(source) for source in Path(sys.argv[1]).glob("*/function.py")])
