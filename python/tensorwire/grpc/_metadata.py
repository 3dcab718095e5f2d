"""Metadata as grpcio gives and takes it: pairs, in which a key may repeat."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._rpc.metadata import Headers, from_headers, to_headers

Pairs = Iterable[tuple[Any, str | bytes]]
"""A key is a str or bytes."""


class Metadatum(NamedTuple):
    key: str
    value: str | bytes


def decode_metadata(headers: Iterable[tuple[str, bytes]]) -> tuple[Metadatum, ...]:
    return tuple(
        Metadatum(key, from_headers([(key, value)])[key] if key.endswith("-bin") else value.decode(errors="replace"))
        for key, value in headers
    )


def encode_metadata(pairs: Pairs | None) -> Headers:
    return to_headers((key.decode() if isinstance(key, bytes) else key, value) for key, value in pairs or ())
