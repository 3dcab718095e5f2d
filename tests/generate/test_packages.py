"""`--package`, other packages' modules, and the plug-in for protoc and buf."""

import subprocess
import sys
from pathlib import Path

import pytest
from google.api import annotations_pb2, http_pb2
from google.protobuf import descriptor_pb2
from pb2_support import run_python

HEAD = 'syntax = "proto3";\n'
FILES = {
    "common.proto": HEAD + "message Item { int32 id = 1; }",
    "shop/order.proto": HEAD
    + """import public "common.proto"; import "google/protobuf/any.proto";
        message Order { Item item = 1; google.protobuf.Any gift = 2; }
        service Shop { rpc Get(Item) returns (Order); }""",
}
USE = """
    import pickle
    from app.gen import common_pb2
    from app.gen.shop import order_pb2, order_pb2_grpc
    order = pickle.loads(pickle.dumps(order_pb2.Order(item={"id": 7})))
    assert type(order.item) is common_pb2.Item is order_pb2.Item and "common_pb2" not in sys.modules
    print(order.item.id, type(order).__module__)
"""


def write_set(*names):
    """As `buf build` or `protoc --include_imports` would: `names` each import googleapis' annotations."""
    imported = (module.DESCRIPTOR.serialized_pb for module in (descriptor_pb2, http_pb2, annotations_pb2))
    files = descriptor_pb2.FileDescriptorSet(file=map(descriptor_pb2.FileDescriptorProto.FromString, imported))
    for index, name in enumerate(names):
        files.file.add(name=name, dependency=["google/api/annotations.proto", *names[:index]])
    Path("set.binpb").write_bytes(files.SerializeToString())


def modules(project):
    return {name for name in project.written() if name.endswith("_pb2.py")}


@pytest.fixture
def protoc(project, tmp_path):
    plugin = tmp_path / "protoc-gen-tensorwire"
    plugin.write_text(f"#!{sys.executable}\nfrom tensorwire._generate.plugin import main\nraise SystemExit(main())")
    plugin.chmod(0o755)

    def run(folder, *arguments):
        Path(folder).mkdir(parents=True, exist_ok=True)
        options = ["-Iprotos", f"--plugin={plugin}", f"--tensorwire_out={folder}", *arguments]
        return subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], capture_output=True, text=True)

    return run


def test_modules_import_each_other_inside_a_package(project):
    project.write(FILES)
    for name in FILES:
        assert project.run("-Iprotos", "-o", "out/app/gen", "--package", "app.gen", name) == ""
    assert run_python(USE, cwd=project.out, without=["google"]) == "7 app.gen.shop.order_pb2\n"
    assert b"from app.gen import common_pb2" in project.written()["app/gen/shop/order_pb2.pyi"]


@pytest.mark.parametrize("package", ["app/gen", "app..gen", "app.import", "1st"])
def test_a_package_must_be_a_name(project, package):
    project.write(FILES)
    assert "is not the name of a package" in project.run("-Iprotos", "--package", package, "protos", status=1)


def test_the_modules_of_another_package_are_written_only_if_named(project):
    write_set("shared/common.proto", "mine.proto")
    assert "google/api/annotations.proto is not written" in project.run("--descriptor-set", "set.binpb")
    assert modules(project) == {"shared/common_pb2.py", "mine_pb2.py"}
    run_python("import mine_pb2, google.longrunning.operations_proto_pb2", cwd=project.out)


def test_an_installed_module_is_not_shadowed(project, tmp_path, monkeypatch):
    (installed := tmp_path / "site-packages/vendor").mkdir(parents=True)
    (installed / "types_pb2.py").touch()
    monkeypatch.syspath_prepend(installed.parent)
    write_set("vendor/types.proto", "google/cloud/mine/a.proto", "google/cloud/mine/b.proto")
    project.run("--descriptor-set", "set.binpb")
    assert modules(project) == {"google/cloud/mine/a_pb2.py", "google/cloud/mine/b_pb2.py"}


def test_a_package_holds_the_files_of_others_that_are_named(project):
    write_set("mine.proto")
    arguments = "--descriptor-set", "set.binpb", "-o", "out/app", "--package", "app"
    assert "another package has google.api.annotations_pb2" in project.run(*arguments)
    assert b"from google.api import annotations_pb2" in project.written()["app/mine_pb2.py"]
    assert project.run(*arguments, "mine.proto", "google/api/annotations.proto", "google/api/http.proto") == ""
    run_python("import app.mine_pb2", cwd=project.out, without=["google"])


def test_the_plug_in_writes_what_the_command_writes(project, protoc):
    project.write(FILES)
    done = protoc("out/app/gen", "--tensorwire_opt=package=app.gen", *FILES)
    assert (done.returncode, done.stderr) == (0, "")
    written = project.written()
    project.run("-Iprotos", "-o", "out/app/gen", "--package", "app.gen", *FILES)
    assert len(written) == 6 and project.written() == written


def test_the_plug_in_takes_editions_and_optional_fields(project, protoc):
    new = 'edition = "2024"; message New { int32 id = 1 [features.field_presence = LEGACY_REQUIRED]; }'
    project.write({"new.proto": new, "old.proto": HEAD + "message Old { optional int32 id = 1; }"})
    assert protoc("out", "new.proto", "old.proto").stderr == ""
    assert not project.load("new_pb2").New().IsInitialized() and project.load("old_pb2").Old(id=0).HasField("id")


def test_the_plug_in_reports_mistakes(project, protoc):
    project.write(FILES)
    done = protoc("out", "--tensorwire_opt=paths=source_relative", "common.proto")
    assert done.returncode and "'paths=source_relative' is not an option" in done.stderr and not project.written()
    by_hand = subprocess.run(["./protoc-gen-tensorwire"], input="hello", capture_output=True, text=True)
    assert by_hand.returncode == 2 and "is run by protoc or buf" in by_hand.stderr
