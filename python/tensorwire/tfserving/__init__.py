"""TensorFlow Serving: `tensorflow.TensorProto`, the Predict messages and `tensorflow.Example`."""

from typing import TYPE_CHECKING

from .._lazy import lazy_attributes
from .._native import Codec

if TYPE_CHECKING:
    from ._compat import make_ndarray, make_tensor_proto
    from ._examples import decode_examples, encode_examples

__all__ = [
    "decode_examples",
    "decode_request",
    "decode_response",
    "decode_tensor",
    "encode_examples",
    "encode_request",
    "encode_response",
    "encode_tensor",
    "make_ndarray",
    "make_tensor_proto",
]

_codec = Codec("tfserving")
encode_tensor = _codec.encode_tensor
decode_tensor = _codec.decode_tensor
encode_request = _codec.encode_request
decode_request = _codec.decode_request
encode_response = _codec.encode_response
decode_response = _codec.decode_response

__getattr__ = lazy_attributes(
    __name__,
    {
        "decode_examples": "._examples",
        "encode_examples": "._examples",
        "make_ndarray": "._compat",
        "make_tensor_proto": "._compat",
    },
)
