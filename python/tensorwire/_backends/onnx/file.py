"""Reads what onnxruntime does not tell of an ONNX file, and rewrites the models that cannot be served as they are."""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..._native.weights import find_beside, read_file
from ..._server.file_stamps import Stamp, stamp
from ...onnx.onnx_ml_pb2 import ModelProto, NodeProto, TensorProto

logger = logging.getLogger("tensorwire")

_OPSET_WITH_IDENTITY = 13


class Summary(NamedTuple):
    external_files: frozenset[str] = frozenset()
    """Relative to the model's folder."""
    has_zip_map: bool = False
    scalar_outputs: frozenset[str] = frozenset()
    """onnxruntime shows their shape just as it shows an unknown one."""


class Prepared(NamedTuple):
    model: str | bytes
    """The path, if the file can be served as it is."""
    external_data: dict[str, bytes]
    class_labels: dict[str, list[str]]


def summarize(path: Path) -> Summary:
    """The file is read again only if it has changed."""
    return _summarize(path, stamp(path))


@functools.lru_cache(1 << 14)
def _summarize(path: Path, _: Stamp | None) -> Summary:
    model = _parse(path)
    tensors = {value.name: value.type.tensor_type for value in model.graph.output}
    return Summary(
        external_files=_locations(model),
        has_zip_map=any(node.op_type == "ZipMap" for node in model.graph.node),
        scalar_outputs=frozenset(
            name for name, kind in tensors.items() if kind.HasField("shape") and not kind.shape.dim
        ),
    )


def prepare(path: Path) -> Prepared:
    """Read external data into memory, and take ZipMap off the outputs.

    onnxruntime would map external data, so that a copy over the file changes its answers or kills the process.
    """
    summary = summarize(path)
    if not (summary.external_files or summary.has_zip_map):
        return Prepared(str(path), {}, {})
    model = _parse(path)
    files = {location: read_file(find_beside(path, location)) for location in _locations(model)}
    # onnxruntime takes data from memory only for the main graph's own initializers.
    for tensor in _nested_tensors(model):
        if place := _external_entries(tensor):
            data, start = files[place["location"]], int(place.get("offset", 0))
            tensor.raw_data = data[start : start + int(place.get("length", len(data)))]
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    class_labels = _remove_zip_maps(model)
    for output, labels in class_labels.items():
        logger.info("%a: the ZipMap %a is served as a tensor, with columns for %.200a", str(path), output, labels)
    return Prepared(model.SerializeToString(), files, class_labels)


def _parse(path: Path) -> ModelProto:
    data = read_file(path)
    try:
        return ModelProto.FromString(data)
    except Exception:  # It may be in onnxruntime's own format, and otherwise onnxruntime says what is wrong.
        return ModelProto()


def _locations(model: ModelProto) -> frozenset[str]:
    tensors = [*model.graph.initializer, *_nested_tensors(model)]
    return frozenset(place["location"] for place in map(_external_entries, tensors) if place)


def _external_entries(tensor: TensorProto) -> dict[str, str] | None:
    if tensor.data_location != tensor.EXTERNAL:
        return None
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}


def _nested_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor but the main graph's dense initializers."""
    nodes: list[NodeProto] = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    sparse = list(model.graph.sparse_initializer)
    while nodes:
        for attribute in nodes.pop().attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
            elif attribute.HasField("g"):
                yield from attribute.g.initializer
                sparse += attribute.g.sparse_initializer
                nodes += attribute.g.node
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _remove_zip_maps(model: ModelProto) -> dict[str, list[str]]:
    """Replace each ZipMap by Identity, so that its output is a tensor. Returns the class labels of each such output."""
    graph = model.graph
    zip_maps: dict[str, NodeProto] = {}
    for node in graph.node:  # They are sorted topologically.
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            zip_maps |= dict.fromkeys(node.output, node)
        elif node.op_type == "Identity" and node.input and node.input[0] in zip_maps:
            zip_maps |= dict.fromkeys(node.output, zip_maps[node.input[0]])
    class_labels = {value.name: _keys(zip_maps[value.name]) for value in graph.output if value.name in zip_maps}
    for node in zip_maps.values():
        node.op_type, node.domain = "Identity", ""
        node.ClearField("attribute")
    for value in (*graph.output, *graph.value_info):
        if value.name in zip_maps:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    if zip_maps and all(opset.domain not in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.add(domain="", version=_OPSET_WITH_IDENTITY)
    return class_labels


def _keys(zip_map: NodeProto) -> list[str]:
    keys = [key for attribute in zip_map.attribute for key in (*attribute.ints, *attribute.strings)]
    return [key.decode(errors="replace") if isinstance(key, bytes) else str(key) for key in keys]
