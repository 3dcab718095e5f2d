"""A compiled `.proto` file, as the writers of modules see it."""

import copy
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from ..protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)

Place = tuple[int, ...]
"""Where a declaration is: the field numbers and indices that lead to it from its file's descriptor."""


class Message(NamedTuple):
    proto: DescriptorProto
    qualified_name: str
    """Its name within its module."""
    place: Place

    def nested(self) -> list["Message"]:
        place = (*self.place, DescriptorProto.NESTED_TYPE_FIELD_NUMBER)
        return _messages(self.proto.nested_type, f"{self.qualified_name}.", place)

    def with_nested(self) -> Iterator["Message"]:
        yield self
        for nested in self.nested():
            yield from nested.with_nested()


class Declaration(NamedTuple):
    holder: str
    member: str
    meaning: tuple[object, ...]


def _messages(protos: Iterable[DescriptorProto], prefix: str, place: Place) -> list[Message]:
    return [Message(proto, prefix + proto.name, (*place, index)) for index, proto in enumerate(protos)]


class File:
    """A file's descriptor, and the module that has its classes."""

    def __init__(self, proto: FileDescriptorProto, module: str) -> None:
        self.proto, self.name, self.module = proto, proto.name, module
        self.top_level = _messages(proto.message_type, "", (FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER,))

    def full_name(self, qualified_name: str) -> str:
        return f"{self.proto.package}.{qualified_name}".removeprefix(".")

    @cached_property
    def messages(self) -> dict[str, Message]:
        """Every message, by the name that a descriptor refers to it with."""
        messages = (message for top in self.top_level for message in top.with_nested())
        return {f".{self.full_name(message.qualified_name)}": message for message in messages}

    @cached_property
    def enums(self) -> dict[str, EnumDescriptorProto]:
        nested = {f"{name}.{enum.name}": enum for name, held in self.messages.items() for enum in held.proto.enum_type}
        return {f".{self.full_name(enum.name)}": enum for enum in self.proto.enum_type} | nested

    def declares(self, type_name: str) -> bool:
        return type_name in self.messages or type_name in self.enums

    def fields(self) -> Iterator[FieldDescriptorProto]:
        """Every field and extension."""
        yield from self.proto.extension
        for message in self.messages.values():
            yield from (*message.proto.field, *message.proto.extension)

    def types_used(self) -> set[str]:
        methods = [method for service in self.proto.service for method in service.method]
        used = {name for field in self.fields() for name in (field.type_name, field.extendee)}
        return used.union(*((method.input_type, method.output_type) for method in methods)) - {""}

    def declarations(self) -> set[Declaration]:
        """All that a program can use of this file, and what each means on the wire."""
        found = {Declaration(name, "", ()) for name in (*self.messages, *self.enums)}
        for name, enum in self.enums.items():
            found |= {Declaration(name, value.name, (value.number,)) for value in enum.value}
        for name, (proto, _, _) in self.messages.items():
            for field in (*proto.field, *proto.extension):
                oneof = proto.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else ""
                meaning = (field.number, field.label, field.type, field.type_name, field.default_value, oneof)
                found.add(Declaration(name, field.name, (*meaning, self.proto.syntax or "proto2")))
        found |= {Declaration(f".{self.full_name(field.name)}", "", ()) for field in self.proto.extension}
        for service in self.proto.service:
            for method in service.method:
                kind = (method.input_type, method.output_type, method.client_streaming, method.server_streaming)
                found.add(Declaration(f".{self.full_name(service.name)}", method.name, kind))
        return found

    def serialized(self) -> bytes:
        """The descriptor without its comments."""
        bare = copy.copy(self.proto)
        bare.ClearField("source_code_info")
        return bare.SerializeToString()

    def comment(self, place: Place) -> str:
        return self._comments.get(place, "")

    @cached_property
    def _comments(self) -> dict[Place, str]:
        # protoc passes on a comment in any encoding, and one that is not UTF-8 is read as bytes.
        comments: dict[Place, str | bytes] = {
            tuple(at.path): at.leading_comments for at in self.proto.source_code_info.location if at.leading_comments
        }
        return {at: text.decode(errors="replace") if isinstance(text, bytes) else text for at, text in comments.items()}


Files = dict[str, File]
"""Files by name, with everything that they import."""
