"""The flags with which `predict` and `describe` reach a model."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .._client.base import CallOptions
from .._client.client import Client
from .._errors import RpcError
from . import printable, security


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("address", help="HOST:PORT, https://HOST:PORT or unix:PATH; over HTTP, a path may follow the port")
    protocols = ["tfserving", "onnx", "mmdeploy", "kserve"]
    add("--protocol", default="tfserving", choices=protocols, help="default: tfserving; Triton speaks kserve")
    add("--transport", default="grpc", choices=["grpc", "http"], help="default: grpc")
    add("--authority", metavar="HOST", help="the host to ask for, where an ingress routes by host")
    add("--model", metavar="NAME", help='default: "default"')
    add("--version", metavar="N", help="default: the highest")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="default: 60")
    security.add_arguments(parser, ca_help="use TLS, and trust this")


@contextmanager
def connected(options: argparse.Namespace) -> Iterator[tuple[Client, CallOptions]]:
    """A client, and the arguments that name the model. A failed call ends the command."""
    client = Client(
        options.address,
        options.protocol,
        transport=options.transport,
        authority=options.authority,
        timeout=options.timeout,
        token=next(iter(security.tokens(options)), None),
        tls=security.tls(options) or False,
    )
    with client:
        try:
            yield client, {"model": options.model, "version": options.version}
        except RpcError as error:
            sys.exit(f"tensorwire: {printable(str(error))}")
