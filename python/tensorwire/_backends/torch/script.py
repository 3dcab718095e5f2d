"""A TorchScript file. torch reads its records with a loader of its own, which knows no Python objects."""

import pickletools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._arrays import as_array
from ..._server.call import Call
from ..._server.declarations import Signature, Spec, to_spec
from ..backend import RuntimeOptions
from ..loaded_model import Arrays
from .file_model import TorchFileModel
from .results import flatten, output_name
from .runtime import as_arrays, file_runtime, torch

_SCALARS = {"int": "int64", "float": "float64", "bool": "bool", "str": str}
# The dtype and shape of the input that stands for each type of parameter. A list of tensors gets the input's rows.
_TYPES: dict[str, tuple[Any, Any]] = {
    "Tensor": (None, None),
    "List[Tensor]": (None, None),
    **{name: (dtype, []) for name, dtype in _SCALARS.items()},
    **{f"List[{name}]": (dtype, [None]) for name, dtype in _SCALARS.items()},
}
_STORAGES = {"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Bool": "bool"} | {
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}


class ScriptModel(TorchFileModel):
    platform = "pytorch_libtorch"

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self._runtime = file_runtime(options)
        self._is_optimized = options.optimizes_torchscript
        try:
            self._module = torch.jit.load(path, map_location=self._runtime.device).eval()
        except RuntimeError as error:
            raise ValueError(f"PyTorch cannot load {path}: {str(error).strip()}") from error
        if not hasattr(self._module, "forward"):
            raise ValueError(f"{path} has no method named forward")
        schema = self._module.forward.schema
        parameters = schema.arguments[1:]
        self._types = {p.name: re.sub(r"^Optional\[(.*)\]$", r"\1", p.type.annotation_str) for p in parameters}
        needed = [self._types[parameter.name] for parameter in parameters if not parameter.has_default_value()]
        self._takes_dict = needed == ["Dict[str, Tensor]"]
        self.returns_dict = schema.returns[0].type.kind() == "DictType"
        inputs = None if self._takes_dict else list(self._inputs(path, parameters))
        self.signatures = [Signature(inputs=inputs, outputs=_outputs(schema.returns[0].type), enforces_outputs=False)]

    def _inputs(self, path: Path, parameters: list[Any]) -> Iterator[Spec]:
        traced = _traced_dtypes(path)
        is_traced = [*self._types.values()] == ["Tensor"] * len(traced)
        for index, parameter in enumerate(parameters):
            if (kind := self._types[parameter.name]) in _TYPES:
                dtype, shape = (traced[index], None) if is_traced else _TYPES[kind]
                yield to_spec(parameter.name, dtype, shape, optional=parameter.has_default_value())
            elif not parameter.has_default_value():
                raise ValueError(f"{path}: forward takes {parameter.name!r} as {kind}, which no protocol carries")

    def __call__(self, inputs: Arrays, call: Call | None = None) -> dict[str, Any]:
        values = {name: self._argument(name, as_array(value)) for name, value in inputs.items()}
        with torch.jit.optimized_execution(self._is_optimized):
            run, module = self._runtime.run_file, self._module.forward
            return as_arrays(flatten(run(module, values) if self._takes_dict else run(module, **values)))

    def _argument(self, name: str, array: Any) -> Any:
        kind = "Tensor" if self._takes_dict else self._types.get(name, "Tensor")
        if "Tensor" not in kind:
            return array.tolist()
        tensor = self._runtime.tensor(name, array)
        return list(tensor) if kind == "List[Tensor]" and array.ndim else tensor


def _outputs(returned: Any) -> list[Spec] | None:
    """None if only a call would show their names."""
    is_tuple = returned.annotation_str.startswith("Tuple[")
    kinds = [member.annotation_str for member in (returned.elements() if is_tuple else [returned])]
    if any(kind not in _TYPES or kind == "List[Tensor]" for kind in kinds):
        return None
    return [to_spec(output_name([index] if is_tuple else []), *_TYPES[kind]) for index, kind in enumerate(kinds)]


def _traced_dtypes(path: Path) -> list[str | None]:
    """The dtypes of a trace's example inputs. torch has no way to ask for them, so the pickle's opcodes are listed."""
    with zipfile.ZipFile(path) as archive:
        records = [archive.read(name) for name in archive.namelist() if name.endswith("/traced_inputs.pkl")]
    dtypes: list[str | None] = []
    memo: dict[Any, Any] = {}
    value = storage = None
    for opcode, argument, _ in pickletools.genops(records[0]) if records else ():
        if opcode.name.endswith("BINPUT"):
            memo[argument] = value
        value = memo.get(argument) if opcode.name.endswith("BINGET") else argument
        if found := re.fullmatch(r"torch (\w+)Storage", str(value)):
            storage = _STORAGES.get(found[1])
        elif opcode.name == "BINPERSID":
            dtypes.append(storage)
    return dtypes
