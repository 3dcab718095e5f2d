"""ONNX: `onnx.TensorProto` and ONNX Runtime Server's Predict messages."""

from typing import TYPE_CHECKING

from .._lazy import lazy_attributes
from .._native import Codec

if TYPE_CHECKING:
    from ._compat import from_array, to_array
    from ._weights import load_weights

__all__ = [
    "decode_request",
    "decode_response",
    "decode_tensor",
    "encode_request",
    "encode_response",
    "encode_tensor",
    "from_array",
    "load_weights",
    "to_array",
]

_codec = Codec("onnx")
encode_tensor = _codec.encode_tensor
decode_tensor = _codec.decode_tensor
encode_request = _codec.encode_request
decode_request = _codec.decode_request
encode_response = _codec.encode_response
decode_response = _codec.decode_response

__getattr__ = lazy_attributes(__name__, {"from_array": "._compat", "load_weights": "._weights", "to_array": "._compat"})
