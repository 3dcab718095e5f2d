"""Finds out what a path or a `module:function` is, loads it and warms it up."""

import functools
import itertools
import os
import sys
from importlib import import_module
from pathlib import Path

from .. import tfserving
from .._rpc.call import Call
from .._rpc.model import DEFAULT_SIGNATURE, Signature, to_specs, wants_call
from ..tfserving import _warmup
from . import onnx_model, saved_model
from .loaded import Loaded

_WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
_MAX_WARMUP_RECORDS = 1000


def load_function(target: str) -> Loaded:
    """`target` is `package.module:function` or `file.py:function`. It may have `inputs` and `outputs` dicts."""
    module_name, _, attribute = target.rpartition(":")
    folder = os.getcwd()
    if module_name.endswith(".py"):
        file = Path(module_name).resolve(strict=True)
        folder, module_name = str(file.parent), file.stem
    if folder not in sys.path:
        sys.path.insert(0, folder)
    module = import_module(module_name)
    try:
        handler = functools.reduce(getattr, attribute.split("."), module)
        wants_call(handler)  # type: ignore[arg-type]
    except (AttributeError, TypeError) as error:
        raise ValueError(f"cannot serve {target}: {error}") from None
    declared = {role: getattr(handler, role, None) for role in ("inputs", "outputs")}
    inputs, outputs = (to_specs(role, specs if isinstance(specs, dict) else None) for role, specs in declared.items())
    return Loaded(handler, [Signature(inputs=inputs, outputs=outputs)], "python")  # type: ignore[arg-type]


def holds_model(folder: Path) -> bool:
    return _is_saved_model(folder) or bool(_onnx_files(folder))


def load_path(path: Path, *, warm_up: bool) -> Loaded:
    """`path` is an ONNX file, or a folder with one of those or a SavedModel."""
    if not path.is_dir():
        return onnx_model.load(path)
    if _is_saved_model(path):
        loaded = saved_model.load(path)
    elif len(files := _onnx_files(path)) == 1:
        loaded = onnx_model.load(files[0])
    elif files:
        raise ValueError(f"{path} holds {len(files)} ONNX files; name the one to serve model.onnx")
    else:
        raise ValueError(f"{path} holds neither a saved_model.pb nor an .onnx file")
    if warm_up and (path / _WARMUP_FILE).exists():
        _replay(path / _WARMUP_FILE, loaded)
    return loaded


def _is_saved_model(folder: Path) -> bool:
    return (folder / "saved_model.pb").exists() or (folder / "saved_model.pbtxt").exists()


def _onnx_files(folder: Path) -> list[Path]:
    # Archives made on macOS put a hidden "._" twin beside each file.
    files = [path for path in folder.iterdir() if path.suffix.lower() == ".onnx" and not path.name.startswith(".")]
    return [path for path in files if path.name == "model.onnx"] or files


def _replay(file: Path, loaded: Loaded) -> None:
    records = _warmup.read_records(file)
    for number, record in enumerate(itertools.islice(records, _MAX_WARMUP_RECORDS), start=1):
        try:
            request = tfserving.decode_request(_warmup.predict_request(record), copy=True)
            default = loaded.signatures[0].name if len(loaded.signatures) == 1 else DEFAULT_SIGNATURE
            call = Call(signature=request.signature or default)
            if all(signature.name != call.signature for signature in loaded.signatures):
                raise ValueError(f"the model has no signature {call.signature!r}")
            loaded.handler(*(request.inputs, call)[: 1 + wants_call(loaded.handler)])
        except Exception as error:
            raise ValueError(f"record {number} of {file} failed: {error}") from error
    if next(records, None) is not None:
        raise ValueError(f"{file} holds more than {_MAX_WARMUP_RECORDS} records")
