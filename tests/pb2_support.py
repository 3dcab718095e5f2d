"""Schemas and helpers for the tests of the message classes."""

import subprocess
import sys
import textwrap
from functools import cache
from importlib import import_module

import tensorwire as tw
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

DEFAULTS = {
    "double": "-inf",
    "float": "1.5",
    "int64": "-9000000000",
    "uint64": "18446744073709551615",
    "int32": "-41",
    "fixed64": "7",
    "fixed32": "4294967295",
    "bool": "true",
    "string": "héllo",
    "bytes": r"a\000\377\n\"",
    "uint32": "43",
    "enum": "NEGATIVE",
    "sfixed32": "-5",
    "sfixed64": "-6",
    "sint32": "-7",
    "sint64": "-8",
}
KEY_KINDS = ["string", "bool", "int32", "int64", "uint32", "uint64", "sint32", "fixed64", "sfixed32"]


def feature(**features):
    return {"options": {"features": features}}


def every_kind_file(syntax):
    """A file whose message `All` has each kind of field that `syntax` allows, in each shape.

    With "editions" it has each feature, set at each level, and extensions, one of which holds a MessageSet.
    """
    file = FileDescriptorProto(name=f"every_kind_{syntax}.proto", package=syntax, syntax=syntax)
    colors = {"ZERO": 0, "ONE": 1, "UNO": 1, "FAR": 1000, "NEGATIVE": -2}
    values = [{"name": name, "number": number} for name, number in colors.items()]
    file.enum_type.add(name="Color", value=values, options={"allow_alias": True})
    every, leaf = file.message_type.add(name="All"), file.message_type.add(name="Leaf")
    types = {"enum": "Color", "message": "All", "leaf": "Leaf", "group": "All.Group", "closed": "Closed", "set": "Set"}

    def add(message, name, kind, label="optional", **more):
        more.setdefault("type_name", f".{syntax}.{types[kind]}" if kind in types else None)
        fields = message.extension if "extendee" in more else message.field
        more.setdefault("number", len(fields) + (1001 if "extendee" in more else 1))
        kind = {"leaf": "message", "set": "message", "closed": "enum"}.get(kind, kind)
        fields.append(Field(name=name, type=f"TYPE_{kind.upper()}", label=f"LABEL_{label.upper()}", **more))

    def add_map(name, key, value):
        entry = every.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
        add(entry, "key", key)
        add(entry, "value", value)
        add(every, name, "message", "repeated", type_name=f".{syntax}.All.{entry.name}")

    add(leaf, "id", "int32", "required" if syntax == "proto2" else "optional")
    add(leaf, "label", "string")
    every.oneof_decl.add(name="choice")
    for kind in [*DEFAULTS, "message", "leaf"]:
        add(every, f"one_{kind}", kind)
        add(every, f"many_{kind}", kind, "repeated")
        add_map(f"to_{kind}", "string", kind)
    for kind in KEY_KINDS:
        add_map(f"by_{kind}", kind, "int32")
    for kind in ("int32", "string", "enum", "message", "leaf"):
        add(every, f"choice_{kind}", kind, oneof_index=0)
    for kind, default in DEFAULTS.items():
        if kind not in ("string", "bytes"):
            options = feature(repeated_field_encoding="EXPANDED") if syntax == "editions" else {}
            add(
                every,
                f"other_packing_{kind}",
                kind,
                "repeated",
                **options or {"options": {"packed": syntax == "proto2"}},
            )
        if syntax == "editions":
            add(every, f"default_{kind}", kind, default_value=default, **feature(field_presence="EXPLICIT"))
        elif syntax == "proto2":
            add(every, f"default_{kind}", kind, default_value=default)
        else:
            add(every, f"optional_{kind}", kind, proto3_optional=True, oneof_index=len(every.oneof_decl))
            every.oneof_decl.add(name=f"_optional_{kind}")
    if syntax == "proto2":
        add(every.nested_type.add(name="Group"), "inside", "message")
        add(every, "group", "group")
        add(every.nested_type.add(name="Groups"), "number", "int32")
        add(every, "groups", "group", "repeated", type_name=".proto2.All.Groups")
        every.extension_range.add(start=1000, end=2000)
    if syntax == "editions":
        file.MergeFrom(FileDescriptorProto(edition="EDITION_2023", **feature(field_presence="IMPLICIT")))
        file.enum_type.add(name="Closed", value=[{"name": "C1", "number": 1}], **feature(enum_type="CLOSED"))
        leaf.field[0].options.features.field_presence = "LEGACY_REQUIRED"
        add(every, "one_closed", "closed", **feature(field_presence="EXPLICIT"))
        add(every, "many_closed", "closed", "repeated")
        add(every, "unchecked", "string", **feature(utf8_validation="NONE"))
        add(every, "delimited", "message", **feature(message_encoding="DELIMITED"))
        add(every, "many_delimited", "leaf", "repeated", **feature(message_encoding="DELIMITED"))
        add(every, "choice_delimited", "leaf", **feature(message_encoding="DELIMITED"))
        every.field[-1].oneof_index = 0
        every.field.sort(key=lambda field: field.HasField("oneof_index"))
        every.extension_range.add(start=1000, end=2000)
        for kind in [*DEFAULTS, "message", "leaf", "closed"]:
            add(file, f"extra_{kind}", kind, extendee=".editions.All")
            add(file, f"extras_{kind}", kind, "repeated", extendee=".editions.All")
        add(file, "extra_delimited", "message", extendee=".editions.All", **feature(message_encoding="DELIMITED"))
        add(file, "extra_set", "set", extendee=".editions.All")
        file.message_type.add(
            name="Set", options={"message_set_wire_format": True}, extension_range=[{"start": 4, "end": 2**31 - 1}]
        )
        add(leaf, "item", "leaf", extendee=".editions.Set", number=2**30)
        add(every, "item", "message", extendee=".editions.Set", number=5)
    add(every, "far", "int32", number=2**29 - 1)
    return file


@cache
def every_kind(syntax):
    """Our class for `All`, and upb's."""
    descriptor = DescriptorPool().AddSerializedFile(every_kind_file(syntax).SerializeToString())
    ours = tw.pb2.message_class(descriptor.message_types_by_name["All"])
    return ours, googles(ours)


@cache
def well_known_holder():
    """Our class for a message that holds each well-known type."""
    types = {"any": "Any", "span": "Duration", "empty": "Empty", "mask": "FieldMask", "time": "Timestamp"}
    types |= {"struct": "Struct", "value": "Value", "list": "ListValue", "values": "Value"}
    types |= {
        kind.lower(): f"{kind}Value" for kind in ("Bool", "Bytes", "Double", "Float", "Int64", "String", "UInt32")
    }
    pool, file = DescriptorPool(), FileDescriptorProto(name="known.proto", package="known", syntax="proto3")
    for stem in ("any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"):
        imported = import_module(f"google.protobuf.{stem}_pb2").DESCRIPTOR
        file.dependency.append(pool.AddSerializedFile(imported.serialized_pb).name)
    fields = file.message_type.add(name="Known").field
    for name, kind in [*types.items(), ("null", "NullValue")]:
        field = fields.add(name=name, number=len(fields) + 1, type_name=f".google.protobuf.{kind}")
        field.type = "TYPE_ENUM" if name == "null" else "TYPE_MESSAGE"
        field.label = "LABEL_REPEATED" if name == "values" else "LABEL_OPTIONAL"
    return tw.pb2.message_class(pool.AddSerializedFile(file.SerializeToString()).message_types_by_name["Known"])


def googles(cls):
    """upb's class for one of ours."""
    return message_factory.GetMessageClass(cls.DESCRIPTOR)


def run_python(code, *arguments, without=(), cwd=None):
    """Run `code` in a new process, where the packages in `without` cannot be imported, and return what it prints."""
    prelude = f"import sys; sys.modules.update(dict.fromkeys({list(without)}))\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def protoc(sources, target, services=True):
    """Generate Google's modules for every schema under `sources`."""
    options = [f"-I{sources}", f"--python_out={target}", *[f"--grpc_python_out={target}"] * services]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *sources.rglob("*.proto")], check=True)
