"""A PyTorch module that is in memory, as a handler."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from ..._arrays import as_array
from ..._errors import RpcError, StatusCode
from ..._rpc import checks
from ..._server.declarations import Declared, Described, Signature, Spec, to_specs
from ..backend import RuntimeOptions
from .arguments import Forward
from .results import as_declared, flatten


def torch_model(
    module: Callable[..., Any],
    *,
    inputs: Declared | None = None,
    outputs: Declared | None = None,
    device: Any = None,
    threads: int | None = None,
) -> "TorchModel":
    """Return a handler that runs a `torch.nn.Module`, or a function of tensors, in eval and inference mode.

    `inputs` and `outputs` are declared as for `Server.add_model`. Inputs go to `forward` by name, or else in declared
    order. A tensor, tuple, dict or `ModelOutput` comes back under the declared names, in the same way.
    The module moves to `device`; by default it stays where it is. `threads` is how many threads one operation may use.
    """
    if isinstance(module, type) or not callable(module):
        found = f"the class {module.__name__}" if isinstance(module, type) else f"a {type(module).__name__}"
        raise TypeError(f"torch_model takes a module that is built and has its weights, not {found}")
    options = RuntimeOptions(intra_op_threads=0 if threads is None else checks.positive("threads", threads))
    return TorchModel(module, to_specs("inputs", inputs), to_specs("outputs", outputs), device, options)


torch_model.__module__ = "tensorwire"


class TorchModel(Described):
    platform = "pytorch"

    def __init__(
        self, module: Any, inputs: list[Spec] | None, outputs: list[Spec] | None, device: Any, options: RuntimeOptions
    ) -> None:
        from .runtime import Runtime

        self._module, self._forward = module, Forward.of(module)
        if inputs is None and self._forward.names and not self._forward.is_annotated_as_dict:
            inputs = [Spec(name, optional=name not in self._forward.required) for name in self._forward.names]
        self._inputs = [spec.name for spec in inputs or ()]
        self._targets = {} if inputs is None else self._forward.match(self._inputs)
        self._outputs = None if outputs is None else [spec.name for spec in outputs]
        self.signatures = [Signature(inputs=inputs, outputs=outputs)]
        function = module.func if isinstance(module, functools.partial) else module
        self._runtime = Runtime(_prepare(getattr(function, "__self__", function), device), options)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        from .runtime import as_arrays

        tensors = {name: self._runtime.tensor(name, as_array(value)) for name, value in inputs.items()}
        if (targets := self._match(list(tensors))) is None:
            result = self._runtime.run(self._module, tensors)
        else:
            arguments, keywords = self._forward.arguments((targets[name], value) for name, value in tensors.items())
            result = self._runtime.run(self._module, *arguments, **keywords)
        outputs = flatten(result)
        return as_arrays(outputs if self._outputs is None else as_declared(outputs, self._outputs))

    def _match(self, names: list[str]) -> Mapping[str, str | int] | None:
        """The names are others than ours if none were declared, or if `add_model` declared its own."""
        if all(name in self._inputs for name in names):
            return self._targets
        try:
            return self._forward.match(names)
        except ValueError as error:
            raise RpcError(StatusCode.INVALID_ARGUMENT, str(error)) from None


def _prepare(module: Any, device: Any) -> Any:
    """Put a module in eval mode and on `device`. Returns the device for its inputs."""
    from .runtime import torch, usable_device

    device = None if device is None else usable_device(device)
    if isinstance(module, torch.nn.Module):
        with contextlib.suppress(NotImplementedError):  # An exported program has its mode built in.
            module.eval()
        if device:
            module.to(device)
        for tensor in itertools.chain(module.parameters(), module.buffers()):
            return device or tensor.device
    return device or torch.device("cpu")
