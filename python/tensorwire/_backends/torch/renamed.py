"""A PyTorch file under the names of a Triton config, by the rules of Triton's PyTorch back end."""

import re
from collections.abc import Sequence
from typing import Any

from ..._arrays import as_array
from ..._errors import RpcError, StatusCode
from ..._server.call import Call
from ..._server.declarations import Spec
from ..loaded_model import Arrays
from .file_model import TorchFileModel


class RenamedModel(TorchFileModel):
    def __init__(self, model: Any, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        """`inputs` and `outputs` are the config's. Where it lists none, the file's own stay."""
        (own,) = model.signatures
        self._model, self._outputs = model, outputs
        for role, stated, listed in (("input", own.inputs, inputs), ("output", own.outputs, outputs)):
            if not listed and (stated is None or not all(spec.dtype for spec in stated)):
                raise ValueError(f"the config must list each {role}, since the file does not state them in full")
        taken = _match_inputs(own.inputs, inputs)
        self._parameters = {listed.name: spec.name for listed, spec in zip(inputs, taken, strict=True)}
        given: Sequence[Spec] = [Spec(listed.name) for listed in outputs]
        if own.outputs is not None:
            given = self._match_outputs({spec.name: spec for spec in own.outputs})
        self.platform = model.platform
        self.signatures = [
            own._replace(
                inputs=[*map(_renamed, taken, inputs)] or own.inputs,
                outputs=[*map(_renamed, given, outputs)] or own.outputs,
            )
        ]

    def __call__(self, inputs: Arrays, call: Call | None = None) -> dict[str, Any]:
        outputs: dict[str, Any] = self._model({self._parameters.get(name, name): inputs[name] for name in inputs})
        try:
            return dict(map(_checked, self._outputs, self._match_outputs(outputs))) or outputs
        except ValueError as error:
            raise RpcError(StatusCode.INVALID_ARGUMENT, str(error)) from None

    def _match_outputs(self, own: dict[str, Any]) -> list[Any]:
        """Triton takes no dict from a model, so it has no rule for one."""
        if self._model.returns_dict and all(spec.name in own for spec in self._outputs):
            return [own[spec.name] for spec in self._outputs]
        return _by_index("output", list(own.values()), self._outputs)


def _match_inputs(own: list[Spec] | None, listed: Sequence[Spec]) -> list[Spec]:
    """For each listed input, the model's own. A model that takes a dict has none, and gets the names as its keys."""
    if own is None or not listed:
        return [Spec(spec.name, optional=True) for spec in listed]
    by_name = {spec.name: spec for spec in own}
    is_named = all(spec.name in by_name for spec in listed)
    taken = [by_name[spec.name] for spec in listed] if is_named else _by_index("input", own, listed)
    names = [spec.name for spec in taken]
    for spec in own:
        if (count := names.count(spec.name)) > 1 or not (count or spec.optional):
            raise ValueError(f"the config lists {count} inputs for the parameter {spec.name!r} of forward")
    return taken


def _by_index(role: str, own: list[Any], listed: Sequence[Spec]) -> list[Any]:
    """If all names are like NAME__0, those numbers are the places. If not, the order in the config is."""
    suffixes = [spec.name.partition("__")[2] for spec in listed]
    is_numbered = all(re.fullmatch("[0-9]+", suffix) for suffix in suffixes)
    places = list(map(int, suffixes) if is_numbered else range(len(listed)))
    for spec, place in zip(listed, places, strict=True):
        if place >= len(own):
            raise ValueError(f"the config's {role} {spec.name!r} has the index {place}, but the model has {len(own)}")
    return [own[place] for place in places]


def _renamed(own: Spec, listed: Spec) -> Spec:
    """A dtype without a shape is only that of a trace's example, so the config's wins."""
    dtype = (listed.dtype or own.dtype) if own.shape is None else own.dtype
    return own._replace(name=listed.name, dtype=dtype, optional=own.optional and listed.optional)


def _checked(listed: Spec, value: Any) -> tuple[str, Any]:
    array = as_array(value)
    found = "string" if array.dtype == object else array.dtype.name
    if array.size and listed.dtype not in (None, found):
        raise ValueError(f"the config has the output {listed.name!r} as {listed.dtype}, but the model gave {found}")
    return listed.name, value
