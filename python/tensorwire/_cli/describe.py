"""`tensorwire describe`."""

import argparse
import dataclasses
import json

from .._terminal import printable, tensor_type
from . import connection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    connection.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    with connection.connected(options) as (client, model):
        info = client.describe(**model)
    if options.json:
        print(json.dumps(dataclasses.asdict(info)))
        return
    facts = {"model": info.name, "versions": ", ".join(map(str, info.versions)), "platform": info.platform}
    lines = [f"{key}: {value}" for key, value in facts.items() if value]
    for name, signature in info.signatures.items():
        lines.append(f"signature {name} ({signature.method})")
        for role, tensors in (("input", signature.inputs), ("output", signature.outputs)):
            lines += [f"  {role} {tensor}: {tensor_type(*declared)}" for tensor, declared in tensors.items()]
            lines += [] if tensors else [f"  {role}s are not declared"]
    print("\n".join(map(printable, lines)))
