"""A .pt2 file from `torch.export.save`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..._arrays import as_array
from ..._errors import RpcError, StatusCode
from ..._server.call import Call
from ..._server.declarations import Signature, Spec, to_spec
from ..._torch import dtype_name, is_tensor
from ..backend import RuntimeOptions
from ..loaded_model import Arrays
from .file_model import TorchFileModel
from .pt2 import load_program
from .results import output_name
from .runtime import as_arrays, file_runtime, torch

# torch traces as if no size were 0 or 1, but lets a program take them all the same.
_ASSUMED_MIN_SIZE = 2


class ExportedModel(TorchFileModel):
    platform = "pytorch_export"

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self._runtime = file_runtime(options)
        try:
            program, paths = load_program(path, self._runtime.device)
            self._module = program.module()
        except Exception as error:
            raise ValueError(f"cannot load {path}: {error}") from error
        self._tree = program.call_spec.in_spec
        taken, given = _examples(program, "input"), _examples(program, "output")
        names = _input_names(program, len(taken))
        # What was no tensor at the export is a constant, unless it was marked as dynamic.
        self._examples = dict(zip(names, taken, strict=True))
        self._outputs = [output_name(path) for path in paths]
        self.returns_dict = bool(paths and paths[0]) and isinstance(paths[0][0], str)
        inputs = [_spec(name, value) for name, value in self._examples.items() if _is_variable(value)]
        outputs = [_spec(name, value) for name, value in zip(self._outputs, given, strict=True) if value is not None]
        self._ranges = list(_ranges(inputs, program.range_constraints))
        max_rows = min((high for _, axis, _, high in self._ranges if not axis and high is not None), default=None)
        self.signatures = [Signature(inputs=inputs, outputs=outputs, enforces_outputs=False, max_rows=max_rows)]

    def __call__(self, inputs: Arrays, call: Call | None = None) -> dict[str, Any]:
        arrays = {name: as_array(value) for name, value in inputs.items()}
        for name, axis, low, high in self._ranges:
            size = arrays[name].shape[axis]
            if size < low or (high is not None and size > high):
                bound = f"at least {low}" if size < low else f"at most {high}"
                message = f"input {name!r}: dimension {axis} is {size}, but the model was exported for {bound}"
                raise RpcError(StatusCode.INVALID_ARGUMENT, message)
        arguments, keywords = self._tree.unflatten([self._argument(name, arrays) for name in self._examples])
        values = self._runtime.run_file(self._module, *arguments, **keywords)
        return as_arrays({name: value for name, value in zip(self._outputs, values, strict=True) if value is not None})

    def _argument(self, name: str, arrays: Arrays) -> Any:
        if is_tensor(example := self._examples[name]):
            return self._runtime.tensor(name, arrays[name])
        return arrays[name].item() if _is_variable(example) else example


def _is_variable(example: Any) -> bool:
    return is_tensor(example) or isinstance(example, torch.SymInt)


def _examples(program: Any, role: str) -> list[Any]:
    """For each of the user's inputs or outputs: a fake tensor, a symbol or a constant."""
    nodes = {node.name: node for node in program.graph.nodes}
    specs = getattr(program.graph_signature, f"{role}_specs")
    arguments = [spec.arg for spec in specs if spec.kind.name == f"USER_{role.upper()}"]
    return [each.value if hasattr(each, "value") else nodes[each.name].meta["val"] for each in arguments]


def _input_names(program: Any, count: int) -> list[str]:
    """An input is named after its parameter, or its key if it is in a dict. torch's own names are in lower case."""
    arguments, keywords = program.call_spec.in_spec.unflatten(range(count))
    parameters = program.module_call_graph[0].signature.forward_arg_names or ()
    named = dict(zip(parameters, arguments, strict=False)) | keywords
    names: dict[int, str] = {}
    for parameter, value in named.items():
        members = value.items() if isinstance(value, Mapping) else [(parameter, value)]
        names |= {index: key for key, index in members if isinstance(index, int) and isinstance(key, str)}
    own = [spec.arg.name for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    chosen = [names.get(index, name) for index, name in enumerate(own)]
    return chosen if len(set(chosen)) == count else own


def _spec(name: str, example: Any) -> Spec:
    if is_tensor(example):
        sizes = [size if isinstance(size, int) else str(size) for size in example.shape]
        return to_spec(name, dtype_name(example), [int(size) if str(size).isdecimal() else size for size in sizes])
    kinds = {"bool": bool | torch.SymBool, "int64": int | torch.SymInt, "float64": float | torch.SymFloat}
    return to_spec(name, next((dtype for dtype, kind in kinds.items() if isinstance(example, kind)), str), [])


def _ranges(inputs: list[Spec], constraints: Mapping[Any, Any]) -> Iterator[tuple[str, int, int, int | None]]:
    """The input, the axis, and the least and greatest size of each dynamic dimension."""
    by_name = {str(symbol): bounds for symbol, bounds in constraints.items()}
    for spec in inputs:
        for axis, name in enumerate(spec.dim_names):
            if (bounds := by_name.get(name or "")) is not None:
                low = int(bounds.lower) if bounds.lower > _ASSUMED_MIN_SIZE else 0
                yield spec.name, axis, low, int(bounds.upper) if bounds.upper.is_Integer else None
