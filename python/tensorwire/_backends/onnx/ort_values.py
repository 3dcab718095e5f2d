"""Converts the tensors that onnxruntime cannot give to numpy, such as bfloat16. They are laid out as `raw_data`."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import onnx
from ...onnx.onnx_ml_pb2 import TensorProto


def dtype(element: str) -> np.dtype[Any] | None:
    """The dtype of what onnxruntime calls "float8e4m3fn", say, if the codec has one."""
    try:
        empty = TensorProto(dims=[0], data_type=TensorProto.DataType.Value(element.upper()))
        return onnx.decode_tensor(empty.SerializeToString()).dtype
    except ValueError:
        return None


def from_array(value_class: Any, array: NDArray[Any]) -> Any:
    tensor = TensorProto.FromString(onnx.encode_tensor(array))
    value = value_class.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, value.tensor_size_in_bytes())
    return value


def to_array(value: Any) -> NDArray[Any]:
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)
    return onnx.decode_tensor(tensor.SerializeToString())
