from collections.abc import Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

__all__ = ["DecodedFeature", "decode", "encode", "split_rows"]

@final
class DecodedFeature:
    @property
    def name(self) -> str: ...
    @property
    def values(self) -> NDArray[Any] | None: ...
    @property
    def lengths(self) -> NDArray[np.int64] | None: ...

def decode(rows: Sequence[bytes], wanted: Sequence[str] | None, max_bytes: int) -> list[DecodedFeature]: ...
def encode(columns: Sequence[tuple[str, list[Any] | NDArray[Any]]], rows: int) -> NDArray[np.object_]: ...
def split_rows(values: NDArray[Any], lengths: NDArray[np.uintp]) -> NDArray[np.object_]: ...
