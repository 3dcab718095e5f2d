"""Core ML's MIL: tensors as `MILSpec.Value`."""

from .._lazy import lazy_attributes
from .._native import Codec

__all__ = ['decode_tensor', 'encode_tensor']

_codec = Codec("coreml")
encode_tensor = _codec.encode_tensor
decode_tensor = _codec.decode_tensor

__getattr__ = lazy_attributes(__name__, {})
