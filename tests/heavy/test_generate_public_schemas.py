"""`tensorwire generate` on large public schemas, against protoc and upb."""

import subprocess
import sys
from importlib import import_module, metadata
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from pb2_support import run_python
from tensorwire._cli import main

# In a process of its own, where the generated modules hide the installed ones.
COMPARISON = """
    import pickle, random
    from importlib import import_module
    from pathlib import Path
    sys.path.insert(0, "out")
    import tensorwire as tw
    from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

    rng = random.Random(3)

    def scalar(field):
        if field.enum_type:
            return rng.choice(field.enum_type.values).number
        kinds = {field.TYPE_STRING: "é" * rng.randrange(3), field.TYPE_BYTES: rng.randbytes(3), field.TYPE_BOOL: True}
        return kinds.get(field.type, rng.randrange(2**31))

    def fill(message, depth):
        name = message.DESCRIPTOR.full_name
        if name in ("google.protobuf.Timestamp", "google.protobuf.Duration"):
            message.FromMilliseconds(rng.randrange(10**12))
        elif name == "google.protobuf.Value":
            message.string_value = "a"
        # An Any and a FieldMask cannot hold just anything, and protoc's Api has a field more than ours.
        elif name not in ("google.protobuf.Any", "google.protobuf.Api", "google.protobuf.FieldMask"):
            for field in message.DESCRIPTOR.fields:
                value, kind = getattr(message, field.name), field.message_type
                if kind and kind.GetOptions().map_entry:
                    key, element = kind.fields
                    if not element.message_type:
                        value[scalar(key)] = scalar(element)
                    elif depth > 0:
                        fill(value[scalar(key)], depth - 1)
                elif not kind and field.is_repeated:
                    value.extend([scalar(field), scalar(field)])
                elif not kind:
                    setattr(message, field.name, scalar(field))
                elif depth > 0:
                    fill(value.add() if field.is_repeated else value, depth - 1)
        return message

    def with_nested(descriptors, holder):
        for descriptor in descriptors:
            yield descriptor, getattr(holder, descriptor.name)
            nested = [inner for inner in descriptor.nested_types if not inner.GetOptions().map_entry]
            yield from with_nested(nested, getattr(holder, descriptor.name))

    pool, count = descriptor_pool.DescriptorPool(), 0
    for proto in descriptor_pb2.FileDescriptorSet.FromString(Path("set.binpb").read_bytes()).file:
        file = pool.AddSerializedFile(proto.SerializeToString())
        if file.name.startswith("google/protobuf/"):
            continue
        name = file.name.removesuffix(".proto").replace("/", ".") + "_pb2"
        module, services = import_module(name), import_module(name + "_grpc")
        assert all(hasattr(services, f"add_{service}Servicer_to_server") for service in file.services_by_name)
        for descriptor, cls in with_nested(file.message_types_by_name.values(), module):
            assert issubclass(cls, tw.pb2.Message)
            state = rng.getstate()
            ours = fill(cls(), 3)
            rng.setstate(state)
            theirs = fill(message_factory.GetMessageClass(descriptor)(), 3)
            wire = theirs.SerializeToString(deterministic=True)
            assert ours.SerializeToString(deterministic=True) == wire, descriptor.full_name
            assert pickle.loads(pickle.dumps(ours)) == cls.FromString(wire)
            assert json_format.MessageToDict(ours) == json_format.MessageToDict(theirs)
            assert str(ours) == str(theirs)
            count += 1
    print(count)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def installed(distribution, ending):
    return [path for path in metadata.files(distribution) if path.name.endswith(ending)]


def test_googleapis_from_its_sources():
    for path in installed("googleapis-common-protos", ".proto"):
        # The package has one file under two names.
        if path.name != "operations_proto.proto":
            Path("protos", path).parent.mkdir(parents=True, exist_ok=True)
            Path("protos", path).write_bytes(path.read_binary())
    options = ["-Iprotos", "-oset.binpb", "--include_imports", *Path("protos").rglob("*.proto")]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], check=True)
    assert main(["generate", "-I", "protos", "-o", "out", "protos"]) == 0
    assert int(run_python(COMPARISON)) > 130

    code = """
        sys.path.insert(0, "out")
        from importlib import import_module
        for name in sys.argv[1:]:
            print(import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2").__schema__.serialized.hex())
    """
    protocs = FileDescriptorSet.FromString(Path("set.binpb").read_bytes()).file
    protocs = [file for file in protocs if not file.name.startswith("google/protobuf/")]
    # With this, custom options are parsed, and so compare by value.
    for name in ("annotations", "client", "field_behavior", "field_info", "resource"):
        import_module(f"google.api.{name}_pb2")
    import_module("google.longrunning.operations_pb2")
    ours = run_python(code, *(file.name for file in protocs)).split()
    for line, theirs in zip(ours, protocs, strict=True):
        parse = FileDescriptorProto.FromString
        assert parse(bytes.fromhex(line)) == parse(theirs.SerializeToString())


def test_opentelemetry_from_a_descriptor_set():
    paths = installed("opentelemetry-proto", "_pb2.py")
    files = {}

    def add(file):
        for dependency in file.dependencies:
            add(dependency)
        files.setdefault(file.name, FileDescriptorProto.FromString(file.serialized_pb))

    for path in paths:
        add(import_module(".".join(path.with_suffix("").parts)).DESCRIPTOR)
    Path("set.binpb").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
    assert main(["generate", "--descriptor-set", "set.binpb", "-o", "out"]) == 0
    Path("out/opentelemetry/__init__.py").touch()
    assert int(run_python(COMPARISON)) > 50
