"""What stands in for descriptors where protobuf is not installed: names and numbers, without types or options."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any


class Named:
    """Stands in for a descriptor."""

    def __init__(self, name: str, **facts: object) -> None:
        vars(self).update(facts, name=name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the {name} of a descriptor needs Google's package: pip install protobuf")


class StandInPool:
    """The look-ups of Google's `DescriptorPool` that a `Describer` uses, for one file."""

    def __init__(self, serialized: bytes, classes: Mapping[str, type]) -> None:
        proto = import_module("tensorwire.protobuf.descriptor_pb2").FileDescriptorProto.FromString(serialized)
        self._classes, self._found = classes, dict[str, Named]()
        self._file = Named(proto.name, package=proto.package, serialized_pb=serialized)
        self._add_extensions(proto.package, proto.extension)
        vars(self._file).update(
            message_types_by_name=_by_name(self._message(proto.package, each) for each in proto.message_type),
            enum_types_by_name=_by_name(self._enum(proto.package, each) for each in proto.enum_type),
            services_by_name=_by_name(self._service(proto.package, each) for each in proto.service),
        )

    def FindFileByName(self, name: str) -> Named:
        return self._file

    def _find(self, full_name: str) -> Named:
        return self._found[full_name]

    FindMessageTypeByName = FindEnumTypeByName = FindExtensionByName = _find

    def _add(self, scope: str, proto: Any, **facts: object) -> Named:
        full_name = f"{scope}.{proto.name}".removeprefix(".")
        self._found[full_name] = Named(proto.name, full_name=full_name, file=self._file, **facts)
        return self._found[full_name]

    def _message(self, scope: str, proto: Any) -> Named:
        message = self._add(scope, proto)
        name = message.full_name
        fields = [self._field(name, each, message) for each in proto.field]
        self._add_extensions(name, proto.extension)
        vars(message).update(
            _concrete_class=self._classes[name],
            fields=fields,
            fields_by_name=_by_name(fields),
            fields_by_number={field.number: field for field in fields},
            nested_types_by_name=_by_name(self._message(name, each) for each in proto.nested_type),
            enum_types_by_name=_by_name(self._enum(name, each) for each in proto.enum_type),
        )
        return message

    def _field(self, scope: str, proto: Any, holder: Named) -> Named:
        facts = {"is_extension": bool(proto.extendee), "is_repeated": proto.label == proto.LABEL_REPEATED}
        return self._add(scope, proto, number=proto.number, json_name=proto.json_name, containing_type=holder, **facts)

    def _add_extensions(self, scope: str, protos: Iterable[Any]) -> None:
        for proto in protos:
            self._field(scope, proto, Named(proto.extendee.rpartition(".")[2], full_name=proto.extendee[1:]))

    def _enum(self, scope: str, proto: Any) -> Named:
        values = [Named(value.name, number=value.number) for value in proto.value]
        by_number = {value.number: value for value in reversed(values)}
        return self._add(scope, proto, values=values, values_by_name=_by_name(values), values_by_number=by_number)

    def _service(self, scope: str, proto: Any) -> Named:
        service = self._add(scope, proto)
        methods = [self._add(service.full_name, each, containing_service=service) for each in proto.method]
        vars(service).update(methods=methods, methods_by_name=_by_name(methods))
        return service


def _by_name(descriptors: Iterable[Named]) -> dict[str, Named]:
    return {descriptor.name: descriptor for descriptor in descriptors}
