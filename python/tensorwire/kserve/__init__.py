"""KServe v2 and Triton: `ModelInferRequest` and `ModelInferResponse`."""

from .._lazy import lazy_attributes
from .._native import Codec

__all__ = ["decode_request", "decode_response", "encode_request", "encode_response"]

_codec = Codec("kserve")
encode_request = _codec.encode_request
decode_request = _codec.decode_request
encode_response = _codec.encode_response
decode_response = _codec.decode_response

__getattr__ = lazy_attributes(__name__, {})
