"""Compares the bundled schemas with upstream's descriptors."""

from codec.wire import bundled_files, bundled_pool
from google.protobuf import descriptor_pb2


def describe(files):
    """Map the name of each message, field, enum value and method to what the wire and the API depend on."""
    facts = {}

    def add_types(prefix, messages, enums):
        for enum in enums:
            facts.update({f"{prefix}.{enum.name}/{value.name}": value.number for value in enum.value})
        for message in messages:
            name = f"{prefix}.{message.name}"
            facts[f"{name}/"] = message.options.map_entry
            add_types(name, message.nested_type, message.enum_type)

    for file in files:
        add_types(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for method in service.method:
                streams = method.client_streaming, method.server_streaming
                facts[f"{file.package}.{service.name}/{method.name}"] = method.input_type, method.output_type, streams
    return facts


def describe_fields(pool, facts):
    fields = {}
    for name in facts:
        for field in pool.FindMessageTypeByName(name[:-1]).fields if name.endswith("/") else ():
            target, oneof = field.message_type or field.enum_type, field.containing_oneof
            shape = field.is_repeated, field.is_packed, field.has_presence, field.has_default_value
            names = field.json_name, target and target.full_name, oneof and oneof.name
            fields[name + field.name] = field.number, field.type, shape, names
    return facts | fields


def with_imports(files):
    found = {}
    while files:
        file = files.pop()
        if file.name not in found:
            found[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            files += file.dependencies
    return found.values()


def differences(format, *modules):
    """Return what only we have, and what only upstream has within the types that we bundle. The rest must be equal."""
    ours = describe_fields(bundled_pool(format), describe(bundled_files(format)))
    upstream = describe(with_imports([module.DESCRIPTOR for module in modules]))
    upstream = describe_fields(modules[0].DESCRIPTOR.pool, upstream)
    shared = ours.keys() & upstream.keys()
    assert len(shared) > 50
    unequal = {name: (ours[name], upstream[name]) for name in shared if ours[name] != upstream[name]}
    assert not unequal, unequal
    bundled = {name.split("/")[0] for name in ours}
    return ours.keys() - shared, {name for name in upstream.keys() - shared if name.split("/")[0] in bundled}
