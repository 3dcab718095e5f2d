"""The TLS and token flags of `serve` and `predict`."""

import argparse
import os
from pathlib import Path

from .._rpc.tls import Tls

TOKEN_VARIABLE = "TENSORWIRE_TOKEN"


def add_arguments(parser: argparse.ArgumentParser, *, ca_help: str) -> None:
    group = parser.add_argument_group("security")
    group.add_argument("--tls-cert", type=Path, metavar="PEM", help="this side's certificate chain")
    group.add_argument("--tls-key", type=Path, metavar="PEM", help="its private key")
    group.add_argument("--tls-ca", type=Path, metavar="PEM", help=ca_help)
    group.add_argument("--token-file", type=Path, metavar="FILE", help=f"bearer tokens (default: ${TOKEN_VARIABLE})")


def tls(options: argparse.Namespace) -> Tls | None:
    settings = Tls(cert=options.tls_cert, key=options.tls_key, ca=options.tls_ca)
    return None if settings == Tls() else settings


def tokens(options: argparse.Namespace) -> list[str]:
    """A source that is given but empty is an error, since that must never turn the check off."""
    if options.token_file:
        source, text = options.token_file, options.token_file.read_text(encoding="utf-8-sig")
    elif (text := os.environ.get(source := TOKEN_VARIABLE)) is None:
        return []
    if not (found := text.split()):
        raise ValueError(f"{source} holds no token")
    return list(found)
