"""A SavedModel's signatures, read without TensorFlow."""

from pathlib import Path
from typing import Any

from ..._native.config import parse_binary
from ..._native.weights import read_file
from ...tfserving.meta_graph_pb2 import SignatureDef, TensorInfo
from ...tfserving.types_pb2 import DataType

NOT_CALLABLE = ("__saved_model_init_op", "__saved_model_train_op")
_NUMPY_NAMES = {"half": "float16", "float": "float32", "double": "float64"}


def list_signatures(path: Path) -> list[dict[str, Any]]:
    """`path` is a SavedModel's folder or its saved_model.pb. The result is ready for JSON."""
    file = path / "saved_model.pb" if path.is_dir() else path
    if file.suffix == ".pbtxt" or (not file.exists() and file.with_suffix(".pbtxt").exists()):
        raise ValueError(f"{path} is a SavedModel in text form, which only TensorFlow reads")
    data = read_file(file)
    try:
        if not (graphs := parse_binary("tensorflow.SavedModel", data).get("meta_graphs")):
            raise ValueError("it holds no graph")
        return [
            _signature(name, SignatureDef.FromString(definition), graph.get("meta_info_def", {}).get("tags", []))
            for graph in graphs
            for name, definition in sorted(graph.get("signature_def", {}).items())
            if name not in NOT_CALLABLE
        ]
    except Exception as error:  # A message's DecodeError is protobuf's, where that is installed.
        raise ValueError(f"{file} is damaged, or is not a SavedModel: {error}") from None


def unservable(info: Any) -> str | None:
    """What a `TensorInfo` describes, if no protocol can carry it."""
    if info.HasField("coo_sparse"):
        return "sparse"
    if info.HasField("composite_tensor"):
        spec = info.composite_tensor.type_spec
        kinds = {spec.RAGGED_TENSOR_SPEC: "ragged", spec.SPARSE_TENSOR_SPEC: "sparse"}
        return kinds.get(spec.type_spec_class, "a composite tensor")
    return f"a {dtype}" if (dtype := _dtype(info)) in ("resource", "variant") else None


def shape(info: Any) -> list[int] | None:
    is_known = info.HasField("tensor_shape") and not info.tensor_shape.unknown_rank
    return [max(dim.size, -1) for dim in info.tensor_shape.dim] if is_known else None


def _signature(name: str, definition: SignatureDef, tags: list[str]) -> dict[str, Any]:
    return {
        "tags": tags,
        "name": name,
        "method": definition.method_name.removeprefix("tensorflow/serving/"),
        "inputs": [_tensor(*item) for item in sorted(definition.inputs.items())],
        "outputs": [_tensor(*item) for item in sorted(definition.outputs.items())],
    }


def _tensor(name: str, info: TensorInfo) -> dict[str, Any]:
    return {"name": name, "dtype": _dtype(info), "shape": shape(info), "tensor": info.name or f"({unservable(info)})"}


def _dtype(info: Any) -> str | None:
    if not info.dtype or info.dtype not in DataType.values():
        return str(info.dtype) if info.dtype else None
    name = DataType.Name(info.dtype).removeprefix("DT_").removesuffix("_REF").lower()
    return _NUMPY_NAMES.get(name, name)
