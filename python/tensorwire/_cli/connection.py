"""The flags with which `predict`, `describe` and `bench` reach a model."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._client.addresses import to_targets
from .._client.base import CallOptions
from .._client.client import Client
from .._errors import RpcError
from . import printable, security


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("address", help="HOST:PORT, https://HOST:PORT or unix:PATH; over HTTP, a path may follow the port")
    protocols = ["tfserving", "onnx", "mmdeploy", "kserve"]
    add("--protocol", choices=protocols, help="default: tfserving; Triton speaks kserve")
    add("--transport", default="grpc", choices=["grpc", "http"], help="default: grpc")
    add("--authority", metavar="HOST", help="the host to ask for, where an ingress routes by host")
    add("--model", metavar="NAME", help='default: "default"')
    add("--version", metavar="N", help="default: the highest")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="default: 60")
    security.add_arguments(parser, ca_help="use TLS, and trust this")


def check_address(options: argparse.Namespace) -> None:
    """Before the inputs are read, since that may connect, and an input would get the blame."""
    to_targets(options.address, options.transport == "http", None, None)


@contextmanager
def connected(options: argparse.Namespace) -> Iterator[tuple[Client, CallOptions]]:
    """A client, and the arguments that name the model. A failed call ends the command."""
    with _client(options, options.transport) as client:
        try:
            yield client, {"model": options.model, "version": options.version}
        except RpcError as error:
            sys.exit(f"tensorwire: {printable(str(error))}")


def get_json(options: argparse.Namespace, path: str) -> Any:
    """GET from the same address over HTTP, which our server has on every port."""
    with _client(argparse.Namespace(**vars(options) | {"protocol": "kserve"}), "http") as client:
        return json.loads(client._native.get(path, client._checked("describe", {})).wait())


def _client(options: argparse.Namespace, transport: Any) -> Client:
    return Client(
        options.address,
        options.protocol or "tfserving",
        transport=transport,
        authority=options.authority,
        timeout=options.timeout,
        token=next(iter(security.tokens(options)), None),
        tls=security.tls(options) or False,
    )
