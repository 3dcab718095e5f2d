"""The tensors and signatures that a model declares."""

import logging
import operator
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._native.rpc import Health, check_dtype
from .handlers import Handler

Method = Literal["predict", "classify", "regress"]

Shape = Sequence[int | str | None]

Declared = Mapping[str, tuple[DTypeLike | None, Shape | None] | DTypeLike | None] | Iterable[str]

DEFAULT_SIGNATURE = "serving_default"


class Spec(NamedTuple):
    name: str
    dtype: str | None = None
    shape: list[int | None] | None = None
    optional: bool = False
    tensor_name: str | None = None
    """What the model's graph calls it."""
    dim_names: Sequence[str | None] = ()
    """An output dimension that is named like a padded one is cut back to each caller's size."""
    is_text: bool = False
    """Whether an input's strings arrive as `str`."""


class Signature(NamedTuple):
    name: str = DEFAULT_SIGNATURE
    inputs: list[Spec] | None = None
    outputs: list[Spec] | None = None
    enforces_outputs: bool = True
    enforces_shapes: bool = True
    """Without this, the inputs' shapes are reported, and only their names and dtypes are checked."""
    method: Method = "predict"


class Described:
    """A handler that brings its own declarations to `Server.add_model`."""

    signatures: Sequence[Signature] = (Signature(),)
    platform: str = "python"
    is_thread_safe: bool = False
    class_labels: Mapping[str, Sequence[str]] = MappingProxyType({})
    batch_by: Sequence[str] | None = None
    """The default of `add_model`'s option."""
    health: Health | None = None


def describe_handler(handler: Handler, *, strict: bool = True) -> Described:
    """What a handler says of itself: as a `Described`, or by dicts in its attributes `inputs` and `outputs`.

    An object may keep other things under those names, such as buffers. Unless `strict`, they declare nothing.
    """
    if isinstance(handler, Described):
        return handler

    def specs(role: str) -> list[Spec] | None:
        declared = getattr(handler, role, None)
        try:
            return to_specs(role, declared) if isinstance(declared, dict) and (declared or strict) else None
        except ValueError as error:
            if strict:
                raise
            logging.getLogger("tensorwire").warning("the handler's attribute %s is ignored: %a", role, str(error))
            return None

    described = Described()
    described.signatures = [Signature(inputs=specs("inputs"), outputs=specs("outputs"))]
    return described


def redeclared(signatures: Sequence[Signature], inputs: Declared | None, outputs: Declared | None) -> list[Signature]:
    """The signatures, with whichever of `inputs` and `outputs` is given in place of their own."""
    changes: dict[str, Any] = {}
    if inputs is not None:
        changes |= {"inputs": to_specs("inputs", inputs), "enforces_shapes": True}
    if outputs is not None:
        changes |= {"outputs": to_specs("outputs", outputs), "enforces_outputs": True}
    if changes and len(signatures) > 1:
        raise ValueError("the model has several signatures, so inputs and outputs cannot be declared for it")
    return [signature._replace(**changes) for signature in signatures]


def to_specs(role: str, declared: Declared | None) -> list[Spec] | None:
    if declared is None:
        return None
    if isinstance(declared, str | bytes):
        raise TypeError(f"{role} takes a dict or a list of names, not the single name {declared!r}")
    specs = []
    for name, form in (declared if isinstance(declared, Mapping) else dict.fromkeys(declared)).items():
        try:
            if not isinstance(name, str):
                raise TypeError("a name must be a str")
            specs.append(to_spec(name, *(form if isinstance(form, tuple | list) else (form, None))))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{role}[{name!r}] must be a dtype or (dtype, shape), not {form!r}: {error}") from None
    return specs


def to_spec(name: str, dtype: Any, shape: Shape | None, *, optional: bool = False) -> Spec:
    if isinstance(shape, str):
        raise TypeError("a shape is a list of sizes")
    dims = None if shape is None else [_size(dim) for dim in shape]
    names = [dim if isinstance(dim, str) else None for dim in shape or ()]
    if dtype is None:
        return Spec(name, None, dims, optional, dim_names=names)
    dtype = _numpy_dtype(dtype)
    dtype_name = "string" if dtype.kind in "SUT" else check_dtype(dtype)
    return Spec(name, dtype_name, dims, optional, dim_names=names, is_text=dtype.kind in "UT")


def _size(dim: int | str | None) -> int | None:
    if dim is None or isinstance(dim, str) or dim == -1:
        return None
    if dim < 0:
        raise ValueError(f"a size is None, -1, a name, or a number from 0 up, not {dim}")
    return operator.index(dim)


def _numpy_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(object if isinstance(dtype, str) and dtype == "string" else dtype)
    except TypeError:
        import_module("ml_dtypes")  # Teaches numpy the names of its types, but is slow to import.
        return np.dtype(dtype)
