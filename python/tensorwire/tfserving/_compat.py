"""TensorFlow's `make_tensor_proto` and `make_ndarray`, with their signatures and results."""

import math
import numbers
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .._torch import is_tensor, tensor_as_array
from ..pb2._message import full_name_of
from . import decode_tensor, encode_tensor, types_pb2
from .tensor_pb2 import TensorProto

_NARROW_INTEGERS = ("int4", "uint4", "int2", "uint2")
# TensorFlow writes these as typed lists at any size, and so does the codec for strings.
_ALWAYS_TYPED = frozenset({"bool", "complex64", "complex128", "uint16", *_NARROW_INTEGERS})
_RENAMED = {"float32": "float", "float64": "double", "float16": "half"}


def make_ndarray(tensor: Any) -> NDArray[Any]:
    """Return a writable copy of the array in a TensorProto, ours or Google's."""
    return decode_tensor(tensor, copy=True)


def make_tensor_proto(
    values: Any,
    dtype: Any = None,
    shape: Iterable[int] | None = None,
    verify_shape: bool = False,
    allow_broadcast: bool = False,
) -> TensorProto:
    """Return a TensorProto of `values`. Python floats become float32, and Python ints int32 where they fit.

    `dtype` is a numpy type, a `types_pb2` number, a TensorFlow dtype or the name of one. If `shape` has
    room for more values than are given, a reader repeats the last.
    """
    if allow_broadcast and verify_shape:
        raise ValueError("allow_broadcast and verify_shape are not both allowed")
    if type(values) is np.ndarray and not dtype and shape is None:
        return _encode(values, values.size)
    if full_name_of(type(values)) == "tensorflow.TensorProto":
        return values  # type: ignore[no-any-return]
    dims = None if shape is None else tuple(map(int, shape))
    array = _as_array(values, _numpy_dtype(dtype) if dtype else None, dims)
    if dims is None or dims == array.shape:
        return _encode(array, array.size)

    size = math.prod(dims)
    if verify_shape or (allow_broadcast and array.shape not in ((), (1,)) and array.size != size):
        raise TypeError(f"expected values of shape {dims}, but got {array.shape}")
    if array.size > size and not allow_broadcast:
        raise ValueError(f"too many elements: the shape {dims} takes at most {size}, but got {array.size}")
    tensor = _encode(array, size)
    tensor.tensor_shape.Clear()
    for dim in dims:
        tensor.tensor_shape.dim.add(size=dim)
    return tensor


def _encode(array: NDArray[Any], size: int) -> TensorProto:
    typed = size != array.size or size <= 1 or _is_always_typed(array.dtype)
    return TensorProto.FromString(encode_tensor(array, typed=typed))


@cache
def _is_always_typed(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _ALWAYS_TYPED


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    number = getattr(dtype, "as_datatype_enum", dtype)
    if dtype is float:
        number = types_pb2.DT_FLOAT
    elif isinstance(dtype, str):
        name = dtype.removesuffix("_ref")
        number = getattr(types_pb2, f"DT_{_RENAMED.get(name, name).upper()}", dtype)
    if isinstance(number, int | np.integer):
        # The type of a reference to a tensor is 100 more than the tensor's own.
        return _dtype_numbered(int(number - 100 if number > 100 else number))
    found: np.dtype[Any] = np.dtype(dtype.dtype if isinstance(dtype, np.ndarray) else dtype)
    return np.dtype(object) if found.kind in "SU" else found


@cache
def _dtype_numbered(number: int) -> np.dtype[Any]:
    """The codec has the one table of types, so ask it for an empty tensor."""
    try:
        return decode_tensor(TensorProto(dtype=number, tensor_shape={"dim": [{"size": 0}]})).dtype
    except ValueError as error:
        raise TypeError(str(error)) from None


def _as_array(values: Any, dtype: np.dtype[Any] | None, dims: tuple[int, ...] | None) -> NDArray[Any]:
    if values is None:
        raise ValueError("None is not a tensor")
    if is_tensor(values):
        values = tensor_as_array(values)
    if np.ma.isMaskedArray(values):
        # Left as it is, so that the codec refuses to drop a mask.
        return values.astype(dtype or values.dtype)
    if _is_array_like(values):
        return np.asarray(values).astype(dtype, copy=False) if dtype else np.asarray(values)
    if dims is not None and 0 in dims:
        return np.empty(dims, dtype or np.float32)
    if dtype is not None:
        _check_leaves(values, dtype)
        array = np.array(values, dtype)
        # numpy checks the range of its own integers only.
        if dtype.name in _NARROW_INTEGERS and not np.array_equal(array.astype(np.int8), values):
            raise OverflowError(f"a value does not fit {dtype.name}")
        return array
    if isinstance(next(_leaves(values), None), bytes | str) or (array := np.array(values)).dtype.kind in "SU":
        return _as_array(values, np.dtype(object), dims)
    if array.dtype == np.float64:
        return array.astype(np.float32)
    if array.dtype == np.int64 and np.array_equal(narrow := array.astype(np.int32), array):
        return narrow
    return array


def _is_array_like(values: Any) -> bool:
    if hasattr(values, "__array__") or hasattr(values, "__array_interface__"):
        return True
    try:
        return not isinstance(values, bytes | list | tuple) and memoryview(values) is not None
    except TypeError:
        return False


def _leaves(values: object) -> Iterator[object]:
    if isinstance(values, list | tuple):
        for value in values:
            yield from _leaves(value)
    else:
        yield values


def _check_leaves(values: object, dtype: np.dtype[Any]) -> None:
    """Python values are not coerced: 1.5 is no int32, and 1 is no bool."""
    allowed: Any = {"O": (bytes, str), "b": bool, "c": numbers.Complex}.get(dtype.kind)
    # An integer is whatever can be an index, such as a `Dimension`.
    allowed = allowed or (numbers.Real if "float" in dtype.name else SupportsIndex)
    for leaf in _leaves(values):
        if not issubclass(leaf.dtype.type if isinstance(leaf, np.ndarray) else type(leaf), allowed):
            wanted = "string" if dtype.kind == "O" else dtype.name
            raise TypeError(f"expected {wanted}, but got {leaf!r} of type {type(leaf).__name__}")
