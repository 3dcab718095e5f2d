"""The base class of messages and their exceptions, as in `google.protobuf.message`."""

from ..pb2._exceptions import DecodeError, EncodeError, Error
from ..pb2._message import Message

__all__ = ["DecodeError", "EncodeError", "Error", "Message"]
