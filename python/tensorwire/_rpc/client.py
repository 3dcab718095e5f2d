"""Clients for the four gRPC protocols."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack
from urllib.parse import urlsplit

from numpy.typing import NDArray

from .._errors import RpcError, StatusCode
from .._native import rpc
from . import checks
from .call import Parameter
from .listener import unix_path
from .metadata import Metadata, to_headers
from .tls import PemParts, Tls, read_pem
from .wakeup import Wakeup

Outputs = dict[str, NDArray[Any]]


class _Options(NamedTuple):
    address: str
    authority: str
    server_name: str
    protocol: str
    tls: PemParts | None
    gzip: bool
    max_response_bytes: int


class PredictOptions(TypedDict, total=False):
    model: str | None
    version: int | str | None
    label: str | None
    signature: str | None
    outputs: Iterable[str] | None
    id: str | None
    parameters: Mapping[str, Parameter] | None
    typed: bool
    timeout: float | None
    metadata: Metadata | None


class _BaseClient:
    def __init__(
        self,
        address: str,
        protocol: Literal["tfserving", "onnx", "mmdeploy", "kserve"] = "tfserving",
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        token: str | None = None,
        tls: Tls | bool = False,
        compression: Literal["gzip"] | None = None,
        max_response_bytes: int = 2 << 30,
    ) -> None:
        if compression not in (None, "gzip"):
            raise ValueError(f"compression must be 'gzip' or None, not {compression!r}")
        target, host, is_https = _parse_address(address)
        secure = tls if isinstance(tls, Tls) else Tls() if tls or is_https else None
        self._protocol = protocol
        self._timeout = None if timeout is None else checks.seconds("timeout", timeout)
        self._headers = to_headers(metadata or ())
        if token is not None:
            self._headers += to_headers({"authorization": f"Bearer {checks.token(token)}"})
        options = _Options(
            address=target,
            authority=host if target.startswith("unix:") else target,
            server_name=(secure and secure.server_name) or host,
            protocol=protocol,
            tls=read_pem(secure) if secure else None,
            gzip=compression == "gzip",
            max_response_bytes=checks.positive("max_response_bytes", max_response_bytes),
        )
        self._native = rpc.Client(options)
        self._wakeup = Wakeup()

    def _start(
        self,
        inputs: Mapping[str, Any],
        waker: rpc.Waker | None,
        /,
        *,
        model: str | None = None,
        version: int | str | None = None,
        label: str | None = None,
        signature: str | None = None,
        outputs: Iterable[str] | None = None,
        id: str | None = None,
        parameters: Mapping[str, Parameter] | None = None,
        typed: bool = False,
        timeout: float | None = None,
        metadata: Metadata | None = None,
    ) -> tuple[rpc.Pending, list[str]]:
        """Return the call, and the outputs that the client must pick because the protocol cannot ask for them."""
        headers = self._headers
        if metadata:
            given = to_headers(metadata)
            headers = [header for header in headers if header[0] not in dict(given)] + given
        asked, picked = [outputs] if isinstance(outputs, str) else list(outputs or ()), []
        model = model or "default"
        if self._protocol in ("onnx", "mmdeploy"):
            model, version = "", None
            if self._protocol == "mmdeploy":
                asked, picked = [], asked
            elif id:
                headers, id = headers + to_headers({"x-ms-client-request-id": id}), None
        if timeout is None:
            timeout = self._timeout
        elif math.isnan(timeout):
            raise ValueError("timeout must be a number of seconds, not nan")
        elif timeout < 0:
            timeout = 0
        fields = (model, version, label, signature or "", asked, id or "", dict(parameters or {}))
        return self._native.start(inputs, fields, typed, headers, timeout, waker), picked


class Client(_BaseClient):
    """Calls a server over one protocol. Threads may share it.

    It connects on first use, and again after a connection is lost. `timeout` and `metadata` are
    the defaults for each call.
    """

    def predict(self, inputs: Mapping[str, Any], **options: Unpack[PredictOptions]) -> Outputs:
        """Send a dict of arrays and return the outputs. A failure raises `RpcError`.

        The options are `model`, `version`, `label`, `signature`, `outputs`, `id`, `parameters`, `typed`,
        `timeout` (seconds) and `metadata`. ONNX Runtime Server and mmdeploy carry no model or
        version, so there the server chooses. Any other option that a protocol has no room for is an error.
        """
        pending, picked = self._start(inputs, None, **options)
        return _pick(pending.wait(), picked)

    def close(self) -> None:
        """Hang up, once the calls that are under way have ended."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """`Client` for asyncio. It serves one event loop at a time."""

    async def predict(self, inputs: Mapping[str, Any], **options: Unpack[PredictOptions]) -> Outputs:
        """Like `Client.predict`. Cancelling the task cancels the call."""
        ticket, waker = self._wakeup.ticket()
        pending, picked = self._start(inputs, waker, **options)
        try:
            await self._wakeup.wait(ticket)
        except BaseException:
            pending.cancel()
            raise
        return _pick(pending.wait(), picked)

    async def close(self) -> None:
        """Hang up, once the calls that are under way have ended."""
        self._native.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _parse_address(address: str) -> tuple[str, str, bool]:
    """Return what to connect to, the host, and whether the address itself asks for TLS."""
    address = address.strip()
    if address.startswith("unix:"):
        return f"unix:{unix_path(address)}", "localhost", False
    bare = address.removeprefix("dns:///")
    try:
        parts = urlsplit(bare if "://" in bare else f"//{bare}")
        is_secure = parts.scheme in ("https", "grpcs")
        port = parts.port or (443 if is_secure else None)
        is_plain = parts.scheme in ("", "http", "https", "grpc", "grpcs") and not parts.path.strip("/")
        if (host := parts.hostname) and port and is_plain and "@" not in parts.netloc:
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}", host, is_secure
    except ValueError:
        pass
    raise ValueError(f"an address is HOST:PORT or unix:PATH, not {address!r}")


def _pick(outputs: Outputs, names: list[str]) -> Outputs:
    for name in names:
        if name not in outputs:
            raise RpcError(StatusCode.INVALID_ARGUMENT, f"the model has no output {name!r}; it has {list(outputs)}")
    return {name: outputs[name] for name in names} if names else outputs
