"""One message of small nested records on Google's runtime, on Buf's protobuf-py and on ours: JSON, dicts and text."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import protobuf as buf
import protobuf_ext  # noqa: F401  Without its extension, protobuf-py falls back to Python.
from google.protobuf import json_format as googles_json
from google.protobuf import text_format as googles_text
from google.protobuf.message_factory import GetMessageClass
from harness import Table, duration, race, ratio
from protobuf import txtpb
from tensorwire._cli import main as tensorwire
from tensorwire.protobuf import json_format, text_format

SCHEMA = """syntax = "proto3";
package records;
enum Status { STATUS_UNSPECIFIED = 0; STATUS_OPEN = 1; STATUS_PAID = 2; }
message Address { string city = 1; int32 postal_code = 2; }
message Record {
  int64 id = 1; string display_name = 2; double score = 3; bool active = 4; Status status = 5;
  repeated string tags = 6; Address address = 7;
}
message Records { repeated Record records = 1; }
"""

Calls = tuple[Callable[[], object], Callable[[], object], Callable[[], object]]
"""Google's, protobuf-py's and ours."""


def classes() -> tuple[Any, Any, Any]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "records.proto").write_text(SCHEMA)
        tensorwire(["generate", "-I", folder, "-o", folder, "records.proto"])
        plugin = Path(buf.__file__).parents[4] / "bin/protoc-gen-py"
        options = [f"--plugin={plugin}", "--py_out=.", "-I.", "records.proto"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], cwd=folder, check=True)
        sys.path.append(folder)
        ours, bufs = import_module("records_pb2").Records, import_module("records_pb").Records
    return GetMessageClass(ours.DESCRIPTOR), bufs, ours


def record(index: int) -> dict[str, Any]:
    scalars = {"id": 10**9 + index, "display_name": f"user {index}", "score": (index + 1) / 7, "active": True}
    return scalars | {"status": 1 + index % 2, "tags": ["new", "eu"], "address": {"city": "Oslo", "postal_code": 150}}


def read(message: Any) -> int:
    return sum(each.id + len(each.display_name) + each.address.postal_code for each in message.records)


def jobs() -> dict[str, Calls]:
    Upb, Buf, Ours = classes()
    data = Upb(records=map(record, range(500))).SerializeToString()
    upb, bufs, ours = Upb.FromString(data), Buf.from_binary(data), Ours.FromString(data)
    value, text = googles_json.MessageToDict(upb), googles_text.MessageToString(upb)
    source = json.dumps(value)
    assert json_format.MessageToDict(ours) == buf.message_to_json_value(bufs) == value
    assert json_format.Parse(source, Ours()) == text_format.Parse(text, Ours()) == ours
    assert read(upb) == read(bufs) == read(Ours.FromString(data))
    kept = [message.records[0] for message in (upb, bufs, Ours.FromString(data))]
    parsed = Ours.FromString(data)

    def read_again(one: Any) -> Callable[[], object]:
        return lambda: [one.display_name for _ in range(500)]

    return {
        "to JSON": (
            lambda: googles_json.MessageToJson(upb, indent=None),
            bufs.to_json,
            lambda: json_format.MessageToJson(ours, indent=None),
        ),
        "from JSON": (
            lambda: googles_json.Parse(source, Upb()),
            lambda: Buf.from_json(source),
            lambda: json_format.Parse(source, Ours()),
        ),
        "to dicts": (
            lambda: googles_json.MessageToDict(upb),
            lambda: buf.message_to_json_value(bufs),
            lambda: json_format.MessageToDict(ours),
        ),
        "from dicts": (
            lambda: googles_json.ParseDict(value, Upb()),
            lambda: buf.message_from_json_value(Buf, value),
            lambda: json_format.ParseDict(value, Ours()),
        ),
        "to text": (
            lambda: googles_text.MessageToString(upb),
            lambda: txtpb.message_to_text(bufs),
            lambda: text_format.MessageToString(ours),
        ),
        "from text": (
            lambda: googles_text.Parse(text, Upb()),
            lambda: txtpb.message_from_text(Buf, text),
            lambda: text_format.Parse(text, Ours()),
        ),
        "parse and read three fields of each record": (
            lambda: read(Upb.FromString(data)),
            lambda: read(Buf.from_binary(data)),
            lambda: read(Ours.FromString(data)),
        ),
        "read them again": (lambda: read(upb), lambda: read(bufs), lambda: read(parsed)),
        "read one string 500 times": (read_again(kept[0]), read_again(kept[1]), read_again(kept[2])),
    }


def format_tables() -> list[Table]:
    columns = ["Job", "Google's", "protobuf-py", "tensorwire", "Over Google's", "Over protobuf-py"]
    table = Table("JSON, text and protobuf-py", "A parsed message of 500 small nested records.", columns)
    for label, calls in jobs().items():
        googles, bufs, ours = race(dict(zip(columns[1:4], calls, strict=True)), rounds=15).values()
        table.add(label, duration(googles), duration(bufs), duration(ours), ratio(googles / ours), ratio(bufs / ours))
    return [table]
