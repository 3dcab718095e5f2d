"""The inputs of `tensorwire predict` that come as JSON, which has no dtypes."""

import json
import math
import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BF16 = "bfloat16"
_KSERVE_DTYPES = {"BYTES": "string", "BF16": _BF16}


@dataclass
class JsonInput:
    values: Any
    dtype: str | None = None
    shape: list[int] | None = None

    def to_array(self, declared: str | None) -> NDArray[Any]:
        """With no dtype from the file or the model, numbers are int64 or float32, as in a request over HTTP."""
        items = np.array(self.values, dtype=object)
        kinds = {type(item) for item in items.flat}
        if not (kinds <= {int, float} or kinds in ({str}, {bool})):
            raise ValueError("its values must be all numbers, all strings or all bools, in lists of equal lengths")
        found = "string" if str in kinds else "bool" if bool in kinds else "int64" if kinds == {int} else "float32"
        dtype = self.dtype or declared or found
        if kinds and (dtype == "string") != (found == "string"):
            raise ValueError(f"its values are not {dtype}")
        array = items if dtype == "string" else _numbers(items, dtype, may_round_integers=bool(self.dtype or declared))
        return array if self.shape is None else array.reshape(self.shape)


def _numbers(items: NDArray[Any], dtype: str, may_round_integers: bool) -> NDArray[Any]:
    if dtype == _BF16:
        import_module("ml_dtypes")
    try:
        with np.errstate(all="ignore"):
            array = items.astype(dtype)
    except (OverflowError, TypeError) as error:
        raise ValueError(f"its values do not fit {dtype}: {error}") from None
    is_float = "float" in dtype
    for given, held in zip(items.flat, array.ravel().tolist(), strict=True):
        may_round = is_float and (may_round_integers or isinstance(given, float))
        if (math.isinf(held) and not math.isinf(given)) if may_round else held != given:
            raise ValueError(f"{given} does not fit {dtype}")
    return array


def read_json(text: str | bytes, name: str, default_name: str) -> dict[str, JsonInput]:
    """One tensor, an object of them, or the body of a request to KServe or TensorFlow Serving."""
    match json.loads(text, parse_float=_finite):
        case {"inputs": [{"name": _}, *_] as tensors}:
            return dict(map(_kserve_input, tensors))
        case {"instances": [dict() as first, *_] as rows}:
            if not all(isinstance(row, dict) and row.keys() == first.keys() for row in rows):
                raise ValueError("each instance must have the same keys as the first")
            return {key: JsonInput([row[key] for row in rows]) for key in first}
        case {"instances": values}:
            return {name or default_name: JsonInput(values)}
        case {"inputs": dict() as columns} | (dict() as columns):
            return {key: JsonInput(values) for key, values in columns.items()}
        case values:
            return {name or default_name: JsonInput(values)}


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text} does not fit float64")
    return number


def _kserve_input(tensor: object) -> tuple[str, JsonInput]:
    match tensor:
        case {"name": str(name), "datatype": str(code), "shape": list(shape), "data": data}:
            dtype = _KSERVE_DTYPES.get(code) or re.sub("^fp", "float", code.lower())
            if all(isinstance(dim, int) for dim in shape):
                return name, JsonInput(data, dtype, shape)
    raise ValueError('each of "inputs" needs a name, a datatype, a shape and data')
