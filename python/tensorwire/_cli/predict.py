"""`tensorwire predict`."""

import argparse
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import RpcError
from .._npz import write_npz
from .._rpc.client import Client
from . import printable, security

Arrays = dict[str, NDArray[Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("address", help="HOST:PORT, https://HOST:PORT or unix:PATH")
    add("inputs", nargs="+", metavar="INPUT", help="NAME=FILE.npy, FILE.npy (named after the file) or FILE.npz")
    add("--protocol", default="tfserving", choices=["tfserving", "onnx", "mmdeploy", "kserve"])
    add("--model", metavar="NAME", help='default: "default"')
    add("--version", metavar="N", help="default: the highest")
    add("--signature", metavar="NAME")
    add("--only", action="append", metavar="OUTPUT", help="ask for this output alone; may be repeated")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="default: 60")
    add("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs instead of showing their values")
    security.add_arguments(parser, ca_help="use TLS, and trust this")


def run(options: argparse.Namespace) -> None:
    inputs: Arrays = {}
    for argument in options.inputs:
        for name, array in _read(argument).items():
            if inputs.setdefault(name, array) is not array:
                raise ValueError(f"input {name!r} is given twice")
    token, tls = next(iter(security.tokens(options)), None), security.tls(options) or False
    with Client(options.address, options.protocol, timeout=options.timeout, token=token, tls=tls) as client:
        try:
            outputs = client.predict(
                inputs, model=options.model, version=options.version, signature=options.signature, outputs=options.only
            )
        except RpcError as error:
            sys.exit(f"tensorwire: {printable(str(error))}")
    if options.output:
        for note in write_npz(options.output, outputs):
            print(f"tensorwire: {note}", file=sys.stderr)
    for name, array in outputs.items():
        print(f"{printable(name)}: {'string' if array.dtype == object else array.dtype}{list(array.shape)}")
        if not options.output:
            print(np.array2string(array))


def _read(argument: str) -> Arrays:
    name, file = ("", argument) if Path(argument).exists() or "=" not in argument else argument.split("=", 1)
    try:
        contents = np.load(Path(file).expanduser())
        if isinstance(contents, np.ndarray):
            return {name or Path(file).stem: contents}
        with contents:
            arrays = dict(contents)
    except (EOFError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{file} is not a .npy or .npz file of plain arrays: {error}") from None
    if name and len(arrays) != 1:
        raise ValueError(f"{file} holds {len(arrays)} arrays, so it cannot be the one input {name!r}")
    return {name or key: array for key, array in arrays.items()}
