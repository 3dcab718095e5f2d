"""Requests that differ from each other, and the answer that each gets alone.

Copies of one request would not do: a model that mixes the rows of a batch gives them the right answers.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..load import Result
from ..requests import Arrays, Prepared

_VARIANTS = 8
_ATTEMPTS_FOR_ONE_INPUT = 3
# Of an output's largest value. Another batch size or thread count adds floats in another order.
_TOLERANCE = 1e-4
_TOLERANCE_OF_HALF_FLOATS = 1e-2
# A value that is this many times the others, such as a price, does not loosen their check any further.
_MAX_SPREAD = 100


class Probes:
    """The given requests, and those of their variants that the model accepts. `ask` makes one call."""

    def __init__(self, given: Sequence[Prepared], padded: Collection[str], ask: Callable[[Prepared], Result]) -> None:
        self.requests: list[Prepared] = []
        self._answers: list[list[Arrays]] = []
        self._ask, self._padded, self._random = ask, padded, np.random.default_rng(0)
        for request in given:
            if failure := self._add(request):
                raise ValueError(f"the request fails: {failure}")
        self.unrepeatable = self.difference(ask(given[0]))
        """How the answer to the first request changed when it was asked again, if it did."""
        for index in range(_VARIANTS):
            self._add_variant(request := given[index % len(given)], request.inputs)
        # The model may have refused those for the sake of another input.
        for name in list(given[0].inputs) * _ATTEMPTS_FOR_ONE_INPUT:
            if name in self._constant_inputs():
                self._add_variant(given[0], [name])
        constant, inputs = self._constant_inputs(), given[0].inputs
        strings = [name for name in constant if inputs[name].dtype == object and len(given) == 1]
        self.unvaried = constant if len(constant) == len(inputs) else strings
        """The inputs of which it would take another example to show that rows are kept apart."""

    def difference(self, result: Result) -> str:
        """How the first wrong answer of a load differs from the one that its request got alone."""
        differences = (_difference(self._answers[index], replies) for index, replies in result.answers)
        return next(filter(None, differences), "")

    @property
    def have_one_answer(self) -> bool:
        return not any(_difference(self._answers[0], other) for other in self._answers[1:])

    def _add(self, request: Prepared) -> str:
        result = self._ask(request)
        if result.answers:
            self.requests.append(request)
            self._answers.append(result.answers[0][1])
        return result.first_failure

    def _add_variant(self, request: Prepared, names: Collection[str]) -> None:
        # All padded inputs lose the same part, since a mask is as long as its tokens.
        kept, inputs = self._random.uniform(0.3, 1), dict(request.inputs)
        for name, array in request.inputs.items():
            if name in names and array.size:
                array = np.asarray(_varied(array, self._random, may_be_mask=len(inputs) > 1))
            is_cut = name in self._padded and array.ndim > 1
            inputs[name] = array[:, : max(1, round(kept * array.shape[1]))] if is_cut else array
        self._add(request._replace(inputs=inputs))

    def _constant_inputs(self) -> list[str]:
        def is_constant(name: str, first: NDArray[Any]) -> bool:
            return all(_is_close(first, request.inputs.get(name, first)) for request in self.requests)

        return [name for name, first in self.requests[0].inputs.items() if is_constant(name, first)]


def _varied(array: NDArray[Any], random: np.random.Generator, *, may_be_mask: bool) -> Any:
    """Other values, about within the range from zero to those that are there, since an id must stay valid."""
    if array.dtype.kind in "OSUT":
        return np.array([_varied_text(string, random) for string in array.flat], object).reshape(array.shape)
    if array.dtype.kind == "b":
        return random.random(array.shape) < 0.5
    if array.dtype.kind in "iu":
        low, high = min(0, int(array.min())), max(1 if may_be_mask else 9, int(array.max()))
        return random.integers(low, high, array.shape, array.dtype.newbyteorder("="), endpoint=True)
    values = _wide(array)
    finite = values.real[np.isfinite(values)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    noise = random.uniform(low, high if high > low else 1, array.shape)
    # Each has a scale of its own, for a model that divides by the largest value of its batch.
    weight, scale = random.random(), random.uniform(0.25, 1)
    return np.asarray(scale * (weight * values + (1 - weight) * noise)).astype(array.dtype)


def _varied_text(string: bytes | str, random: np.random.Generator) -> bytes | str:
    """Some of its words, or of its letters. Other bytes stay, since a changed file would be a damaged one."""
    try:
        text = string.decode() if isinstance(string, bytes) else string
    except UnicodeDecodeError:
        return string
    words = text.split()
    if len(words) == 1 and random.random() < 0.5:  # Or a model that pads to the longest text would never pad.
        return " ".join(words * random.integers(2, 5))
    separator, parts = (" ", words) if len(words) > 1 else ("", list(text + "ab"))
    return separator.join(parts[index] for index in random.permutation(len(parts))[: random.integers(len(parts)) + 1])


def _difference(expected: Sequence[Arrays], found: Sequence[Arrays]) -> str:
    if [*map(set, expected)] != [*map(set, found)]:
        return "the outputs differ"
    pairs = zip(expected, found, strict=True)
    names = (name for own, other in pairs for name in own if not _is_close(own[name], other[name]))
    return next((f"output {name!r} differs" for name in names), "")


def _is_close(expected: NDArray[Any], found: NDArray[Any]) -> bool:
    if (expected.dtype, expected.shape) != (found.dtype, found.shape):
        return False
    if "float" not in expected.dtype.name and expected.dtype.kind != "c":
        return np.array_equal(expected, found)
    tolerance = _TOLERANCE if expected.itemsize > 2 else _TOLERANCE_OF_HALF_FLOATS
    expected, found = _wide(expected), _wide(found)
    sizes = np.where(np.isfinite(expected), np.abs(expected), 0)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    scale = np.minimum(sizes.max(initial=0), _MAX_SPREAD * np.maximum(sizes, typical))
    return bool(np.isclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True).all())


def _wide(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(complex if array.dtype.kind == "c" else float)
