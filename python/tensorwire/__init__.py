"""Tensors between numpy and the protobuf formats of model serving."""

from ._errors import DecodeError, EncodeError
from ._lazy import lazy_attributes

__all__ = ["DecodeError", "EncodeError"]

__getattr__ = lazy_attributes(__name__, {})
