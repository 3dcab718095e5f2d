"""torch tensors to and from numpy. Only `to_torch` imports torch: whoever has a tensor has imported it already."""

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import EncodeError

# torch and ml_dtypes have the same names and bits for these, but torch cannot convert them. They cross as integers.
_STAND_INS = {"bfloat16": "int16"} | {
    f"float8_{kind}": "uint8" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
}


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def tensor_as_array(tensor: Any) -> NDArray[Any]:
    """A view of a CPU tensor, or a copy of one that is on a device or has a pending conjugation or negation."""
    torch, name = sys.modules["torch"], dtype_name(tensor)
    try:
        if name not in _STAND_INS:
            array = tensor.numpy(force=True)
        elif (dtype := getattr(import_module("ml_dtypes"), name, None)) is None:
            raise EncodeError(f"{name} needs a newer ml_dtypes")
        else:
            array = tensor.detach().cpu().resolve_neg().view(getattr(torch, _STAND_INS[name])).numpy().view(dtype)
    except (RuntimeError, TypeError) as error:
        if reason := _obstacle(tensor, error):
            raise EncodeError(reason) from None
        raise
    return np.asarray(array)


def _obstacle(tensor: Any, error: Exception) -> str | None:
    """Why a tensor is no array, or None if the failure is its device's."""
    if tensor.is_meta:
        return "the tensor is on the meta device, so it has no values"
    if tensor.is_nested:
        return "no format can carry a nested tensor; use its to_padded_tensor() method"
    if tensor.layout != sys.modules["torch"].strided:
        return f"no format can carry a tensor with the layout {tensor.layout}; use its to_dense() method"
    if tensor.is_quantized:
        return "no format can carry the scale of a quantized tensor; use its dequantize() or int_repr() method"
    if isinstance(error, TypeError):
        return f"no format can carry dtype {tensor.dtype}"
    return f"the {type(tensor).__name__} has no array form: {error}" if tensor.is_cpu else None


def to_torch(arrays: Any) -> Any:
    """Return an array as a torch tensor, or a dict of arrays as a dict of tensors.

    A tensor shares its array's memory, if that is writable and aligned, as a handler's inputs and a client's outputs
    are. Otherwise it is a copy. torch has no strings, so in a dict they stay as they are.
    """
    from ._arrays import as_array

    if not isinstance(arrays, Mapping):
        return arrays if is_tensor(arrays) else array_as_tensor(as_array(arrays))
    tensors = dict(arrays)
    for name, value in tensors.items():
        if not is_tensor(value) and (array := as_array(value)).dtype != object:
            try:
                tensors[name] = array_as_tensor(array)
            except TypeError as error:
                raise TypeError(f"{name!r}: {error}") from None
    return tensors


def array_as_tensor(array: NDArray[Any]) -> Any:
    torch = sys.modules.get("torch") or import_module("torch")
    steps_forward = all(stride >= 0 and not stride % array.itemsize for stride in array.strides)
    if not (array.flags.writeable and array.flags.aligned and array.dtype.isnative and steps_forward):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    try:
        return torch.from_numpy(array)
    except TypeError:
        name = "string" if array.dtype == object else array.dtype.name
        if name not in _STAND_INS or not hasattr(torch, name):
            raise TypeError(f"torch has no tensors of dtype {name}") from None
        return torch.from_numpy(array.view(_STAND_INS[name])).view(getattr(torch, name))


to_torch.__module__ = "tensorwire"
