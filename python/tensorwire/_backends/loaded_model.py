"""What a back end loads: a handler that runs a model file."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from .._server.call import Call
from .._server.declarations import DEFAULT_SIGNATURE, Described, Signature

Arrays = dict[str, NDArray[Any]]


class LoadedModel(Described):
    """It returns the outputs that its `signatures` list. Their shapes and `dim_names` are the file's own."""

    is_thread_safe = True

    def __call__(self, inputs: Arrays, call: Call | None = None) -> dict[str, Any]:
        raise NotImplementedError


def find_signature(signatures: Sequence[Signature], name: str) -> Signature:
    """A model's only signature is its default, whatever its name."""
    for signature in signatures:
        if signature.name == name or (name == DEFAULT_SIGNATURE and len(signatures) == 1):
            return signature
    raise ValueError(f"the model has no signature {name!r}")
