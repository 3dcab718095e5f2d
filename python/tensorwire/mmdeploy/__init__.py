"""mmdeploy's inference service: `Tensor`, `TensorList` and `Reply`."""

from .._lazy import lazy_attributes
from .._native import Codec

__all__ = ["decode_request", "decode_response", "decode_tensor", "encode_request", "encode_response", "encode_tensor"]

_codec = Codec("mmdeploy")
encode_tensor = _codec.encode_tensor
decode_tensor = _codec.decode_tensor
encode_request = _codec.encode_request
decode_request = _codec.decode_request
encode_response = _codec.encode_response
decode_response = _codec.decode_response

__getattr__ = lazy_attributes(__name__, {})
