"""Seeded random operations and wire data, applied to our classes and to upb's, must have the same effects."""

import operator
from collections.abc import Mapping

import numpy as np
import pytest
import tensorwire as tw
from codec.wire import varint
from google.protobuf import json_format, text_format
from pb2.random_messages import (
    INTEGERS,
    OLD_UPB,
    ROUNDS,
    Generator,
    Make,
    for_each_class,
    is_container,
    is_map,
    is_message,
    is_other_case,
    outcome,
    plain,
    printed,
    realize,
    serialized,
    through_stored_order,
)
from pb2_support import googles
from tensorwire.tfserving import tensor_pb2

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@for_each_class
def test_operations(cls):
    for seed in range(ROUNDS):
        source = Generator(seed)
        source.focus = seed
        start = source.message(cls.DESCRIPTOR) if seed % 2 else Make(cls.DESCRIPTOR, b"")
        if seed % 4 == 1:
            # As a writer makes it, which lets unchanged parts be written back by copy.
            start.data = realize(start, False).SerializePartialToString()
        held = [(None, realize(start, True), realize(start, False))]
        log = [f"seed {seed}: {start}"]
        for _ in range(40):
            if len(held) > 2 and source.chance(0.15):
                # A part must stay live after the message above it is let go.
                log.append(f"del [{(at := source.randrange(1, len(held)))}]")
                del held[at]
            at = source.choice([len(held) - 1, source.randrange(len(held))])
            field, ours, theirs = held[at]
            if is_message(theirs):
                step = source.message_step(theirs.DESCRIPTOR)
            else:
                step = source.map_step(field) if is_map(field) else source.list_step(field, len(theirs))
            field, action, *arguments = step
            if action == "ClearField" and is_other_case(theirs, arguments[0]):
                continue
            if action == "ByteSize" and OLD_UPB and not ours.IsInitialized():
                continue  # It checks required fields here, and crashes on naming one in a repeated extension.
            if action is operator.contains and isinstance(theirs, Mapping) and not theirs:
                continue  # Releases of upb differ on whether an unset map checks the key.
            log.append(f"[{at}] {getattr(action, '__name__', action)} {str(arguments)[:300]}")

            def apply(this, is_ours, action=action, arguments=arguments):
                given = realize(arguments, is_ours)
                result = getattr(this, action)(*given) if isinstance(action, str) else action(this, *given)
                return None if action == "append" else result

            (our_result, got), (their_result, expected) = outcome(apply, ours, True), outcome(apply, theirs, False)
            if action == "ByteSize" and expected == "EncodeError":
                continue  # upb checks the required fields of an unset child here.
            if action is operator.setitem and isinstance(arguments[0], slice) and got.endswith("Error"):
                # upb has resized the list by now, and of two faults it may name the other.
                theirs[:] = ours
                got, expected = got[-5:], expected[-5:]
            assert got == expected, "\n".join(log)
            if OLD_UPB and action == "extend":
                del ours[len(theirs) :]
            if OLD_UPB and action in ("CopyFrom", "MergeFrom", "MergeFromString"):
                held = [entry if plain(entry[2]) not in ([], {}, (b"", [], [])) else held[0] for entry in held]
            if field and (is_message(their_result) or is_container(their_result)):
                known = [(a is our_result, b is their_result) for _, a, b in held]
                if not (OLD_UPB and is_container(their_result)):
                    assert [a for a, _ in known] == [b for _, b in known], "\n".join(log)
                if not any(a for a, _ in known):
                    log[-1] += f" -> [{len(held)}]"
                    held.append((field, our_result, their_result))
            # Only serialized, so that the check opens nothing.
            for at, (_, ours, theirs) in enumerate(held):
                if is_message(theirs):
                    assert serialized(ours) == serialized(theirs), "\n".join([*log, f"[{at}] differs"])
                    assert through_stored_order(ours) == serialized(theirs), "\n".join([*log, f"[{at}] is stale"])
        assert [plain(ours) for _, ours, _ in held] == [plain(theirs) for _, _, theirs in held], "\n".join(log)


def is_refused_for_a_field_number(cls, data):
    try:
        cls.FromString(data)
    except tw.DecodeError as error:
        return "field number" in str(error)
    return False


@for_each_class
def test_wire_data(cls):
    upb = googles(cls)
    parsed = refused = 0
    for seed in range(ROUNDS * 6):
        source = Generator(seed)
        data = source.wire(cls.DESCRIPTOR, odd=source.choice([0, 0.03, 0.3]))
        data = source.damage(data) if seed % 2 else data
        if OLD_UPB and cls.__name__ == "Set" and is_refused_for_a_field_number(cls, data):
            continue  # It took a field numbered zero inside an item.
        (_, got), (theirs, expected) = outcome(cls.FromString, data), outcome(upb.FromString, data)
        assert got == expected, data
        if theirs is None:
            refused += 1
            continue
        parsed += 1
        ours = cls.FromString(data)
        assert upb.FromString(ours.SerializePartialToString()) == upb.FromString(theirs.SerializePartialToString()), (
            data
        )
        for read in (printed, operator.methodcaller("IsInitialized")):
            assert outcome(read, ours)[1] == outcome(read, theirs)[1], data
        other = source.message(cls.DESCRIPTOR).data if seed % 3 else theirs.SerializePartialToString()
        assert (cls.FromString(data) == cls.FromString(other)) == (theirs == upb.FromString(other)), (data, other)
        for each in (ours, theirs):
            each.MergeFromString(data)
        assert plain(ours) == plain(theirs), data
        for each in (ours, theirs):
            each.DiscardUnknownFields()
        assert plain(ours) == plain(theirs), data
    assert min(parsed, refused) > ROUNDS / 2


def test_the_codec_the_engine_and_upb_accept_the_same_framing():
    """Fields that no schema knows follow a tensor, so that only the tokenizer decides."""
    tensor, accepted = tw.tfserving.encode_tensor(np.ones(2, np.float32)), 0
    readers = [
        tw.tfserving.decode_tensor,
        tensor_pb2.TensorProto.FromString,
        googles(tensor_pb2.TensorProto).FromString,
    ]

    def padded(source, value, most):
        data = varint(value)
        padding = min(source.choice([0, 0, 0, 1, 3, 4, 9]), most - len(data))
        return bytes([*data[:-1], data[-1] | 0x80, *[0x80] * (padding - 1), 0]) if padding > 0 else data

    def token(source, depth):
        number = source.choice([100, 100, 2000, 2**29 - 1, 2**29, 0] if source.chance(0.2) else [100, 101])
        wire_type = source.choice([0, 1, 2, 3, 5] * 4 + [4, 6, 7])
        # Releases of upb differ on a length of more than five bytes.
        values = {
            0: padded(source, source.choice(INTEGERS), 11),
            1: bytes(8),
            2: padded(source, 2, 5) + b"ab",
            5: bytes(4),
        }
        if wire_type == 3:
            inside = b"".join(token(source, depth - 1) for _ in range(source.randrange(3) if depth else 0))
            values[3] = inside + padded(source, (number + source.chance(0.1)) << 3 | 4, 6)
        return padded(source, number << 3 | wire_type, 6) + values.get(wire_type, b"")

    for seed in range(ROUNDS * 20):
        source = Generator(seed)
        data = tensor + token(source, 2) + token(source, 2)
        data = data[: -source.randrange(1, 3)] if source.chance(0.1) else data
        verdicts = [outcome(read, data)[1] == "DecodeError" for read in readers]
        assert len(set(verdicts)) == 1, (data, verdicts)
        accepted += not verdicts[0]
    assert ROUNDS * 2 < accepted < ROUNDS * 16


@for_each_class
def test_json_and_text_formats(cls):
    upb = googles(cls)
    for seed in range(ROUNDS // 3):
        made = Generator(seed).message(cls.DESCRIPTOR)
        # The round trip drops upb's empty repeated extensions.
        ours, theirs = realize(made, True), upb.FromString(realize(made, False).SerializePartialToString())
        as_dict, as_text = json_format.MessageToDict(theirs), text_format.MessageToString(theirs)
        assert json_format.MessageToDict(ours) == as_dict
        assert text_format.MessageToString(ours) == as_text
        assert plain(json_format.ParseDict(as_dict, cls())) == plain(json_format.ParseDict(as_dict, upb()))
        assert plain(text_format.Parse(as_text, cls())) == plain(text_format.Parse(as_text, upb()))
