"""What the contexts of sync and async servicers have in common."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ..._native.rpc import Rpc
from ..._rpc.metadata import Headers
from ...grpc._metadata import Metadatum, decode_metadata, encode_metadata
from ...grpc._status import StatusCode, number_of
from ..failures import logger
from .identity import auth_context, identity_key

# grpcio keeps these from servicers.
_TRANSPORT_KEYS = frozenset(["te", "content-type", "grpc-timeout", "grpc-encoding", "grpc-accept-encoding"])
# grpcio's client may replace a status whose trailers take over 8 KiB. This leaves room for the standard ones.
_TRAILER_BYTES = 7680
_BYTES_PER_TRAILER = 32
_LEAST_DETAILS_BYTES = 1024
_UNESCAPED_IN_DETAILS = "!$&'()*+,/:;=@[\\]^|"

Metadata = tuple[Metadatum, ...]


class _Outcome(NamedTuple):
    code: int
    details: str
    trailers: Headers


def invocation_metadata(rpc: Rpc) -> Metadata:
    return decode_metadata(header for header in rpc.headers if header[0] not in _TRANSPORT_KEYS)


def end(rpc: Rpc, code: object, details: str | bytes, trailers: Headers, last: bytes | None = None) -> None:
    text = (details if isinstance(details, bytes) else details.encode(errors="replace")).decode(errors="replace")
    number = number_of(code)
    rpc.finish(None if number else last, _Outcome(number, _shortened(text, trailers), trailers))


def _shortened(details: str, trailers: Headers) -> str:
    taken = sum(len(key) + len(value) + _BYTES_PER_TRAILER for key, value in trailers)
    room = max(_TRAILER_BYTES - taken, _LEAST_DETAILS_BYTES)
    escaped = quote(details[: room + 1], _UNESCAPED_IN_DETAILS)
    if len(escaped) <= room:
        return details
    return unquote(re.sub("%.?$", "", escaped[:room]), errors="ignore") + "...TRUNCATED"


def report(rpc: Rpc, error: BaseException) -> str:
    """Log an exception, and return its text."""
    logger.error("the servicer of %a failed (request id %a)", rpc.path, rpc.request_id, exc_info=error)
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
        self._trailers, self._trailing_metadata = encode_metadata(metadata), metadata

    def set_code(self, code: StatusCode) -> None:
        self._code = code

    def code(self) -> Any:
        return self._code

    def _succeed(self, last: bytes | None = None) -> None:
        """End the call of a method that has returned, which may still have set a code."""
        if self._code is None and not self._details and not self._trailers:
            self._rpc.finish(last)
        else:
            code = StatusCode.OK if self._code is None else self._code
            end(self._rpc, code, self._details or "", self._trailers, last)
