"""What the loaders of model files share."""

import inspect
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._server.call import Call
from .._server.model import DEFAULT_SIGNATURE, Described, Signature

Arrays = dict[str, NDArray[Any]]
# A server passes the Call only to a handler that cannot do without it, as one with this `__signature__` says.
NEEDS_CALL = inspect.signature(lambda inputs, call: None)


class RuntimeOptions(NamedTuple):
    """How onnxruntime or TensorFlow runs a model. With 0 threads, the runtime chooses."""

    providers: tuple[str, ...] = ()
    optimization: str = "ORT_ENABLE_ALL"
    tags: tuple[str, ...] = ("serve",)
    intra_op_threads: int = 0
    inter_op_threads: int = 0
    warm_up: bool = True


class LoadedModel(Described):
    """A handler that runs a model file. It gives the outputs that its `signatures` list."""

    is_thread_safe = True

    def __call__(self, inputs: Arrays, call: Call | None = None) -> dict[str, Any]:
        raise NotImplementedError


def find_signature(signatures: Sequence[Signature], name: str) -> Signature:
    """A model's only signature is its default, whatever its name."""
    for signature in signatures:
        if signature.name == name or (name == DEFAULT_SIGNATURE and len(signatures) == 1):
            return signature
    raise ValueError(f"the model has no signature {name!r}")


def import_extra(name: str) -> ModuleType:
    """Import the package behind the extra of the same name."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ImportError(f"this model needs {name}: install it, or tensorwire's extra [{name}]") from None
