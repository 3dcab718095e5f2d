"""Reads what `protoc --descriptor_set_out` or `buf build` wrote."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from .._errors import DecodeError
from ..protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from .schema import File


def read(paths: Iterable[Path]) -> list[FileDescriptorProto]:
    """Return the files of the sets. As for protoc, the first file of a name counts."""
    protos: dict[str, FileDescriptorProto] = {}
    for path in paths:
        try:
            found = FileDescriptorSet.FromString(path.read_bytes()).file
        except DecodeError:
            found = FileDescriptorSet().file
        if not found or not all(proto.name and isinstance(proto.name, str) for proto in found):
            raise ValueError(f"{path} is not a binary FileDescriptorSet, as from `protoc -o` or `buf build -o`")
        for proto in found:
            try:
                check(proto)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
            protos.setdefault(proto.name, proto)
    return list(protos.values())


def check(proto: FileDescriptorProto) -> None:
    for fault in _faults(File(proto, "")):
        raise ValueError(f"{proto.name} {fault}")


def _faults(file: File) -> Iterator[str]:
    """What no compiler would have written. Names matter most, because they become code."""
    for name in _declared_names(file):
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            yield f"declares {name!r}, which is not a name"
    if not set(file.proto.public_dependency) <= set(range(len(file.proto.dependency))):
        yield "has a public import that is not among its imports"
    for proto, name, _ in file.messages.values():
        if any(not 0 <= field.oneof_index < len(proto.oneof_decl) for field in proto.field if "oneof_index" in field):
            yield f"has a field of {name} in a oneof that is not declared"


def _declared_names(file: File) -> Iterator[object]:
    yield from str(file.proto.package).split(".") if file.proto.package else []
    yield from (message.proto.name for message in file.messages.values())
    yield from (field.name for field in file.fields())
    for enum in file.enums.values():
        yield from (enum.name, *(value.name for value in enum.value))
    for service in file.proto.service:
        yield from (service.name, *(method.name for method in service.method))
