"""A model as the server is told of it: a handler, what it declares, and how it is run."""

import inspect
import logging
import operator
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._native.rpc import Health, check_dtype, usable_cores
from .._rpc import checks
from .batching import BatchRule, batch_rule, check_padding, check_rows
from .padding import Scalar, padding_bytes

Outputs = Mapping[str, Any]
Handler = Callable[..., Outputs | Awaitable[Outputs] | Iterator[Outputs] | AsyncIterator[Outputs]]
Method = Literal["predict", "classify", "regress"]
Shape = Sequence[int | str | None]
Declared = Mapping[str, tuple[DTypeLike | None, Shape | None] | DTypeLike | None] | Iterable[str]

DEFAULT_SIGNATURE = "serving_default"

_ASYNC_CALLS_AT_ONCE = 256
_MAX_DEFAULT_WORKERS = 4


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


@dataclass(kw_only=True)
class Model:
    name: str
    handler: Handler
    version: int = 1
    labels: Sequence[str] = ()
    is_default: bool = False
    platform: str = "python"
    signatures: Sequence[Signature] = (Signature(),)
    workers: int | None = None
    max_batch_size: int | None = None
    declared_batch_size: int = 0
    """What Triton's clients are told of a model that takes rows, but whose calls are not joined."""
    max_batch_delay: float = 0.0
    pad: Mapping[str, Scalar] = field(default_factory=dict)
    batch_by: Iterable[str] | None = None
    health: Health | None = None
    class_labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each output, the names of its classes."""
    wants_call: bool = field(init=False)
    run: Callable[..., Any] = field(init=False)
    """The handler, with positional arguments."""
    batch_rule: BatchRule | None = field(init=False, default=None)
    is_async: bool = field(init=False)
    is_streaming: bool = field(init=False)
    padding: dict[str, dict[str, bytes]] = field(init=False)

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text for text in (self.name, *self.labels)):
            raise ValueError(f"a model's name and labels must be text, and not empty: {self.name!r}, {self.labels!r}")
        self.version = checks.natural("version", self.version)
        self.wants_call = wants_call(self.handler)
        self.run = with_call(self.handler) if self.wants_call else self.handler
        self.is_async = is_async(self.handler)
        self.is_streaming = is_streaming(self.handler)
        self.padding = {name: padding_bytes(name, value) for name, value in self.pad.items()}
        self.class_labels = {output: list(labels) for output, labels in self.class_labels.items()}
        self.max_batch_delay = checks.seconds("max_batch_delay", self.max_batch_delay)
        if self.workers is not None:
            checks.positive("workers", self.workers)
        if self.max_batch_size is not None:
            checks.positive("max_batch_size", self.max_batch_size)
            if self.is_streaming:
                raise ValueError("a handler that yields cannot be batched")
            self.batch_rule = batch_rule(self.batch_by, self.wants_call)
            self._check_padding()
            for signature in self.signatures:
                check_rows(signature, self.max_batch_size)
                if self.pad:
                    check_padding(signature, self.pad)
        elif self.max_batch_delay or self.pad:
            raise ValueError(f"{'pad' if self.pad else 'max_batch_delay'} needs max_batch_size")

    @property
    def subject(self) -> str:
        """What the log calls it."""
        return f"model {self.name!a}"

    def _check_padding(self) -> None:
        for name, by_dtype in self.padding.items():
            specs = [spec for signature in self.signatures for spec in signature.inputs or () if spec.name == name]
            if not specs and all(signature.inputs is not None for signature in self.signatures):
                raise ValueError(f"pad names {name!r}, which is not an input of the model")
            if misfits := [spec.dtype for spec in specs if spec.dtype and spec.dtype not in by_dtype]:
                raise ValueError(f"pad[{name!r}] is {self.pad[name]!r}, which is not a {misfits[0]}")

    @property
    def concurrency(self) -> int:
        """How many batches or streams run at once."""
        if self.workers:
            return self.workers
        # Batches only form while calls have to wait.
        return _ASYNC_CALLS_AT_ONCE if self.is_async and not self.max_batch_size else 1


def wants_call(function: Callable[..., object]) -> bool:
    """Whether a function needs a second argument, or has a later one that is named `call` or annotated `Call`."""
    if not callable(function):
        raise TypeError(f"a handler must be callable, not {type(function).__name__}")
    try:
        signature = inspect.signature(function)
    except ValueError:
        return False
    if not (_takes(signature, 1) or _takes(signature, 2) or _call_keyword(signature)):
        raise TypeError(f"a handler takes (inputs) or (inputs, call), not {signature}")
    return not _takes(signature, 1) or any(map(_is_call, list(signature.parameters.values())[1:]))


def with_call(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """A function that `wants_call`, as one of two positional arguments."""
    keyword = _call_keyword(inspect.signature(function))
    return (lambda inputs, call: function(inputs, **{keyword: call})) if keyword else function


def _is_call(parameter: inspect.Parameter) -> bool:
    # The annotation may be text, a union or `Annotated`, and its names may exist only for a type checker.
    words = set(re.findall(r"\w+", str(parameter.annotation)))
    return parameter.name == "call" or ("Call" in words and "Callable" not in words)


def _call_keyword(signature: inspect.Signature) -> str | None:
    """The name by which the call is passed, if it cannot be the second positional argument."""
    for index, parameter in enumerate(signature.parameters.values()):
        if index and _is_call(parameter):
            is_second = index == 1 and parameter.kind != parameter.KEYWORD_ONLY
            return parameter.name if not is_second and _takes(signature, 1, parameter.name) else None
    return None


def _takes(signature: inspect.Signature, count: int, *keywords: str) -> bool:
    try:
        signature.bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def is_async(function: Callable[..., object]) -> bool:
    return _is(function, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


def is_streaming(function: Callable[..., object]) -> bool:
    return _is(function, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def _is(function: Callable[..., object], *kinds: Callable[[object], bool]) -> bool:
    return any(kind(function) or kind(type(function).__call__) for kind in kinds)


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


def default_workers(described: Described, max_batch_size: int | None) -> int | None:
    """A runtime that is thread-safe takes a few calls at once, unless they are to wait and form batches."""
    return min(usable_cores(), _MAX_DEFAULT_WORKERS) if described.is_thread_safe and not max_batch_size else None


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


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        return np.dtype(object if isinstance(dtype, str) and dtype == "string" else dtype)
    except TypeError:
        import_module("ml_dtypes")  # Teaches numpy the names of its types, but is slow to import.
        return np.dtype(dtype)
