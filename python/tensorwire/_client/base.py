"""What `Client` and `AsyncClient` share: their options, and the start of each call."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Literal, TypedDict

from .._errors import EncodeError, RpcError
from .._native import rpc
from .._rpc import checks
from .._rpc.metadata import Headers, Metadata, to_headers
from .._rpc.tls import Tls, read_pem
from .._rpc.tracing import require_opentelemetry, trace_headers
from .._server.call import Parameter
from .addresses import KEEPALIVE_SECONDS, ChannelOptions, to_targets

_CLOSING_SECONDS = 5
_MAX_RETRIES = 1000


class CallOptions(TypedDict, total=False):
    model: str | None
    version: int | str | None
    label: str | None
    timeout: float | None
    metadata: Metadata | Callable[[], Metadata] | None
    wait_for_ready: bool | None


class ExampleOptions(CallOptions, total=False):
    signature: str | None


class PredictOptions(ExampleOptions, total=False):
    outputs: Iterable[str] | None
    id: str | None
    parameters: Mapping[str, Parameter] | None
    input_parameters: Mapping[str, Mapping[str, Parameter]] | None
    output_parameters: Mapping[str, Mapping[str, Parameter]] | None
    typed: bool


_ALLOWED = {
    **dict.fromkeys(["predict", "stream"], PredictOptions.__optional_keys__),
    **dict.fromkeys(["classify", "regress"], ExampleOptions.__optional_keys__),
    **dict.fromkeys(["ready", "wait_until_ready", "describe", "close"], CallOptions.__optional_keys__),
}


_UNSET_IF_EMPTY = frozenset(
    ["model", "signature", "id", "parameters", "input_parameters", "output_parameters", "metadata"]
)


class BaseClient:
    _is_blocking: ClassVar[bool]

    def __init__(
        self,
        address: str | Iterable[str],
        protocol: Literal["tfserving", "onnx", "mmdeploy", "kserve"] = "tfserving",
        *,
        timeout: float | None = None,
        metadata: Metadata | Callable[[], Metadata] | None = None,
        token: str | Callable[[], str] | None = None,
        tls: Tls | bool = False,
        compression: Literal["gzip"] | None = None,
        max_response_bytes: int = 2 << 30,
        transport: Literal["grpc", "http"] = "grpc",
        authority: str | None = None,
        retries: int = 0,
        wait_for_ready: bool = False,
        keepalive: float = KEEPALIVE_SECONDS,
        shared_memory: bool = False,
        tracing: bool = False,
    ) -> None:
        if compression not in (None, "gzip"):
            raise ValueError(f"compression must be 'gzip' or None, not {compression!r}")
        if transport not in ("grpc", "http"):
            raise ValueError(f"transport must be 'grpc' or 'http', not {transport!r}")
        if tls and not isinstance(tls, Tls | int):
            raise TypeError(f"tls must be a bool or a tensorwire.Tls, such as Tls(ca=FILE), not a {type(tls).__name__}")
        if not (keepalive := _seconds("keepalive", keepalive)) > 0:
            raise ValueError(f"keepalive must be more than 0 seconds, not {keepalive}")
        secure = tls if isinstance(tls, Tls) else Tls() if tls else None
        targets = to_targets(address, transport == "http", authority, secure)
        if shared_memory and len(targets) > 1:
            raise ValueError("shared_memory needs one address, of a server on this host")
        timeout = None if timeout is None else checks.seconds("timeout", _seconds("timeout", timeout))
        self._defaults = {method: _defaults(method, timeout, wait_for_ready) for method in _ALLOWED}
        self._metadata = metadata if callable(metadata) else _headers(metadata)
        self._token = token if callable(token) else [] if token is None else _bearer(token)
        self._traces = bool(tracing)
        if tracing:
            require_opentelemetry()
        options = ChannelOptions(
            targets=targets,
            is_http=transport == "http",
            tls=read_pem(secure or Tls()),
            max_response_bytes=checks.positive("max_response_bytes", max_response_bytes),
            retries=min(checks.natural("retries", retries), _MAX_RETRIES),
            keepalive=checks.seconds("keepalive", keepalive),
        )
        gzip = compression == "gzip"
        self._native = rpc.Client(options, _text("protocol", protocol), gzip, bool(shared_memory), self._is_blocking)
        self._release = self._releaser() if shared_memory else None

    def _releaser(self) -> Callable[[], object]:
        """The server keeps a region until it is told otherwise, even after this process has ended."""
        from multiprocessing.util import Finalize  # Unlike `atexit`, it runs in a pool's forked workers too.

        # A copy, so that the client can be collected.
        return Finalize(self, _release, [copy.copy(self)], exitpriority=0)

    def _start_on_examples(self, method: str, columns: Any, options: Mapping[str, Any]) -> rpc.Pending:
        from ..tfserving import encode_examples

        return self._start(method, {"examples": encode_examples(columns)}, options)

    def _start(self, method: str, inputs: Any, options: Mapping[str, Any]) -> rpc.Pending:
        return self._native.start(method, inputs, self._checked(method, options))

    def _checked(self, method: str, options: Mapping[str, Any]) -> dict[str, Any]:
        checked = check_options(method, options, _ALLOWED[method], self._defaults[method])
        if self._metadata or self._token or self._traces or "metadata" in checked:
            checked["metadata"] = self._call_headers(checked.get("metadata"))
        return checked

    def _call_headers(self, metadata: Metadata | Callable[[], Metadata] | None) -> Headers:
        headers = _headers(self._metadata()) if callable(self._metadata) else self._metadata
        if self._token:
            headers = headers + (_bearer(self._token()) if callable(self._token) else self._token)
        return with_metadata(headers + trace_headers() if self._traces else headers, metadata)


def with_metadata(headers: Headers, metadata: Metadata | Callable[[], Metadata] | None) -> Headers:
    """A call's own metadata takes the place of the headers of the same names."""
    if not metadata:
        return headers
    given = _headers(metadata() if callable(metadata) else metadata)
    keys = {key for key, _ in given}
    return [header for header in headers if header[0] not in keys] + given


def check_options(
    method: str, options: Mapping[str, Any], allowed: frozenset[str], defaults: dict[str, Any]
) -> dict[str, Any]:
    """The options of one call, as native code reads them."""
    checked = defaults.copy()
    for option, value in options.items():
        if option not in allowed:
            raise TypeError(f"{method}() has no argument {option!r}; it takes {', '.join(sorted(allowed))}")
        if value is not None and (value or option not in _UNSET_IF_EMPTY):
            checked[option] = _CHECKS[option](option, value)
    if "label" in checked and "version" in checked:
        raise EncodeError("give a version or a label, not both")
    return checked


def _defaults(method: str, timeout: float | None, wait_for_ready: bool) -> dict[str, Any]:
    checked: dict[str, Any] = {} if method.endswith("ready") else {"model": "default"}
    if timeout is not None:
        checked["timeout"] = timeout
    if wait_for_ready and method != "ready":
        checked["wait_for_ready"] = True
    return checked


def _release(client: BaseClient) -> None:
    with suppress(RpcError):  # The server has gone.
        client._start("close", {}, {"timeout": _CLOSING_SECONDS, "wait_for_ready": False}).wait()


def _headers(metadata: Metadata | None) -> Headers:
    if metadata is None:
        return []
    pairs = metadata.items() if isinstance(metadata, Mapping) else metadata
    if isinstance(pairs, Iterable):
        listed = list(pairs)
        if all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str) for pair in listed):
            return to_headers(listed)
    raise TypeError("metadata must be a mapping from names to values, pairs of those, or a function that gives either")


def _bearer(token: str) -> Headers:
    if not isinstance(token, str):
        raise TypeError(f"token must be a str, or a function that returns one, not {type(token).__name__}")
    return [("authorization", f"Bearer {checks.token(token)}".encode())]


def _text(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{option} must be a str, not {value!r}")
    return value


def _version(option: str, value: Any) -> int | str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{option} must be an integer or a str, not {value!r}")
    return int(value)


def _seconds(option: str, value: float) -> float:
    try:
        is_nan = math.isnan(value)
    except TypeError:
        raise TypeError(f"{option} must be a number of seconds, not {value!r}") from None
    if is_nan:
        raise ValueError(f"{option} must be a number of seconds, not nan")
    return value


def _names(option: str, outputs: Iterable[str]) -> list[str]:
    names = [outputs] if isinstance(outputs, str) or not isinstance(outputs, Iterable) else list(outputs)
    return [_text(f"each of {option}", name) for name in names]


def _parameters(option: str, parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    try:
        return {_text("each key of parameters", key): value for key, value in dict(parameters).items()}
    except (TypeError, ValueError):
        raise TypeError(f"{option} must be a mapping from names to values, not {parameters!r}") from None


def _tensor_parameters(option: str, by_name: Mapping[str, Mapping[str, Parameter]]) -> dict[str, object]:
    if not isinstance(by_name, Mapping):
        raise TypeError(f"{option} must be a mapping from the names of tensors to their parameters, not {by_name!r}")
    return {_text(f"each key of {option}", name): _parameters(f"{option}[{name!r}]", by_name[name]) for name in by_name}


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(["model", "label", "signature", "id"], _text),
    **dict.fromkeys(["typed", "wait_for_ready"], lambda _, value: bool(value)),
    "version": _version,
    "outputs": _names,
    "parameters": _parameters,
    **dict.fromkeys(["input_parameters", "output_parameters"], _tensor_parameters),
    "timeout": _seconds,
    "metadata": lambda _, value: value,
}
