"""The tf.Example codec, beside a loop on upb and TensorFlow's parser."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Table, duration, race, ratio, save
from tensorwire.tfserving import decode_examples, encode_examples
from upb_codec import message_class

Example = message_class("tfserving", "tensorflow.Example")
ROWS = 1000
LISTS = {"i": "int64_list", "f": "float_list", "s": "bytes_list"}
TF_TYPES = {"i": tf.int64, "f": tf.float32, "s": tf.string}

random = np.random.default_rng(0)


def words(count: int) -> list[bytes]:
    return [b"word%d" % number for number in random.integers(0, 10**6, count)]


# The first letter of a name gives the feature's type.
SINGLE = (
    {f"int_{index}": random.integers(0, 10 ** (index + 1), ROWS) for index in range(6)}
    | {f"float_{index}": random.random(ROWS, np.float32) for index in range(6)}
    | {f"string_{index}": np.array(words(ROWS), object) for index in range(4)}
)
RAGGED = dict(list(SINGLE.items())[1:-1]) | {
    "item_ids": [random.integers(0, 50_000, count).tolist() for count in random.integers(0, 20, ROWS)],
    "search_terms": [words(count) for count in random.integers(0, 5, ROWS)],
}


def upb_refill(columns: dict[str, Any]) -> list[bytes]:
    """Overwrites the values of one message, which saves making its parts for each row."""
    example, single, ragged = Example(), [], []
    for name, column in columns.items():
        values = getattr(example.features.feature[name], LISTS[name[0]]).value
        if isinstance(column, list):
            ragged.append((values, column))
        else:
            values.append(column[0])
            single.append((values, column.tolist()))
    rows = []
    for row in range(ROWS):
        for values, column in single:
            values[0] = column[row]
        for values, column in ragged:
            values[:] = column[row]
        rows.append(example.SerializeToString())
    return rows


def upb_build(columns: dict[str, Any]) -> list[bytes]:
    """Builds a message for each row, as a loop must where rows can lack a feature."""
    lists = [
        (name, attrgetter(f"{LISTS[name[0]]}.value.{'extend' if isinstance(column, list) else 'append'}"))
        for name, column in columns.items()
    ]
    rows = []
    for row in zip(
        *(column if isinstance(column, list) else column.tolist() for column in columns.values()), strict=True
    ):
        example = Example()
        features = example.features.feature
        for (name, adder), value in zip(lists, row, strict=True):
            adder(features[name])(value)
        rows.append(example.SerializeToString())
    return rows


def compare(columns: dict[str, Any]) -> tuple[dict[str, float], dict[str, float]]:
    rows = encode_examples(columns)
    spec = {
        name: tf.io.RaggedFeature(TF_TYPES[name[0]])
        if isinstance(column, list)
        else tf.io.FixedLenFeature([], TF_TYPES[name[0]])
        for name, column in columns.items()
    }
    tensor = tf.constant(rows)
    parse = tf.function(lambda serialized: tf.io.parse_example(serialized, spec)).get_concrete_function(tensor)
    ours, theirs = decode_examples(rows), parse(tensor)
    for name, column in columns.items():
        expected = theirs[name].to_list() if isinstance(column, list) else theirs[name].numpy().tolist()
        assert [np.asarray(row).tolist() for row in ours[name]] == expected == list(column)
    for loop in (upb_refill, upb_build):
        assert list(map(Example.FromString, loop(columns))) == list(map(Example.FromString, rows))
    encoders = {"ours": encode_examples, "refill": upb_refill, "build": upb_build}
    decoders = {"ours": partial(decode_examples, rows), "tensorflow": partial(parse, tensor)}
    return race({name: partial(encode, columns) for name, encode in encoders.items()}), race(decoders)


if __name__ == "__main__":
    encoding = Table(
        "Encoding Examples",
        "1,000 rows of 16 features, from columns to a `bytes` for each row. One upb loop builds a message for each "
        "row. The other overwrites the values of a single message, which works only if no row lacks a feature.",
        ["Features", "tensorwire", "upb, a message a row", "Speed over it", "upb, one message", "Speed over it"],
    )
    decoding = Table(
        "Decoding Examples",
        "The same rows, to numpy columns. TensorFlow is `tf.io.parse_example` in a concrete `tf.function`, from a "
        "tensor that is made beforehand to tensors: it makes no Python strings, and no array for each ragged row.",
        ["Features", "tensorwire", "TensorFlow", "Speed over TensorFlow"],
    )
    for label, columns in (("6 integers, 6 floats, 4 strings", SINGLE), ("2 of them ragged lists", RAGGED)):
        encode, decode = compare(columns)
        loops = [
            cell
            for name in ("build", "refill")
            for cell in (duration(encode[name]), ratio(encode[name] / encode["ours"]))
        ]
        encoding.add(label, duration(encode["ours"]), *loops)
        decoding.add(label, *map(duration, decode.values()), ratio(decode["tensorflow"] / decode["ours"]))
    save("examples", [encoding, decoding], peers=["protobuf", "tensorflow"])
