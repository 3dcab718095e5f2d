"""The fields that a schema does not name, as in `google.protobuf.unknown_fields`."""

from ..pb2._unknown import UnknownFieldSet

__all__ = ["UnknownFieldSet"]
