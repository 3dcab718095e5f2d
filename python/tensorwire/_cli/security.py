"""The TLS and token flags of `serve` and `predict`."""

import argparse
import os
import re
from pathlib import Path

from .._rpc.tls import Tls

TOKEN_VARIABLE = "TENSORWIRE_TOKEN"

_COMMENT = re.compile(r"(?:^|\s)#.*")
# A line of JSON, YAML, INI or CSV, such as `tokens:` or `[`, would be a token that anyone can guess.
# `NAME=value` is a line of an environment file.
_TOKEN = re.compile(r"""(?!["'\[{;]|[A-Z_]+=[^=])(?=.*[A-Za-z0-9])[!-~]+(?<![:,])""")


def add_arguments(parser: argparse.ArgumentParser, *, ca_help: str) -> None:
    group = parser.add_argument_group("security")
    group.add_argument("--tls-cert", type=Path, metavar="PEM", help="this side's certificate chain")
    group.add_argument("--tls-key", type=Path, metavar="PEM", help="its private key")
    group.add_argument("--tls-ca", type=Path, metavar="PEM", help=ca_help)
    group.add_argument("--token-file", type=Path, metavar="FILE", help=f"a token on each line (or ${TOKEN_VARIABLE})")


def tls(options: argparse.Namespace) -> Tls | None:
    settings = Tls(cert=options.tls_cert, key=options.tls_key, ca=options.tls_ca)
    return None if settings == Tls() else settings


def tokens(options: argparse.Namespace) -> list[str]:
    """One on each line, with `#` comments. A source without any is an error, so that it never turns the check off."""
    if options.token_file:
        source, text = options.token_file, options.token_file.read_text(encoding="utf-8-sig", errors="replace")
    elif (text := os.environ.get(TOKEN_VARIABLE)) is not None:
        source = f"${TOKEN_VARIABLE}"
    else:
        return []
    lines = [_COMMENT.sub("", line).strip() for line in re.split(r"\r\n?|\n", text)]
    for number, line in enumerate(lines, start=1):
        if line and not _TOKEN.fullmatch(line):
            # The line is not shown, since it may hold a secret.
            raise ValueError(
                f"{source}:{number}: expected one token or a # comment, in UTF-8. A token is printable ASCII with a "
                'letter or digit, and has no spaces, "Bearer", NAME=, quotes, brackets or separators around it'
            )
    if not any(lines):
        raise ValueError(f"{source} holds no token")
    return list(filter(None, lines))
