"""Tensors between numpy and the protobuf formats of model serving."""

from ._errors import DecodeError, EncodeError
from ._lazy import lazy_attributes
from ._native import Request, Response, __version__

__all__ = ["DecodeError", "EncodeError", "Request", "Response", "__version__"]

__getattr__ = lazy_attributes(__name__, {})
