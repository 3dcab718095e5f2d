"""What the contexts of sync and async servicers have in common."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import grpc

from ..._native.rpc import Rpc
from ..._rpc.metadata import Headers, from_headers, to_headers
from ..failures import logger
from .identity import auth_context, identity_key

# grpcio keeps these from servicers.
_TRANSPORT_KEYS = frozenset(["te", "content-type", "grpc-timeout", "grpc-encoding", "grpc-accept-encoding"])


class Metadatum(NamedTuple):
    key: str
    value: str | bytes


Metadata = tuple[Metadatum, ...]


class _Outcome(NamedTuple):
    code: int
    details: str
    trailers: Headers


def invocation_metadata(rpc: Rpc) -> Metadata:
    return tuple(
        Metadatum(key, from_headers([(key, value)])[key] if key.endswith("-bin") else value.decode(errors="replace"))
        for key, value in rpc.headers
        if key not in _TRANSPORT_KEYS
    )


def reply_headers(metadata: Iterable[tuple[str | bytes, str | bytes]] | None) -> Headers:
    return to_headers((key.decode() if isinstance(key, bytes) else key, value) for key, value in metadata or ())


def end(rpc: Rpc, code: object, details: str | bytes, trailers: Headers, last: bytes | None = None) -> None:
    """Anything but a `grpc.StatusCode` is UNKNOWN."""
    text = (details if isinstance(details, bytes) else details.encode(errors="replace")).decode(errors="replace")
    number = (code if isinstance(code, grpc.StatusCode) else grpc.StatusCode.UNKNOWN).value[0]
    rpc.finish(last if code is grpc.StatusCode.OK else None, _Outcome(number, text, trailers))


def report(rpc: Rpc, error: BaseException) -> str:
    """Log an exception, and return its text."""
    logger.error("the servicer of %a failed", rpc.path, exc_info=error)
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def run_callbacks(rpc: Rpc, callbacks: Iterable[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except Exception as error:
            report(rpc, error)


class BaseContext:
    # Defaults stand in the class, since most calls change none of them.
    _rpc: Rpc
    _code: Any = None
    _details: Any = None
    _trailing_metadata: Any = None
    _trailers: Headers = []  # noqa: RUF012

    def invocation_metadata(self) -> Any:
        return invocation_metadata(self._rpc)

    def peer(self) -> str:
        if (address := self._rpc.peer_address) is None:
            return "unix:"
        return f"ipv6:{quote(address, safe=':')}" if address.startswith("[") else f"ipv4:{address}"

    def auth_context(self) -> Any:
        return auth_context(self._rpc)

    def peer_identity_key(self) -> str | None:
        return identity_key(self.auth_context())

    def peer_identities(self) -> Sequence[bytes] | None:
        return self.auth_context()[key] if (key := self.peer_identity_key()) else None

    def is_active(self) -> bool:
        return self._rpc.is_open()

    def cancel(self) -> Any:
        self._rpc.cancel()

    def disable_next_message_compression(self) -> None:
        self._rpc.skip_next_compression()

    def set_trailing_metadata(self, trailing_metadata: Any) -> None:
        metadata = trailing_metadata and tuple(trailing_metadata)
        self._trailers, self._trailing_metadata = reply_headers(metadata), metadata

    def set_code(self, code: grpc.StatusCode) -> None:
        self._code = code

    def code(self) -> Any:
        return self._code

    def _succeed(self, last: bytes | None = None) -> None:
        """End the call of a method that has returned, which may still have set a code."""
        if self._code is None and not self._details and not self._trailers:
            self._rpc.finish(last)
        else:
            code = grpc.StatusCode.OK if self._code is None else self._code
            end(self._rpc, code, self._details or "", self._trailers, last)
