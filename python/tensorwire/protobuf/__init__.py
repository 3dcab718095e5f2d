"""Protobuf's well-known types on tensorwire's runtime, in modules named as those of `google.protobuf`."""

from .._lazy import lazy_attributes

__getattr__ = lazy_attributes(__name__, {})
