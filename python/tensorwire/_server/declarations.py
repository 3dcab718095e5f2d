"""The tensors and signatures that a model declares."""

import logging
import operator
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._native.rpc import Health, as_declared, check_dtype
from .handlers import Handler

Method = Literal["predict", "classify", "regress"]

Shape = Sequence[int | str | None]

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class TensorSpec:
    """Declares an input or an output, as `(dtype, shape)` does, and says more of it.

    An input that a call leaves out has its `default` in each row. One that is `optional` is absent then.
    `description` is for the people who call the model. `labels` name the classes that an output has scores for.
    """

    __module__ = "tensorwire"

    dtype: DTypeLike | None = None
    shape: Shape | None = None
    _: KW_ONLY
    default: Any = None
    optional: bool = False
    description: str = ""
    labels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        named_spec("", self)


Declared = Mapping[str, TensorSpec | tuple[DTypeLike | None, Shape | None] | DTypeLike | None] | Iterable[str]


class Default(NamedTuple):
    """An input's default, in a form that can be compared and that nobody can change."""

    shape: tuple[int, ...]
    elements: tuple[bytes, ...]
    """Each string, or all numbers as one."""
    text: str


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
    description: str = ""
    default: Default | None = None
    labels: Sequence[str] = ()
    reshape: list[int | None] | None = None
    """The shape that the handler has, if callers see another."""


class Signature(NamedTuple):
    name: str = DEFAULT_SIGNATURE
    inputs: list[Spec] | None = None
    outputs: list[Spec] | None = None
    enforces_outputs: bool = True
    enforces_shapes: bool = True
    """Without this, the inputs' shapes are reported, and only their names and dtypes are checked."""
    method: Method = "predict"
    max_rows: int | None = None
    """The most rows that the model takes at once, if its file says so."""


class Recipe(NamedTuple):
    """Stands for a handler that each worker process loads for itself."""

    load: Callable[[], Handler]
    files: Callable[[], Iterable[Path]] = tuple
    """What `load` reads, as far as that is known."""


class Described:
    """A handler that brings its own declarations to `Server.add_model`."""

    signatures: Sequence[Signature] = (Signature(),)
    platform: str = "python"
    is_thread_safe: bool = False
    class_labels: Mapping[str, Sequence[str]] = MappingProxyType({})
    batch_by: Sequence[str] | None = None
    """The default of `add_model`'s option."""
    health: Health | None = None
    recipe: Callable[[int], Recipe] | None = None
    """For that many worker processes, if the handler is not to be pickled."""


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
            if isinstance(form, TensorSpec):
                specs.append(named_spec(name, form))
            else:
                specs.append(to_spec(name, *(form if isinstance(form, tuple | list) else (form, None))))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{role}[{name!r}] must be a dtype or (dtype, shape), not {form!r}: {error}") from None
    for spec in specs:
        _check_role(role, spec, specs)
    return specs


def _check_role(role: str, spec: Spec, specs: Sequence[Spec]) -> None:
    subject = f"{role}[{spec.name!r}]"
    if role == "inputs" and spec.labels:
        raise ValueError(f"{subject} has labels, which only an output can have")
    if not spec.default:
        return
    if role == "outputs":
        raise ValueError(f"{subject} has a default, which only an input can have")
    given = {name for other in specs if not other.optional for name in other.dim_names} - {None}
    shape = spec.shape or []
    for axis in range(1, len(shape) - len(spec.default.shape)):
        if shape[axis] is None and spec.dim_names[axis] not in given:
            raise ValueError(
                f"the default of {subject} leaves the size of dimension {axis} open: give a whole row as the "
                "default, or name the dimension like one of a required input"
            )


def named_spec(name: str, declared: TensorSpec) -> Spec:
    if not isinstance(declared.description, str):
        raise TypeError(f"description must be a str, not {declared.description!r}")
    if not isinstance(declared.optional, bool):
        raise TypeError(f"optional must be True or False, not {declared.optional!r}")
    spec = to_spec(name, declared.dtype, declared.shape, optional=declared.optional or declared.default is not None)
    return spec._replace(
        description=declared.description,
        default=None if declared.default is None else _default(spec, declared.default),
        labels=() if declared.labels is None else _labels(spec, declared.labels),
    )


def _default(spec: Spec, value: Any) -> Default:
    text = reprlib.repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
    if spec.dtype is None:
        raise ValueError(f"the default {text} needs a dtype")
    try:
        array = as_declared(value, spec.dtype)
        if spec.is_text:
            for string in array.flat:
                string.decode()
    except ValueError as error:
        raise ValueError(f"the default cannot be {text}: {error}") from None
    if spec.shape is not None:
        row = spec.shape[1:] if spec.shape[:1] == [None] else spec.shape
        sizes = zip(reversed(row), reversed(array.shape), strict=False)
        if array.ndim > len(row) or any(wanted not in (None, size) for wanted, size in sizes):
            raise ValueError(
                f"the default {text} does not fit the shape {spec.shape}: give one value, or an array of shape {row}"
            )
    return Default(array.shape, tuple(array.flat) if spec.dtype == "string" else (array.tobytes(),), text)


def _labels(spec: Spec, labels: Sequence[str]) -> tuple[str, ...]:
    # A set has no order, and a dict may go either way between ids and names.
    is_ordered = isinstance(labels, Collection) and not isinstance(labels, str | Mapping | Set)
    if not is_ordered or not all(isinstance(label, str) for label in labels):
        raise TypeError(f"labels must be a list of str, in the order of the classes, not {reprlib.repr(labels)}")
    # The classes are the last dimension, unless only ones follow it, as in [None, 1000, 1, 1].
    sizes = [size for size in spec.shape or () if size != 1]
    classes = 1 if spec.shape and spec.shape[-1] == 1 and sizes in ([], [None]) else sizes[-1] if sizes else None
    if classes not in (None, len(labels)):
        raise ValueError(f"the shape {spec.shape} needs a label for each class, so {classes}, not {len(labels)}")
    return tuple(map(str, labels))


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
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        return np.dtype(object if isinstance(dtype, str) and dtype == "string" else dtype)
    except TypeError:
        import_module("ml_dtypes")  # Teaches numpy the names of its types, but is slow to import.
        return np.dtype(dtype)
