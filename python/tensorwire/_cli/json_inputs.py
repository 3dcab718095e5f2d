"""The inputs of `tensorwire predict` that come as JSON, which has no dtypes."""

import base64
import json
import math
import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._client.base import PredictOptions

UNNAMED = ""
"""The key of a tensor that is for the model's only input."""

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
        kinds = {str if type(item) is bytes else type(item) for item in items.flat}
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


def read_json(text: str | bytes, name: str) -> tuple[dict[str, JsonInput], PredictOptions]:
    """One tensor, which gets `name`; an object of them; or the body of a request, with its options."""
    match body := json.loads(text, parse_float=_finite, object_hook=_unwrapped):
        case {"inputs": [{"name": _}, *_] as tensors}:
            _refuse_others(body, "inputs", "id", "parameters", "outputs")
            return dict(map(_kserve_input, tensors)), _kserve_options(body)
        case {"instances": _} | {"inputs": dict()} | {"inputs": _, "signature_name": str()}:
            _refuse_others(body, "instances" if "instances" in body else "inputs", "signature_name")
            if not isinstance(signature := body.get("signature_name") or "", str):
                raise ValueError('"signature_name" must be a string')
            return _tfserving_inputs(body), {"signature": signature}
        case {"inputs": _} if len(body) == 1:
            return _tfserving_inputs(body), {}
        case dict():
            return {key: JsonInput(values) for key, values in body.items()}, {}
        case _:
            return {name: JsonInput(body)}, {}


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text} does not fit float64")
    return number


def _unwrapped(members: dict[str, Any]) -> object:
    """TensorFlow Serving writes bytes as `{"b64": ...}`."""
    is_wrapped = len(members) == 1 and isinstance(members.get("b64"), str)
    return base64.b64decode(members["b64"], validate=True) if is_wrapped else members


def _refuse_others(members: dict[str, Any], *known: str) -> None:
    if others := [key for key, value in members.items() if key not in known and value not in (None, {})]:
        raise ValueError(f"the command cannot send {others[0]!r} beside {known[0]!r}")


def _tfserving_inputs(body: dict[str, Any]) -> dict[str, JsonInput]:
    match body:
        case {"instances": [dict() as first, *_] as rows}:
            if not all(isinstance(row, dict) and row.keys() == first.keys() for row in rows):
                raise ValueError("each instance must have the same keys as the first")
            return {key: JsonInput([row[key] for row in rows]) for key in first}
        case {"inputs": dict() as columns}:
            return {key: JsonInput(values) for key, values in columns.items()}
        case _:
            return {UNNAMED: JsonInput(body.get("instances", body.get("inputs")))}


def _kserve_options(body: dict[str, Any]) -> PredictOptions:
    match body.get("id") or "", body.get("parameters") or {}, body.get("outputs") or []:
        case str(name), dict(parameters), list(outputs) if all(
            isinstance(value, str | int | float | None) for value in parameters.values()
        ):
            return {"id": name, "parameters": parameters, "outputs": list(map(_kserve_output, outputs)) or None}
    raise ValueError('"id" must be a string, "parameters" an object of plain values, and "outputs" a list')


def _kserve_input(tensor: Any) -> tuple[str, JsonInput]:
    match tensor:
        case {"name": str(name), "datatype": str(code), "shape": list(shape), "data": data}:
            _refuse_others(tensor, "data", "name", "datatype", "shape")
            dtype = _KSERVE_DTYPES.get(code) or re.sub("^fp", "float", code.lower())
            if all(isinstance(dim, int) for dim in shape):
                return name, JsonInput(data, dtype, shape)
    raise ValueError('each of "inputs" needs a name, a datatype, a shape and data')


def _kserve_output(output: Any) -> str:
    match output:
        case {"name": str(name), "parameters": {"binary_data": _, **others}} if not others:
            return name
        case {"name": str(name)}:
            _refuse_others(output, "name")
            return name
    raise ValueError('each of "outputs" needs a name')
