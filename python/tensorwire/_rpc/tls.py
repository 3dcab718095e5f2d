"""Certificates for the server and the clients."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

Pem = str | PathLike[str] | bytes
PemParts = tuple[bytes | None, bytes | None, bytes | None]


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. `cert`, `key` and `ca` are each the path of a PEM file, or its contents as bytes.

    A server needs `cert` and `key`; with `ca` it admits only clients whose certificate that signed.
    A client trusts `ca`, or else the system's roots, and shows `cert` to a server that asks.
    `server_name` is the name that a client expects in the certificate, if it is not the address's.
    """

    cert: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    ca: Pem | None = None
    server_name: str | None = None


def read_pem(tls: Tls) -> PemParts:
    return _read(tls.cert), _read(tls.key), _read(tls.ca)


def _read(source: Pem | None) -> bytes | None:
    if isinstance(source, str) and "-----BEGIN" in source:
        source = source.encode()
    if source is None:
        return None
    return (source if isinstance(source, bytes) else Path(source).read_bytes()).removeprefix(b"\xef\xbb\xbf")
