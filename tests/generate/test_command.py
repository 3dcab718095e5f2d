"""What the command takes, what it writes, and what it says of mistakes."""

from itertools import product
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from pb2_support import protoc

HEAD = 'syntax = "proto3";\n'
PLAIN = '// © Zoë\nsyntax = "proto3";\n\nmessage A {\n  int32 x = 1;\n}\n'


def test_modules_are_named_and_imported_as_protocs_are(project, tmp_path):
    project.generate(
        {
            "a-b/c_d/first-one.proto": HEAD + "package p; message A {} service S { rpc M(A) returns (A); }",
            "top.proto": HEAD + "enum E { Z = 0; }",
            "x/user.proto": HEAD + 'import "a-b/c_d/first-one.proto"; import "top.proto"; message B { p.A a = 1; }',
        }
    )
    (theirs := tmp_path / "theirs").mkdir()
    protoc(project.protos, theirs)
    names = {path.relative_to(theirs).as_posix() for path in theirs.rglob("*.py")}
    assert set(project.written()) == names | {f"{name}i" for name in names if "grpc" not in name}
    imports = [line for line in (theirs / "x/user_pb2.py").read_text().splitlines() if line.endswith("__pb2")]
    assert len(imports) == 2 and set(imports) <= set((project.out / "x/user_pb2.py").read_text().splitlines())
    assert type(project.load("x.user_pb2").B().a) is project.load("a_b.c_d.first_one_pb2").A


@pytest.mark.parametrize(
    "arguments",
    [
        "-I protos protos/p/a.proto",
        "-Iprotos p/a.proto",
        "--proto_path=./protos/ {here}/protos/p/a.proto",
        "-I {here}/protos ./protos/p/../p/a.proto p/a.proto",
        "-I out/..:protos -I protos --proto_path protos p/a.proto",
        "-I ~/protos ~/protos",
    ],
)
def test_ways_to_name_a_file(project, arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    project.write({"p/a.proto": PLAIN})
    project.out.mkdir()
    project.run(*arguments.format(here=tmp_path).split())
    assert set(project.written()) == {"p/a_pb2.py", "p/a_pb2.pyi", "p/a_pb2_grpc.py"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "name a .proto file"),
        ("inference.proto", "No such file or directory: 'inference.proto'"),
        ("-I nowhere protos/a.proto", "nowhere is not a folder"),
        ("-I protos/sub protos/a.proto", "protos/a.proto is in none of the -I folders"),
        ("-I protos/sub -I protos protos/b.proto", "protos/b.proto is hidden by protos/sub/b.proto"),
        ("-I protos c-d.proto c_d.proto", "would both be the module c_d_pb2"),
        ("--descriptor-set protos/a.proto", "protos/a.proto is not a binary FileDescriptorSet"),
    ],
)
def test_wrong_arguments(project, arguments, said):
    project.write(dict.fromkeys(["a.proto", "b.proto", "sub/b.proto", "c-d.proto", "c_d.proto"], HEAD))
    assert said in project.run(*arguments.split(), status=1)
    assert not project.out.exists()


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("  ", "\t").strip(),
    ],
)
def test_files_as_editors_save_them(project, saved):
    project.generate({"a.proto": PLAIN})
    expected = project.written()
    project.generate({"a.proto": saved})
    assert project.written() == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HEAD + "message A {\n  int32 x = 1\n}", "4:1: expected ';'"),
        (HEAD + "message A {\n  int32 x = 1;\n", "3:15: expected"),
        (HEAD + "message A {\n  /* é€ */ Missing x = 1;\n}", "3:12: name 'Missing' is not defined"),
        (HEAD + "message A {\n\tint32 x = 1;\n\tint32 y = 1;\n}", "4:12: field number '1' is already used"),
        (HEAD + "message A {}\nmessage A {}", "3:9: name 'A' is defined twice"),
        (HEAD + "message A {\n  reserved 1;\n  int32 x = 1;\n}", "4:13: field number '1' conflicts with reserved"),
        (HEAD + 'message A {\n  reserved "x";\n  int32 x = 1;\n}', "4:9: the name x is reserved"),
        (HEAD + "message A {\n  int32 x = 1 [(no) = 1];\n}", "3:16: name 'no' is not defined"),
        (HEAD + 'import "gone.proto";', "2:1: import 'gone.proto' not found in protos; add its folder with -I"),
        (HEAD + 'import "bad.proto";', "2:8: import cycle detected: bad.proto -> bad.proto"),
        (HEAD + 'import "../up.proto";', "2:8: an import's path has single forward slashes"),
        (HEAD + 'enum E {\n  reserved "X";\n  X = 0;\n}', "4:3: the name X is reserved"),
        (HEAD + "message A {\n  int32 x = 1 [packed = true];\n}", "3:3: only a repeated field of numbers"),
        (HEAD + "message A {\n  int32 x = 1 [features.field_presence = EXPLICIT];\n}", "3:3: only a file with an"),
        ("enum E { X = 1; }\nmessage A { map<int32, E> m = 1; }", "2:13: as the value of a map, the enum E must start"),
        ("message A { extensions 9 to 5; }", "1:24: the range ends before it starts"),
        ("message A { extensions 5; }\nextend A { optional A x = 5;\noptional A y = 5; }", "3:1: A already has an"),
        (HEAD + "package a;\npackage b;\nmessage A {}", "3:1: multiple package names"),
        ("syntax = “proto3”;", "1:10: '“' is not allowed here"),
        ("message\xa0A {}", "1:8: '\\xa0' is not allowed here"),
        ('// New.\nedition = "2023";', "2:1: editions need another compiler"),
        (PLAIN.encode("utf-16"), "1:1: this is not UTF-8"),
        ('message A { optional string s = 1 [default = "é"]; }'.encode("cp1252"), "1:46: this is not UTF-8"),
        (HEAD + "option (a) = " + "{a" * 100_000, "2:214: brackets nest more than 100 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_placed_and_nothing_is_written(project, text, said):
    assert f"protos/bad.proto:{said}" in project.generate({"good.proto": HEAD, "bad.proto": text}, status=1)
    assert not project.out.exists()


def test_a_mistake_in_an_import_is_placed_there(project):
    project.write({"sub/bad.proto": HEAD + "message {}"})
    assert "protos/sub/bad.proto:2:9: " in project.generate({"a.proto": HEAD + 'import "sub/bad.proto";'}, status=1)


def test_a_chain_of_public_imports_is_refused_with_the_way_out(project):
    files = {"a.proto": "message A {}", "b.proto": 'import public "a.proto";', "c.proto": 'import public "b.proto";'}
    user = 'import "c.proto"; message D { optional A a = 1; }'
    assert "import it there" in project.generate(files | {"d.proto": user}, status=1)
    project.generate(files | {"d.proto": f'import "a.proto"; {user}'})


def test_float_defaults_are_written_as_protoc_writes_them(project):
    values = ["0.1", "-0.0", "7", "16777217", "3.4028235e38", "1e40", "1e-50", "1.7976931348623157e308", "-inf", "nan"]
    fields = (
        f"optional {kind} f{number} = {number} [default = {value}];"
        for number, (kind, value) in enumerate(product(["float", "double"], values), 1)
    )
    project.generate({"a.proto": f"message A {{ {' '.join(fields)} }}"})
    assert project.load("a_pb2").A.DESCRIPTOR.fields_by_name["f18"].default_value == 1.7976931348623157e308
    ours = project.written()
    project.describe("a.proto")
    project.run("--descriptor-set", "set.binpb")
    assert project.written() == ours


def test_imports_nest_only_so_deep(project):
    project.write({f"{link}.proto": f'import "{link + 1}.proto";' for link in range(101)} | {"101.proto": ""})
    assert "protos/100.proto:1:1: imports nest more than 100 deep" in project.run("-Iprotos", "0.proto", status=1)
    assert project.run("-Iprotos", "1.proto") == ""


def test_a_failure_to_write_leaves_the_folder_as_it_was(project):
    project.generate({"a.proto": PLAIN})
    (project.out / "z").write_text("in the way")
    before = project.written(), set(project.out.rglob("*"))
    files = {"a.proto": HEAD + "message Changed {}", "new/b.proto": HEAD, "z/c.proto": HEAD}
    assert "out/z" in project.generate(files, status=1)
    assert (project.written(), set(project.out.rglob("*"))) == before


def test_a_descriptor_set_gives_what_its_sources_give(project):
    user = 'import "a.proto"; import "google/protobuf/any.proto"; message B { A a = 1; google.protobuf.Any b = 2; }'
    project.generate({"a.proto": PLAIN, "b.proto": HEAD + user + "\n// Serves.\nservice S { rpc M(A) returns (B); }"})
    expected = project.written()
    for options in (["--include_imports", "b.proto"], ["a.proto", "b.proto"]):
        project.describe("--include_source_info", *options)
        project.run("--descriptor-set", "set.binpb", "-o", out := f"out/{len(options[0])}")
        assert {path.name: path.read_bytes() for path in Path(out).iterdir()} == expected
    project.run("--descriptor-set", "set.binpb", "-o", "named", "b.proto")
    assert {path.name for path in Path("named").iterdir()} == {"b_pb2.py", "b_pb2.pyi", "b_pb2_grpc.py"}
    assert "no file is named c.proto" in project.run("--descriptor-set", "set.binpb", "c.proto", status=1)
    project.describe("b.proto")
    assert "b.proto imports a.proto, which the set lacks" in project.run("--descriptor-set", "set.binpb", status=1)


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ({"name": "../up.proto"}, "no module can be named"),
        ({"name": "/root.proto"}, "no module can be named"),
        ({"name": "a\nb.proto"}, "no module can be named"),
        ({"message_type": [{"name": "A: pass\n"}]}, "which is not a name"),
        ({"package": 'p"', "service": [{"name": "S"}]}, "which is not a name"),
        ({"dependency": ["a.proto"]}, "files import each other"),
        ({"message_type": [{"name": "A", "field": [{"name": "x", "oneof_index": 0}]}]}, "a oneof that is not"),
        ({"public_dependency": [3]}, "not among its imports"),
        ({"service": [{"name": "S", "method": [{"name": "M", "input_type": ".Gone"}]}]}, "uses .Gone"),
        ({"message_type": [{"name": "A", "field": [{"name": "x", "type": "TYPE_BOOL"}]}]}, "A.x"),
    ],
)
def test_a_damaged_descriptor_set(project, file, said):
    damaged = FileDescriptorSet(file=[FileDescriptorProto(**{"name": "a.proto", **file})])
    Path("set.binpb").write_bytes(damaged.SerializeToString())
    assert said in project.run("--descriptor-set", "set.binpb", status=1)
    assert not project.out.exists()
