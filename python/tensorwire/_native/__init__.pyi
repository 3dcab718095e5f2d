from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Protocol, Self, TypeAlias, final, type_check_only

from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import Buffer

from . import compiler as compiler
from . import config as config
from . import examples as examples
from . import message as message
from . import rpc as rpc
from . import weights as weights

__all__ = ["VARINT_KERNEL", "Codec", "Request", "Response", "__version__", "descriptors", "read_json"]

__version__: str
VARINT_KERNEL: str

_Parameter: TypeAlias = bool | int | float | str | None

@type_check_only
class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...

@type_check_only
class _Table(Protocol):
    """A table of pandas, polars or pyarrow."""

    @property
    def columns(self) -> Any: ...

def descriptors(format: str) -> bytes: ...
def read_json(
    text: bytes, json_length: int, name: str | None, default_name: str, declared: Callable[[str], Sequence[object]]
) -> Request: ...

@final
class Request:
    def __new__(
        cls,
        inputs: dict[str, NDArray[Any]],
        *,
        model: str | None = None,
        version: int | str | None = None,
        label: str | None = None,
        signature: str | None = None,
        outputs: Sequence[str] | None = None,
        id: str | None = None,
        parameters: dict[str, _Parameter] | None = None,
        input_parameters: dict[str, dict[str, _Parameter]] | None = None,
        output_parameters: dict[str, dict[str, _Parameter]] | None = None,
        client_id: bytes | None = None,
        request_options: bytes | None = None,
        predict_streamed_options: bytes | None = None,
    ) -> Self: ...
    @property
    def inputs(self) -> dict[str, NDArray[Any]]: ...
    @property
    def model(self) -> str: ...
    @property
    def version(self) -> int | str | None: ...
    @property
    def label(self) -> str | None: ...
    @property
    def signature(self) -> str: ...
    @property
    def outputs(self) -> list[str]: ...
    @property
    def id(self) -> str: ...
    @property
    def parameters(self) -> dict[str, _Parameter]: ...
    @property
    def input_parameters(self) -> dict[str, dict[str, _Parameter]]: ...
    @property
    def output_parameters(self) -> dict[str, dict[str, _Parameter]]: ...
    @property
    def client_id(self) -> bytes | None: ...
    @property
    def request_options(self) -> bytes | None: ...
    @property
    def predict_streamed_options(self) -> bytes | None: ...

@final
class Response:
    def __new__(
        cls,
        outputs: dict[str, NDArray[Any]],
        *,
        model: str | None = None,
        version: int | str | None = None,
        label: str | None = None,
        signature: str | None = None,
        id: str | None = None,
        parameters: dict[str, _Parameter] | None = None,
        output_parameters: dict[str, dict[str, _Parameter]] | None = None,
        status: int | None = None,
        info: str | None = None,
    ) -> Self: ...
    @property
    def outputs(self) -> dict[str, NDArray[Any]]: ...
    @property
    def model(self) -> str: ...
    @property
    def version(self) -> int | str | None: ...
    @property
    def label(self) -> str | None: ...
    @property
    def signature(self) -> str: ...
    @property
    def id(self) -> str: ...
    @property
    def parameters(self) -> dict[str, _Parameter]: ...
    @property
    def output_parameters(self) -> dict[str, dict[str, _Parameter]]: ...
    @property
    def status(self) -> int: ...
    @property
    def info(self) -> str: ...

@final
class Codec:
    def __new__(cls, format: str) -> Self: ...
    def encode_tensor(
        self, array: ArrayLike, *, typed: bool = False, name: str | None = None, dtype: str | DTypeLike | None = None
    ) -> bytes: ...
    def decode_tensor(
        self,
        data: Buffer | _Message,
        *,
        copy: bool | None = None,
        aligned: bool = False,
        max_bytes: int = ...,
        folder: str | PathLike[str] | None = None,
    ) -> NDArray[Any]: ...
    def encode_request(
        self,
        inputs: Mapping[str, ArrayLike] | _Table,
        *,
        model: str | None = None,
        typed: bool | None = None,
        version: int | str | None = None,
        label: str | None = None,
        signature: str | None = None,
        outputs: Sequence[str] | None = None,
        id: str | None = None,
        parameters: dict[str, _Parameter] | None = None,
        input_parameters: dict[str, dict[str, _Parameter]] | None = None,
        output_parameters: dict[str, dict[str, _Parameter]] | None = None,
        client_id: bytes | None = None,
        request_options: bytes | None = None,
        predict_streamed_options: bytes | None = None,
    ) -> bytes: ...
    def decode_request(
        self, data: Buffer | _Message, *, copy: bool | None = None, aligned: bool = False, max_bytes: int = ...
    ) -> Request: ...
    def encode_response(
        self,
        outputs: Mapping[str, ArrayLike] | _Table,
        *,
        model: str | None = None,
        typed: bool | None = None,
        version: int | str | None = None,
        label: str | None = None,
        signature: str | None = None,
        id: str | None = None,
        parameters: dict[str, _Parameter] | None = None,
        output_parameters: dict[str, dict[str, _Parameter]] | None = None,
        status: int | None = None,
        info: str | None = None,
    ) -> bytes: ...
    def decode_response(
        self, data: Buffer | _Message, *, copy: bool | None = None, aligned: bool = False, max_bytes: int = ...
    ) -> Response: ...
