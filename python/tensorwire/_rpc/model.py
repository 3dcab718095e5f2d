"""A model as the server is told of it: a handler, what it declares, and how it is run."""

import inspect
import operator
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._native.rpc import check_dtype
from . import checks

Outputs = Mapping[str, Any]
Handler = Callable[..., Outputs | Awaitable[Outputs] | Iterator[Outputs] | AsyncIterator[Outputs]]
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


@dataclass(kw_only=True)
class Model:
    name: str
    handler: Handler
    version: int = 1
    labels: Sequence[str] = ()
    role: Literal["named", "default", "loader", "uploaded"] = "named"
    platform: str = "python"
    signatures: Sequence[Signature] = (Signature(),)
    workers: int | None = None
    max_batch_size: int | None = None
    max_batch_delay: float = 0.0
    pad: Mapping[str, bool | int | float | str | bytes] = field(default_factory=dict)
    stuck_timeout: float | None = None
    """In place of the server's."""
    class_labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each output, the names of its classes."""
    wants_call: bool = field(init=False)

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text for text in (self.name, *self.labels)):
            raise ValueError(f"a model's name and labels must be text, and not empty: {self.name!r}, {self.labels!r}")
        self.version = checks.natural("version", self.version)
        self.wants_call = wants_call(self.handler)
        self.max_batch_delay = checks.seconds("max_batch_delay", self.max_batch_delay)
        if self.workers is not None:
            checks.positive("workers", self.workers)
        if self.max_batch_size is not None:
            checks.positive("max_batch_size", self.max_batch_size)
        elif self.max_batch_delay:
            raise ValueError("max_batch_delay needs max_batch_size")


def wants_call(function: Callable[..., object]) -> bool:
    """Whether a function needs a second argument."""
    if not callable(function):
        raise TypeError(f"a handler must be callable, not {type(function).__name__}")
    try:
        signature = inspect.signature(function)
    except ValueError:
        return False
    for arguments in ([None], [None, None]):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return len(arguments) == 2
    raise TypeError(f"a handler takes (inputs) or (inputs, call), not {signature}")


def is_async(function: Callable[..., object]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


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
    return Spec(name, None if dtype is None else _dtype_name(dtype), dims, optional, dim_names=names)


def _size(dim: int | str | None) -> int | None:
    if dim is None or isinstance(dim, str) or dim == -1:
        return None
    if dim < 0:
        raise ValueError(f"a size is None, -1, a name, or a number from 0 up, not {dim}")
    return operator.index(dim)


def _dtype_name(dtype: Any) -> str:
    try:
        resolved = np.dtype(object if isinstance(dtype, str) and dtype == "string" else dtype)
    except TypeError:
        import_module("ml_dtypes")  # Teaches numpy the names of its types, but is slow to import.
        resolved = np.dtype(dtype)
    return "string" if resolved.kind in "SUT" else check_dtype(resolved)
