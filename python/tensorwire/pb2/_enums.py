"""The object that stands for an enum type."""

from types import UnionType
from typing import Any, TypeAlias

from ._descriptors import Describer


class EnumTypeWrapper:
    """The names and numbers of an enum. Its values are plain integers."""

    ValueType: TypeAlias = int

    def __init__(self, full_name: str, values: list[tuple[str, int]], describer: Describer) -> None:
        self._full_name = full_name
        self._describer = describer
        self._numbers = dict(values)
        # Of several aliases, the first is the name.
        self._names = {number: name for name, number in reversed(values)}

    @property
    def DESCRIPTOR(self) -> Any:
        return self._describer.enum(self._full_name)

    def Name(self, number: int) -> str:
        if number in self._names:
            return self._names[number]
        if not isinstance(number, int):
            raise TypeError(f"a value of the enum {self._full_name} is an int, not {type(number)}: {number!r}")
        raise ValueError(f"the enum {self._full_name} has no name for the number {number!r}")

    def Value(self, name: str) -> int:
        if name in self._numbers:
            return self._numbers[name]
        raise ValueError(f"the enum {self._full_name} has no value named {name!r}")

    def keys(self) -> list[str]:
        return list(self._numbers)

    def values(self) -> list[int]:
        return list(self._numbers.values())

    def items(self) -> list[tuple[str, int]]:
        return list(self._numbers.items())

    def __getattr__(self, name: str) -> int:
        try:
            number: int = vars(self)["_numbers"][name]
        except KeyError:
            raise AttributeError(f"the enum has no value named {name!r}") from None
        return number

    def __or__(self, other: Any) -> UnionType:
        """Let an annotation say `DataType | None`."""
        union: UnionType = type(self) | other
        return union

    def __repr__(self) -> str:
        return f"<enum {self._full_name}>"
