"""Triton's check of a call's batch size. Our scheduler looks at rows only where it joins them."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ..._errors import RpcError, StatusCode


def check_batch_size(inputs: Mapping[str, NDArray[Any]], max_batch_size: int) -> None:
    rows = {len(array) for array in inputs.values() if array.ndim} if max_batch_size else ()
    if len(rows) > 1:
        sizes = {name: len(array) for name, array in inputs.items() if array.ndim}
        raise RpcError(StatusCode.INVALID_ARGUMENT, f"the inputs must have the same batch size, but have {sizes}")
    if (size := max(rows, default=0)) > max_batch_size:
        reason = f"the batch size must be at most {max_batch_size}, the model's max_batch_size, but is {size}"
        raise RpcError(StatusCode.INVALID_ARGUMENT, reason)
