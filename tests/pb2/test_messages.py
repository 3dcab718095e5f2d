"""What the comparison with upb does not reach: the rest of the API, and what is beyond Google's."""

import array
import copy
import datetime
import gc
import multiprocessing
import pickle
import sys
from collections import abc

import numpy as np
import pytest
import tensorwire as tw
from google.protobuf import json_format, message, struct_pb2, timestamp_pb2
from pb2_support import DEFAULTS, every_kind, googles
from tensorwire import tfserving
from tensorwire.onnx.onnx_ml_pb2 import NodeProto
from tensorwire.tfserving import any_pb2, get_model_metadata_pb2, types_pb2
from tensorwire.tfserving.predict_pb2 import PredictRequest
from tensorwire.tfserving.tensor_pb2 import TensorProto
from tensorwire.tfserving.tensor_shape_pb2 import TensorShapeProto

Proto2, UpbProto2 = every_kind("proto2")
Proto3, UpbProto3 = every_kind("proto3")


def test_defaults_are_upbs():
    for kind in DEFAULTS:
        assert getattr(Proto2(), f"default_{kind}") == getattr(UpbProto2(), f"default_{kind}")


@pytest.mark.parametrize("size", range(20))
def test_short_values_keep_every_byte(size):
    value = bytes(range(255, 255 - size, -1))
    fields = {"tensor_content": value, "string_val": [value, bytes(size)]}
    tensor = TensorProto(**fields)
    assert [tensor.tensor_content, tensor.string_val] == list(fields.values())
    assert tensor.SerializeToString() == googles(TensorProto)(**fields).SerializeToString()


def test_objects_hold_their_class_while_they_live():
    before = sys.getrefcount(TensorShapeProto)
    for count in (1, 100, 3):
        shapes = [TensorShapeProto() for _ in range(count)]
        held = sys.getrefcount(TensorShapeProto) - before
        del shapes
        left = sys.getrefcount(TensorShapeProto) - before
        assert (held, left) == (count, 0)


def test_enums_and_constants():
    enum = types_pb2.DataType
    assert (enum.Name(1), enum.Value("DT_FLOAT"), enum.DT_FLOAT, types_pb2.DT_FLOAT) == ("DT_FLOAT", 1, 1, 1)
    assert enum.items() == [(value.name, value.number) for value in enum.DESCRIPTOR.values]
    assert TensorProto.FLOAT_VAL_FIELD_NUMBER == TensorProto().FLOAT_VAL_FIELD_NUMBER == 5
    for call, error in [(lambda: enum.Name(999), ValueError), (lambda: enum.Name("DT_FLOAT"), TypeError)]:
        with pytest.raises(error):
            call()


def test_required_fields_are_named():
    incomplete, errors = Proto2(one_leaf={}, many_leaf=[{"id": 1}, {}], to_leaf={"k": {}}), []
    assert not incomplete.IsInitialized(errors)
    assert errors == ["one_leaf.id", "many_leaf[1].id", 'to_leaf["k"].id']
    with pytest.raises(message.EncodeError, match=r"one_leaf\.id") as caught:
        incomplete.SerializeToString()
    assert isinstance(caught.value, tw.EncodeError)


def test_a_parse_error_is_both_kinds_and_changes_nothing():
    request = PredictRequest(output_filter=["y"])
    with pytest.raises(message.DecodeError, match=r"truncated.*ModelSpec") as caught:
        request.MergeFromString(b"\x1a\x01z\x0a\x02\x0a\x05")
    assert request.output_filter == ["y"]
    restored = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(restored, tw.DecodeError) and str(restored) == str(caught.value)


def test_googles_messages_are_taken_everywhere():
    upb = googles(TensorShapeProto.Dim)(size=3)
    shape = TensorShapeProto(dim=[upb])
    shape.dim.append(upb)
    shape.dim.insert(0, upb)
    shape.dim.extend([upb])
    shape.dim.add().CopyFrom(upb)
    shape.dim.add().MergeFrom(upb)
    assert shape.dim == [upb] * 6
    tensor = googles(TensorProto)(tensor_shape={"dim": [upb]})
    assert PredictRequest(inputs={"x": tensor}).inputs["x"] == tensor
    with pytest.raises(TypeError, match="TensorShapeProto"):
        shape.CopyFrom(upb)


def test_convert_goes_both_ways():
    ours = Proto2(one_leaf={}, far=1)
    theirs = tw.pb2.convert(ours, UpbProto2)
    assert theirs == UpbProto2(one_leaf={}, far=1)
    assert tw.pb2.convert(theirs, Proto2) == ours
    for wrong in [(ours, Proto3), (b"", Proto2), (ours, theirs)]:
        with pytest.raises(TypeError, match="one full name"):
            tw.pb2.convert(*wrong)


def test_any():
    signatures = get_model_metadata_pb2.SignatureDefMap(signature_def={"default": {"method_name": "m"}})
    packed, unpacked = any_pb2.Any(), get_model_metadata_pb2.SignatureDefMap()
    packed.Pack(signatures)
    assert packed.type_url == "type.googleapis.com/tensorflow.serving.SignatureDefMap"
    assert packed.Is(signatures.DESCRIPTOR) and packed.TypeName() == signatures.DESCRIPTOR.full_name
    assert packed.Unpack(unpacked) and unpacked == signatures
    assert not packed.Unpack(TensorProto())
    as_json = json_format.MessageToDict(packed, descriptor_pool=packed.DESCRIPTOR.file.pool)
    assert as_json["signatureDef"] == {"default": {"methodName": "m"}}


def test_well_known_types_keep_their_methods():
    struct = tw.pb2.message_class(struct_pb2.Struct.DESCRIPTOR)()
    struct.update({"a": [1, {"b": None}]})
    assert "a" in struct and 1 in struct["a"] and struct == {"a": [1, {"b": None}]}
    stamp = tw.pb2.message_class(timestamp_pb2.Timestamp.DESCRIPTOR)(seconds=60)
    assert stamp.ToDatetime() == datetime.datetime(1970, 1, 1, 0, 1)


def test_message_class():
    assert tw.pb2.message_class(Proto2.DESCRIPTOR) is Proto2 and issubclass(Proto2, message.Message)
    assert tw.pb2.message_class(TensorProto.DESCRIPTOR) is TensorProto
    with pytest.raises(TypeError, match="DESCRIPTOR"):
        tw.pb2.message_class(UpbProto2)


def test_containers_are_collections():
    every = Proto3(many_int32=[1], to_int32={"a": 1, "b": 2})
    pairs = every.to_int32
    assert isinstance(every.many_int32, abc.MutableSequence) and isinstance(pairs, abc.MutableMapping)
    assert pairs.keys() - {"a"} == {"b"} and pairs.keys() == {"a", "b"} and 2 in pairs.values()
    assert ("a", 1) in pairs.items() and ("z", 0) not in pairs.items() and len(pairs) == 2
    assert pairs.GetEntryClass() is Proto3.ToInt32Entry
    assert None not in every.to_leaf
    for change in (lambda: pairs["c"], lambda: every.ClearField("to_int32")):
        keys = iter(pairs)
        change()
        with pytest.raises(RuntimeError, match="modified"):
            next(keys)


def test_a_failed_slice_assignment_changes_nothing():
    numbers = Proto3(many_int32=[1, 2]).many_int32
    for bad in ([3, 4, 2**40], np.array([3, 2**40])):
        with pytest.raises(ValueError, match="out of range"):
            numbers[:] = bad
    del numbers[2:1], numbers[2::2]
    assert numbers == [1, 2]


def test_clearing_an_unset_member_leaves_the_oneof():
    every = Proto3(choice_int32=5)
    held = every.choice_leaf
    every.ClearField("choice_leaf")
    held.id = 1
    assert every == Proto3(choice_int32=5)


@pytest.mark.parametrize("size", [8, 8000])
def test_bytes_fields_take_any_buffer_and_never_follow_it(size):
    source = np.arange(size, dtype=np.uint16)
    for value in (source, source[::2], source.reshape(2, -1).T, memoryview(source), array.array("H", source)):
        assert TensorProto(tensor_content=value).tensor_content == np.asarray(value).tobytes()
    mutable = bytearray(size)
    wire = bytearray(TensorProto(tensor_content=mutable).SerializeToString())
    tensors = [TensorProto(tensor_content=mutable), TensorProto.FromString(wire)]
    mutable[-1] = wire[-1] = 1
    assert [tensor.tensor_content for tensor in tensors] == [bytes(size)] * 2


@pytest.mark.parametrize("value", ["text", 3, np.str_("text"), np.float32(1), np.array([b"a"], object)])
def test_bytes_fields_refuse_what_is_not_bytes(value):
    with pytest.raises(TypeError, match="tensor_content"):
        TensorProto(tensor_content=value)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">i4", ">f8"])
def test_an_array_is_taken_as_its_elements_would_be(dtype):
    def attempt(name, values):
        try:
            return Proto2(**{name: values}).SerializeToString()
        except (TypeError, ValueError, OverflowError) as error:
            return type(error)

    for numbers in ([], [0, 1, 1], [0, 100, -2], [2**31, 2**63 - 1, 2**24 + 1]):
        with np.errstate(all="ignore"):
            values = np.array(numbers * 2, np.int64).astype(dtype)
        for kind in DEFAULTS:
            for each in (values, values[::2]):
                assert attempt(f"many_{kind}", each) == attempt(f"many_{kind}", list(each)), (kind, each)


def test_repeated_numbers_become_arrays_of_their_own():
    every = Proto3(many_float=[1.5], many_uint64=[2**63], many_bool=[True], many_string=["a"])
    arrays = [np.asarray(getattr(every, f"many_{kind}")) for kind in ("float", "uint64", "bool", "sint32", "string")]
    assert [each.dtype for each in arrays] == ["f4", "u8", "?", "i4", "U1"]
    assert [each.tolist() for each in arrays] == [[1.5], [2**63], [True], [], ["a"]]
    arrays[0][0] = 9
    assert every.many_float == [1.5]


def test_a_payload_is_shared_from_assignment_to_decoding_and_then_released():
    payload = np.arange(10_000, dtype=np.float32).tobytes()
    references = sys.getrefcount(payload)
    request = PredictRequest()
    request.inputs["x"].CopyFrom(TensorProto(dtype=1, tensor_shape={"dim": [{"size": 10_000}]}, tensor_content=payload))
    assert request.inputs["x"].tensor_content is payload
    decoded = tfserving.decode_request(request).inputs["x"]
    assert np.shares_memory(decoded, np.frombuffer(payload, np.uint8))
    del request
    assert decoded[-1] == 9999
    del decoded
    assert sys.getrefcount(payload) == references


@pytest.mark.parametrize("typed", [False, True])
def test_the_codec_views_the_input_of_a_parsed_message(typed):
    values = np.arange(10_000, dtype=np.float32)
    data = tfserving.encode_request({"x": values}, model="m", typed=typed)
    decoded = tfserving.decode_request(PredictRequest.FromString(data)).inputs["x"]
    assert np.array_equal(decoded, values) and np.shares_memory(decoded, np.frombuffer(data, np.uint8))


@pytest.mark.parametrize(
    "value",
    [
        PredictRequest(output_filter=["y"]),
        TensorShapeProto.Dim(size=2),
        PredictRequest.InputsEntry(key="k"),
        Proto2(one_leaf={}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pickle_and_copy(value):
    copies = [pickle.loads(pickle.dumps(value, protocol)) for protocol in (0, 2, 5)]
    for each in [*copies, copy.copy(value), copy.deepcopy(value)]:
        assert each == value and type(each) is type(value)
        each.Clear()
    assert value.ListFields()


def test_pickles_open_in_a_process_that_never_saw_the_schema():
    values = [Proto3(to_message={"a": {"far": 1}}), NodeProto(name="n")]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(copy.copy, values) == values


def test_pickles_of_the_first_release_open():
    bundled = b"ctensorwire.onnx.onnx_ml_pb2\nNodeProto\n)R}Vserialized\nC\x03\x1a\x01nsb."
    assert pickle.loads(bundled) == NodeProto(name="n")
    schema = b'\n\x07a.proto"\x0e\n\x01A\x12\t\n\x01x\x18\x01 \x01(\x05'
    dynamic = b"ctensorwire.pb2._dynamic\nempty_message\n(C\x19" + schema + b"\x85VA\ntR}Vserialized\nC\x02\x08\x07sb."
    assert pickle.loads(dynamic).x == 7
    extended = b'\n\x07e.proto"\t\n\x01E*\x04\x08\x05\x10\t:\r\n\x01x\x12\x02.E\x18\x05 \x01(\x05'
    opened = pickle.loads(
        dynamic.replace(b"\x19" + schema, b"#" + extended).replace(b"VA", b"VE").replace(b"\x08\x07", b"(\x07")
    )
    assert [(field.name, value) for field, value in opened.ListFields()] == [("x", 7)]
    for module, name, data, expected in [
        (b"any_pb2", b"Any", b"\n\x01/", any_pb2.Any(type_url="/")),
        (
            b"wrappers_pb2",
            b"Int64Value",
            b"\x08\x03",
            PredictRequest(model_spec={"version": {"value": 3}}).model_spec.version,
        ),
        (b"tensor_shape_pb2", b"TensorShapeProto.Dim", b"\x08\x02", TensorShapeProto.Dim(size=2)),
    ]:
        stored = b"\x80\x04ctensorwire.tfserving.%s\n%s\n)R}Vserialized\nC%c%ssb." % (module, name, len(data), data)
        assert pickle.loads(stored) == expected and type(pickle.loads(stored)) is type(expected)
    error = pickle.loads(b"ctensorwire.pb2._hooks\nexception\n(VDecodeError\nVtruncated\ntR.")
    assert isinstance(error, tw.DecodeError) and str(error) == "truncated"


@pytest.mark.parametrize(
    "write",
    [
        *("m.far = 2", "m.one_leaf.id = 1", "m.many_int32[0] = 2", "m.many_int32.pop()", "m.many_string.reverse()"),
        *("m.many_leaf[0].Clear()", "del m.many_leaf[0]", "del m.to_int32['a']", "m.to_int32['b']"),
        *("m.to_leaf['a'].ParseFromString(b'')", "m.DiscardUnknownFields()", "root.DiscardUnknownFields()"),
        *("m.MergeFrom(m.one_message)", "m.one_message.CopyFrom(m.one_message.one_message)"),
    ],
)
def test_a_write_deep_in_a_message_that_was_all_read_reaches_the_wire(write):
    def read_all(value):
        for field, child in value.ListFields():
            if field.message_type and field.name != "to_int32":
                children = child.values() if isinstance(child, abc.Mapping) else child if field.is_repeated else [child]
                list(map(read_all, children))

    fields = {"many_int32": [1], "many_string": ["a", "b"], "many_leaf": [{"id": 1}], "to_int32": {"a": 1}}
    inner = UpbProto3(**fields, to_leaf={"a": {"id": 1}}, one_message={"one_message": {"far": 3}})
    inner.MergeFromString(b"\xc0\x3e\x05")
    data = UpbProto3(one_message={"many_message": [{"to_message": {"k": inner}}]}).SerializeToString()
    written = []
    for root in (Proto3.FromString(data), UpbProto3.FromString(data)):
        read_all(root)
        assert root.SerializeToString() == data
        exec(write, {"root": root, "m": root.one_message.many_message[0].to_message["k"]})
        written.append(UpbProto3.FromString(root.SerializeToString()))
    assert written[0] == written[1] != UpbProto3.FromString(data)


@pytest.mark.parametrize(
    ("part", "write"),
    [
        ("", ".far = 1"),
        (".many_int32", ".append(2)"),
        (".to_int32", "['a'] = 1"),
        (".one_leaf", ".id = 3"),
        (".many_leaf[0]", ".id = 3"),
        (".to_message['k'].many_string", ".append('s')"),
    ],
)
def test_parts_that_are_kept_during_a_pass_stay_live(part, write):
    element = {"many_int32": [1], "many_leaf": [{}], "to_message": {"k": {}}}
    data = UpbProto3(many_message=[element] * 12).SerializeToString()
    ours, theirs = Proto3.FromString(data), UpbProto3.FromString(data)
    for root in (ours, theirs):
        parts = [eval(f"each{part}", {"each": each}) for each in root.many_message]
        assert parts[1] is eval(f"each{part}", {"each": root.many_message[1]})
        for each in parts[::2]:
            exec(f"part{write}", {"part": each})
    assert ours.SerializeToString() == theirs.SerializeToString() != data


def test_parts_that_are_kept_while_elements_are_added_stay_live():
    written = []
    for root in (Proto3(), UpbProto3()):
        kept = []
        for at in range(24):
            each = root.many_message.add(far=at, to_leaf={"k": {"id": at}}, one_bytes=bytes(at % 5 * 500))
            kept.append([each, each.one_leaf, each.many_int32, each.to_leaf["k"], None, None][at % 6])
        for at, part in enumerate(kept):
            if isinstance(part, abc.MutableSequence):
                part.append(at)
            else:
                (root.many_message[at] if part is None else part).MergeFromString(b"\xc0\x3e\x05")
        written.append(root.SerializeToString())
    assert written[0] == written[1]


def test_values_that_change_the_message_while_they_are_converted():
    every = Proto3(many_int32=[1, 2, 3], to_int32={"a": 1})
    numbers, pairs = every.many_int32, every.to_int32

    class Meddler:
        def __index__(self):
            numbers.clear(), pairs.clear(), every.Clear(), gc.collect()
            return 1

    with pytest.raises(IndexError):
        numbers[2] = Meddler()
    numbers.extend([Meddler(), Meddler()])
    assert numbers == [1, 1]
    pairs["b"] = Meddler()
    assert pairs == {"b": 1}
    every.far = Meddler()
    assert every == Proto3(far=1)


def test_no_instance_can_be_made_without_its_contents():
    for instance in (Proto3(), Proto3().many_int32, Proto3().to_int32, iter(Proto3().many_int32)):
        for cls in (type(instance), type(instance).__base__, type("Derived", (type(instance).__base__,), {})):
            with pytest.raises(TypeError):
                object.__new__(cls)
    for instance, other in [(Proto3().many_int32, Proto3), (Proto3(), type(Proto3().to_int32))]:
        with pytest.raises(TypeError):
            instance.__class__ = other
