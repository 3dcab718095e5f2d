"""The methods of `google.protobuf.Struct` and `ListValue`, which act as a dict and a list of JSON values."""

from collections.abc import Iterable, Iterator, KeysView, Mapping, MutableMapping, MutableSequence
from typing import Any

from .._message import full_name_of


class StructMethods:
    """What `google.protobuf.Struct` has beyond its fields."""

    __slots__ = ()

    def __len__(self: Any) -> int:
        return len(self.fields)

    def __iter__(self: Any) -> Iterator[str]:
        keys: Iterator[str] = iter(self.fields)
        return keys

    def __contains__(self: Any, key: str, /) -> bool:
        return key in self.fields

    def __getitem__(self: Any, key: str) -> Any:
        return _unwrap(self.fields[key])

    def __setitem__(self: Any, key: str, value: object) -> None:
        _wrap(value, self.fields[key])

    def __delitem__(self: Any, key: str) -> None:
        del self.fields[key]

    def keys(self: Any) -> KeysView[str]:
        keys: KeysView[str] = self.fields.keys()
        return keys

    def values(self) -> list[Any]:
        return [value for _, value in self.items()]

    def items(self: Any) -> list[tuple[str, Any]]:
        return [(key, _unwrap(value)) for key, value in self.fields.items()]

    def update(self, dictionary: "Mapping[str, object] | StructMethods") -> None:
        for key, value in dictionary.items():
            self[key] = value

    def get_or_create_list(self: Any, key: str) -> Any:
        return _present(self.fields[key].list_value)

    def get_or_create_struct(self: Any, key: str) -> Any:
        return _present(self.fields[key].struct_value)

    def _internal_assign(self: Any, dictionary: Mapping[str, object]) -> None:
        items = list(dictionary.items())
        _present(self).Clear()
        self.update(dict(items))

    def _internal_compare(self, other: dict[str, object]) -> bool:
        return dict(self.items()) == other


class ListValueMethods:
    """What `google.protobuf.ListValue` has beyond its fields."""

    __slots__ = ()

    def __len__(self: Any) -> int:
        return len(self.values)

    def __iter__(self: Any) -> Iterator[Any]:
        return map(_unwrap, self.values)

    def __contains__(self, value: object, /) -> bool:
        return value in iter(self)

    def __getitem__(self: Any, index: int) -> Any:
        return _unwrap(self.values[index])

    def __setitem__(self: Any, index: int, value: object) -> None:
        _wrap(value, self.values[index])

    def __delitem__(self: Any, index: int | slice) -> None:
        del self.values[index]

    def items(self) -> Iterator[Any]:
        return iter(self)

    def append(self: Any, value: object) -> None:
        _wrap(value, self.values.add())

    def extend(self, elem_seq: Iterable[object]) -> None:
        for value in list(elem_seq):
            self.append(value)

    def add_list(self: Any) -> Any:
        return _present(self.values.add().list_value)

    def add_struct(self: Any) -> Any:
        return _present(self.values.add().struct_value)

    def _internal_assign(self: Any, values: Iterable[object]) -> None:
        values = list(values)
        _present(self).Clear()
        self.extend(values)

    def _internal_compare(self, other: list[object]) -> bool:
        return list(self) == other


MutableMapping.register(StructMethods)
MutableSequence.register(ListValueMethods)


def _present(message: Any) -> Any:
    message.SetInParent()
    return message


def _unwrap(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind is None:
        raise ValueError("the Value is not set")
    return None if kind == "null_value" else getattr(value, kind)


def _wrap(value: object, into: Any) -> None:
    if value is None:
        into.null_value = 0
    elif isinstance(value, str):
        into.string_value = value
    elif isinstance(value, bool):
        into.bool_value = value
    elif isinstance(value, int | float):
        into.number_value = value
    elif isinstance(value, dict) or full_name_of(type(value)) == "google.protobuf.Struct":
        into.struct_value._internal_assign(value)
    elif isinstance(value, list | tuple) or full_name_of(type(value)) == "google.protobuf.ListValue":
        into.list_value._internal_assign(value)
    else:
        raise ValueError(f"a Value holds None, a bool, a number, a str, a list or a dict, not {type(value)}")
