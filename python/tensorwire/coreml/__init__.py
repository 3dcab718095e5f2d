"""Core ML's MIL: tensors as `MILSpec.Value`."""

from typing import TYPE_CHECKING

from .._lazy import lazy_attributes
from .._native import Codec

if TYPE_CHECKING:
    from ._weights import load_weights

__all__ = ["decode_tensor", "encode_tensor", "load_weights"]

_codec = Codec("coreml")
encode_tensor = _codec.encode_tensor
decode_tensor = _codec.decode_tensor

__getattr__ = lazy_attributes(__name__, {"load_weights": "._weights"})
