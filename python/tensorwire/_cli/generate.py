"""`tensorwire generate`."""

import argparse
import os
import sys
from pathlib import Path

from .._generate import descriptor_sets
from .._generate.linking import Linked, link
from .._generate.output import render_all, save
from .._generate.sources import Sources
from . import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=_path, metavar="FILE.proto", help="a schema, or a folder of them")
    add("-o", "--output", type=_path, default=Path(), metavar="FOLDER", help="default: the current folder")
    add("--package", default="", metavar="NAME", help="the package that the -o folder is, such as app.gen")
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
    linked = _link(options)
    save(render_all(linked), options.output)
    for note in linked.notes:
        print(f"tensorwire: {printable(note)}", file=sys.stderr)


def _link(options: argparse.Namespace) -> Linked:
    if options.descriptor_set:
        named = [path.as_posix() for path in options.files] or None
        return link(descriptor_sets.read(options.descriptor_set), named, options.package)
    if not options.files:
        raise ValueError("name a .proto file, or a --descriptor-set")
    sources = Sources(options.proto_path or [Path()])
    names = [name for given in options.files for name in sources.names(given)]
    return link(sources.compile(names), names, options.package)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))
