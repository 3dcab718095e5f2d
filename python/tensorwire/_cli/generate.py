"""`tensorwire generate`."""

import argparse
import os
import sys
from pathlib import Path

from .._generate import descriptor_sets
from .._generate.linking import Linked, link
from .._generate.output import render, save
from .._generate.sources import Sources
from . import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=_path, metavar="FILE.proto", help="a schema, or a folder of them")
    add("-o", "--output", type=_path, default=Path(), metavar="FOLDER", help="default: the current folder")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "-I",
        "--proto_path",
        action="extend",
        type=lambda folders: [_path(folder) for folder in folders.split(os.pathsep)],
        metavar="FOLDER",
        help="where names and imports start; may be repeated; default: the current folder",
    )
    add(
        "--descriptor-set",
        action="append",
        type=_path,
        metavar="FILE",
        help="take the named files, or else all, from what `protoc -o` or `buf build -o` wrote; may be repeated",
    )


def run(options: argparse.Namespace) -> None:
    files, wanted, notes = _link(options)
    save({path: text for name in wanted for path, text in render(name, wanted[name], files).items()}, options.output)
    for note in notes:
        print(f"tensorwire: {printable(note)}", file=sys.stderr)


def _link(options: argparse.Namespace) -> Linked:
    if options.descriptor_set:
        return link(descriptor_sets.read(options.descriptor_set), [path.as_posix() for path in options.files] or None)
    if not options.files:
        raise ValueError("name a .proto file, or a --descriptor-set")
    sources = Sources(options.proto_path or [Path()])
    names = [name for given in options.files for name in sources.names(given)]
    return link(sources.compile(names), names)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))
