"""Finds the schema of a service among the modules that have been imported, for reflection."""

import contextlib
import sys
from collections.abc import Iterable
from typing import Any

from ...pb2 import _schemas
from ...protobuf.descriptor_pb2 import FileDescriptorProto


def files_of(service: str) -> list[bytes]:
    """The file that declares `service`, and all that it imports. Empty if neither protoc nor we generated one."""
    files: dict[str, bytes] = {}

    def add_googles(descriptors: Iterable[Any]) -> None:
        for file in descriptors:
            if file.name not in files:
                files[file.name] = file.serialized_pb
                add_googles(file.dependencies)

    def add_ours(schemas: Iterable[_schemas.Schema]) -> None:
        for file in schemas:
            if file.name not in files:
                files[file.name] = file.serialized
                add_ours(file.imports)

    if pool := sys.modules.get("google.protobuf.descriptor_pool"):
        with contextlib.suppress(KeyError):
            add_googles([pool.Default().FindServiceByName(service).file])
    if not files:
        add_ours([schema for schema in _schemas.loaded() if _declares(schema.serialized, service)][-1:])
    return list(files.values())


def _declares(serialized: bytes, service: str) -> bool:
    package, _, name = service.rpartition(".")
    if name.encode() not in serialized:
        return False
    file = FileDescriptorProto.FromString(serialized)
    return file.package == package and any(declared.name == name for declared in file.service)
