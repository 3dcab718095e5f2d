"""Rules of the language that the compiler does not check, and without which a schema misleads or fails later."""

from collections.abc import Iterator, Mapping

from ..protobuf.descriptor_pb2 import DescriptorProto, EnumDescriptorProto, FileDescriptorProto
from ..protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from .schema import File, Place

_UNPACKABLE = (Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE, Field.TYPE_GROUP)
_NAME = Field.NAME_FIELD_NUMBER

Breaches = Iterator[tuple[Place, str]]


def breaches(file: File, enums: Mapping[str, EnumDescriptorProto]) -> Breaches:
    extended: set[tuple[str, int]] = set()
    for index, enum in enumerate(file.proto.enum_type):
        yield from _of_enum(enum, (FileDescriptorProto.ENUM_TYPE_FIELD_NUMBER, index))
    for index, field in enumerate(file.proto.extension):
        yield from _of_field(field, (FileDescriptorProto.EXTENSION_FIELD_NUMBER, index), extended)
    for proto, _, place in file.messages.values():
        for index, enum in enumerate(proto.enum_type):
            yield from _of_enum(enum, (*place, DescriptorProto.ENUM_TYPE_FIELD_NUMBER, index))
        for index, field in enumerate(proto.extension):
            yield from _of_field(field, (*place, DescriptorProto.EXTENSION_FIELD_NUMBER, index), extended)
        for index, field in enumerate(proto.field):
            yield from _of_field(field, at := (*place, DescriptorProto.FIELD_FIELD_NUMBER, index), extended)
            if field.name in proto.reserved_name:
                yield (*at, _NAME), f"the name {field.name} is reserved"
            if (entry := file.messages.get(field.type_name)) and entry.proto.options.map_entry:
                values = enums.get(entry.proto.field[1].type_name)
                if values and values.value[0].number:
                    yield at, f"as the value of a map, the enum {values.name} must start at 0"
        for index, numbers in enumerate(proto.extension_range):
            if numbers.start >= numbers.end:
                yield (*place, DescriptorProto.EXTENSION_RANGE_FIELD_NUMBER, index), "the range ends before it starts"


def _of_enum(enum: EnumDescriptorProto, place: Place) -> Breaches:
    for index, value in enumerate(enum.value):
        if value.name in enum.reserved_name:
            yield (*place, EnumDescriptorProto.VALUE_FIELD_NUMBER, index), f"the name {value.name} is reserved"


def _of_field(field: Field, place: Place, extended: set[tuple[str, int]]) -> Breaches:
    if field.options.packed and (field.label != Field.LABEL_REPEATED or field.type in _UNPACKABLE):
        yield place, "only a repeated field of numbers can be packed"
    if field.options.HasField("features"):
        yield place, "only a file with an edition has features"
    if field.extendee:
        if (field.extendee, field.number) in extended:
            yield place, f"{field.extendee[1:]} already has an extension numbered {field.number}"
        extended.add((field.extendee, field.number))
