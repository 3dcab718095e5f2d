"""The fields of a message that its schema does not name."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from ._message import AnyMessage, Message, full_name_of


class UnknownField:
    """One of an `UnknownFieldSet`."""

    __slots__ = ("data", "field_number", "wire_type")

    def __init__(self, field_number: int, wire_type: int, data: Any) -> None:
        if isinstance(data, list):
            fields, data = data, object.__new__(UnknownFieldSet)
            data._fields = fields
        self.field_number, self.wire_type, self.data = field_number, wire_type, data

    def __repr__(self) -> str:
        return f"UnknownField({self.field_number}, {self.wire_type}, {self.data!r})"


class UnknownFieldSet:
    """The unknown fields that a message has now, in order, as in `google.protobuf.unknown_fields`.

    Each has a `field_number`, a `wire_type` and its `data`: an unsigned int, `bytes`, or for a group a set like this.
    """

    __module__ = "tensorwire.pb2"
    __slots__ = ("_fields",)

    def __init__(self, message: AnyMessage) -> None:
        if isinstance(message, Message):
            self._fields: list[UnknownField] = message._list_unknown(UnknownField)
        elif full_name_of(type(message)):
            self._fields = list(import_module("google.protobuf.unknown_fields").UnknownFieldSet(message))
        else:
            raise TypeError(f"expected a message, got {type(message)}")

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: int) -> UnknownField:
        return self._fields[index]

    def __iter__(self) -> Iterator[UnknownField]:
        return iter(self._fields)

    def __repr__(self) -> str:
        return f"UnknownFieldSet({self._fields})"
