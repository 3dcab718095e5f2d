"""The class of the object that stands for an enum."""

from ...pb2._enums import EnumTypeWrapper

__all__ = ["EnumTypeWrapper"]
