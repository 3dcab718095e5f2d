"""What the comparison with Google's `json_format` and `text_format` does not reach: errors, limits and `Any`."""

import decimal
import threading
from collections import OrderedDict
from types import MappingProxyType

import numpy as np
import pytest
import tensorwire as tw
from google.protobuf import struct_pb2 as googles_struct
from google.protobuf import text_format as googles_text
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.rpc import error_details_pb2, status_pb2
from pb2_support import every_kind, run_python, well_known_holder
from tensorwire.protobuf import any_pb2, json_format, message, struct_pb2, text_format, timestamp_pb2
from tensorwire.tfserving.tensor_pb2 import TensorProto

All, _ = every_kind("proto3")
Known = well_known_holder()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"manyLeaf": [{}, {"id": "x"}]}', r'an integer that fits int32, got "x" at All\.manyLeaf\[1\]\.id$'),
        ('{"toMessage": {"k": {"nope": 1}}}', r'has no field named "nope" .* at All\.toMessage\["k"\]$'),
        ('{"oneInt32": 1,\n "oneInt32": 2}', 'duplicate key "oneInt32"'),
        ('{"byInt32": {"1": 1, "1": 2}}', 'duplicate key "1" at All.byInt32'),
        ('{"choiceInt32": 1, "choiceString": ""}', "the oneof choice has both"),
        ('{"oneInt32": 1,\n }', "trailing comma at line 2 column 2"),
        ("{} {}", "trailing characters"),
        ('{"oneEnum": "\\u001b[2J"}', r'Invalid enum value "\\u\{1b\}\[2J"'),
        ('{"oneEnum": 1.5}', "Invalid enum value 1.5"),
        ('{"oneBytes": "not base64!"}', "a string in base64"),
        ('{"oneFloat": "1e39"}', "a number that fits float"),
        ('{"oneDouble": NaN}', "only in quotes at All.oneDouble"),
        ('{"oneDouble": 1e999}', "a number that fits double"),
        ('{"oneString": "\\ud800"}', "Failed to load JSON"),
        (b'{"oneString": "\xff"}', "Failed to load JSON"),
    ],
)
def test_a_json_error_names_its_cause_and_its_path(text, said):
    with pytest.raises(json_format.ParseError, match=said):
        json_format.Parse(text, All())


@pytest.mark.parametrize(
    ("text", "position", "said"),
    [
        ('many_leaf {}\nmany_leaf { label: "é" id: x }', (2, 28), r'int32, got "x" at All\.many_leaf\[1\]\.id$'),
        ("one_message {\n  nope: 1\n}", (2, 3), r'has no field named "nope" at All\.one_message$'),
        ("one_int32: 1 one_int32: 2", (1, 25), 'should not have multiple "one_int32" fields'),
        ('one_string: "a\n"', (1, 13), "the string does not end"),
        ("one_leaf {", (1, 10), 'Expected "}", but the text ends'),
    ],
)
def test_a_text_error_names_its_path_line_and_column(text, position, said):
    for parse in (text_format.Parse, lambda text, into: text_format.ParseLines(text.encode().splitlines(True), into)):
        with pytest.raises(text_format.ParseError, match=f"^{position[0]}:{position[1]} : .*{said}") as caught:
            parse(text, All())
        assert (caught.value.GetLine(), caught.value.GetColumn()) == position


def test_what_json_cannot_hold_is_refused_with_its_path():
    with pytest.raises(json_format.SerializeToJsonError, match=r"NaN or infinite at Known\.values\[1\]"):
        json_format.MessageToJson(Known(values=[{}, {"number_value": np.inf}]))
    with pytest.raises(ValueError, match="not a Timestamp"):
        json_format.MessageToDict(timestamp_pb2.Timestamp(nanos=-1))
    with pytest.raises(json_format.SerializeToJsonError, match="not UTF-8"):
        json_format.MessageToDict(every_kind("proto2")[0].FromString(b"\xca\x01\x01\xff"))
    with pytest.raises(TypeError, match="expected a message"):
        json_format.MessageToJson(All)


def test_a_parse_keeps_the_children_that_are_held_and_a_failure_changes_nothing():
    every = All(one_leaf={"id": 1}, many_int32=[1])
    leaf, unset = every.one_leaf, every.one_message
    with pytest.raises(json_format.ParseError):
        json_format.Parse('{"oneLeaf": {"id": 2}, "manyInt32": [2, null]}', every)
    assert every == All(one_leaf={"id": 1}, many_int32=[1])
    json_format.Parse('{"oneLeaf": {"id": 2}, "oneMessage": {"far": 3}}', every)
    assert (leaf.id, unset.far) == (2, 3)
    empty = All()
    held = empty.one_leaf
    text_format.Parse("one_leaf { id: 4 }", empty)
    json_format.Parse("{}", empty.one_message)
    assert held.id == 4 and not empty.HasField("one_message")
    text_format.Parse("far: 5", empty.choice_message)
    assert empty.WhichOneof("choice") == "choice_message"


def test_dicts_may_hold_what_programs_put_in_them():
    value = {
        "manyInt64": (np.int64(3), decimal.Decimal(2**60 + 1), 1.0),
        "oneUint64": 2**64 - 1,
        "oneFloat": np.float32(0.5),
        "oneBool": np.True_,
        "oneBytes": b"_-8",
        "byInt32": {1: 2},
        "oneLeaf": MappingProxyType({"id": 1}),
        "toString": OrderedDict(a="b"),
    }
    expected = All(many_int64=[3, 2**60 + 1, 1], one_uint64=2**64 - 1, one_float=0.5, one_bool=True)
    expected.MergeFrom(All(one_bytes=b"\xff\xef", by_int32={1: 2}, one_leaf={"id": 1}, to_string={"a": "b"}))
    assert json_format.ParseDict(value, All()) == expected
    with pytest.raises(json_format.ParseError, match=r"no form for this value of <class 'set'> at All\.oneInt32"):
        json_format.ParseDict({"oneInt32": set()}, All())


def test_files_as_editors_save_them():
    expected = All(one_int32=1, one_float=3.4028235e38)
    assert json_format.Parse('{\r\n"one_int32": 1, "oneFloat": 3.4028235e38}'.encode("utf-8-sig"), All()) == expected
    assert text_format.Parse("one_int32: 1 # é\r\none_float: 3.4028235e38".encode("utf-8-sig"), All()) == expected
    assert text_format.Parse("# Old Mac.\rone_int32: 1\r", All()).one_int32 == 1


def test_names_that_the_schema_gives_for_json():
    file = """name: "names.proto" syntax: "proto3"
        enum_type { name: "E" value { name: "ZERO" number: 0 } value { name: "ONE" number: 1 } }
        message_type { name: "M" field { name: "ab" number: 1 type: TYPE_ENUM type_name: ".E" json_name: "\\"é" } }"""
    file = googles_text.Parse(file, FileDescriptorProto())
    file.enum_type[0].value[1].options.MergeFromString(b"\xb2\x3e\x05\x0a\x03uno")  # (pb.enumvalue.json).string
    cls = tw.pb2.message_class(DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name["M"])
    assert json_format.MessageToJson(cls(ab=1), indent=None) == r'{"\"\u00e9": "uno"}'
    assert json_format.Parse('{"\\"é": "uno"}', cls()).ab == json_format.Parse('{"ab": "ONE"}', cls()).ab == 1


def test_an_any_finds_the_imported_types_of_both_runtimes():
    status = status_pb2.Status(code=3)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason="why"))
    status.details.add().Pack(TensorProto(dtype="DT_FLOAT"))
    details = json_format.MessageToDict(status)["details"]
    assert (details[0]["reason"], details[1]["dtype"]) == ("why", "DT_FLOAT")
    assert json_format.Parse(json_format.MessageToJson(status, sort_keys=True), status_pb2.Status()) == status
    text = text_format.MessageToString(status)
    assert "[type.googleapis.com/tensorflow.TensorProto] {" in text
    assert text_format.Parse(text, status_pb2.Status()) == status
    assert json_format.ParseDict({"a": [1]}, googles_struct.Struct())["a"][0] == 1


def test_an_any_that_cannot_be_opened():
    unknown = any_pb2.Any(type_url="a/b.Gone", value=b"x")
    with pytest.raises(TypeError, match=r'no imported module defines the type "a/b\.Gone"'):
        json_format.MessageToDict(unknown)
    with pytest.raises(json_format.ParseError, match="no imported module"):
        json_format.ParseDict({"@type": "a/b.Gone"}, any_pb2.Any())
    assert text_format.MessageToString(unknown) == str(unknown)
    with pytest.raises(TypeError):
        json_format.MessageToDict(any_pb2.Any(type_url="a/google.protobuf.Any"), descriptor_pool=DescriptorPool())
    for printer in (json_format.MessageToJson, text_format.MessageToString):
        with pytest.raises(message.DecodeError, match=r"a valid tensorflow\.TensorProto"):
            printer(any_pb2.Any(type_url="a/tensorflow.TensorProto", value=b"\xff"))
    forged = any_pb2.Any(type_url="a] {} type_url: 'x' [a/tensorflow.TensorProto")
    assert text_format.Parse(text_format.MessageToString(forged), any_pb2.Any()) == forged


def test_a_formatter_may_change_the_message_or_raise():
    every = All(many_leaf=[{"id": 1}, {"id": 2}])
    text = text_format.MessageToString(every, as_one_line=True, message_formatter=lambda *_: every.Clear())
    assert text == "many_leaf { id: 1 } many_leaf { id: 2 }"
    with pytest.raises(ZeroDivisionError):
        text_format.MessageToString(every, message_formatter=lambda *_: 1 / 0)


def test_depth_has_a_limit_whatever_is_asked():
    def nested(levels):
        return '{"oneMessage":' * (levels - 1) + "{}" + "}" * (levels - 1)

    def check():
        json_format.Parse(nested(100), All())
        deepest = json_format.Parse(nested(500), All(), max_recursion_depth=10**9)
        assert text_format.Parse(text_format.MessageToString(deepest), All()) == deepest
        assert json_format.MessageToJson(deepest, indent=None).replace(" ", "") == nested(500)
        (cycle := []).append(cycle)
        for action, limit in [
            (lambda: json_format.Parse(nested(101), All()), 100),
            (lambda: json_format.Parse(nested(10**5), All(), max_recursion_depth=10**9), 500),
            (lambda: json_format.ParseDict(cycle, struct_pb2.ListValue()), 100),
            (lambda: json_format.Parse('{"@type":"a/google.protobuf.Any","value":' * 150, any_pb2.Any()), 100),
            (lambda: text_format.Parse("one_message {" * 10**5, All()), 500),
            (lambda: text_format.Parse("gone {" * 10**5, All(), allow_unknown_field=True), 500),
            (lambda: text_format.Parse("one_message {}", All(), max_recursion_depth=1), 1),
        ]:
            with pytest.raises((json_format.ParseError, text_format.ParseError), match=f"depth is {limit} "):
                action()
        with pytest.raises(json_format.ParseError, match="recursion limit"):
            json_format.Parse('{"gone":' + "[" * 10**5, All(), ignore_unknown_fields=True)
        packed = any_pb2.Any()
        for _ in range(600):
            packed.Pack(packed)
        for printer in (json_format.MessageToDict, text_format.MessageToString):
            with pytest.raises((ValueError, json_format.Error, text_format.Error), match="more than 500 levels"):
                printer(packed)
        passed.append(True)

    passed, previous = [], threading.stack_size(4 << 20)
    try:
        (thread := threading.Thread(target=check)).start()
    finally:
        threading.stack_size(previous)
    thread.join()
    assert passed


def test_googles_modules_by_their_names_without_googles_package():
    code = """
        import io, pytest
        from tensorwire.protobuf import any, duration, json_format, text_format, timestamp, unknown_fields
        from tensorwire.protobuf.compiler import plugin_pb2
        from tensorwire.protobuf.internal.containers import RepeatedScalarFieldContainer
        from tensorwire.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
        from tensorwire.protobuf.message import DecodeError, Error, Message
        from tensorwire.tfserving import prediction_service_pb2, tensor_pb2, types_pb2

        tensor = tensor_pb2.TensorProto(dtype=1, int_val=[2])
        assert isinstance(tensor, Message) and isinstance(tensor.int_val, RepeatedScalarFieldContainer)
        assert isinstance(types_pb2.DataType, EnumTypeWrapper) and not unknown_fields.UnknownFieldSet(tensor)
        with pytest.raises(DecodeError) as caught:
            tensor.FromString(b"\\xff")
        assert isinstance(caught.value, Error)

        packed = any.pack(tensor)
        assert any.unpack_as(json_format.Parse(json_format.MessageToJson(packed), any.Any()), type(tensor)) == tensor
        assert text_format.Parse(text_format.MessageToString(packed), any.Any()) == packed
        json_format.ParseDict({"@type": "a/google.protobuf.FieldMask", "value": "aB"}, packed)
        assert timestamp.to_json_string(timestamp.from_seconds(60)) == "1970-01-01T00:01:00Z"
        assert duration.to_milliseconds(duration.from_json_string("1.5s")) == 1500

        field, value = tensor.ListFields()[0]
        assert field is tensor.DESCRIPTOR.fields_by_name["dtype"] is tensor.DESCRIPTOR.fields[0]
        text_format.PrintField(field, value, sys.stdout)
        service = prediction_service_pb2.DESCRIPTOR.services_by_name["PredictionService"]
        print(service.methods_by_name["Predict"].full_name, types_pb2.DataType.DESCRIPTOR.values_by_number[1].name)
    """
    printed = "dtype: DT_FLOAT\ntensorflow.serving.PredictionService.Predict DT_FLOAT\n"
    assert run_python(code, without=["google", "grpc"]) == printed
