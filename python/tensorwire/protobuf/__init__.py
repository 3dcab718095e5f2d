"""In the place of `google.protobuf`: the well-known types, `json_format`, `text_format` and `message`."""

from .._lazy import lazy_attributes

__getattr__ = lazy_attributes(__name__, {})
