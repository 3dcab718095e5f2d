"""`google.protobuf.compiler`."""

from .. import plugin_pb2

__all__ = ["plugin_pb2"]
