"""Each limit holds before memory is taken, and below the limits nothing takes more than it needs."""

import sys

import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import FORMS, package
from codec.capped import run_capped
from codec.wire import field, tensor
from tensorwire import kserve, tfserving

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
MANY = 2_000_000


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_max_bytes_is_the_decoded_size(form):
    data = form.encode(np.zeros(10, np.int64))
    assert form.decode(data, max_bytes=80).size == 10
    with pytest.raises(tw.DecodeError, match=r"80 bytes, is above max_bytes \(79\)"):
        form.decode(data, max_bytes=79)


@pytest.mark.parametrize("format", ["tfserving", "onnx", "mmdeploy", "kserve"])
def test_max_bytes_covers_the_whole_message(format):
    data = package(format).encode_response({"a": np.zeros(10), "b": np.zeros(10)})
    with pytest.raises(tw.DecodeError, match="160 bytes"):
        package(format).decode_response(data, max_bytes=159)


def test_max_bytes_counts_what_strings_take_in_memory():
    data = tfserving.encode_tensor([b"%03d" % number for number in range(1000)])
    array = tfserving.decode_tensor(data)
    size = array.nbytes + sum(map(sys.getsizeof, array))
    with pytest.raises(tw.DecodeError, match=f"{size} bytes"):
        tfserving.decode_tensor(data, max_bytes=size - 1)


def test_a_message_holds_100_000_tensors():
    arrays = dict.fromkeys(map(str, range(100_000)), np.zeros(1, np.int8))
    parameters = {name: {"p": 1} for name in arrays}
    request = kserve.decode_request(kserve.encode_request(arrays, input_parameters=parameters))
    assert len(request.inputs) == len(request.input_parameters) == 100_000
    with pytest.raises(tw.EncodeError, match="at most 100000 tensors"):
        kserve.encode_request(arrays | {"more": 1})


SCALAR = tensor("tfserving", "float32", [])
HUGE_ENTRY = field(2, tensor("tfserving", "uint8", [2**30]))
EXPANDING = {
    "fill": ("tfserving.decode_tensor", lambda: tensor("tfserving", "int64", [2**40], int64=[1]), "above max_bytes"),
    "fill of strings": (
        "tfserving.decode_tensor",
        lambda: tensor("tfserving", "object", [2**20], string=[bytes(2**20)]),
        "above max_bytes",
    ),
    "fills that add up": (
        "tfserving.decode_request",
        lambda: b"".join(field(2, field(1, name) + HUGE_ENTRY) for name in "abc"),
        "above max_bytes",
    ),
    "short list": ("onnx.decode_tensor", lambda: tensor("onnx", "int64", [2**27], int64=[1]), "got 1"),
    "short raw strings": (
        "kserve.decode_request",
        lambda: tensor("kserve", "object", [2**27], bytes(8)),
        "ends before",
    ),
    "dims": ("onnx.decode_tensor", lambda: field(2, 1) + field(1, b"\1" * 10 * MANY), "rank 20000000"),
    "map entries": ("tfserving.decode_request", lambda: field(2, field(2, SCALAR)) * MANY, "at most 100000 tensors"),
    "list entries": ("kserve.decode_request", lambda: field(5, b"") * MANY, "at most 100000 tensors"),
    "raw entries": ("kserve.decode_response", lambda: field(6, b"") * MANY, "at most 100000 tensors"),
    "output names": ("onnx.decode_request", lambda: field(3, "y") * MANY, "at most 100000 output names"),
    "parameters": ("kserve.decode_request", lambda: field(4, b"") * MANY, "at most 100000 parameters"),
}


@linux_only
@pytest.mark.parametrize("kind", EXPANDING)
def test_a_message_that_would_expand_is_refused_in_little_memory(kind, tmp_path):
    decode, build, cause = EXPANDING[kind]
    (tmp_path / "message").write_bytes(build())
    outcome = run_capped(f"{decode}(data)", path=tmp_path / "message")
    assert outcome.startswith("DecodeError") and cause in outcome


@linux_only
def test_unpacked_values_take_no_memory_beyond_their_array(tmp_path):
    (tmp_path / "message").write_bytes(tensor("onnx", "int8", [5 * MANY]) + field(5, 1) * 5 * MANY)
    assert run_capped("onnx.decode_tensor(data).sum()", megabytes=16, path=tmp_path / "message") == str(5 * MANY)


@linux_only
@pytest.mark.parametrize(
    "call",
    [
        "tfserving.encode_tensor(np.broadcast_to(np.float32(1), 2**29))",
        "onnx.encode_tensor(np.broadcast_to(1, 2**50), typed=True)",
        "kserve.encode_request(dict.fromkeys('ab', np.broadcast_to(np.int8(1), 2**30)))",
        "coreml.encode_tensor(np.broadcast_to(np.array(bytes(2**20), object), 2**11))",
        "tfserving.encode_tensor(np.broadcast_to(np.array('abc'), 2**40))",
        "tfserving.encode_tensor(np.broadcast_to(np.array(bytes(1000), object), 2**28))",
    ],
)
def test_a_message_over_2_gib_is_refused_before_any_copy(call):
    outcome = run_capped(call)
    assert outcome.startswith("EncodeError") and "limit of 2 GiB" in outcome


@linux_only
@pytest.mark.parametrize(
    "call",
    [
        "tfserving.encode_tensor(np.broadcast_to(np.int8(1), 2**30))",
        "tfserving.encode_tensor(np.broadcast_to(np.array(b'a', object), 2**22))",
        f"tfserving.decode_tensor({tensor('tfserving', 'uint8', [2**30])})",
        f"tfserving.decode_tensor({tensor('tfserving', 'object', [MANY // 2])} + {field(8, 'ab')} * {MANY // 2})",
    ],
    ids=["bytes", "borrowed strings", "array", "new strings"],
)
def test_running_out_of_memory_is_a_memory_error(call):
    assert "MemoryError" in run_capped(call)
