"""Turns whatever numpy can read into an array that the native codec can borrow, changing no value."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import EncodeError
from ._tables import Column, as_column, columns_of
from ._torch import is_tensor, tensor_as_array

_EXACT_IN_FLOAT64 = 2**53
_MAX_RANK = 64
# Each string takes at least two bytes of a message's 2 GiB.
_MAX_STRINGS = 2**30


def as_array(value: Any) -> NDArray[Any]:
    """Return a plain array of numbers, or an object array of strings."""
    if not isinstance(value, np.ndarray | np.generic | list | tuple | int | float | bytes | str):
        if is_tensor(value):
            return tensor_as_array(value)
        if (column := as_column(value)) is not None:
            return _column_as_array(column)
        if (columns := columns_of(value)) is not None:
            return _table_as_array(columns)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    if isinstance(value, list | tuple | bytes | str) and isinstance(first_leaf(value), bytes | str):
        # numpy's string dtypes would drop trailing NULs, and pad each string to the longest.
        return np.array(value, dtype=object)
    if isinstance(value, list | tuple) and (is_tensor(first := first_leaf(value)) or as_column(first)):
        value = list(map(as_array, value))
    array = np.asarray(value)
    _refuse_gaps(value, array.ndim)
    if isinstance(value, list | tuple):
        _refuse_coercion(value, array)
    if array.dtype.kind not in "SUT":
        return array
    if array.size > _MAX_STRINGS:
        raise EncodeError(f"{array.size} strings take more than protobuf's limit of 2 GiB")
    # Convert each broadcast element once.
    distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    return np.broadcast_to(distinct.astype(object), array.shape)


def _column_as_array(column: Column) -> NDArray[Any]:
    """A missing float is NaN. No other type has a value to spare, and numpy would make floats of integers."""
    if not column.holds_floats() and (missing := column.missing()).any():
        raise EncodeError(f"row {missing.argmax()} is missing, which only a column of floats can say; fill or drop it")
    if lists := column.lists():
        lengths, values = lists
        width = int(lengths[0]) if len(lengths) else 0
        if (uneven := lengths != width).any():
            raise EncodeError(f"row {uneven.argmax()} has {lengths[uneven.argmax()]} values, but row 0 has {width}")
        with _naming("the lists' values, end to end"):
            flat = as_array(values)
        return flat.reshape(len(lengths), width, *flat.shape[1:])
    array = column.to_numpy()
    if array.dtype.kind == "f" and not column.holds_floats():
        raise EncodeError("the column has no array form but floats, which would change its values")
    return as_array(_unnested(array))


def _unnested(value: Any, depth: int = 0) -> Any:
    """pandas keeps a column of lists as an object array of arrays."""
    is_nested = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1 and value.size
    if not is_nested or isinstance(value[0], bytes | str | bytearray) or depth == _MAX_RANK:
        return value
    return [_unnested(row, depth + 1) for row in value]


def _table_as_array(columns: Iterable[tuple[Any, Any]]) -> NDArray[Any]:
    """A table as one tensor, with a column for each of its own."""
    arrays: list[tuple[Any, NDArray[Any]]] = []
    for name, values in columns:
        with _naming(f"column {name!r}"):
            arrays.append((name, as_array(values)))
    table = np.stack([array for _, array in arrays]).swapaxes(0, 1)
    for index, (name, array) in enumerate(arrays):
        if array.dtype.kind in "iu" and table.dtype.kind in "fc":
            with _naming(f"column {name!r}"):
                _refuse_rounding(array, table[:, index])
    return table


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except EncodeError as error:
        raise EncodeError(f"{place}: {error}") from None


def first_leaf(value: object) -> object:
    for _ in range(_MAX_RANK):
        if not isinstance(value, list | tuple) or not value:
            break
        value = value[0]
    return value


def _refuse_gaps(value: object, rank: int) -> None:
    """numpy drops a mask, and makes floats of a column with missing integers, also inside a list."""
    if isinstance(value, list | tuple):
        for row in value if rank > 1 else ():
            _refuse_gaps(row, rank - 1)
    elif np.ma.is_masked(value):
        raise EncodeError("no format can carry the mask of a masked array; use its filled() method")
    elif not isinstance(value, np.ndarray) and rank and (as_column(value) or columns_of(value)):
        as_array(value)


def _refuse_coercion(items: list[Any] | tuple[Any, ...], array: NDArray[Any]) -> None:
    """numpy finds one dtype for a mixed list even where that changes some of its values."""
    if array.dtype.kind in "SU":
        for item in np.array(items, dtype=object).flat:
            if not isinstance(item, bytes | str):
                raise EncodeError(f"the list mixes strings with {type(item).__name__}")
    elif array.dtype in (np.float64, np.complex128):
        _refuse_rounding(items, array)


def _refuse_rounding(source: Any, floats: NDArray[Any]) -> None:
    large = np.abs(floats) >= _EXACT_IN_FLOAT64
    for item in np.array(source, dtype=object)[large] if large.any() else ():
        if isinstance(item, int | np.integer) and int(item) != float(item):
            raise EncodeError(f"the values would become {floats.dtype}, which cannot hold {item}; give them one dtype")


def as_narrow_codes(value: Any, dtype: str | DTypeLike) -> tuple[NDArray[Any], str]:
    """Return integers as the one-byte codes of a sub-byte type, and the name of that type."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    narrow = re.fullmatch(r"(u?)int([1-7])", name)
    if not narrow:
        raise EncodeError(f"dtype= takes an integer type narrower than a byte, such as 'uint3', not {name!r}")
    array = as_array(value)
    if array.size and not (array.dtype.kind in "biu" or np.can_cast(array.dtype, np.int8)):
        raise EncodeError(f"only integers can be stored as {name}, not {array.dtype}")
    count = 1 << int(narrow[2])
    allowed = range(count) if narrow[1] else range(-count // 2, count // 2)
    for extreme in (array.min(), array.max()) if array.size else ():
        if int(extreme) not in allowed:
            raise EncodeError(f"{extreme} does not fit {name}")
    return array if array.itemsize == 1 and array.dtype.kind in "iu" else array.astype(np.int8), name
