"""`tensorwire predict`."""

import argparse
import codecs
import os
import re
import shlex
import sys
import zipfile
from collections.abc import Iterable, Mapping
from json import JSONDecodeError, dumps
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._client.base import CallOptions, PredictOptions
from .._client.client import Client
from .._client.results import Tensors
from .._errors import RpcError, StatusCode
from .._npz import write_npz
from . import connection, printable
from .json_inputs import UNNAMED, JsonInput, read_json

Arrays = Mapping[str, NDArray[Any]]
Inputs = Mapping[str, NDArray[Any] | JsonInput]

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
    given: dict[str, NDArray[Any] | JsonInput] = {}
    arguments: PredictOptions = {"model": options.model, "version": options.version}
    for argument in options.inputs:
        read, asked = _read(argument)
        arguments |= asked
        for name, value in read.items():
            if given.setdefault(name, value) is not value:
                raise ValueError(f"input {name!r} is given twice")
    signature = arguments["signature"] = options.signature or arguments.get("signature")
    arguments["outputs"] = options.only or arguments.get("outputs")
    with connection.connected(options) as (client, model):
        needs_dtypes = any(isinstance(value, JsonInput) and not value.dtype for value in given.values())
        inputs = _to_arrays(given, _declared(client, model, signature) if needs_dtypes else {})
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


def _declared(client: Client, model: CallOptions, signature: str | None) -> Tensors:
    try:
        info = client.describe(**model)
    except RpcError as error:
        if error.code not in (StatusCode.UNIMPLEMENTED, StatusCode.NOT_FOUND):
            raise
        return {}
    return info.signatures[signature].inputs if signature in info.signatures else info.inputs


def _to_arrays(given: Inputs, declared: Tensors) -> Arrays:
    arrays = {}
    for name, value in given.items():
        if name == UNNAMED and isinstance(value, JsonInput):
            if len(declared) > 1:
                raise ValueError(f"the model has {len(declared)} inputs, so each must be given by name")
            name = next(iter(declared), "input")
        if name in arrays:
            raise ValueError(f"input {name!r} is given twice")
        try:
            dtype = declared[name][0] if name in declared else None
            arrays[name] = value.to_array(dtype) if isinstance(value, JsonInput) else value
        except ValueError as error:
            raise ValueError(f"input {name!r}: {error}") from None
    return arrays


def _read(argument: str) -> tuple[Inputs, PredictOptions]:
    name, source = ("", argument) if _exists(argument) or "=" not in argument else argument.split("=", 1)
    if name and source != "-" and not _exists(source) and not source.endswith((".npy", ".npz", ".json")):
        try:
            inputs, asked = read_json(source, name)
        except JSONDecodeError:
            form = shlex.quote(dumps([source], ensure_ascii=False))
            raise ValueError(f"{source!r} is no file and no JSON; to send it as text, write {name}={form}") from None
        return _named(name, source, inputs), asked
    read, asked = _read_file(source)
    return _named(name, source, read), asked


def _exists(path: str) -> bool:
    """Unlike `Path.exists`, this takes text that is too long for a path."""
    return os.path.exists(os.path.expanduser(path))


def _read_file(file: str) -> tuple[Inputs, PredictOptions]:
    path = Path(file).expanduser()
    is_json = file == "-" or path.suffix.lower() == ".json"
    try:
        if is_json:
            text = sys.stdin.buffer.read() if file == "-" else path.read_bytes()
            return read_json(text, "input" if file == "-" else path.stem)
        contents = np.load(path)
        if isinstance(contents, np.ndarray):
            return {path.stem: contents}, {}
        with contents:
            return dict(contents), {}
    except (EOFError, RecursionError, ValueError, zipfile.BadZipFile) as error:
        wanted = "cannot be sent" if is_json else "is not a .npy or .npz file of plain arrays, or a .json file"
        raise ValueError(f"{file} {wanted}: {error}") from None


def _named(name: str, source: str, inputs: Inputs) -> Inputs:
    if name and len(inputs) != 1:
        raise ValueError(f"{source} holds {len(inputs)} arrays, so it cannot be the one input {name!r}")
    return {name or key: value for key, value in inputs.items()}
