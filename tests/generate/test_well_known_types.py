"""The methods of the well-known types, against Google's."""

import itertools
import operator
import random
import time
from collections.abc import MutableMapping, MutableSequence
from datetime import UTC, datetime, timedelta, timezone
from importlib import import_module

import numpy as np
import pytest
from google.protobuf import json_format
from pb2_support import run_python

HOMES = {"Duration": "duration", "FieldMask": "field_mask", "Timestamp": "timestamp", "Any": "any"}
HOMES |= dict.fromkeys(["Struct", "ListValue", "Value"], "struct") | dict.fromkeys(["Api", "Method"], "api")
UNITS = ["Nanoseconds", "Microseconds", "Milliseconds", "Seconds"]
EAST = timezone(timedelta(hours=5, minutes=30))


class Types:
    def __init__(self, package):
        vars(self).update({name: getattr(import_module(f"{package}.{HOMES[name]}_pb2"), name) for name in HOMES})


OURS, GOOGLES = Types("tensorwire.protobuf"), Types("google.protobuf")


def outcome(action, types):
    try:
        result = action(types)
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError) as error:
        return type(error)
    return result.SerializeToString(deterministic=True) if hasattr(result, "DESCRIPTOR") else repr(result)


def agree(action):
    assert outcome(action, OURS) == outcome(action, GOOGLES)


def after(message, method, *arguments):
    getattr(message, method)(*arguments)
    return message


def agree_after(name, method, *arguments):
    agree(lambda types: after(getattr(types, name)(), method, *arguments))


def agree_on_result(name, fields, method, *arguments):
    agree(lambda types: getattr(getattr(types, name)(**fields), method)(*arguments))


@pytest.mark.parametrize("name", ["Any", "Duration", "FieldMask", "ListValue", "Struct", "Timestamp"])
def test_no_method_is_missing(name):
    from google.protobuf.internal.well_known_types import WKTBASES

    methods = {method for method in vars(WKTBASES[f"google.protobuf.{name}"]) if not method.startswith("_")}
    assert methods and methods <= set(dir(getattr(OURS, name)))


@pytest.mark.parametrize("name", ["Timestamp", "Duration"])
def test_times_in_every_unit(name):
    rng = random.Random(1)
    sizes = [0, 1, 999, 10**3, 10**6, 10**9 - 1, 10**9, 62_135_596_800, 253_402_300_799, 315_576_000_001]
    numbers = [sign * size for size in sizes + [rng.getrandbits(bits) for bits in range(60)] for sign in (1, -1)]
    for number, unit in itertools.product(numbers, UNITS):
        agree_after(name, f"From{unit}", number)
    for seconds, nanos in itertools.product(numbers[:40], [0, 5, -5, 5000, -5001, 120_000_000, 999_999_999, 10**9]):
        for method in [*UNITS, "JsonString", "Datetime" if name == "Timestamp" else "Timedelta"]:
            agree_on_result(name, {"seconds": seconds, "nanos": nanos}, f"To{method}")
    assert after(getattr(OURS, name)(), "FromSeconds", np.int64(10**11)).seconds == 10**11


def test_times_as_text():
    ends = ["Z", ".1Z", ".000000001Z", ".1234567891Z", "+05:30", ".5-00:30", "", "Zx", "z", "+0530"]
    for start, end in itertools.product(["2001-02-03T04:05:06", "0001-01-01T00:00:00", "2001-02-30T00:00:00"], ends):
        agree_after("Timestamp", "FromJsonString", start + end)
    for text in ["1s", "-0.5s", "+2.s", "1.0000000004s", "-1.999999999s", "1", "s", "1.5ms", "315576000001s", 5]:
        agree_after("Duration", "FromJsonString", text)


def test_times_and_pythons_own():
    for moment in [datetime(1969, 12, 31, 23, 59, 59, 5), datetime(2001, 2, 3, tzinfo=EAST), datetime.max, "today"]:
        agree_after("Timestamp", "FromDatetime", moment)
    for span in [timedelta(microseconds=-1), timedelta(days=-2, seconds=5), timedelta(days=9, microseconds=7), 5]:
        agree_after("Duration", "FromTimedelta", span)
    for zone in (UTC, EAST):
        agree_on_result("Timestamp", {"seconds": -5, "nanos": 1999}, "ToDatetime", zone)

    def combined(combine, left, right):
        def action(types):
            values = [types.Timestamp(seconds=60), types.Duration(seconds=5), datetime(2001, 2, 3), timedelta(hours=1)]
            return combine(values[left], values[right])

        return action

    for case in itertools.product([operator.add, operator.sub], range(4), range(4)):
        agree(combined(*case))
    assert OURS.Timestamp(seconds=60) - GOOGLES.Timestamp(seconds=1) == timedelta(seconds=59)
    start = time.time_ns() // 1000
    assert start <= after(OURS.Timestamp(), "GetCurrentTime").ToMicroseconds() <= time.time_ns() // 1000


JSON = {
    "none": None,
    "yes": True,
    "n": 1.5,
    "s": "é",
    "list": [1, [], {}, ("a",)],
    "empty": {},
    "dict": {"a": {"b": 1}},
}


@pytest.mark.parametrize(
    "action",
    [
        lambda struct: struct,
        lambda struct: (len(struct), sorted(struct), sorted(struct.keys()), "n" in struct, "fields" in struct),
        lambda struct: (struct["none"], struct["yes"], struct["s"], struct["dict"]["a"].items()),
        lambda struct: (struct["dict"]["a"].values(), isinstance(struct, MutableMapping), bool(struct["empty"])),
        lambda struct: struct["missing"],
        lambda struct: after(struct, "__delitem__", "n"),
        lambda struct: after(struct, "__setitem__", "dict", {"z": None}),
        lambda struct: after(struct, "__setitem__", "copy", struct["list"]),
        lambda struct: after(struct, "__setitem__", "bad", b"bytes"),
        lambda struct: after(after(struct, "get_or_create_list", "new"), "get_or_create_struct", "n"),
        lambda struct: struct.get_or_create_list("list"),
        lambda struct: (struct["dict"] == {"a": {"b": 1}}, struct["dict"] == {"a": {"b": 2}}, struct["empty"] == {}),
        lambda struct: (struct["list"] == [1, [], {}, ["a"]], struct["list"] == [1], 1 in struct["list"]),
        lambda struct: (len(struct["list"]), struct["list"][-1][0], isinstance(struct["list"], MutableSequence)),
        lambda struct: struct["list"][9],
        lambda struct: after(after(struct["list"], "add_struct"), "add_list"),
        lambda struct: after(after(struct["list"], "__setitem__", 1, "x"), "__delitem__", 0),
        lambda struct: after(after(struct["list"], "append", None), "extend", [False, {"a": 1}]),
        lambda struct: json_format.MessageToJson(struct, sort_keys=True),
        lambda struct: json_format.ParseDict({"a": [{}, [], None]}, type(struct)()),
    ],
)
def test_struct(action):
    agree(lambda types: action(after(types.Struct(), "update", JSON)))


def test_struct_fields_take_pythons_values():
    agree(lambda types: types.Value(struct_value=JSON))
    agree(lambda types: types.Value(list_value=[]))
    assert after(OURS.Struct(), "update", after(GOOGLES.Struct(), "update", JSON))["list"] == [1, [], {}, ["a"]]


PATHS = ["name", "methods", "methods.name", "source_context", "source_context.file_name", "syntax", "name.x", "no"]


def test_field_masks():
    rng = random.Random(2)

    def check(one, other, flags):
        def masks(types):
            return types.FieldMask(paths=one), types.FieldMask(paths=other)

        def merged(types):
            source = types.Api(name="new", methods=[{"name": "a"}], source_context={} if flags[0] else None)
            target = types.Api(name="old", methods=[{"name": "b"}], source_context={"file_name": "f"}, syntax=1)
            masks(types)[0].MergeMessage(source, target, *flags[1:])
            return target

        agree(lambda types: after(types.FieldMask(), "Union", *masks(types)))
        agree(lambda types: after(types.FieldMask(), "Intersect", *masks(types)))
        agree(lambda types: after(types.FieldMask(), "CanonicalFormFromMask", masks(types)[0]))
        agree(lambda types: masks(types)[0].IsValidForDescriptor(types.Api.DESCRIPTOR))
        agree(merged)

    for _ in range(300):
        # With two bad paths, either error is right.
        paths = [*PATHS[:2], *PATHS[3:6], rng.choice(PATHS)]
        check(rng.sample(paths, rng.randrange(4)), rng.sample(PATHS, 3), [rng.random() < 0.5 for _ in range(3)])
    agree(lambda types: after(types.FieldMask(), "AllFieldsFromDescriptor", types.Method.DESCRIPTOR).paths[:7])
    for text in ["", "a", "fooBar.bazQux,x1", "foo_bar", "foo_", "foo_1", "Foo", 5]:
        agree_after("FieldMask", "FromJsonString", text)
        agree_on_result("FieldMask", {"paths": [str(text)]}, "ToJsonString")


def test_field_masks_without_protobuf():
    code = """
        from tensorwire.protobuf.api_pb2 import Api
        from tensorwire.protobuf.field_mask_pb2 import FieldMask
        from tensorwire.protobuf.timestamp_pb2 import Timestamp
        mask, target = FieldMask(paths=["source_context.file_name"]), Api()
        mask.MergeMessage(Api(name="n", source_context={"file_name": "f"}), target)
        assert target == Api(source_context={"file_name": "f"})
        mask.AllFieldsFromDescriptor(Timestamp.DESCRIPTOR)
        print(mask.paths, [FieldMask(paths=[path]).IsValidForDescriptor(Api.DESCRIPTOR) for path in sys.argv[1:]])
    """
    valid = [GOOGLES.FieldMask(paths=[path]).IsValidForDescriptor(GOOGLES.Api.DESCRIPTOR) for path in PATHS]
    assert run_python(code, *PATHS, without=["google"]) == f"['seconds', 'nanos'] {valid}\n"
