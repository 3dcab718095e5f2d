"""ONNX: `onnx.TensorProto` and ONNX Runtime Server's Predict messages."""

from typing import TYPE_CHECKING

from .._lazy import lazy_attributes
from .._native import Codec

if TYPE_CHECKING:
    from ._weights import load_weights

__all__ = [
    "decode_request",
    "decode_response",
    "decode_tensor",
    "encode_request",
    "encode_response",
    "encode_tensor",
    "load_weights",
]

_codec = Codec("onnx")
encode_tensor = _codec.encode_tensor
decode_tensor = _codec.decode_tensor
encode_request = _codec.encode_request
decode_request = _codec.decode_request
encode_response = _codec.encode_response
decode_response = _codec.decode_response

__getattr__ = lazy_attributes(__name__, {"load_weights": "._weights"})
