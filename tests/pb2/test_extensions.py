"""What the comparison with upb does not reach of extensions, editions and unknown fields."""

import copy
import pickle

import pytest
import tensorwire as tw
from google.protobuf import json_format, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from pb2_support import every_kind, googles, run_python
from tensorwire._native.message import File
from tensorwire.tfserving.tensor_pb2 import TensorProto

All, UpbAll = every_kind("editions")
EXTRA = All.DESCRIPTOR.file.extensions_by_name

BOX = """name: "box.proto" message_type {
    name: "Box" extension_range { start: 5 end: 9 }
    field { name: "inner" number: 1 type: TYPE_MESSAGE type_name: ".Box" label: LABEL_OPTIONAL } }"""
LABEL = """name: "label.proto" dependency: "box.proto" message_type {
    name: "Label" extension_range { start: 5 end: 9 }
    field { name: "id" number: 1 type: TYPE_INT32 label: LABEL_REQUIRED }
    extension { name: "on_box" number: 5 extendee: ".Box" type: TYPE_MESSAGE type_name: ".Label" } }"""
COLOR = """name: "color.proto" dependency: "label.proto"
    extension { name: "color" number: 6 extendee: ".Label" type: TYPE_STRING label: LABEL_OPTIONAL }"""


def add(pool, text):
    return pool.AddSerializedFile(text_format.Parse(text, FileDescriptorProto()).SerializeToString())


@pytest.fixture
def pool():
    return DescriptorPool()


@pytest.fixture
def box(pool):
    return tw.pb2.message_class(add(pool, BOX).message_types_by_name["Box"])


def test_extensions_that_the_pool_gains_are_found_while_parsing(pool, box):
    data = b"\x0a\x07\x2a\x05\x08\x01\x32\x01r"
    early = box.FromString(data)
    add(pool, LABEL), add(pool, COLOR)
    expected = {"inner": {"[Label.on_box]": {"id": 1, "[color]": "r"}}}
    assert json_format.MessageToDict(box.FromString(data)) == expected
    assert json_format.ParseDict(expected, box()).SerializeToString() == data
    assert json_format.MessageToDict(early) == {"inner": {}} and early.SerializeToString() == data
    with pytest.raises(tw.DecodeError, match="in Label"):
        box.FromString(b"\x2a\x01\x08")
    with pytest.raises(tw.EncodeError, match=r"inner\.on_box\.id"):
        box.FromString(b"\x0a\x02\x2a\x00").SerializeToString()


def test_a_merge_finds_the_extensions_that_were_imported_since_the_parse(pool, box):
    early, merged = box.FromString(b"\x2a\x02\x08\x07"), box()
    handle = add(pool, LABEL).message_types_by_name["Label"].extensions[0]
    merged.MergeFrom(early)
    assert merged.Extensions[handle].id == 7


@pytest.mark.parametrize("data", [b"\x2a\x01\x08", b"\x2a\x01\x08\x0a\x00"], ids=["in order", "out of order"])
def test_what_was_unknown_when_it_was_parsed_stays_so(pool, box, data):
    """The value is not a valid `Label`, and nothing checked that."""
    unopened, written = box.FromString(data), box.FromString(data)
    written.inner.SetInParent()
    handle = add(pool, LABEL).message_types_by_name["Label"].extensions[0]
    assert not box().HasExtension(handle)
    for each in (copy.copy(unopened), unopened, copy.copy(written), box(inner=written).inner):
        assert not each.HasExtension(handle) and [field.data for field in tw.pb2.UnknownFieldSet(each)] == [b"\x08"]
        assert each != box.FromString(b"\x2a\x02\x08\x01")


def test_the_mapping_of_extensions():
    every = All(far=1)
    every.Extensions[EXTRA["extra_string"]] = "s"
    every.Extensions[EXTRA["extras_int32"]].append(1)
    assert not every.Extensions[EXTRA["extras_leaf"]]
    assert list(every.Extensions) == [EXTRA["extras_int32"], EXTRA["extra_string"]] and len(every.Extensions) == 2
    assert [field.name for field, _ in every.ListFields()] == ["extras_int32", "extra_string", "far"]
    assert str(every) == 'far: 1\n[editions.extras_int32]: 1\n[editions.extra_string]: "s"\n'
    assert pickle.loads(pickle.dumps(every)) == every
    assert every.Extensions == every.Extensions != copy.copy(every).Extensions
    del every.Extensions[EXTRA["extra_string"]]
    assert EXTRA["extra_string"] not in every.Extensions
    assert All.item is All.DESCRIPTOR.extensions[0] and All.ITEM_FIELD_NUMBER == 5
    assert not hasattr(TensorProto(), "Extensions")


@pytest.mark.parametrize("handle", [5, "extra_int32", [], All.DESCRIPTOR.fields[0], All.item], ids=type)
def test_what_is_not_an_extension_of_the_message_is_a_key_error(handle):
    for every in (All(), UpbAll()):
        for use in (every.Extensions.__getitem__, every.HasExtension, every.ClearExtension):
            with pytest.raises(KeyError):
                use(handle)


def test_unknown_fields_are_a_snapshot_of_either_runtimes_message():
    data = b"\xc0\x7e\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\xcb\x7e\x15\x01\x00\x00\x00\xcc\x7e"
    for cls in (TensorProto, googles(TensorProto)):
        tensor = cls.FromString(data)
        fields = tw.pb2.UnknownFieldSet(tensor)
        tensor.DiscardUnknownFields()
        assert (len(fields), fields[0].data, fields[-1].field_number, fields[1].data[0].data) == (2, 2**64 - 1, 2025, 1)
        assert not tw.pb2.UnknownFieldSet(tensor)
    with pytest.raises(TypeError, match="expected a message"):
        tw.pb2.UnknownFieldSet(data)


def test_features_are_inherited_in_edition_2024(pool):
    file = """name: "new.proto" syntax: "editions" edition: EDITION_2024
        options { features { enum_type: CLOSED utf8_validation: NONE message_encoding: DELIMITED } }
        message_type {
            name: "New" options { features { repeated_field_encoding: EXPANDED } }
            enum_type { name: "Kind" value { name: "ONE" number: 1 } }
            nested_type {
                name: "MapEntry" options { map_entry: true }
                field { name: "key" number: 1 type: TYPE_STRING }
                field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".New" } }
            field { name: "kinds" number: 1 type: TYPE_ENUM type_name: ".New.Kind" label: LABEL_REPEATED }
            field { name: "text" number: 2 type: TYPE_STRING }
            field { name: "child" number: 3 type: TYPE_MESSAGE type_name: ".New" }
            field { name: "map" number: 4 type: TYPE_MESSAGE type_name: ".New.MapEntry" label: LABEL_REPEATED } }"""
    ours = tw.pb2.message_class(add(pool, file).message_types_by_name["New"])
    for cls in (ours, googles(ours)):
        made = cls(kinds=[1, 1], text="", child={}, map={"k": {}})
        assert made.SerializeToString() == b"\x08\x01\x08\x01\x12\x00\x1b\x1c\x22\x05\x0a\x01k\x12\x00"
        parsed = cls.FromString(b"\x08\x02\x12\x01\xff")
        assert (parsed.kinds, parsed.text, tw.pb2.UnknownFieldSet(parsed)[0].data) == ([], b"\xff", 2)


def test_an_edition_of_the_future_is_refused_by_name():
    file = FileDescriptorProto(name="later.proto", syntax="editions", edition="EDITION_99997_TEST_ONLY")
    with pytest.raises(ValueError, match=r"later\.proto uses the edition numbered 99997"):
        File(file.SerializeToString(), [])


@pytest.mark.parametrize("ours_first", [True, False])
def test_a_bundled_message_is_googles_message_once_that_is_loaded(ours_first):
    code = """
        finders = list(sys.meta_path)
        if sys.argv[1] == "False":
            import google.protobuf.message
        from tensorwire.tfserving.tensor_pb2 import TensorProto
        tensor = TensorProto(dtype=1)
        print("google.protobuf" in sys.modules)
        from google.protobuf import message
        assert isinstance(tensor, message.Message) and issubclass(TensorProto, message.Message)
        assert tensor == TensorProto.FromString(tensor.SerializeToString()) != TensorProto()
        assert sys.meta_path == finders and type(message.__loader__).__name__ == "SourceFileLoader"
    """
    assert run_python(code, ours_first) == f"{not ours_first}\n"
