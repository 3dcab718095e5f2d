"""A TensorFlow SavedModel, with all its signatures."""

import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .._errors import RpcError, StatusCode
from .._rpc.call import Call
from .._rpc.model import Signature, Spec, to_spec
from .loaded import Loaded, import_extra


def load(folder: Path) -> Loaded:
    tf = import_extra("tensorflow")
    try:
        model = tf.saved_model.load(str(folder), tags=["serve"])
    except Exception as error:
        raise ValueError(f"TensorFlow cannot load {folder}: {error}") from error
    if not model.signatures:
        raise ValueError(f"{folder} was saved without a signature, so it has nothing to serve")

    def run(arrays: dict[str, NDArray[Any]], call: Call) -> dict[str, Any]:
        # Through `model`, whose variables live only as long as it does.
        function = model.signatures[call.signature]
        try:
            outputs = function(**{name: tf.convert_to_tensor(array) for name, array in arrays.items()})
        except tf.errors.InvalidArgumentError as error:
            raise RpcError(StatusCode.INVALID_ARGUMENT, _without_traceback(error.message)) from None
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    signatures = [_signature(name, function) for name, function in model.signatures.items()]
    return Loaded(run, signatures, "tensorflow_savedmodel", is_thread_safe=True)


def _signature(name: str, function: Any) -> Signature:
    parameters = function.function_type.parameters.values()
    optional = {parameter.name for parameter in parameters if parameter.optional}
    inputs = [_spec(key, spec, key in optional) for key, spec in _inputs(function).items()]
    outputs = [_spec(key, spec, False) for key, spec in function.structured_outputs.items()]
    return Signature(name, inputs, outputs, enforces_outputs=False)


def _inputs(function: Any) -> dict[str, Any]:
    return dict(function.structured_input_signature[1])


def _spec(name: str, spec: Any, optional: bool) -> Spec:
    shape = None if spec.shape.rank is None else spec.shape.as_list()
    return to_spec(name, spec.dtype.as_numpy_dtype, shape, optional=optional)


def _without_traceback(message: str) -> str:
    """TensorFlow's text lists the source lines that built the graph, and ends with the cause."""
    return re.split("\n\n|<stack traces unavailable>\n", message.strip())[-1]
