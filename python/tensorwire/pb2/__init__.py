"""Protobuf message classes on tensorwire's runtime, for any schema.

The `_pb2` modules of the bundled formats are in the formats' own packages.
"""

from ._dynamic import message_class
from ._install import install
from ._message import Message, convert
from ._unknown import UnknownFieldSet

__all__ = ["Message", "UnknownFieldSet", "convert", "install", "message_class"]
