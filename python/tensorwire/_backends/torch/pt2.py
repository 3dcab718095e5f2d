"""Opens a .pt2 file without unpickling anything but tensors.

`torch.export.load` unpickles whatever the file holds as example inputs, tensor subclasses or opaque constants, and
loads any compiled library in it. So it is given a copy, made of the records that are known to be plain data.
The copy also has its tensors on the device that will run them, and needs none of the classes that held its outputs.
"""

import io
import json
import logging
import pickle
import re
import shutil
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .results import output_name
from .runtime import torch

logger = logging.getLogger("tensorwire")

# Names that start with "serialized" are those of torch 2.7 and before.
_PROGRAM = re.compile(r"models/model\.json|serialized_exported_program\.json")
_TENSOR_LIST = re.compile(r"data/(weights/model_weights|constants/model_constants)_config\.json")
_SAVED_TENSORS = re.compile(r"data/(sample_inputs|weights|constants)/model\.pt|serialized_\w+\.pt")
_RAW = re.compile(r"data/(weights/weight|constants/tensor)_\d+|archive_(format|version)|byteorder|(\.data/)?version")
_ADVICE = "Load it yourself with torch.export.load, and serve tensorwire.torch_model(program.module())"
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}
# torch's deserializer keeps its state in a global.
_loading = threading.Lock()


def load_program(path: Path, device: Any) -> tuple[Any, list[tuple[object, ...]]]:
    """The ExportedProgram, which returns a flat tuple, and the keys and indices that led to each of its values."""
    copy, paths = io.BytesIO(), None
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        for entry in source.namelist():
            name = entry.split("/", 1)[-1]
            if _RAW.fullmatch(name):
                with source.open(entry) as reader, target.open(entry, "w", force_zip64=True) as writer:
                    shutil.copyfileobj(reader, writer)
            elif _SAVED_TENSORS.fullmatch(name):
                target.writestr(entry, _only_tensors(name, source.read(entry), device))
            elif _TENSOR_LIST.fullmatch(name):
                tensors = _read_json(source.read(entry), device)
                for key, payload in tensors["config"].items():
                    if payload["use_pickle"] is not False or not re.fullmatch(r"[a-z]+_\d+", payload["path_name"]):
                        raise ValueError(f"its {key!r} is a pickled object, which is never loaded. {_ADVICE}")
                target.writestr(entry, json.dumps(tensors))
            elif _PROGRAM.fullmatch(name):
                program = _read_json(source.read(entry), device)
                _warn_of_training(path, program["graph_module"]["graph"])
                paths = _flatten_outputs(program["graph_module"])
                target.writestr(entry, json.dumps(program))
    if paths is None:
        raise ValueError("it holds no program from torch.export.save. A package from AOTInductor is not loaded")
    copy.seek(0)
    with _loading:
        return torch.export.load(copy), paths


def _only_tensors(name: str, saved: bytes, device: Any) -> bytes:
    if not saved:
        return saved
    try:
        tensors = torch.load(io.BytesIO(saved), weights_only=True, map_location=device)
    except pickle.UnpicklingError:
        raise ValueError(f"its {name} holds pickled objects, which are never loaded. {_ADVICE}") from None
    torch.save(tensors, again := io.BytesIO())
    return again.getvalue()


def _read_json(text: bytes, device: Any) -> Any:
    """Each device in it becomes `device`. A model that was exported on a GPU keeps on the CPU what it had there."""
    places: list[dict[str, Any]] = []

    def note(part: dict[str, Any]) -> dict[str, Any]:
        if part.keys() == {"type", "index"} and part["type"] != "meta":
            places.append(part)
        return part

    parsed = json.loads(text, object_hook=note)
    for place in [place for place in places if place["type"] != "cpu"] or places:
        place.update(type=device.type, index=device.index)
    return parsed


def _warn_of_training(path: Path, graph: Any) -> None:
    for node in graph["nodes"]:
        arguments = {given["name"]: given["arg"] for given in node["inputs"]}
        is_training = {"as_bool": True} in (arguments.get("train"), arguments.get("training"))
        if is_training and arguments.get("p") != {"as_float": 0}:
            reason = "so its answers may be random or depend on other rows; call eval() before you export it"
            logger.warning("%a runs %a in training mode, %s", str(path), node["target"], reason)
            return


def _flatten_outputs(module: Any) -> list[tuple[object, ...]]:
    signature = module["module_call_graph"][0]["signature"]
    version, tree = json.loads(signature["out_spec"])
    paths = list(_paths(tree, module.get("treespec_namedtuple_fields", {})))
    if len(set(map(output_name, paths))) < len(paths):
        raise ValueError("two of its outputs would have the same name")
    flat = {"type": "builtins.tuple", "context": "null", "children_spec": [_LEAF] * len(paths)}
    signature["out_spec"] = json.dumps([version, flat])
    return paths


def _paths(tree: Any, namedtuples: Any) -> Iterator[tuple[object, ...]]:
    if tree["type"] is None:
        yield ()
        return
    children, keys = tree["children_spec"], tree["context"]
    if tree["type"] == "collections.namedtuple":
        keys = namedtuples.get(keys, {}).get("field_names")
    elif isinstance(keys, str):
        # A mapping has its keys here, as transformers' ModelOutput does. A dataclass has two lists, of which the first.
        keys = json.loads(keys) if keys.startswith("[") else None
        keys = keys[0] if keys and isinstance(keys[0], list) else keys
    if not isinstance(keys, list) or len(keys) != len(children):
        keys = range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from ((key, *path) for path in _paths(child, namedtuples))
