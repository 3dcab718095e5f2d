"""`onnx.numpy_helper`'s `from_array` and `to_array`, with their signatures and results."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import decode_tensor, encode_tensor
from .onnx_ml_pb2 import TensorProto


def from_array(array: ArrayLike, /, name: str | None = None) -> TensorProto:
    """Return a TensorProto of `array`, with its numbers in `raw_data`."""
    return TensorProto.FromString(encode_tensor(array, name=name or None))


def to_array(tensor: Any, base_dir: str | PathLike[str] | None = None) -> NDArray[Any]:
    """Return the array in a TensorProto, ours or Google's. `base_dir` is the folder of its external data.

    As with onnx, strings are `str`, and an array from `raw_data` may be read-only.
    """
    is_raw = tensor.HasField("raw_data") and tensor.data_location != TensorProto.EXTERNAL
    # External data is copied too, so that the caller may go on to overwrite its file.
    array = decode_tensor(tensor, aligned=True, copy=None if is_raw else True, folder=base_dir)
    if array.dtype != object:
        return array
    return np.array([string.decode() for string in array.flat], object).reshape(array.shape)
