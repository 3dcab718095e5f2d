"""gRPC metadata, or HTTP headers, between Python and the wire. A key that ends in `-bin` has bytes."""

import base64
import binascii
import re
from collections.abc import Iterable, Mapping

Metadata = Mapping[str, str | bytes] | Iterable[tuple[str, str | bytes]]
Headers = list[tuple[str, bytes]]

_RESERVED_KEYS = re.compile(
    r"connection|content-(length|type)|host|keep-alive|proxy-connection|te|transfer-encoding|upgrade"
    r"|grpc-(status|message|timeout|encoding|accept-encoding)"
)


def to_headers(metadata: Metadata) -> Headers:
    headers = []
    for key, value in metadata.items() if isinstance(metadata, Mapping) else metadata:
        key = key.lower()
        if _RESERVED_KEYS.fullmatch(key):
            raise ValueError(f"metadata {key!r}: this header belongs to the protocol")
        if not isinstance(value, str | bytes):
            raise TypeError(f"metadata {key!r}: a value is a str or bytes, not {type(value).__name__}")
        data = value.encode() if isinstance(value, str) else value
        if key.endswith("-bin"):
            data = base64.b64encode(data).rstrip(b"=")
        elif not re.fullmatch(rb"[ -~]*", data):
            raise ValueError(f"metadata {key!r}: a value must be printable ASCII, unless its key ends in -bin")
        headers.append((key, data.strip()))
    return headers


def from_headers(headers: Headers) -> dict[str, str | bytes]:
    """The values of a repeated key are joined by commas."""
    values: dict[str, list[bytes]] = {}
    for key, value in headers:
        values.setdefault(key, []).append(value)
    return {
        key: _binary(b",".join(parts)) if key.endswith("-bin") else b",".join(parts).decode(errors="replace")
        for key, parts in values.items()
    }


def _binary(joined: bytes) -> bytes:
    """A proxy may have joined several values, each of which is base64 by itself."""
    parts = [part.strip() for part in joined.split(b",")]
    try:
        return b",".join(base64.b64decode(part + b"=" * (-len(part) % 4), validate=True) for part in parts)
    except binascii.Error:
        return joined
