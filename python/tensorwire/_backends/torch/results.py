"""What `forward` returns, as outputs with names."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._torch import is_tensor
from .typos import check_spelling

_PLAIN = (bool, int, float, str, bytes, np.ndarray, np.generic)


def output_name(path: Sequence[object]) -> str:
    """From the keys and indices that lead to a value: `output`, `output_1`, `logits` or `hidden_states_0`."""
    return "_".join(map(str, path if path and isinstance(path[0], str) else ["output", *path]))


def flatten(result: Any) -> dict[str, Any]:
    """The tensors, numbers and strings in a result. Anything else is left out, such as None or a cache."""
    outputs = {}
    for path, value in _leaves(result, ()):
        if (name := output_name(path)) in outputs:
            raise ValueError(f"the module returned two values that would both be named {name!r}")
        outputs[name] = value
    if not outputs:
        raise TypeError(f"the module returned a {type(result).__name__}, which holds no tensor")
    return outputs


def _leaves(value: Any, path: tuple[object, ...]) -> Iterator[tuple[tuple[object, ...], Any]]:
    members: Any = ()
    if is_tensor(value) or _is_plain(value):
        yield path, value
    elif isinstance(value, Mapping):
        members = value.items()
    elif _is_detections(value) and not any(isinstance(key, str) for key in path):
        members, path = [(key, _stacked(key, [found[key] for found in value])) for key in value[0]], ()
    elif isinstance(value, list | tuple):
        members = zip(getattr(value, "__match_args__", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        members = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    for key, member in members:
        yield from _leaves(member, (*path, key))


def _is_detections(value: Any) -> bool:
    """torchvision's dict for each image. As outputs of their own, a batch would cut each among its callers."""
    return isinstance(value, list) and all(
        isinstance(found, dict)
        and "boxes" in found
        and found.keys() == value[0].keys()
        and all(map(is_tensor, found.values()))
        for found in value
    )


def _stacked(key: object, rows: list[Any]) -> Any:
    from .runtime import torch

    if len(shapes := {tuple(row.shape) for row in rows}) > 1:
        raise ValueError(
            f"the module returned a dict for each image, and {key!r} has the shapes {sorted(shapes)}, which make no "
            "one tensor; pad them, or send one image in each call"
        )
    return torch.stack(rows)


def _is_plain(value: Any) -> bool:
    """A list of numbers or strings is one output, while a list of tensors is several."""
    return (not value or _is_plain(value[0])) if isinstance(value, list) else isinstance(value, _PLAIN)


def as_declared(outputs: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """A declared name takes the value of that name. The others take the rest in order, if as many are left."""
    unmatched = [name for name in names if name not in outputs]
    remaining = [name for name in outputs if name not in names]
    if unmatched and len(unmatched) != len(remaining):
        raise ValueError(
            f"the module returned {list(outputs)}, but the declared outputs are {list(names)}; "
            "declare the module's own names, or one name for each value"
        )
    renamed = dict(zip(unmatched, remaining, strict=False))
    for name, own in renamed.items():
        check_spelling("output", name, own, tuple(remaining))
    return {name: outputs[renamed.get(name, name)] for name in names}
