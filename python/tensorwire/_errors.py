"""The exceptions that tensorwire raises."""


class DecodeError(ValueError):
    """Bytes that are not a valid message, or a tensor that cannot become an array."""

    __module__ = "tensorwire"


class EncodeError(ValueError):
    """A value that the format cannot carry unchanged."""

    __module__ = "tensorwire"
