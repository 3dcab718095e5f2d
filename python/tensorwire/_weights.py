"""The mapping that `load_weights` returns."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import DecodeError
from ._native.weights import StoredTensor

# A few bytes can declare a sparse tensor of any size.
_MAX_DENSE_BYTES = 2**31


@dataclass(frozen=True)
class SparseTensor:
    """ONNX's sparse form, with the attributes of a `StoredTensor`."""

    values: StoredTensor
    indices: StoredTensor
    shape: tuple[int, ...]
    encoding = "sparse"

    @property
    def dtype(self) -> str:
        return self.values.dtype

    @property
    def size(self) -> int:
        return self.values.size + self.indices.size

    def array(self) -> NDArray[Any]:
        values, positions = self.values.array(), self._positions()
        size = math.prod(max(dim, 1) for dim in self.shape) * values.itemsize
        if size > _MAX_DENSE_BYTES:
            raise DecodeError(f"its dense form takes {size} bytes, above the limit for sparse tensors of 2 GiB")
        if np.unique(positions).size != values.size:
            raise DecodeError("its indices name a position twice")
        dense = np.full(self.shape, b"", object) if values.dtype == object else np.zeros(self.shape, values.dtype)
        dense.reshape(-1)[positions] = values
        dense.flags.writeable = False
        return dense

    def _positions(self) -> NDArray[Any]:
        indices, count = self.indices.array(), self.values.shape
        if len(count) != 1 or indices.dtype.kind != "i" or indices.shape not in (count, (*count, len(self.shape))):
            raise DecodeError(f"indices of {indices.dtype}{list(indices.shape)} do not suit values of {list(count)}")
        coordinates, shape = (indices.T, self.shape) if indices.ndim == 2 else ([indices], [math.prod(self.shape)])
        try:
            return np.asarray(np.ravel_multi_index(tuple(coordinates), shape))
        except (ValueError, TypeError, OverflowError):
            raise DecodeError(f"its indices do not fit the shape {list(self.shape)}") from None


class Weights(Mapping[str, NDArray[Any]]):
    """A file's tensors by name. Each look-up gives a read-only array, and reads no other tensor."""

    def __init__(
        self,
        source: str | PathLike[str],
        listed: Iterable[tuple[str, StoredTensor, tuple[StoredTensor, list[int]] | None]],
    ) -> None:
        self._source = source
        self._tensors: dict[str, StoredTensor | SparseTensor] = {
            name: SparseTensor(tensor, sparse[0], tuple(sparse[1])) if sparse else tensor
            for name, tensor, sparse in listed
        }

    def __getitem__(self, name: str) -> NDArray[Any]:
        try:
            return self._tensors[name].array()
        except DecodeError as error:
            raise DecodeError(f"{self._source}: tensor {name!r}: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors of {str(self._source)!r}>"


def stored_tensors(weights: Weights) -> Mapping[str, StoredTensor | SparseTensor]:
    """Describe each tensor without reading it."""
    return weights._tensors
