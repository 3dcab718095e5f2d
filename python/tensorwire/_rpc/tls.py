"""Certificates for the server and the clients."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

Pem = str | PathLike[str] | bytes


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. `cert`, `key` and `ca` are each the path of a PEM file, or its contents as bytes.

    A server needs `cert` and `key`; with `ca` it admits only clients whose certificate that signed.
    A client trusts `ca`, or else the system's roots, and shows `cert` to a server that asks.
    `server_name` is the name that a client expects in the certificate, if it is not the address's.
    Files are read again for each new connection, so a renewed certificate needs no restart.
    """

    __module__ = "tensorwire"

    cert: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    ca: Pem | None = None
    server_name: str | None = None


class _PemPart(NamedTuple):
    contents: bytes
    path: Path | None = None
    """Where newer contents may appear."""


class PemParts(NamedTuple):
    cert: _PemPart | None
    key: _PemPart | None
    ca: _PemPart | None


def read_pem(tls: Tls) -> PemParts:
    return PemParts(_read(tls.cert), _read(tls.key), _read(tls.ca))


def _read(source: Pem | None) -> _PemPart | None:
    if isinstance(source, str) and "-----BEGIN" in source:
        source = source.encode()
    if source is None:
        return None
    if isinstance(source, bytes):
        return _PemPart(source)
    # Links stay as they are, since Kubernetes renews a secret by moving one. A pipe can be read only once.
    path = Path(source).absolute()
    return _PemPart(path.read_bytes(), path if path.is_file() else None)
