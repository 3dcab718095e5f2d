"""Whole `encode_request` and `decode_request` calls, beside upb and TensorFlow's helpers."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
import upb_codec
from harness import Table, duration, figure, race, ratio, save
from numpy.typing import NDArray
from tensorflow_serving.apis import predict_pb2
from tensorwire import _native, coreml, kserve, mmdeploy, onnx, tfserving

Arrays = dict[str, NDArray[Any]]

random = np.random.default_rng(0)
TINY = {"x": random.random((1, 4), np.float32)}
IMAGE = {"x": random.random((1, 3, 224, 224), np.float32)}
BATCH = {"x": random.random((32, 3, 224, 224), np.float32)}
MANY = {f"feature_{index}": random.random(256, np.float32) for index in range(200)}
TOKENS = {name: random.integers(0, 50_000, (32, 512)) for name in ("input_ids", "decoder_ids", "labels")}
HALVES = {"x": random.standard_normal((64, 4096)).astype(np.float16)}
STRINGS = {"x": np.array([b"word%d" % number for number in random.integers(0, 10**6, 10_000)], object)}

TFSERVING_CASES = [
    ("float32[1,4] raw", TINY, False),
    ("float32[1,3,224,224] raw", IMAGE, False),
    ("float32[32,3,224,224] raw", BATCH, False),
    ("200 tensors of 256 values, raw", MANY, False),
    ("the image in `float_val`", IMAGE, True),
    ("3 x int64[32,512] token ids in `int64_val`", TOKENS, True),
    ("float16[64,4096] in `half_val`", HALVES, True),
    ("10,000 short strings", STRINGS, True),
]


def check_equal(found: Arrays, expected: Arrays) -> None:
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def tensorflow_encode(arrays: Arrays) -> bytes:
    request = predict_pb2.PredictRequest()
    request.model_spec.name = "m"
    for name, array in arrays.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(array))
    return request.SerializeToString()


def tensorflow_decode(data: bytes) -> Arrays:
    return {
        name: tf.make_ndarray(tensor) for name, tensor in predict_pb2.PredictRequest.FromString(data).inputs.items()
    }


def tfserving_tables() -> list[Table]:
    decoding = Table(
        "Decoding a TensorFlow Serving request",
        "From `bytes` to a dict of arrays. upb is `FromString` with `np.frombuffer` or `np.asarray(field)`; "
        f"TensorFlow is `make_ndarray`. The varint kernel was {_native.VARINT_KERNEL}.",
        ["Request", "tensorwire", "upb", "Speed over upb", "TensorFlow"],
    )
    encoding = Table(
        "Encoding a TensorFlow Serving request",
        "From a dict of arrays to `bytes`. upb uses `tobytes()` or `extend(a.tolist())`. TensorFlow is "
        "`make_tensor_proto`, which writes numbers raw in every row. The last column is our time over that of "
        "`tobytes()`, when only those two take turns.",
        ["Request", "tensorwire", "upb", "Speed over upb", "TensorFlow", "Copies' worth"],
    )
    for label, arrays, typed in TFSERVING_CASES:
        times = compare_tfserving(arrays, typed)
        for table, verb in ((decoding, "decode"), (encoding, "encode")):
            ours, upb, theirs = (times[f"{who} {verb}"] for who in ("tensorwire", "upb", "tensorflow"))
            copies = figure(times["copies"]) if arrays is IMAGE or arrays is BATCH else ""
            extra = [copies] if table is encoding else []
            table.add(label, duration(ours), duration(upb), ratio(upb / ours), duration(theirs), *extra)
    return [decoding, encoding]


def compare_tfserving(arrays: Arrays, typed: bool) -> dict[str, float]:
    encode, decode, first = tfserving.encode_request, tfserving.decode_request, next(iter(arrays.values()))
    data = encode(arrays, model="m", typed=typed)
    for found in (decode(data).inputs, upb_codec.decode_tfserving(data), tensorflow_decode(data)):
        check_equal(found, arrays)
    parse = predict_pb2.PredictRequest.FromString
    assert parse(upb_codec.encode_tfserving(arrays, typed)) == parse(data)
    check_equal(decode(tensorflow_encode(arrays)).inputs, arrays)
    decoders = {
        "tensorwire decode": lambda: decode(data).inputs,
        "upb decode": lambda: upb_codec.decode_tfserving(data),
        "tensorflow decode": lambda: tensorflow_decode(data),
    }
    encoders = {
        "tensorwire encode": lambda: encode(arrays, model="m", typed=typed),
        "upb encode": lambda: upb_codec.encode_tfserving(arrays, typed),
        "tensorflow encode": lambda: tensorflow_encode(arrays),
    }
    # A race of their own: whoever follows upb finds the heap trimmed, and pays for fresh pages.
    copies = race({"ours": encoders["tensorwire encode"], "tobytes": lambda: first.tobytes()})
    return race(decoders) | race(encoders) | {"copies": copies["ours"] / copies["tobytes"]}


def other_formats_table() -> Table:
    table = Table(
        "The other formats",
        "Measured in the same way. Core ML has no request, so its rows are one `Value`.",
        ["Format", "Message", "Decode", "upb", "Speed over upb", "Encode", "upb", "Speed over upb"],
    )
    raw = [("float32[1,4]", TINY, False), ("float32[1,3,224,224]", IMAGE, False)]
    both = [*raw, ("token ids, typed", TOKENS, True)]
    for name, package, cases in (("onnx", onnx, both), ("kserve", kserve, both), ("mmdeploy", mmdeploy, raw)):
        for label, arrays, typed in cases:
            table.add(name, label, *compare_requests(name, package, arrays, typed))
    for label, array in (("float32[1,4]", TINY["x"]), ("float16[64,4096]", HALVES["x"])):
        table.add("coreml", label, *compare_values(array))
    return table


def compare_requests(name: str, package: Any, arrays: Arrays, typed: bool) -> list[str]:
    encode, upb_encode = package.encode_request, getattr(upb_codec, f"encode_{name}")
    decode, upb_decode = package.decode_request, getattr(upb_codec, f"decode_{name}")
    data = upb_encode(arrays, typed)
    check_equal(decode(data).inputs, arrays)
    check_equal(upb_decode(encode(arrays, typed=typed)), arrays)
    decoding = compare(lambda: decode(data).inputs, lambda: upb_decode(data))
    return decoding + compare(lambda: encode(arrays, typed=typed), lambda: upb_encode(arrays, typed))


def compare_values(array: NDArray[Any]) -> list[str]:
    data = upb_codec.encode_coreml(array)
    for found in (coreml.decode_tensor(data), upb_codec.decode_coreml(coreml.encode_tensor(array))):
        np.testing.assert_array_equal(found, array, strict=True)
    decoding = compare(partial(coreml.decode_tensor, data), partial(upb_codec.decode_coreml, data))
    return decoding + compare(partial(coreml.encode_tensor, array), partial(upb_codec.encode_coreml, array))


def compare(ours: Callable[[], object], upb: Callable[[], object]) -> list[str]:
    times = race({"ours": ours, "upb": upb})
    return [duration(times["ours"]), duration(times["upb"]), ratio(times["upb"] / times["ours"])]


def layouts_table() -> Table:
    table = Table(
        "Arrays that are not contiguous and little-endian",
        "`encode_tensor`, beside the faster of numpy's two ways to just the elements' bytes: `tobytes()`, "
        "and `np.ascontiguousarray` followed by it.",
        ["Array", "tensorwire", "numpy", "Speed over numpy"],
    )
    image, square = IMAGE["x"], random.random((1000, 1000), np.float32)
    for label, array in (
        ("float32 image, channels moved last", image.transpose(0, 2, 3, 1)),
        ("uint8 image, channels moved first", random.integers(0, 256, (224, 224, 3), np.uint8).transpose(2, 0, 1)),
        ("float32 image, cropped", image[..., 12:-12, 12:-12]),
        ("float32 image, big-endian", image.astype(">f4")),
        ("float32[1000,1000], Fortran order", square.T),
    ):
        little = array.dtype.newbyteorder("<")
        ways = {
            "ours": partial(tfserving.encode_tensor, array),
            "direct": lambda array=array, little=little: np.asarray(array, little).tobytes(),
            "staged": lambda array=array, little=little: np.ascontiguousarray(array, little).tobytes(),
        }
        assert ways["ours"]().endswith(ways["direct"]())
        # Two at a time: whoever follows the staged way finds the heap trimmed, and pays for fresh pages.
        races = [race({name: ways[name] for name in ("ours", way)}).values() for way in ("direct", "staged")]
        ours, theirs = min(races, key=lambda times: list(times)[1])
        table.add(label, duration(ours), duration(theirs), ratio(theirs / ours))
    return table


def growth_table() -> Table:
    table = Table(
        "Growth in the codec",
        "TensorFlow Serving requests at a usual size and at ten times that. Each cell is the larger over the smaller; "
        "memory is the peak that `tracemalloc` sees. One image is copied within the CPU's cache, and ten are not.",
        ["Request", "Decode time", "Decode memory", "Encode time", "Encode memory"],
    )
    cases: dict[str, Callable[[int], Arrays]] = {
        "the image, then ten of them": lambda n: {"x": np.tile(IMAGE["x"], (n, 1, 1, 1))},
        "16,384 token ids, then 163,840": lambda n: {"x": np.tile(TOKENS["labels"], (n, 1))},
        "10,000 strings, then 100,000": lambda n: {"x": np.tile(STRINGS["x"], n)},
        "200 tensors, then 2,000": lambda n: {f"{k}_{i}": array for k, array in MANY.items() for i in range(n)},
    }
    for label, build in cases.items():
        encoders = [partial(tfserving.encode_request, build(scale), typed=True) for scale in (1, 10)]
        cells = []
        for small, large in ([partial(tfserving.decode_request, encode()) for encode in encoders], encoders):
            times = race({"small": small, "large": large})
            cells += [ratio(times["large"] / times["small"]), ratio(peak_memory(large) / peak_memory(small))]
        table.add(label, *cells)
    return table


def peak_memory(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def memory_table() -> Table:
    table = Table(
        "Memory",
        "The peak that `tracemalloc` sees during one call on float32[32,3,224,224], which is 19,267,584 bytes.",
        ["Call", "Peak, bytes"],
    )
    data, transposed = tfserving.encode_request(BATCH), {"x": BATCH["x"].transpose(0, 2, 3, 1)}
    for label, call in (
        ("decode", lambda: tfserving.decode_request(data)),
        ("encode", lambda: tfserving.encode_request(BATCH)),
        ("encode, transposed", lambda: tfserving.encode_request(transposed)),
    ):
        table.add(label, f"{peak_memory(call):,}")
    return table


if __name__ == "__main__":
    tables = [*tfserving_tables(), other_formats_table(), layouts_table(), memory_table(), growth_table()]
    save("codec", tables, peers=["protobuf", "tensorflow"])
