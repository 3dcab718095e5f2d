"""The bases of the containers of repeated and map fields. What is called often is native, and only declared here."""

from __future__ import annotations

from collections import abc
from typing import TYPE_CHECKING, Any, Generic, NoReturn, SupportsIndex, TypeVar, overload

K = TypeVar("K")
V = TypeVar("V")

if TYPE_CHECKING:
    from collections.abc import MutableMapping as _Mapping
    from collections.abc import MutableSequence as _Sequence

    from numpy.typing import DTypeLike, NDArray

    from ._message import AnyMessage
else:
    # A native class cannot have ABCMeta as its metaclass, so these are registered below.
    _Sequence = _Mapping = Generic


class _Repeated(_Sequence[V]):
    __slots__ = ()

    if TYPE_CHECKING:

        def __len__(self) -> int: ...
        @overload
        def __getitem__(self, index: SupportsIndex) -> V: ...
        @overload
        def __getitem__(self, index: slice) -> list[V]: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: SupportsIndex | slice, value: Any) -> None: ...
        def __delitem__(self, index: SupportsIndex | slice) -> None: ...
        def insert(self, index: int, value: V) -> None: ...
        def _rearrange(self, order: abc.Iterable[int]) -> None: ...

    def MergeFrom(self, other: abc.Iterable[V]) -> None:
        self.extend(other)

    def reverse(self) -> None:
        self._rearrange(reversed(range(len(self))))

    def sort(self, *, key: abc.Callable[[V], Any] | None = None, reverse: bool = False) -> None:
        keys: list[Any] = list(map(key, self) if key else self)
        if keys:
            self._rearrange(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse))


class RepeatedScalarContainer(_Repeated[V]):
    """A repeated field of numbers, strings or bytes. Numbers go to and from numpy arrays in bulk."""

    __slots__ = ()

    if TYPE_CHECKING:

        def _array_parts(self) -> tuple[bytearray, str] | None: ...

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        import numpy as np

        if copy is False:
            raise ValueError("a repeated field cannot become an array without a copy")
        parts = self._array_parts()
        if parts is None:
            return np.array(self[:], dtype)
        array = np.frombuffer(*parts)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __reduce__(self) -> NoReturn:
        from pickle import PickleError

        raise PickleError("a repeated field cannot be pickled on its own; pickle its message, or a list of it")


class RepeatedCompositeContainer(_Repeated[V]):
    """A repeated field of messages. It stores copies of those that it is given."""

    __slots__ = ()

    if TYPE_CHECKING:

        def add(self, /, **fields: Any) -> V: ...
        def append(self, value: V | AnyMessage) -> None: ...
        def extend(self, values: abc.Iterable[V | AnyMessage]) -> None: ...


class _Map(_Mapping[K, V]):
    """As in Google's runtime, reading a missing key adds it."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __len__(self) -> int: ...
        def __iter__(self) -> abc.Iterator[K]: ...
        def __getitem__(self, key: K) -> V: ...
        def __setitem__(self, key: K, value: V) -> None: ...
        def __delitem__(self, key: K) -> None: ...
        def GetEntryClass(self) -> type[Any]: ...
    else:
        __eq__ = abc.Mapping.__eq__
        pop = abc.MutableMapping.pop
        popitem = abc.MutableMapping.popitem
        update = abc.MutableMapping.update
        # Or `reversed` would index the map, and so add keys.
        __reversed__ = None

    def MergeFrom(self, other: abc.Mapping[K, V]) -> None:
        if isinstance(other, dict):
            raise AttributeError("MergeFrom takes the map of another message; for a dict, use update")
        for key, value in other.items():
            self._replace(key, value)

    def _replace(self, key: K, value: V) -> None:
        self[key] = value

    def __repr__(self) -> str:
        return repr(dict(self.items()))


class ScalarMapContainer(_Map[K, V]):
    __slots__ = ()

    def setdefault(self, key: K, default: V | None = None) -> V:
        if default is None:
            raise ValueError("setdefault needs a value for a map of scalars")
        if key in self:
            return self[key]
        self[key] = default
        return default


class MessageMapContainer(_Map[K, V]):
    __slots__ = ()

    def _replace(self: MessageMapContainer[K, Any], key: K, value: V) -> None:
        self[key].CopyFrom(value)

    def get_or_create(self, key: K) -> V:
        return self[key]

    def setdefault(self, key: K, default: Any = None) -> NoReturn:
        raise NotImplementedError("a message cannot be assigned into a map; use map[key].CopyFrom(message)")


class _View:
    __slots__ = ()

    if TYPE_CHECKING:

        def _container(self) -> _Map[Any, Any]: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._container()!r})"


class _SetView(_View):
    __slots__ = ()

    _from_iterable = set
    __eq__, __le__, __lt__, __ge__, __gt__ = (vars(abc.Set)[f"__{name}__"] for name in ("eq", "le", "lt", "ge", "gt"))
    __and__, __or__, __sub__, __xor__ = (vars(abc.Set)[f"__{name}__"] for name in ("and", "or", "sub", "xor"))
    __rand__, __ror__, __rsub__, __rxor__ = (vars(abc.Set)[f"__r{name}__"] for name in ("and", "or", "sub", "xor"))
    isdisjoint = abc.Set.isdisjoint


class KeysView(_SetView):
    __slots__ = ()

    def __contains__(self, key: object) -> bool:
        return key in self._container()


class ValuesView(_View):
    __slots__ = ()


class ItemsView(_SetView):
    __slots__ = ()

    def __contains__(self, item: tuple[object, object]) -> bool:
        key, value = item
        return key in self._container() and bool(self._container()[key] == value)


abc.MutableSequence.register(_Repeated)
abc.MutableMapping.register(_Map)
abc.KeysView.register(KeysView)
abc.ValuesView.register(ValuesView)
abc.ItemsView.register(ItemsView)
