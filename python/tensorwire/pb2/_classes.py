"""Makes the classes and constants of one `.proto` file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._native.message import Extension, File
from . import _containers  # noqa: F401  The native classes derive from these.
from ._descriptors import Describer
from ._enums import EnumTypeWrapper
from ._extensions import Linked
from ._message import Message


class Definitions:
    """`classes` has every class by its full name, nested ones included. `top_level` is what the file's module holds."""

    def __init__(self, file: File, classes: dict[str, type[Message]], top_level: dict[str, Any]) -> None:
        self.file, self.classes, self.top_level = file, classes, top_level


def define(file: File, module: str, describer: Describer, mixins: Callable[[str], list[type]]) -> Definitions:
    """`mixins` gives the further bases of the class with a full name."""
    classes: dict[str, type[Message]] = {}
    top_level: dict[str, Any] = {}

    def place(scope: str, name: str, value: object) -> None:
        if scope in classes:
            setattr(classes[scope], name, value)
        else:
            top_level[name] = value

    for index, (full_name, fields) in enumerate(file.messages()):
        bases = mixins(full_name)
        cls = classes[full_name] = file.new_class(index, [*bases, Message], describer.metaclass)
        for base in bases:
            if contains := getattr(base, "__contains__", None):
                cls.__contains__ = contains
        cls.__module__ = module
        cls.__qualname__ = full_name.removeprefix(f"{file.package}.") if file.package else full_name
        cls._full_name, cls._field_numbers, cls._describer, cls._extensions = full_name, fields, describer, {}
        for name, number in fields:
            setattr(cls, f"{name.upper()}_FIELD_NUMBER", number)
        scope, _, name = full_name.rpartition(".")
        place(scope, name, cls)

    for full_name, values in file.enums():
        scope, _, name = full_name.rpartition(".")
        place(scope, name, EnumTypeWrapper(full_name, values, describer))
        for label, number in values:
            place(scope, label, number)

    for extension in file.extensions():
        scope, _, name = extension.full_name.rpartition(".")
        place(scope, f"{name.upper()}_FIELD_NUMBER", extension.number)
        if scope in classes:
            place(scope, name, Linked(extension, describer))
    link_extensions(file, describer, [])
    return Definitions(file, classes, top_level)


def link_extensions(file: File, describer: Describer, scope: list[File]) -> None:
    """Add the extensions of `file` to those of their messages that are in its imports or in `scope`."""

    def announce(cls: type[Message], extension: Extension) -> None:
        cls._extensions[extension.number] = Linked(extension, describer)

    file.link_extensions(scope, announce)
