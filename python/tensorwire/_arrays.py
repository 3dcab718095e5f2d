"""Turns whatever numpy can read into an array that the native codec can borrow, changing no value."""

import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import EncodeError

_EXACT_IN_FLOAT64 = 2**53
# Each string takes at least two bytes of a message's 2 GiB.
_MAX_STRINGS = 2**30


def as_array(value: Any) -> NDArray[Any]:
    """Return a plain array of numbers, or an object array of strings."""
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    if isinstance(value, list | tuple | bytes | str) and isinstance(_first_leaf(value), bytes | str):
        # numpy's string dtypes would drop trailing NULs, and pad each string to the longest.
        return np.array(value, dtype=object)
    array = np.asarray(value)
    _refuse_masks(value, array.ndim)
    if isinstance(value, list | tuple):
        _refuse_coercion(value, array)
    if array.dtype.kind not in "SUT":
        return array
    if array.size > _MAX_STRINGS:
        raise EncodeError(f"{array.size} strings take more than protobuf's limit of 2 GiB")
    # Convert each broadcast element once.
    distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    return np.broadcast_to(distinct.astype(object), array.shape)


def _first_leaf(value: object) -> object:
    for _ in range(64):
        if not isinstance(value, list | tuple) or not value:
            break
        value = value[0]
    return value


def _refuse_masks(value: object, rank: int) -> None:
    if isinstance(value, list | tuple):
        for row in value if rank > 1 else ():
            _refuse_masks(row, rank - 1)
    elif np.ma.is_masked(value):
        raise EncodeError("no format can carry the mask of a masked array; use its filled() method")


def _refuse_coercion(items: list[Any] | tuple[Any, ...], array: NDArray[Any]) -> None:
    """numpy finds one dtype for a mixed list even where that changes some of its values."""
    if array.dtype.kind in "SU":
        for item in np.array(items, dtype=object).flat:
            if not isinstance(item, bytes | str):
                raise EncodeError(f"the list mixes strings with {type(item).__name__}")
    elif array.dtype in (np.float64, np.complex128):
        large = np.abs(array) >= _EXACT_IN_FLOAT64
        for item in np.array(items, dtype=object)[large] if large.any() else ():
            if isinstance(item, int | np.integer) and int(item) != float(item):
                raise EncodeError(f"the list would become {array.dtype}, which cannot hold {item}; pass an array")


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
