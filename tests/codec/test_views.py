"""Which arrays share the input's memory, and how long that memory lives."""

import array as stdlib_array
import contextlib
import ctypes
import gc
import mmap
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import FORMS, Form, assert_same, sample
from codec.wire import field, tensor, upb_class
from tensorwire import tfserving

FLOATS = sample("float32", (5, 20))


def is_view(array, data):
    return np.shares_memory(array, np.frombuffer(data, np.uint8))


def holds_own_bytes(form, name):
    if form.format == "coreml":
        return name.startswith(("float", "bfloat")) or name in ("int8", "uint8", "uint32")
    if form.typed:
        in_float8_val = form.format == "tfserving" and name.startswith(("float8", "float4"))
        return in_float8_val or name in ("float32", "float64", "complex64", "complex128")
    is_packed = form.format == "onnx" and name.startswith(("float4", "float6_", "int4", "uint4", "int2", "uint2"))
    return name != "object" and not is_packed


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_view_wherever_the_wire_holds_the_bytes(form):
    for name in form.dtypes:
        data = form.encode(sample(name, (4, 3)))
        found, copied = form.decode(data), form.decode(data, copy=True)
        assert is_view(found, data) == holds_own_bytes(form, name), name
        assert not found.flags.writeable
        assert copied.flags.writeable and copied.flags.aligned and not is_view(copied, data)
        if holds_own_bytes(form, name):
            assert is_view(form.decode(data, copy=False), data)
        else:
            with pytest.raises(tw.DecodeError, match=r"copy=False, but .* needs a copy"):
                form.decode(data, copy=False)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_aligned_copies_only_what_is_unaligned(form):
    data, shared = form.encode(sample("float64", (9,))), []
    for shift in range(8):
        shifted = memoryview(bytes(shift) + data)[shift:]
        found = form.decode(shifted, aligned=True)
        assert found.flags.aligned and not found.flags.writeable
        assert_same(found, form.decode(data))
        shared.append(is_view(found, shifted))
        if not shared[-1]:
            with pytest.raises(tw.DecodeError, match="not aligned"):
                form.decode(shifted, aligned=True, copy=False)
    assert sum(shared) == 1


def mapped(data):
    memory = mmap.mmap(-1, len(data))
    memory.write(data)
    return memory


BUFFERS = {
    "bytes": lambda data: bytes(bytearray(data)),
    "bytes subclass": type("Subclass", (bytes,), {}),
    "bytearray": bytearray,
    "memoryview": lambda data: memoryview(bytearray(b"ab" + data))[2:],
    "mmap": mapped,
    "ndarray": lambda data: np.frombuffer(data, np.uint8).copy(),
    "array": lambda data: stdlib_array.array("B", data),
    "ctypes": lambda data: ctypes.create_string_buffer(data, len(data)),
}


@pytest.mark.parametrize("kind", BUFFERS)
def test_a_view_keeps_any_buffer_alive_and_then_releases_it(kind):
    buffer = BUFFERS[kind](tfserving.encode_request({"x": FLOATS, "y": FLOATS}))
    before = sys.getrefcount(buffer)
    part = tfserving.decode_request(buffer).inputs["x"][1:]
    assert is_view(part, buffer)
    with pytest.raises(ValueError, match="WRITEABLE"):
        part.base.flags.writeable = True
    del part
    assert sys.getrefcount(buffer) == before

    found = tfserving.decode_request(buffer).inputs["y"]
    del buffer
    gc.collect()
    assert_same(found, FLOATS)


def test_a_buffer_cannot_be_resized_or_closed_under_a_view():
    data = tfserving.encode_tensor(FLOATS)
    growing, memory = bytearray(data), mapped(data)
    for buffer, free in ((growing, growing.clear), (memory, memory.close)):
        with memoryview(buffer) as released:
            view, copied = tfserving.decode_tensor(released), tfserving.decode_tensor(released, copy=True)
        with pytest.raises(BufferError):
            free()
        assert_same(view, FLOATS)
        del view
        free()
        assert_same(copied, FLOATS)


def test_a_strided_buffer_is_copied():
    spaced = np.repeat(np.frombuffer(tfserving.encode_tensor(FLOATS), np.uint8), 2)[::2]
    assert_same(tfserving.decode_tensor(spaced), FLOATS)
    with pytest.raises(tw.DecodeError, match="not contiguous"):
        tfserving.decode_tensor(spaced, copy=False)


def test_a_message_decodes_if_it_is_of_the_right_type():
    message = upb_class("tfserving", "tensorflow.TensorProto").FromString(tfserving.encode_tensor(FLOATS))
    assert_same(tfserving.decode_tensor(message), FLOATS)
    with pytest.raises(TypeError, match=r"expected a onnx\.TensorProto message, got tensorflow\.TensorProto"):
        tw.onnx.decode_tensor(message)
    with pytest.raises(TypeError, match="not str"):
        tfserving.decode_tensor("text")


def test_calls_leave_no_references_behind():
    name, word, text = "".join(["na", "me"]), bytes(bytearray(b"word")), "".join(["te", "xt"])
    strings, halves = np.array([word, text], object), sample("bfloat16", (3,))
    good = tfserving.encode_request({name: strings, "h": halves, "f": FLOATS}, typed=True)
    bad = good + field(2, field(1, "z") + field(2, tensor("tfserving", "int8", [1], int=[300])))

    def call():
        tfserving.encode_request({name: strings, "h": halves, "f": FLOATS.T}, model=name)
        tfserving.decode_request(good)
        with pytest.raises(tw.EncodeError):
            tfserving.encode_request({name: strings, "bad": np.array([word, None])})
        with pytest.raises(tw.DecodeError):
            tfserving.decode_request(bad)

    watched = [name, word, text, strings, halves, halves.dtype, FLOATS, FLOATS.dtype, good, bad]
    call()
    gc.collect()
    before = [*map(sys.getrefcount, watched)]
    for _ in range(100):
        call()
    gc.collect()
    assert [*map(sys.getrefcount, watched)] == before


def test_a_repeated_string_has_one_reference_for_each_element():
    filled = tfserving.decode_tensor(tensor("tfserving", "object", [51], string=[b"repeated"]))
    word = filled[-1]
    shared = sys.getrefcount(word)
    del filled
    assert shared - sys.getrefcount(word) == 50


def peak_of(call):
    call()
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_views_allocate_nothing_and_encoding_only_its_output(form):
    large = np.ones((1000, 1200), np.float32)
    for array in (large.astype(np.int64), large.T, large.astype(">f4"), np.broadcast_to(large[0], large.shape), large):
        data, peak = peak_of(lambda array=array: form.encode(array))
        assert peak < len(data) + 10_000
    assert peak_of(lambda: form.decode(data))[1] < 2000


@contextlib.contextmanager
def meanwhile(action):
    """Run `action` over and over in a thread that gets the GIL only when it is given up."""
    stopping, interval = threading.Event(), sys.getswitchinterval()

    def repeat():
        while not stopping.is_set():
            action()
            time.sleep(0)

    thread = threading.Thread(target=repeat)
    sys.setswitchinterval(100)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
        sys.setswitchinterval(interval)


def test_large_work_releases_the_gil_and_small_work_does_not():
    form, large, turns = Form("tfserving", typed=True), np.arange(2_000_000), []
    data = form.encode(large)

    def lets_others_run(call):
        before = len(turns)
        return any(call() is not None and len(turns) > before for _ in range(200))

    with meanwhile(lambda: turns.append(None)):
        assert lets_others_run(lambda: form.encode(large))
        assert lets_others_run(lambda: form.decode(data))
        assert lets_others_run(lambda: tfserving.encode_tensor(large))
        assert not lets_others_run(lambda: form.decode(form.encode(large[:1000])))


def test_data_that_changes_during_a_call_gives_a_result_or_an_error():
    form, array, words = Form("tfserving", typed=True), np.zeros(400_000, np.int64), np.full(300, b"", object)
    data = bytearray(form.encode(array))
    payload = np.frombuffer(data, np.uint8)[20:]

    def scribble():
        np.invert(array, out=array)
        np.bitwise_xor(payload[::3], 0x80, out=payload[::3])
        words[:] = [bytes(10_000) for _ in words]

    with meanwhile(scribble):
        for _ in range(10):
            with contextlib.suppress(tw.EncodeError):
                assert form.decode(form.encode(array)).shape == array.shape
            with contextlib.suppress(tw.DecodeError):
                assert form.decode(data).shape == array.shape
            assert set(form.decode(form.encode(words))) <= {b"", bytes(10_000)}
