"""Answers protobuf's conformance runner, with our classes and formats or with Google's.

Usage: conformance-test-runner --enforce_recommended PYTHON conformance_testee.py tensorwire|google FOLDER
FOLDER has protoc's modules for conformance.proto, test_messages_proto2.proto and test_messages_proto3.proto.
"""

import struct
import sys
from importlib import import_module
from typing import Any

import tensorwire as tw
from google.protobuf.descriptor_pool import Default
from google.protobuf.message_factory import GetMessageClass

runtime, folder = sys.argv[1:]
sys.path.append(folder)
conformance, *_ = map(import_module, ["conformance_pb2", "test_messages_proto2_pb2", "test_messages_proto3_pb2"])
json_format, text_format = (import_module(f"{runtime}.protobuf.{name}_format") for name in ("json", "text"))
class_of = tw.pb2.message_class if runtime == "tensorwire" else GetMessageClass


def answer(request: Any) -> dict[str, Any]:
    message = class_of(Default().FindMessageTypeByName(request.message_type))()
    try:
        if request.HasField("json_payload"):
            ignores = request.test_category == conformance.JSON_IGNORE_UNKNOWN_PARSING_TEST
            json_format.Parse(request.json_payload, message, ignores)
        elif request.HasField("text_payload"):
            text_format.Parse(request.text_payload, message)
        else:
            message.ParseFromString(request.protobuf_payload)
    except Exception as error:
        return {"parse_error": ascii(error)}
    try:
        if request.requested_output_format == conformance.JSON:
            return {"json_payload": json_format.MessageToJson(message)}
        if request.requested_output_format == conformance.TEXT_FORMAT:
            return {
                "text_payload": text_format.MessageToString(message, print_unknown_fields=request.print_unknown_fields)
            }
        return {"protobuf_payload": message.SerializeToString()}
    except Exception as error:
        return {"serialize_error": ascii(error)}


while prefix := sys.stdin.buffer.read(4):
    request = conformance.ConformanceRequest.FromString(sys.stdin.buffer.read(*struct.unpack("<I", prefix)))
    response = conformance.ConformanceResponse(**answer(request)).SerializeToString()
    sys.stdout.buffer.write(struct.pack("<I", len(response)) + response)
    sys.stdout.buffer.flush()
