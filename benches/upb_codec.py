"""The codec's peer: each format on upb and numpy, written for speed and with no checks."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal import api_implementation
from numpy.typing import NDArray
from tensorwire import _native

assert api_implementation.Type() == "upb"

Arrays = dict[str, NDArray[Any]]


def message_class(format: str, name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(_native.descriptors(format)).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


TfRequest = message_class("tfserving", "tensorflow.serving.PredictRequest")
TfResponse = message_class("tfserving", "tensorflow.serving.PredictResponse")
OnnxRequest = message_class("onnx", "onnxruntime.server.PredictRequest")
KServeRequest = message_class("kserve", "inference.ModelInferRequest")
TensorList = message_class("mmdeploy", "mmdeploy.TensorList")
MilValue = message_class("coreml", "CoreML.Specification.MILSpec.Value")

FLOAT16, FLOAT32, INT64, OBJECT = map(np.dtype, (np.float16, np.float32, np.int64, object))
TF_CODES = {FLOAT32: 1, OBJECT: 7, INT64: 9, FLOAT16: 19}
TF_DTYPES = {code: dtype for dtype, code in TF_CODES.items()}


def fill_tf_tensor(tensor: Any, array: NDArray[Any], typed: bool) -> None:
    code = tensor.dtype = TF_CODES[array.dtype]
    add_dim = tensor.tensor_shape.dim.add
    for size in array.shape:
        add_dim().size = size
    if not typed:
        tensor.tensor_content = array.tobytes()
    elif code == 1:
        tensor.float_val.extend(array.ravel().tolist())
    elif code == 9:
        tensor.int64_val.extend(array.ravel().tolist())
    elif code == 19:
        tensor.half_val.extend(array.view(np.uint16).ravel().tolist())
    else:
        tensor.string_val.extend(array.ravel().tolist())


def read_tf_tensor(tensor: Any) -> NDArray[Any]:
    code, content = tensor.dtype, tensor.tensor_content
    if content:
        array = np.frombuffer(content, TF_DTYPES[code])
    elif code == 1:
        array = np.asarray(tensor.float_val, FLOAT32)
    elif code == 9:
        array = np.asarray(tensor.int64_val, INT64)
    elif code == 19:
        array = np.asarray(tensor.half_val, np.uint16).view(FLOAT16)
    else:
        strings = tensor.string_val
        array = np.fromiter(strings[:], OBJECT, len(strings))
    return array.reshape([dim.size for dim in tensor.tensor_shape.dim[:]])


def encode_tfserving(arrays: Arrays, typed: bool) -> bytes:
    request = TfRequest()
    request.model_spec.name = "m"
    inputs = request.inputs
    for name, array in arrays.items():
        fill_tf_tensor(inputs[name], array, typed)
    return request.SerializeToString()


def decode_tfserving(data: bytes) -> Arrays:
    inputs = TfRequest.FromString(data).inputs
    return {name: read_tf_tensor(inputs[name]) for name in inputs}


def encode_onnx(arrays: Arrays, typed: bool) -> bytes:
    request = OnnxRequest()
    for name, array in arrays.items():
        tensor = request.inputs[name]
        tensor.dims.extend(array.shape)
        if typed:
            tensor.data_type = 7
            tensor.int64_data.extend(array.ravel().tolist())
        else:
            tensor.data_type = 1
            tensor.raw_data = array.tobytes()
    return request.SerializeToString()


def decode_onnx(data: bytes) -> Arrays:
    arrays, inputs = {}, OnnxRequest.FromString(data).inputs
    for name in inputs:
        tensor = inputs[name]
        raw = tensor.raw_data
        arrays[name] = (np.frombuffer(raw, FLOAT32) if raw else np.asarray(tensor.int64_data, INT64)).reshape(
            tensor.dims[:]
        )
    return arrays


def encode_kserve(arrays: Arrays, typed: bool) -> bytes:
    request = KServeRequest()
    for name, array in arrays.items():
        tensor = request.inputs.add(name=name, datatype="INT64" if typed else "FP32", shape=array.shape)
        if typed:
            tensor.contents.int64_contents.extend(array.ravel().tolist())
        else:
            request.raw_input_contents.append(array.tobytes())
    return request.SerializeToString()


def decode_kserve(data: bytes) -> Arrays:
    request = KServeRequest.FromString(data)
    tensors, raws = request.inputs[:], request.raw_input_contents[:]
    if raws:
        return {t.name: np.frombuffer(raws[index], FLOAT32).reshape(t.shape[:]) for index, t in enumerate(tensors)}
    return {t.name: np.asarray(t.contents.int64_contents, INT64).reshape(t.shape[:]) for t in tensors}


def encode_mmdeploy(arrays: Arrays, typed: bool) -> bytes:
    request = TensorList()
    for name, array in arrays.items():
        request.data.add(name=name, dtype="float32", shape=array.shape, data=array.tobytes())
    return request.SerializeToString()


def decode_mmdeploy(data: bytes) -> Arrays:
    return {t.name: np.frombuffer(t.data, FLOAT32).reshape(t.shape[:]) for t in TensorList.FromString(data).data[:]}


def encode_coreml(array: NDArray[Any]) -> bytes:
    value = MilValue()
    declared = value.type.tensorType
    declared.rank = array.ndim
    for size in array.shape:
        declared.dimensions.add().constant.size = size
    if array.dtype is FLOAT32:
        declared.dataType = 11
        value.immediateValue.tensor.floats.values.extend(array.ravel().tolist())
    else:
        declared.dataType = 10
        value.immediateValue.tensor.bytes.values = array.tobytes()
    return value.SerializeToString()


def decode_coreml(data: bytes) -> NDArray[Any]:
    value = MilValue.FromString(data)
    declared, tensor = value.type.tensorType, value.immediateValue.tensor
    if declared.dataType == 11:
        array = np.asarray(tensor.floats.values, FLOAT32)
    else:
        array = np.frombuffer(tensor.bytes.values, FLOAT16)
    return array.reshape([dim.constant.size for dim in declared.dimensions[:]])
