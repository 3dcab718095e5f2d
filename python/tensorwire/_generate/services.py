"""Writes a `_pb2_grpc.py`, with the names that grpcio-tools gives."""

from ..protobuf.descriptor_pb2 import FileDescriptorProto, MethodDescriptorProto, ServiceDescriptorProto
from .python import Scope, alias, can_spell, docstring, header, import_line, indented
from .schema import File, Files, Place


def services(file: File, files: Files) -> list[str]:
    if not file.proto.service:
        return [header(file)]
    scope = Scope(file, files)
    modules: set[str] = set()
    blocks = []
    for index, service in enumerate(file.proto.service):
        writer = _Service(file, scope, service, (FileDescriptorProto.SERVICE_FIELD_NUMBER, index))
        blocks += writer.blocks()
        modules |= writer.modules
    imports = ["import tensorwire.pb2._v1_grpc as _grpc", *map(import_line, sorted(modules))]
    return [header(file), "import typing as _t", "", *imports, *(line for block in blocks for line in ("", "", *block))]


class _Service:
    def __init__(self, file: File, scope: Scope, proto: ServiceDescriptorProto, place: Place) -> None:
        self._file, self._scope, self._proto, self._place = file, scope, proto, place
        self._full_name = file.full_name(proto.name)
        self.modules: set[str] = set()

    def blocks(self) -> list[list[str]]:
        name = self._proto.name
        # A service's name may be a keyword, which no class statement can have.
        direct_name = name if can_spell(name) else f"_service_{name}"
        constants, listed, stub, servicer, direct, late = [], [], [], [], [], []
        for index, method in enumerate(self._proto.method):
            constant = f"_rpc{self._place[-1]}_{method.name}"
            constants += self._constant(constant, method)
            listed.append(f"{constant},")
            if can_spell(method.name) and not method.name.startswith("_"):
                comment = self._file.comment((*self._place, ServiceDescriptorProto.METHOD_FIELD_NUMBER, index))
                stub.append(f"self.{method.name} = {constant}.on(channel)")
                body = indented([*docstring(comment), "_grpc.unimplemented(context)"])
                servicer += ["", f"def {method.name}(self, {self._request(method)}, context: _t.Any) -> _t.Any:", *body]
                direct.append(f"{method.name} = {constant}.call_once")
            else:
                stub.append(f'setattr(self, "{method.name}", {constant}.on(channel))')
                late.append(f'setattr({name}Servicer, "{method.name}", _grpc.unimplemented_method)')
                late.append(f'setattr({direct_name}, "{method.name}", {constant}.call_once)')
        if direct_name != name:
            late.append(f'globals()["{name}"] = {direct_name}')
        about = docstring(self._file.comment(self._place))
        constructor = ["def __init__(self, channel: _grpc.Channel) -> None:", *indented(stub or ["pass"])]
        registration = ["servicer,", "server,", f'"{self._full_name}",', "[", *indented(listed), "],"]
        blocks = [
            constants,
            _class(f"{name}Stub(_t.Generic[_grpc.Channel])", [*about, "", *constructor]),
            _class(f"{name}Servicer", [*about, *servicer]),
            [
                f"def add_{name}Servicer_to_server(servicer: _t.Any, server: _grpc.Server) -> None:",
                *indented(["_grpc.add_servicer(", *indented(registration), ")"]),
            ],
            _class(direct_name, direct),
            late,
        ]
        return list(filter(None, blocks))

    def _constant(self, name: str, method: MethodDescriptorProto) -> list[str]:
        kind = "".join("Stream" if many else "Unary" for many in (method.client_streaming, method.server_streaming))
        classes = [f"{self._reference(type_name)}," for type_name in (method.input_type, method.output_type)]
        return [f"{name} = _grpc.{kind}(", *indented([f'"{self._full_name}", "{method.name}",', *classes]), ")"]

    def _request(self, method: MethodDescriptorProto) -> str:
        if method.client_streaming:
            # An iterator, or on a `grpc.aio` server an asynchronous one.
            return "request_iterator: _t.Any"
        file, message = self._scope.find(method.input_type)
        is_type = can_spell(f"{file.module}.{message.qualified_name}")
        return f"request: {self._reference(method.input_type) if is_type else '_t.Any'}"

    def _reference(self, type_name: str) -> str:
        file, message = self._scope.find(type_name)
        self.modules.add(file.module)
        reference = alias(file.module)
        for name in message.qualified_name.split("."):
            reference = f"{reference}.{name}" if can_spell(name) else f'getattr({reference}, "{name}")'
        return reference


def _class(head: str, body: list[str]) -> list[str]:
    return [f"class {head}:", *indented(body[1:] if body[:1] == [""] else body or ["pass"])]
