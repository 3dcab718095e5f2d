"""Writes a `_pb2.pyi`. What Python cannot spell is left out of it, and is reached with `getattr`."""

from collections.abc import Iterable, Iterator

from ..pb2._well_known import MIXINS
from ..protobuf.descriptor_pb2 import EnumDescriptorProto
from ..protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from ..protobuf.empty_pb2 import Empty
from .python import Scope, alias, can_spell, docstring, exported_by, header, import_line, indented
from .schema import File, Files, Message

# A schema may declare `int` or `property`, so every name is reached through one of these.
_HELPERS = {"_b": "builtins", "_abc": "collections.abc", "_dt": "datetime", "_t": "typing", "_v1": "tensorwire.pb2._v1"}
# All that a class has before it has fields.
_INHERITED = {*dir(Empty), "Extensions"}
_SCALARS = {
    Field.TYPE_DOUBLE: "_b.float",
    Field.TYPE_FLOAT: "_b.float",
    Field.TYPE_BOOL: "_b.bool",
    Field.TYPE_STRING: "_b.str",
    Field.TYPE_BYTES: "_b.bytes",
}
_WIDER = {Field.TYPE_BYTES: "_v1.Buffer", Field.TYPE_ENUM: "_b.int | _b.str"}
_COUNTERPARTS = {
    ".google.protobuf.Timestamp": "_dt.datetime",
    ".google.protobuf.Duration": "_dt.timedelta",
    ".google.protobuf.Struct": "_b.dict[_b.str, _t.Any]",
    ".google.protobuf.ListValue": "_abc.Sequence[_t.Any]",
}

Members = Iterator[tuple[str, list[str]]]
"""Each name of a class or a module, with the lines that declare it."""


def stub(file: File, files: Files) -> list[str]:
    return _Stub(file, files).lines()


class _Stub:
    def __init__(self, file: File, files: Files) -> None:
        self._file, self._files, self._scope = file, files, Scope(file, files)
        self._imports: set[str] = set()
        self._shadowed: set[str] = set()

    def lines(self) -> list[str]:
        members = dict(self._top_level())
        body = ["DESCRIPTOR: _t.Any"]
        for name, lines in members.items():
            if _in_module(name):
                body += ["", *lines, ""] if len(lines) > 1 else lines
        body += [f"_top_{name} = {name}" for name in sorted(self._shadowed)]
        text = "\n".join(body).replace("\n\n\n", "\n\n").strip()
        helpers = [f"import {module} as {name}" for name, module in _HELPERS.items() if f"{name}." in text]
        return [header(self._file), *helpers, *sorted(self._imports), *self._passed_on(set(members)), "", text]

    def _top_level(self) -> Members:
        yield from _constants(self._file.proto.enum_type, self._file.proto.extension, "{}")
        for message in self._file.top_level:
            yield message.proto.name, self._class(message, set())

    def _passed_on(self, taken: set[str]) -> Iterator[str]:
        for file in exported_by(self._file, self._files)[1:]:
            constants = _constants(file.proto.enum_type, file.proto.extension, "{}")
            for name in [*dict(constants), *(message.name for message in file.proto.message_type)]:
                if name not in taken and _in_module(name) and can_spell(file.module):
                    taken.add(name)
                    yield f"from {file.module} import {name} as {name}"

    def _class(self, message: Message, enclosing: set[str]) -> list[str]:
        proto = message.proto
        members = dict(_constants(proto.enum_type, proto.extension, "_t.ClassVar[{}]"))
        names = enclosing | {*members, *(field.name for field in proto.field), *(n.name for n in proto.nested_type)}
        members |= {nested.proto.name: self._class(nested, names) for nested in message.nested()}
        members |= dict(_number(field, "_t.ClassVar[{}]") for field in proto.field)
        members |= {field.name: self._attribute(field, names) for field in proto.field}
        body = docstring(self._file.comment(message.place))
        body += [line for name, lines in members.items() if _in_class(name) for line in lines]
        body += self._constructor(list(proto.field))
        bases = "_v1.Message"
        if mixin := MIXINS.get(self._file.full_name(message.qualified_name)):
            self._imports.add(f"from tensorwire.pb2._well_known.{mixin[0]} import {mixin[1]} as _{mixin[1]}")
            bases = f"_{mixin[1]}, {bases}"
        return ["@_t.final", f"class {proto.name}({bases}):", *indented(body or ["..."])]

    def _constructor(self, fields: list[Field]) -> list[str]:
        spelled = [field for field in fields if can_spell(field.name)]
        names = {field.name for field in fields}
        parameters = [f"{_unlike('self', names)},", *(["*,"] if spelled else [])]
        parameters += [f"{field.name}: {self._argument(field)} | None = None," for field in spelled]
        if len(spelled) < len(fields):
            parameters.append(f"**{_unlike('keywords', names)}: _t.Any,")
        return ["def __init__(", *indented(parameters), ") -> None: ..."] if fields else []

    def _attribute(self, field: Field, scope: set[str]) -> list[str]:
        written = None
        if entry := self._map_entry(field):
            kind = "Message" if _holds_message(entry[1]) else "Scalar"
            read = f"_v1.{kind}MapContainer[{_scalar(entry[0])}, {self._element(entry[1], scope)}]"
        elif field.label == Field.LABEL_REPEATED:
            kind = "Composite" if _holds_message(field) else "Scalar"
            read = f"_v1.Repeated{kind}Container[{self._element(field, scope)}]"
        else:
            read = self._element(field, scope)
            written = _COUNTERPARTS.get(field.type_name) if _holds_message(field) else _accepted(field)
        if read == written:
            return [f"{field.name}: {read}"]
        getter = ["@_b.property", f"def {field.name}(self) -> {read}: ..."]
        setter = [f"@{field.name}.setter", f"def {field.name}(self, value: {written}) -> None: ..."]
        return getter + setter if written else getter

    def _argument(self, field: Field) -> str:
        if entry := self._map_entry(field):
            return f"_abc.Mapping[{_scalar(entry[0])}, {_accepted(entry[1])}]"
        return f"_abc.Iterable[{_accepted(field)}]" if field.label == Field.LABEL_REPEATED else _accepted(field)

    def _map_entry(self, field: Field) -> list[Field] | None:
        if not _holds_message(field) or field.label != Field.LABEL_REPEATED:
            return None
        entry = self._scope.find(field.type_name)[1].proto
        return sorted(entry.field, key=lambda field: field.number) if entry.options.map_entry else None

    def _element(self, field: Field, scope: set[str]) -> str:
        if not _holds_message(field):
            return _scalar(field)
        file, message = self._scope.find(field.type_name)
        top, *nested = message.qualified_name.split(".")
        if not (_in_module(top) and all(map(_in_class, nested))):
            return "_t.Any"
        if file is not self._file:
            if not can_spell(file.module):
                return "_t.Any"
            self._imports.add(import_line(file.module))
            return f"{alias(file.module)}.{message.qualified_name}"
        if top in scope:
            self._shadowed.add(top)
            return f"_top_{message.qualified_name}"
        return message.qualified_name


def _constants(enums: Iterable[EnumDescriptorProto], extensions: Iterable[Field], annotation: str) -> Members:
    for enum in enums:
        yield enum.name, [f"{enum.name}: {annotation.format('_v1.EnumTypeWrapper')}"]
        for value in enum.value:
            yield value.name, [f"{value.name}: {annotation.format('_b.int')}"]
    for extension in extensions:
        yield _number(extension, annotation)
        yield extension.name, [f"{extension.name}: {annotation.format('_t.Any')}"]


def _number(field: Field, annotation: str) -> tuple[str, list[str]]:
    name = f"{field.name.upper()}_FIELD_NUMBER"
    return name, [f"{name}: {annotation.format('_b.int')}"]


def _in_module(name: str) -> bool:
    return can_spell(name) and name not in _HELPERS and name != "DESCRIPTOR"


def _in_class(name: str) -> bool:
    return _in_module(name) and name not in _INHERITED


def _unlike(name: str, taken: set[str]) -> str:
    return _unlike(f"_{name.removeprefix('_')}_", taken) if name in taken else name


def _holds_message(field: Field) -> bool:
    return field.type in (Field.TYPE_MESSAGE, Field.TYPE_GROUP)


def _scalar(field: Field) -> str:
    return _SCALARS.get(field.type, "_b.int")


def _accepted(field: Field) -> str:
    if not _holds_message(field):
        return _WIDER.get(field.type, _scalar(field))
    forms = ["_v1.AnyMessage", "_b.dict[_b.str, _t.Any]", _COUNTERPARTS.get(field.type_name)]
    return " | ".join(dict.fromkeys(filter(None, forms)))
