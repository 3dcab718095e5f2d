"""`protoc-gen-tensorwire`: the generator as a plug-in for protoc and buf."""

import sys

from .._errors import DecodeError
from ..protobuf.plugin_pb2 import CodeGeneratorRequest, CodeGeneratorResponse
from .descriptor_sets import check
from .linking import link
from .output import render_all

# minimum_edition and maximum_edition, which the bundled plugin.proto predates: proto2 (998) to 2026 (1002).
_EDITIONS = b"\x18\xe6\x07\x20\xea\x07"
_USAGE = "protoc-gen-tensorwire is run by protoc or buf, as in: protoc --tensorwire_out=FOLDER FILE.proto"


def main() -> int:
    try:
        request = CodeGeneratorRequest.FromString(b"" if sys.stdin.isatty() else sys.stdin.buffer.read())
    except DecodeError:
        request = CodeGeneratorRequest()
    if sys.argv[1:] or not request.file_to_generate:
        print(_USAGE, file=sys.stderr)
        return 2
    response = CodeGeneratorResponse.FromString(_EDITIONS)
    response.supported_features = response.FEATURE_PROTO3_OPTIONAL | response.FEATURE_SUPPORTS_EDITIONS
    try:
        _generate(request, response)
    except ValueError as error:
        response.error = str(error)
    sys.stdout.buffer.write(response.SerializeToString())
    return 0


def _generate(request: CodeGeneratorRequest, response: CodeGeneratorResponse) -> None:
    package = ""
    for option in filter(None, request.parameter.split(",")):
        name, has_value, package = option.partition("=")
        if name != "package" or not has_value:
            raise ValueError(f"{option!r} is not an option; the only one is package=NAME")
    for proto in request.proto_file:
        check(proto)
    linked = link(request.proto_file, request.file_to_generate, package)
    for path, text in render_all(linked).items():
        response.file.add(name=path.as_posix(), content=text)
    for note in linked.notes:
        print(f"tensorwire: {note}", file=sys.stderr)
