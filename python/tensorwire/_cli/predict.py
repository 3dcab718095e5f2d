"""`tensorwire predict`."""

import argparse
import codecs
import os
import re
import shlex
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from json import JSONDecodeError, detect_encoding, dumps, loads
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from .._client.base import CallOptions, PredictOptions
from .._client.client import Client
from .._errors import RpcError, StatusCode
from .._native import Request, read_json
from .._npz import write_npz
from . import connection, printable

Arrays = Mapping[str, NDArray[Any]]
Declared = Callable[[str], dict[str, str | None]]
"""Gives the dtypes of the inputs of a signature."""

# Controls but for tab and newline, and the marks that reorder a line.
_ACTS_ON_TERMINAL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_INPUT_HELP = (
    "a .npy, .npz or .json file, NAME=FILE, NAME=JSON such as text='[\"Hi\"]', or - for JSON on standard input"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    connection.add_arguments(parser)
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help=_INPUT_HELP)
    add("--signature", metavar="NAME", help='of a TensorFlow model; default: "serving_default"')
    add("--only", action="append", metavar="OUTPUT", help="ask for this output alone; may be repeated")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs instead of showing them")
    group.add_argument("--stream", action="store_true", help="show each reply of a streaming model as it comes")


def run(options: argparse.Namespace) -> None:
    inputs: dict[str, NDArray[Any]] = {}
    input_parameters: dict[str, dict[str, Any]] = {}
    with connection.connected(options) as (client, model):
        declared = cache(lambda signature: _declared(client, model, options.signature or signature))
        arguments: PredictOptions = {"model": options.model, "version": options.version}
        for argument in options.inputs:
            request = _read(argument, declared)
            input_parameters |= request.input_parameters
            arguments |= _options_of(request)
            for name, array in request.inputs.items():
                if inputs.setdefault(name, array) is not array:
                    raise ValueError(f"input {name!r} is given twice")
        if input_parameters:
            arguments["input_parameters"] = input_parameters
        arguments["signature"] = options.signature or arguments.get("signature")
        arguments["outputs"] = options.only or arguments.get("outputs")
        if options.stream:
            return _show_stream(client.stream(inputs, **arguments))
        outputs = client.predict(inputs, **arguments)
    if options.output:
        for note in write_npz(options.output, outputs):
            print(f"tensorwire: {note}", file=sys.stderr)
    _show(outputs, with_values=not options.output)


def _show(outputs: Arrays, with_values: bool = True) -> None:
    for name, array in outputs.items():
        print(f"{printable(name)}: {'string' if array.dtype == object else array.dtype}{list(array.shape)}")
        if with_values:
            print(np.array2string(array), flush=True)


def _show_stream(replies: Iterable[Arrays]) -> None:
    """Replies that are one string each read as running text."""
    # A character may be split between two replies.
    decoder, ending = codecs.getincrementaldecoder("utf-8")("backslashreplace"), ""
    try:
        for outputs in replies:
            match list(outputs.values()):
                case [only] if only.dtype == object and only.size == 1:
                    text = decoder.decode(only.item())
                    print(_ACTS_ON_TERMINAL.sub(lambda found: printable(found[0]), text), end="", flush=True)
                    ending = "\n"
                case _:
                    print(decoder.decode(b"", final=True), end=ending)
                    ending = ""
                    _show(outputs)
    finally:
        print(decoder.decode(b"", final=True), end=ending)


def _declared(client: Client, model: CallOptions, signature: str) -> dict[str, str | None]:
    try:
        info = client.describe(**model)
    except RpcError as error:
        if error.code not in (StatusCode.UNIMPLEMENTED, StatusCode.NOT_FOUND):
            raise
        return {}
    inputs = info.signatures[signature].inputs if signature in info.signatures else info.inputs
    return {name: dtype for name, (dtype, _) in inputs.items()}


def _options_of(request: Request) -> PredictOptions:
    for name, parameters in request.output_parameters.items():
        if unsent := parameters.keys() - {"binary_data"}:
            raise ValueError(f"the command cannot send the parameter {min(unsent)!r} of output {name!r}")
    fields = "signature", "id", "outputs", "parameters"
    return cast(PredictOptions, {field: value for field in fields if (value := getattr(request, field))})


def _read(argument: str, declared: Declared) -> Request:
    """Read FILE, NAME=FILE or NAME=JSON."""
    name, source = ("", argument) if _exists(argument) or "=" not in argument else argument.split("=", 1)
    if not name or source == "-" or _exists(source) or source.endswith((".npy", ".npz", ".json")):
        request = _read_file(source, name or None, declared)
    else:
        try:
            loads(source)
        except (JSONDecodeError, RecursionError):
            form = shlex.quote(dumps([source], ensure_ascii=False))
            raise ValueError(f"{source!r} is no file and no JSON; to send it as text, write {name}={form}") from None
        request = read_json(os.fsencode(source), name, name, declared)
    return _renamed(request, name, source) if name else request


def _exists(path: str) -> bool:
    """Unlike `Path.exists`, this takes text that is too long for a path."""
    return os.path.exists(os.path.expanduser(path))


def _read_file(file: str, name: str | None, declared: Declared) -> Request:
    path = Path(file).expanduser()
    if file == "-" or path.suffix.lower() == ".json":
        text = sys.stdin.buffer.read() if file == "-" else path.read_bytes()
        try:
            # PowerShell writes UTF-16.
            text = text.decode(detect_encoding(text)).encode()
            return read_json(text, name, "input" if file == "-" else path.stem, declared)
        except ValueError as error:
            raise ValueError(f"{file} cannot be sent: {error}") from None
    try:
        contents = np.load(path)
        if isinstance(contents, np.ndarray):
            return Request({path.stem: contents})
        with contents:
            return Request(dict(contents))
    except (EOFError, RecursionError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{file} is not a .npy or .npz file of plain arrays, or a .json file: {error}") from None


def _renamed(request: Request, name: str, source: str) -> Request:
    if len(request.inputs) != 1:
        raise ValueError(f"{source} holds {len(request.inputs)} arrays, so it cannot be the one input {name!r}")
    ((key, array),) = request.inputs.items()
    return Request(
        {name: array},
        signature=request.signature,
        id=request.id,
        outputs=request.outputs,
        parameters=request.parameters,
        input_parameters={name: request.input_parameters[key]} if request.input_parameters else None,
        output_parameters=request.output_parameters,
    )
