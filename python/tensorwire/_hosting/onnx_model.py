"""An ONNX file, run by onnxruntime."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import RpcError, StatusCode
from .._rpc.model import Signature, Spec, to_spec
from .loaded import Loaded, import_extra

logger = logging.getLogger("tensorwire")

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def load(path: Path) -> Loaded:
    runtime = import_extra("onnxruntime")
    invalid_argument = runtime.capi.onnxruntime_pybind11_state.InvalidArgument
    # Azure's provider comes with every build, and runs nothing locally.
    providers = [name for name in runtime.get_available_providers() if name != "AzureExecutionProvider"]
    try:
        session = runtime.InferenceSession(str(path), providers=providers)
    except Exception as error:
        raise ValueError(f"onnxruntime cannot load {path}: {error}") from error

    for node in session.get_inputs():
        if not _is_tensor(node):
            raise ValueError(f"{path}: input {node.name!r} is {node.type}, but the protocols carry only tensors")
    for node in session.get_outputs():
        if not _is_tensor(node):
            logger.warning("%a: output %a is left out, since %s is not a tensor", str(path), node.name, node.type)
    inputs = [_spec(node) for node in session.get_inputs()]
    outputs = [_spec(node) for node in session.get_outputs() if _is_tensor(node)]
    if not outputs:
        raise ValueError(f"{path} has no output that is a tensor")
    names = [spec.name for spec in outputs]
    texts = [spec.name for spec in inputs if spec.dtype == "string"]

    def run(arrays: dict[str, NDArray[Any]]) -> dict[str, Any]:
        for name in texts:
            arrays[name] = _as_text(name, arrays[name])
        try:
            return dict(zip(names, session.run(names, arrays), strict=True))
        except invalid_argument as error:
            raise RpcError(StatusCode.INVALID_ARGUMENT, str(error)) from None

    signature = Signature(inputs=inputs, outputs=outputs, enforces_outputs=False)
    return Loaded(run, [signature], "onnx_onnxv1", is_thread_safe=True)


def _is_tensor(node: Any) -> bool:
    return bool(node.type.startswith("tensor("))


def _spec(node: Any) -> Spec:
    dtype = node.type.removeprefix("tensor(").removesuffix(")")
    # onnxruntime shows a shape that is unknown just as it shows a scalar's.
    shape = node.shape or None
    try:
        return to_spec(node.name, _NUMPY_NAMES.get(dtype, dtype), shape)
    except TypeError:
        return to_spec(node.name, None, shape)


def _as_text(name: str, strings: NDArray[Any]) -> NDArray[Any]:
    """onnxruntime would turn `bytes` into the text "b'...'"."""
    try:
        return np.array([string.decode() for string in strings.flat], dtype=object).reshape(strings.shape)
    except UnicodeDecodeError as error:
        raise RpcError(StatusCode.INVALID_ARGUMENT, f"input {name!r}: ONNX strings must be UTF-8: {error}") from None
