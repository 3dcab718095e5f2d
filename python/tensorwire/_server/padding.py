"""The value with which a model's inputs are padded, as an element of each dtype."""

import math

import numpy as np

Scalar = bool | int | float | str | bytes

_INTEGERS = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
_FLOATS = ["float16", "float32", "float64"]


def padding_bytes(name: str, value: Scalar) -> dict[str, bytes]:
    """By the name of each dtype that can hold the value. A float may be rounded, but not to infinity."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | bytes):
        return {"string": value.encode() if isinstance(value, str) else value}
    if not isinstance(value, int | float):
        raise TypeError(f"pad[{name!r}] must be a number, a bool or a string, not {type(value).__name__}")
    with np.errstate(all="ignore"):
        cast = {dtype: np.array(value).astype(dtype) for dtype in [*_INTEGERS, *_FLOATS]}
    held = {dtype: cast[dtype].tobytes() for dtype in _INTEGERS if cast[dtype].item() == value}
    held |= {dtype: cast[dtype].tobytes() for dtype in _FLOATS if math.isinf(cast[dtype].item()) == math.isinf(value)}
    if "float32" in held:
        held["bfloat16"] = held["float32"][2:]
    return held
