"""`json_format` and `text_format` beside Google's, on seeded random messages and on damaged text."""

import inspect
import io
import json
import math
import random
import re
import struct

import pytest
import tensorwire as tw
from google.protobuf import json_format as googles_json
from google.protobuf import text_format as googles_text
from pb2.random_messages import CLASSES, ROUNDS, Generator, realize, serialized
from pb2_support import every_kind, googles, well_known_holder
from tensorwire.protobuf import json_format, text_format

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

Known = well_known_holder()
for_each_class = pytest.mark.parametrize("cls", [*CLASSES, Known], ids=lambda cls: cls.DESCRIPTOR.full_name)

JSON_FLAGS = """preserving_proto_field_name use_integers_for_enums always_print_fields_with_no_presence
    unquote_int64_if_possible"""
TEXT_FLAGS = """as_utf8 as_one_line use_short_repeated_primitives pointy_brackets use_index_order use_field_number
    force_colon"""


def flags(generator, names):
    return {name: generator.chance(0.4) for name in names.split()}


def fill_well_known(generator, known):
    """Random wire data seldom makes a valid time or `Any`."""
    known.time.FromNanoseconds(generator.randrange(-62_135_596_800, 253_402_300_800) * 10**9)
    known.time.nanos = generator.choice([0, 120_000_000, 123_456_000, 1])
    known.span.FromNanoseconds(generator.randrange(-(10**4), 10**4) * 10 ** generator.randrange(16))
    known.mask.paths[:] = generator.sample(["a", "a_b.c_d", "long_name2"], generator.randrange(3))
    known.struct["k"] = generator.choice([None, 1, 0.1, "é", True, [1, [], {}], {"a": {"b": None}}])
    inner = type(known)(int64={"value": -5}, any={"type_url": "a.b.c/known.Known"})
    known.any.Pack(generator.choice([known.time, known.struct, known.int64, known.empty, known.mask, inner, inner.any]))


def pair(generator, cls):
    """One random message on each runtime."""
    theirs = realize(generator.message(cls.DESCRIPTOR), False)
    if cls is Known and generator.chance(0.8):
        fill_well_known(generator, theirs)
    data = theirs.SerializePartialToString()
    return cls.FromString(data), googles(cls).FromString(data)


def attempt(action, *arguments, **keywords):
    try:
        return action(*arguments, **keywords), None
    except Exception as error:
        return None, error


def meaning(message):
    """An `Any` holds its maps in any order, and text shows what is in it."""
    return googles_text.MessageToString(message, descriptor_pool=message.DESCRIPTOR.file.pool)


def as_googles(message):
    return tw.pb2.convert(message, googles(type(message)))


@pytest.mark.parametrize(("ours", "theirs"), [(json_format, googles_json), (text_format, googles_text)])
def test_the_functions_take_googles_arguments(ours, theirs):
    for name in ours.__all__:
        if inspect.isfunction(getattr(ours, name)):
            signatures = [inspect.signature(getattr(module, name)).parameters.values() for module in (ours, theirs)]
            mine, others = ([(each.name, each.kind, each.default) for each in signature] for signature in signatures)
            assert mine == others, name


@for_each_class
def test_printing_json(cls):
    compared = 0
    for seed in range(ROUNDS):
        generator = Generator(seed)
        ours, theirs = pair(generator, cls)
        options = {"descriptor_pool": cls.DESCRIPTOR.file.pool, **flags(generator, JSON_FLAGS)}
        expected, error = attempt(googles_json.MessageToDict, theirs, **options)
        actual, our_error = attempt(json_format.MessageToDict, ours, **options)
        assert (actual, type(our_error).__name__) == (expected, type(error).__name__), seed
        if error is None:
            layout = {"indent": generator.choice([None, 0, 2, "\t"]), **flags(generator, "sort_keys ensure_ascii")}
            # Only the order of a map's keys may differ, and `actual` has ours.
            assert json_format.MessageToJson(ours, **options, **layout) == json.dumps(actual, **layout), seed
            assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True), seed
            assert not isinstance(actual, dict) or list(actual) == list(expected), seed
            compared += 1
    assert compared > ROUNDS / 3


@for_each_class
def test_printing_text(cls):
    for seed in range(ROUNDS):
        generator = Generator(seed)
        ours, theirs = pair(generator, cls)
        options = {"descriptor_pool": cls.DESCRIPTOR.file.pool, "indent": seed % 3, **flags(generator, TEXT_FLAGS)}
        expected = googles_text.MessageToString(theirs, **options)
        assert text_format.MessageToString(ours, **options) == expected, seed


def test_floats_have_googles_digits():
    cls, upb = every_kind("proto3")
    generator = random.Random(0)
    singles = [*struct.unpack("20000f", generator.randbytes(80_000)), *(2.0**power for power in range(-149, 128))]
    doubles = [*struct.unpack("2000d", generator.randbytes(16_000)), *(10.0**power for power in range(-20, 25))]
    values = {"many_float": singles + doubles[2000:], "many_double": [*doubles, 9999999999999998.0, -0.0, math.inf]}
    for ours, theirs in (
        (text_format.MessageToString, googles_text.MessageToString),
        (json_format.MessageToJson, googles_json.MessageToJson),
    ):
        assert ours(cls(**values)).splitlines() == theirs(upb(**values)).splitlines()


def test_unknown_fields_formatters_and_single_fields():
    cls, upb = every_kind("proto2")
    unknown = b"\xc0\x7e\x05\xcb\x7e\x15\x01\x00\x00\x00\xcc\x7e\xd2\x7e\x02\x08\x01\xd2\x7e\x01\xff\xd2\x7e\x00"
    data = upb(one_leaf={"id": 1}, to_leaf={"k": {"id": 2}}, by_bool={False: 0}).SerializeToString() + unknown

    def formatter(message, indent, as_one_line):
        return f"<{message.id} {indent} {as_one_line}>" if message.DESCRIPTOR.name == "Leaf" else None

    for as_one_line in (False, True):
        options = {"as_one_line": as_one_line, "print_unknown_fields": True, "message_formatter": formatter}
        expected = googles_text.MessageToString(upb.FromString(data), **options)
        for message in (cls.FromString(data), upb.FromString(data)):
            assert text_format.MessageToString(message, **options) == expected
        outputs = []
        for module, message in ((text_format, cls.FromString(data)), (googles_text, upb.FromString(data))):
            fields, out = message.DESCRIPTOR.fields_by_name, io.StringIO()
            module.PrintMessage(message, out, 3, as_one_line=as_one_line)
            for name, value in (("one_leaf", message.one_leaf), ("many_enum", 1), ("one_bytes", b"\xff")):
                module.PrintField(fields[name], value, out, 1, as_one_line=as_one_line)
                module.PrintFieldValue(fields[name], value, out, pointy_brackets=True)
            outputs.append(out.getvalue())
        assert outputs[0] == outputs[1]


PIECES = [*"{}[]<>:,;\"'\\-.#e0 9\n", "null", "true", "1e3", "1.5", "0x1F", "é", '"ONE"', "ONE", "99999999999999999999"]


def damage(generator, text):
    tokens = re.findall(r'"(?:\\.|[^"\\])*"|[\w.+-]+|\s+|.', text) or [""]
    at, roll = generator.randrange(len(tokens)), generator.random()
    if roll < 0.2:
        return text
    if roll < 0.5:
        at = generator.randrange(len(text) + 1)
        return text[:at] + generator.choice(["", *PIECES]) + text[at + generator.randrange(2) :]
    if roll < 0.6:
        lines = text.splitlines(keepends=True) or [""]
        lines.insert(at % len(lines), generator.choice(lines))
        return "".join(lines)
    tokens[at] = generator.choice(PIECES if roll < 0.8 else tokens)
    return "".join(tokens)


# Where Google's parser makes a value up, we refuse.
STRICTER = re.compile(
    'base64|a number that fits|Invalid enum value -?\\d+\\.|expected an object|has only "@type"|no field named "\\['
)


def compare_parsers(generator, cls, ours, theirs, text, **options):
    """Return the two errors, after checking that the results are the same."""
    targets = pair(generator, cls) if generator.chance(0.3) else (cls(), googles(cls)())
    before = serialized(targets[0])
    options["descriptor_pool"] = cls.DESCRIPTOR.file.pool
    _, our_error = attempt(ours, text, targets[0], **options)
    _, error = attempt(theirs, text, targets[1], **options)
    if our_error:
        assert type(our_error).__name__.endswith("ParseError") and serialized(targets[0]) == before
        assert error or STRICTER.search(str(our_error)), (text, our_error)
    else:
        # Google's parser mangles a backslash before what is not ASCII, and lets a huge field number raise ValueError.
        if isinstance(text, str) and (re.search(r"\\[^\0-~]", text) or type(error) is ValueError):
            return None, None
        assert not error, (text, error)
        assert meaning(as_googles(targets[0])) == meaning(targets[1]), text
    return our_error, error


@for_each_class
def test_parsing_damaged_json(cls):
    refused = []
    for seed in range(2 * ROUNDS):
        generator = Generator(seed)
        options = {"descriptor_pool": cls.DESCRIPTOR.file.pool, **flags(generator, JSON_FLAGS)}
        text, _ = attempt(googles_json.MessageToJson, pair(generator, cls)[1], **options)
        text, options = damage(generator, text or "{}"), flags(generator, "ignore_unknown_fields")
        refused.append(bool(compare_parsers(generator, cls, json_format.Parse, googles_json.Parse, text, **options)[0]))
        value, error = attempt(json.loads, text)
        if not error:
            compare_parsers(generator, cls, json_format.ParseDict, googles_json.ParseDict, value, **options)
    assert 0.1 < sum(refused) / len(refused) < 0.9


@for_each_class
def test_parsing_damaged_text(cls):
    refused = []
    for seed in range(2 * ROUNDS):
        generator = Generator(seed)
        options = {"descriptor_pool": cls.DESCRIPTOR.file.pool, **flags(generator, TEXT_FLAGS)}
        text = damage(generator, googles_text.MessageToString(pair(generator, cls)[1], **options))
        allowed = flags(generator, "allow_unknown_extension allow_unknown_field")
        name = generator.choice(["Parse", "Merge"])
        parsers = getattr(text_format, name), getattr(googles_text, name)
        ours, theirs = compare_parsers(
            generator, cls, *parsers, text, allow_field_number=options["use_field_number"], **allowed
        )
        refused.append(bool(ours))
        if (
            isinstance(theirs, googles_text.ParseError)
            and theirs.GetLine()
            and not re.search("text ends|not UTF-8", str(ours))
        ):
            assert ours.GetLine() == theirs.GetLine(), (text, ours, theirs)
    assert 0.1 < sum(refused) / len(refused) < 0.9
