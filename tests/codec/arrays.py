"""Sample arrays of every dtype, and one way to send a tensor through each format."""

import math
from dataclasses import dataclass
from importlib import import_module

import ml_dtypes
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMMON = ["bool", *INTEGERS, "float16", "float32", "float64", "bfloat16"]
COMPLEX = ["complex64", "complex128"]
FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
NARROW = ["float4_e2m1fn", "int4", "uint4", "int2", "uint2"]
FLOAT6 = ["float6_e2m3fn", "float6_e3m2fn"]
QUANTIZED = ["qint8", "quint8", "qint16", "quint16", "qint32"]

CARRIED = {
    "tfserving": [*COMMON, "object", *COMPLEX, *FLOAT8, "float8_e4m3b11fnuz", *NARROW, *QUANTIZED],
    "onnx": [*COMMON, "object", *COMPLEX, *FLOAT8, "float8_e8m0fnu", *NARROW, *FLOAT6],
    "mmdeploy": [*COMMON, *COMPLEX, *FLOAT8, "float8_e4m3b11fnuz", "float8_e8m0fnu", *NARROW, *FLOAT6, "uint1"],
    "coreml": [*COMMON, "object", "float8_e4m3fn", "float8_e5m2", "int4", "uint4", "uint2", "uint1"],
    "kserve": [*COMMON, "object"],
}
# Older releases of ml_dtypes lack some types.
DTYPES = {
    format: [name for name in names if name in QUANTIZED or name in np.sctypeDict or hasattr(ml_dtypes, name)]
    for format, names in CARRIED.items()
}
SHAPES = [(0,), (2, 0, 3), (), (1,), (2,), (3,), (3, 7, 61)]


def package(format):
    return import_module(f"tensorwire.{format}")


@dataclass(frozen=True)
class Form:
    """A format, raw or typed. KServe has no lone tensor, so its tensors travel as the input "x"."""

    format: str
    typed: bool = False

    def __str__(self):
        return f"{self.format}-{'typed' if self.typed else 'raw'}"

    @property
    def dtypes(self):
        raw_only = ("float16", "bfloat16") if self == Form("kserve", typed=True) else ()
        return [name for name in DTYPES[self.format] if name not in raw_only]

    def encode(self, array):
        if self.format == "kserve":
            return package("kserve").encode_request({"x": array}, typed=self.typed)
        return package(self.format).encode_tensor(array, typed=self.typed)

    def decode(self, data, **options):
        if self.format == "kserve":
            return package("kserve").decode_request(data, **options).inputs["x"]
        return package(self.format).decode_tensor(data, **options)


FORMS = [Form(format) for format in DTYPES] + [Form(format, typed=True) for format in ("tfserving", "onnx", "kserve")]


def dtype_named(name):
    return np.dtype([(name, name[1:])] if name in QUANTIZED else getattr(ml_dtypes, name, name))


def sample(name, shape, seed=0):
    """Random bits of random widths, so that extremes, NaNs and varints of every length occur."""
    random, dtype, count = np.random.default_rng(seed), dtype_named(name), math.prod(shape)
    if name == "object":
        words = ["".join(random.choice(list("ab é字"), random.integers(6) ** 3)).encode() for _ in range(count)]
        return np.array(words, object).reshape(shape)
    narrow = {"bool": 1, "uint1": 1, "float4_e2m1fn": 4, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2}
    width = min(dtype.itemsize, 8)
    bits = 6 if name in FLOAT6 else narrow.get(name, 8 * width)
    words = random.integers(0, 2**bits, count * dtype.itemsize // width, np.uint64)
    shifts = random.integers(random.integers(bits), bits, words.size, np.uint64)
    words = np.where(random.random(words.size) < random.choice([0, 0.5, 1]), words, words >> shifts)
    return words.astype(f"u{width}").view(dtype).reshape(shape)


def without_nans(array):
    """For peers that pass floats through Python, which changes the bits of some NaNs."""
    return np.where(np.isnan(array), np.ones((), array.dtype), array) if array.dtype.kind in "fc" else array


def assert_same(found, expected):
    """Bit for bit, so that NaN payloads and the sign of zero count."""
    expected = np.asarray(expected)
    assert type(found) is np.ndarray
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype == object:
        assert found.tolist() == expected.tolist()
    else:
        assert found.tobytes() == expected.tobytes()
