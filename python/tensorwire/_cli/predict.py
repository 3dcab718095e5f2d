"""`tensorwire predict`."""

import argparse
import codecs
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .._npz import write_npz
from . import connection, printable, requests
from .requests import Arrays

# Controls but for tab and newline, and the marks that reorder a line.
_ACTS_ON_TERMINAL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ESCAPES_IN_QUOTES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n", "\t": r"\t"})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    connection.add_arguments(parser)
    requests.add_arguments(parser)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs instead of showing them")
    group.add_argument("--stream", action="store_true", help="show each reply of a streaming model as it comes")


def run(options: argparse.Namespace) -> None:
    connection.check_address(options)
    inputs, arguments = requests.read_one(options)
    with connection.connected(options) as (client, _):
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
            print(np.array2string(array, formatter={"object": _quoted}), flush=True)


def _show_stream(replies: Iterable[Arrays]) -> None:
    """Replies that are one string each read as running text."""
    # A character may be split between two replies.
    decoder, ending = codecs.getincrementaldecoder("utf-8")("backslashreplace"), ""
    try:
        for outputs in replies:
            match list(outputs.values()):
                case [only] if only.dtype == object and only.size == 1:
                    text = decoder.decode(only.item())
                    print(_escaped(text), end="", flush=True)
                    ending = "\n"
                case _:
                    print(decoder.decode(b"", final=True), end=ending)
                    ending = ""
                    _show(outputs)
    finally:
        print(decoder.decode(b"", final=True), end=ending)


def _quoted(string: Any) -> str:
    """Text as text, and other bytes as Python writes them."""
    try:
        return f'"{_escaped(string.decode().translate(_ESCAPES_IN_QUOTES))}"'
    except UnicodeDecodeError:
        return repr(string)


def _escaped(text: str) -> str:
    return _ACTS_ON_TERMINAL.sub(lambda found: printable(found[0]), text)
