"""Tensors, their dtypes, and DLPack."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._arrays import as_array
from .errors import TritonModelException

Arrays = dict[str, NDArray[Any]]

# In the order of Triton's numbers for them, from 1.
TRITON_STRING_TO_NUMPY: dict[str, type] = {
    "TYPE_BOOL": bool,
    **{
        f"TYPE_{kind.upper()}{bits}": getattr(np, f"{kind}{bits}")
        for kind in ("uint", "int")
        for bits in (8, 16, 32, 64)
    },
    **{f"TYPE_FP{bits}": getattr(np, f"float{bits}") for bits in (16, 32, 64)},
    "TYPE_STRING": np.object_,
}
_NUMBERS: dict[np.dtype[Any], int] = {
    np.dtype(kind): number for number, kind in enumerate(TRITON_STRING_TO_NUMPY.values(), 1)
}
_PLAIN = {dtype for dtype in _NUMBERS if not dtype.hasobject}
_BFLOAT16 = 14
_DLPACK_CPU = (1, 0)


def triton_string_to_numpy(triton_type_string: str) -> type:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    return next((dtype.type for dtype, number in _NUMBERS.items() if number == data_type), None)


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(data_type)
    return _BFLOAT16 if dtype.name == "bfloat16" else _NUMBERS.get(np.dtype(object) if dtype.kind in "SUT" else dtype)


def serialize_byte_tensor(input_tensor: NDArray[Any]) -> bytes:
    """Each string after its length in four bytes."""
    return b"".join(len(string).to_bytes(4, "little") + string for string in _as_bytes(input_tensor).flat)


def deserialize_bytes_tensor(encoded_tensor: Any) -> NDArray[Any]:
    data, strings, end = bytes(encoded_tensor), [], 0
    while end < len(data):
        start = end + 4
        if (end := start + int.from_bytes(data[end:start], "little")) > len(data):
            raise ValueError("the encoded strings are cut short")
        strings.append(data[start:end])
    return np.array(strings, dtype=object)


def _as_bytes(array: NDArray[Any]) -> NDArray[Any]:
    """As in Triton, whatever is not `bytes` is sent as its `str`."""
    strings = [item if type(item) is bytes else str(item).encode() for item in array.ravel().tolist()]
    return np.array(strings, dtype=object).reshape(array.shape)


class Tensor:
    """A named array on the CPU."""

    __slots__ = ("_array", "_name", "_sent")

    def __init__(self, name: str, array: NDArray[Any]) -> None:
        if not isinstance(name, str) or not isinstance(array, np.ndarray):
            raise TypeError(
                f"Tensor takes a str and a numpy array, not {type(name).__name__} and {type(array).__name__}"
            )
        if not name:
            raise TritonModelException("a tensor's name cannot be empty")
        self._name = str(name)
        self._array = self._sent = array = np.asarray(array, order="C")
        if array.dtype not in _PLAIN:
            if array.dtype.kind in "OSUT":
                self._sent = _as_bytes(array)
            elif numpy_to_triton_type(array.dtype) is None:
                raise TritonModelException(f"tensor {name!r} has the dtype {array.dtype}, which Triton does not have")

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> NDArray[Any]:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int | None:
        return numpy_to_triton_type(self._array.dtype)

    def is_cpu(self) -> bool:
        return True

    @staticmethod
    def from_dlpack(name: str, tensor: Any) -> "Tensor":
        """Takes a capsule, or an object with `__dlpack__`."""
        # Unlike numpy, torch reads bfloat16 and the memory of a GPU.
        if torch := sys.modules.get("torch"):
            array = as_array(tensor if isinstance(tensor, torch.Tensor | np.ndarray) else torch.from_dlpack(tensor))
        else:
            array = np.from_dlpack(tensor if hasattr(tensor, "__dlpack__") else _Capsule(tensor))
        return Tensor(name, np.require(array, requirements="W"))

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack__(self, stream: object = None, **options: Any) -> Any:
        if self._sent.dtype.hasobject:
            raise TritonModelException(f"tensor {self._name!r} holds strings, which DLPack cannot")
        array = np.require(self._array, requirements="W")
        if array.dtype in _PLAIN:
            return array.__dlpack__(**options)
        from ...._torch import to_torch

        return to_torch(array).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __repr__(self) -> str:
        return f"Tensor({self._name!r}, {self._array!r})"


class _Capsule:
    """numpy takes no bare capsule."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> Any:
        return self._capsule


def received(arrays: Mapping[str, NDArray[Any]]) -> list[Tensor]:
    """For the arrays that the server has sent, which need no checks."""
    tensors = []
    for name, array in arrays.items():
        tensors.append(tensor := object.__new__(Tensor))
        tensor._name, tensor._array, tensor._sent = name, array, array
    return tensors


def checked(tensors: Iterable[Tensor]) -> list[Tensor]:
    listed = list(tensors)
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TritonModelException(f"expected a list of Tensor, and found {type(tensor).__name__} in it")
    return listed


def find(tensors: Iterable[Tensor], name: str) -> Tensor | None:
    for tensor in tensors:
        if tensor.name() == name:
            return tensor
    return None
