"""Decides which module stands for each file: the one that protoc would name, or a bundled one."""

from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from .._native import message as native
from ..protobuf.descriptor_pb2 import FileDescriptorProto
from . import bundled
from .schema import File, Files


class Linked(NamedTuple):
    files: Files
    wanted: Files
    """The file of each module that is to be written, by the module's name."""
    notes: list[str]


def module_name(path: str) -> str:
    """protoc's name for the module of a file."""
    stem = path.removesuffix(".protodevel" if path.endswith(".protodevel") else ".proto")
    name = f"{stem.replace('-', '_').replace('/', '.')}_pb2"
    if not (all(name.split(".")) and name.isprintable()) or {"\\", ":"} & set(name):
        raise ValueError(f"no module can be named after {path!r}")
    return name


def link(protos: Iterable[FileDescriptorProto], names: Iterable[str] | None) -> Linked:
    """Link the named files, or else all but those copies of bundled files that are only imported."""
    given = {proto.name: File(proto, module_name(proto.name)) for proto in protos}
    _in_order(given)
    imported = {name for file in given.values() for name in file.proto.dependency}
    roots = list(dict.fromkeys([name for name in given if name not in imported] if names is None else names))
    for name in roots:
        if name not in given:
            raise ValueError(f"no file is named {name}; there are {', '.join(given)}")
    notes = [f"{name} is not written: {twin.module} has it" for name in roots if (twin := _well_known(name))]
    roots = [name for name in roots if not _well_known(name)]

    linker = _Linker(given, roots)
    reached = linker.reach()
    files = {file.name: file for file in reached.values()}
    _check(files)
    own = [path for path, file in reached.items() if file is given.get(path)]
    wanted = roots if names is not None else [*roots, *own]
    notes += [
        f"{path} is imported as {given[path].module}, so generate it too: {reason}"
        for path, reason in linker.unbundled.items()
        if path not in wanted
    ]
    return Linked(files, {given[path].module: reached[path] for path in wanted}, notes + linker.losses)


def _well_known(name: str) -> File | None:
    return bundled.find(name) if bundled.is_well_known(name) else None


class _Linker:
    """A bundled file stands for one of its path and package, unless more of that file is needed than it has."""

    def __init__(self, given: Files, roots: list[str]) -> None:
        self._given, self._roots = given, roots
        self.unbundled: dict[str, str] = {}
        """Why the bundled file would not do, by path."""
        self.losses: list[str] = []

    def reach(self) -> Files:
        while reasons := dict(self._shortfalls(reached := _reach(self._roots, self._resolve))):
            self.unbundled |= reasons
        for path, file in reached.items():
            if file is self._given.get(path):
                file.proto.dependency[:] = [reached[name].name for name in file.proto.dependency]
            elif path in self._given and not _well_known(path):
                lacking = self._given[path].declarations() - file.declarations()
                if lost := sorted(f"{holder[1:]}.{member}" for holder, member, _ in lacking if file.declares(holder)):
                    listed = ", ".join(lost[:3]) + (", and more" if lost[3:] else "")
                    self.losses.append(f"{file.module} stands for {path}, but lacks {listed}; name it to use your own")
        return reached

    def _resolve(self, path: str) -> File | None:
        own, twin = self._given.get(path), bundled.find(path)
        if own and twin and own.proto.package == twin.proto.package:
            return own if path in self.unbundled else twin
        return own or twin

    def _shortfalls(self, reached: Files) -> Iterator[tuple[str, str]]:
        own = {path for path, file in reached.items() if file is self._given.get(path)}
        used = {name for path in own for name in reached[path].types_used()}
        for path, twin in reached.items():
            if path in self._given and path not in own and not _well_known(path):
                if path in self._roots and not self._given[path].declarations() <= twin.declarations():
                    yield path, "it differs"
                for name in sorted(used):
                    if self._given[path].declares(name) and not twin.declares(name):
                        yield path, f"{twin.module} lacks {name[1:]}"
                for name in own.intersection(twin.proto.dependency):
                    yield path, f"it imports your own {name}"


def _reach(roots: Iterable[str], resolve: Callable[[str], File | None]) -> Files:
    """The file that stands for each path that the roots import, at any depth."""
    reached: Files = {}
    waiting = [(root, root) for root in roots]
    for importer, path in waiting:
        if path not in reached:
            if not (file := resolve(path)):
                raise ValueError(f"{importer} imports {path}, which the set lacks; give protoc --include_imports")
            reached[path] = file
            waiting += [(path, name) for name in file.proto.dependency]
    return reached


def _in_order(files: Files) -> list[File]:
    """Each file after its imports."""
    sorter = TopologicalSorter({name: file.proto.dependency for name, file in files.items()})
    try:
        return [files[name] for name in sorter.static_order() if name in files]
    except CycleError as error:
        raise ValueError(f"files import each other: {' -> '.join(reversed(error.args[1]))}") from None


def _check(files: Files) -> None:
    """Refuse now what would fail on import."""
    built: dict[str, native.File] = {}
    holders: Files = {}
    for file in _in_order(files):
        if (first := holders.setdefault(file.module, file)) is not file:
            raise ValueError(f"{first.name} and {file.name} would both be the module {file.module}")
        try:
            built[file.name] = native.File(file.serialized(), [built[name] for name in file.proto.dependency])
        except ValueError as error:
            raise ValueError(f"{file.name}: {error}") from None
