"""The exceptions of the message classes."""

from .. import _errors


class Error(Exception):
    """The base of `DecodeError` and `EncodeError`."""

    __module__ = "tensorwire.protobuf.message"


class DecodeError(_errors.DecodeError, Error):
    """Bytes that are not a valid message."""

    __module__ = "tensorwire.protobuf.message"


class EncodeError(_errors.EncodeError, Error):
    """A message that lacks a required field, or is too large."""

    __module__ = "tensorwire.protobuf.message"
