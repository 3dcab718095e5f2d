"""The tensors of an ONNX model file."""

from os import PathLike

from .._native.weights import list_model
from .._weights import Weights


def load_weights(path: str | PathLike[str]) -> Weights:
    """Map the name of each initializer and Constant, subgraphs included, to a read-only array.

    The arrays are views of the model and of its external data, so those files must not change while they are in use.
    """
    return Weights(path, list_model("onnx", path))
