"""Decides which module stands for each file: the one that protoc would name, or a bundled one."""

from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from .._native import message as native
from ..protobuf.descriptor_pb2 import FileDescriptorProto
from . import bundled
from .ownership import of_other_packages
from .python import can_spell
from .schema import File, Files


class Linked(NamedTuple):
    files: Files
    wanted: Files
    """The file of each module that is to be written, by the module's name."""
    notes: list[str]
    package: str
    """The package that the modules are written for, or the empty string."""


def module_name(path: str) -> str:
    """protoc's name for the module of a file."""
    stem = path.removesuffix(".protodevel" if path.endswith(".protodevel") else ".proto")
    name = f"{stem.replace('-', '_').replace('/', '.')}_pb2"
    if not (all(name.split(".")) and name.isprintable()) or {"\\", ":"} & set(name):
        raise ValueError(f"no module can be named after {path!r}")
    return name


def link(protos: Iterable[FileDescriptorProto], names: Iterable[str] | None, package: str = "") -> Linked:
    """Link the named files, or else all but the imports that are bundled or belong to another package."""
    if package and not can_spell(package):
        raise ValueError(f"{package!r} is not the name of a package, such as app.generated")
    given = {proto.name: File(proto, module_name(proto.name)) for proto in protos}
    _in_order(given)
    imported = {name for file in given.values() for name in file.proto.dependency}
    roots = list(dict.fromkeys([name for name in given if name not in imported] if names is None else names))
    for name in roots:
        if name not in given:
            raise ValueError(f"no file is named {name}; there are {', '.join(given)}")
    notes = [f"{name} is not written: {twin.module} has it" for name in roots if (twin := _well_known(name))]
    roots = [name for name in roots if not _well_known(name)]

    others = of_other_packages((file.module for file in given.values()), (given[name].module for name in roots))
    for file in given.values():
        if package and file.module not in others:
            file.module = f"{package}.{file.module}"

    linker = _Linker(given, roots)
    reached = linker.reach()
    files = {file.name: file for file in reached.values()}
    _check(files)
    unnamed = [path for path, file in reached.items() if file is given.get(path) and path not in roots]
    wanted = roots + [path for path in unnamed if names is None and given[path].module not in others]
    for path in (path for path in unnamed if path not in wanted):
        module = given[path].module
        if reason := linker.unbundled.get(path):
            notes.append(f"{path} is imported as {module}, so generate it too: {reason}")
        elif module in others and (names is None or package):
            notes.append(f"{path} is not written, since another package has {module}; install that, or name the file")
    return Linked(files, {given[path].module: reached[path] for path in wanted}, notes, package)


def _well_known(name: str) -> File | None:
    return bundled.find(name) if bundled.is_well_known(name) else None


class _Linker:
    """A bundled file stands for one of its path and package, unless more of that file is needed than it has."""

    def __init__(self, given: Files, roots: list[str]) -> None:
        self._given, self._roots = given, roots
        self.unbundled: dict[str, str] = {}
        """Why the bundled file would not do, by path."""

    def reach(self) -> Files:
        while reasons := dict(self._shortfalls(reached := _reach(self._roots, self._resolve))):
            self.unbundled |= reasons
        for path, file in reached.items():
            if file is self._given.get(path):
                file.proto.dependency[:] = [reached[name].name for name in file.proto.dependency]
        return reached

    def _resolve(self, path: str) -> File | None:
        own, twin = self._given.get(path), bundled.find(path)
        if own and twin and own.proto.package == twin.proto.package:
            return own if path in self.unbundled else twin
        return own or twin

    def _shortfalls(self, reached: Files) -> Iterator[tuple[str, str]]:
        own = {path for path, file in reached.items() if file is self._given.get(path)}
        used = {name for path in own for name in reached[path].types_used()}
        used = _with_field_types(used, [self._given[path] for path in reached if path in self._given])
        for path, twin in reached.items():
            if path in self._given and path not in own and not _well_known(path):
                if path in self._roots and not self._given[path].declarations() <= twin.declarations():
                    yield path, "it differs"
                for holder, member, _ in sorted(self._given[path].declarations() - twin.declarations(), key=str):
                    if holder in used:
                        yield path, f"{twin.module} lacks {f'{holder}.{member}'.strip('.')}"
                for name in own.intersection(twin.proto.dependency):
                    yield path, f"it imports your own {name}"


def _with_field_types(names: set[str], files: list[File]) -> set[str]:
    """The named types, and those that their fields hold at any depth."""
    messages = {name: message.proto for file in files for name, message in file.messages.items()}
    found, waiting = set(names), list(names)
    for name in waiting:
        held = {field.type_name for field in messages[name].field} - found if name in messages else set()
        found |= held
        waiting += held
    return found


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
