"""What a client's calls return."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from .._server.call import Parameter

Tensors = dict[str, tuple[str | None, list[int | None] | None]]


class Outputs(dict[str, NDArray[Any]]):
    """A dict of arrays, with what else the reply said. An attribute that the reply left out is empty."""

    __module__ = "tensorwire"

    model: str = ""
    version: int | str | None = None
    """TensorFlow Serving numbers its versions, and KServe names them."""
    id: str = ""
    parameters: Mapping[str, Parameter] = MappingProxyType({})
    metadata: Mapping[str, str | bytes] = MappingProxyType({})
    """The reply's headers and trailers."""


@dataclass(frozen=True)
class SignatureInfo:
    """One way to call a model. Each tensor is `(dtype, shape)` as in `add_model`, with None for what is open."""

    __module__ = "tensorwire"

    inputs: Tensors
    outputs: Tensors
    method: str


@dataclass(frozen=True)
class ModelInfo:
    """What a server tells of a model. `inputs` and `outputs` are those of its default signature."""

    __module__ = "tensorwire"

    name: str
    versions: list[int | str]
    """Lowest first, and numbers where they are numbers."""
    platform: str
    inputs: Tensors
    outputs: Tensors
    signatures: dict[str, SignatureInfo]


def model_info(
    name: str, versions: list[str], platform: str, signatures: dict[str, SignatureInfo], default_name: str | None
) -> ModelInfo:
    default = signatures[default_name] if default_name else SignatureInfo({}, {}, "")
    ordered = sorted(versions, key=lambda version: (len(version), version))
    numbered = [int(text) if text.isdecimal() and str(int(text)) == text else text for text in ordered]
    return ModelInfo(name, numbered, platform, default.inputs, default.outputs, signatures)
