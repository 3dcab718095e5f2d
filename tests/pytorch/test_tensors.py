"""torch tensors in the codec, the client and a handler's outputs, and `to_torch`."""

import random

import ml_dtypes
import numpy as np
import pytest
import tensorwire as tw
import torch
import torch._lazy.ts_backend

NUMPY_TYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64"]
NUMPY_TYPES += ["float16", "float32", "float64", "complex64", "complex128"]
OTHER_TYPES = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
VALUES = torch.tensor([[1.0, 2.0, 4.0], [8.0, 16.0, 32.0]])


def through_codec(value):
    return tw.onnx.decode_tensor(tw.onnx.encode_tensor(value))


def assert_same(array, tensor):
    assert (array.dtype.name, array.shape) == (str(tensor.dtype).removeprefix("torch."), tensor.shape)
    assert array.tolist() == tensor.tolist()


@pytest.mark.parametrize("dtype", NUMPY_TYPES + OTHER_TYPES)
def test_every_dtype_and_layout_crosses_both_ways(dtype):
    choose = random.Random(dtype)
    for _ in range(30):
        shape = [choose.randrange(4) for _ in range(choose.randrange(4))]
        powers = [2.0 ** choose.randrange(6) for _ in range(int(np.prod(shape)))]
        tensor = torch.tensor(powers).reshape(shape).to(getattr(torch, dtype))
        tensor = tensor.permute(choose.sample(range(len(shape)), len(shape)))
        tensor = tensor[tuple(slice(choose.randrange(2), None, choose.randrange(1, 3)) for _ in shape)]
        tensor = tensor.expand(2, *tensor.shape) if choose.random() < 0.3 else tensor
        assert_same(array := through_codec(tensor), tensor)
        assert_same(array, tw.to_torch(array))


AWKWARD = {
    "requires_grad": lambda: VALUES.clone().requires_grad_() * 2,
    "parameter": lambda: torch.nn.Parameter(VALUES),
    "bfloat16 parameter": lambda: torch.nn.Parameter(VALUES.bfloat16()).T,
    "conjugate": lambda: (VALUES * (1 + 2j)).conj(),
    "negative": lambda: (VALUES * (1 + 2j)).conj().imag,
    "negative bfloat16": lambda: VALUES.bfloat16()._neg_view(),
    "channels last": lambda: torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last),
    "inference": torch.inference_mode()(lambda: VALUES + 1),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_the_client_and_a_handler_take_any_tensor(serve, connect, kind):
    tensor = AWKWARD[kind]()
    outputs = connect(serve(lambda inputs: {**inputs, "own": tensor})).predict({"sent": tensor})
    assert_same(outputs["sent"], tensor)
    assert_same(outputs["own"], tensor)
    assert_same(tw.tfserving.make_ndarray(tw.tfserving.make_tensor_proto(tensor)), tensor)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_lists_of_tensors_are_stacked(dtype):
    tensor = VALUES.to(dtype).clone().requires_grad_()
    assert_same(through_codec(list(tensor)), tensor)
    assert_same(through_codec([tuple(row) for row in tensor]), tensor)


def test_tensors_are_features_of_examples():
    tensor = VALUES.bfloat16().requires_grad_()
    expected = tw.tfserving.encode_examples({"x": VALUES.numpy()}).tolist()
    for column in (tensor, list(tensor)):
        assert tw.tfserving.encode_examples({"x": column}).tolist() == expected


def test_a_tensor_on_a_device_is_fetched():
    # The one device with memory of its own that needs no hardware.
    torch._lazy.ts_backend.init()
    for tensor in (VALUES, VALUES.bfloat16()):
        assert_same(through_codec(tensor.to("lazy") * 2), tensor * 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e5m2])
def test_a_cpu_tensor_is_read_where_it_lies(dtype):
    tensor = VALUES.to(dtype).clone().requires_grad_().T[1:]
    assert tw._arrays.as_array(tensor).ctypes.data == tensor.data_ptr()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: VALUES.to_sparse(), "sparse_coo; use its to_dense"),
        (lambda: VALUES.bfloat16().to_sparse_csr(), "sparse_csr; use its to_dense"),
        (lambda: torch.quantize_per_tensor(VALUES, 0.5, 0, torch.qint8), "quantized tensor; use its dequantize"),
        (lambda: VALUES.to("meta"), "meta device"),
        (lambda: VALUES.bfloat16().to("meta"), "meta device"),
        (lambda: torch.nested.nested_tensor(list(VALUES), layout=torch.jagged), "nested tensor"),
        (lambda: VALUES.to(torch.complex32), "dtype torch.complex32"),
    ],
)
def test_a_tensor_that_is_no_array_is_refused(make, reason):
    with pytest.raises(tw.EncodeError, match=f"x.*{reason}"):
        tw.kserve.encode_request({"x": make()})


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_to_torch_shares_writable_memory(dtype):
    array = VALUES.numpy().astype(dtype).T[1:]
    tensor = tw.to_torch(array)
    assert tensor.data_ptr() == array.ctypes.data
    assert_same(array, tensor)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "array",
    [
        np.frombuffer(np.float32([1, 2]).tobytes(), np.float32),
        np.frombuffer(bytearray(b"\0" + np.float32([1, 2]).tobytes()), np.float32, offset=1),
        np.float32([2, 1])[::-1],
        np.array([1, 2], ">f4"),
        np.array([(1, 0), (2, 0)], [("a", "c8"), ("b", "f4")])["a"],
    ],
    ids=["read-only", "unaligned", "reversed", "big-endian", "field"],
)
def test_to_torch_copies_what_it_cannot_share(array):
    tensor = tw.to_torch(array)
    assert tensor.tolist() == [1, 2]
    tensor.zero_()
    assert array.tolist() == [1, 2]


def test_to_torch_shares_a_handlers_inputs_and_a_clients_outputs(serve, connect):
    def handler(inputs):
        tensors = tw.to_torch(inputs)
        return {**tensors, "shared": tensors["x"].data_ptr() == inputs["x"].ctypes.data}

    outputs = connect(serve(handler)).predict({"x": VALUES, "text": ["a"]})
    tensors = tw.to_torch(outputs)
    assert tensors["shared"] and tensors["x"].data_ptr() == outputs["x"].ctypes.data
    assert tensors["text"].tolist() == [b"a"]


def test_to_torch_names_a_dtype_that_torch_lacks():
    with pytest.raises(TypeError, match="no tensors of dtype string"):
        tw.to_torch(np.array(["a"]))
    with pytest.raises(TypeError, match=r"'x'.*no tensors of dtype int4"):
        tw.to_torch({"x": np.zeros(1, ml_dtypes.int4)})
