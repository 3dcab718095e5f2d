"""An MLServer runtime that serves `predict` of the file that the model's `uri` names."""

import runpy

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Function(MLModel):
    async def load(self):
        self.function = runpy.run_path(self.settings.parameters.uri)["predict"]
        return True

    async def predict(self, request):
        outputs = self.function({tensor.name: NumpyCodec.decode_input(tensor) for tensor in request.inputs})
        encoded = [NumpyCodec.encode_output(name, array) for name, array in outputs.items()]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=encoded)
