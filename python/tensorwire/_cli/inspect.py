"""`tensorwire inspect`: the tensors in a model file, a saved message or a warm-up file; a SavedModel's signatures."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import coreml, onnx
from .._backends.folders import numbered_folders
from .._backends.saved_model import is_saved_model
from .._errors import DecodeError
from .._native.weights import list_message, read_file
from .._npz import write_npz
from .._weights import Weights, stored_tensors
from ..tfserving._warmup import predict_request, read_records
from . import printable

_MESSAGES = {
    "tfserving": ("tensor", "request", "response"),
    "onnx": ("tensor", "request", "response"),
    "mmdeploy": ("tensor", "request", "response"),
    "kserve": ("request", "response"),
    "coreml": ("tensor",),
}
_FORMATS = [
    "onnx-model",
    "coreml-model",
    "tfserving-model",
    "tfserving-warmup",
    *(f"{format}-{kind}" for format, kinds in _MESSAGES.items() for kind in kinds),
]
_SUFFIXES = {".onnx": "onnx-model", ".mlpackage": "coreml-model", ".mlmodel": "coreml-model"}
_TEXT_COLUMNS = ("name", "dtype", "shape", "encoding", "tags", "signature", "method", "role", "tensor")
# Statistics are taken in pieces of this many elements, so that they need little memory.
_PIECE = 1 << 18
# One very long name must not pad every other row to its width.
_WIDEST_COLUMN = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a model, a warm-up file or a saved message")
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        metavar="FORMAT",
        help=f"what FILE holds, needed for a saved message: {', '.join(_FORMATS)}",
    )
    parser.add_argument("--stats", action="store_true", help="read the values, and add min, max and the NaN count")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--npz", type=Path, metavar="OUT", help="also write the arrays to this .npz file")


def run(options: argparse.Namespace) -> None:
    format = options.format or _recognize(options.file)
    if format == "tfserving-model":
        return _show_signatures(options)
    weights = _load(options.file, format)
    rows: list[dict[str, Any]] = [
        {
            "name": name,
            "dtype": tensor.dtype,
            "shape": [*tensor.shape],
            "size": tensor.size,
            "encoding": tensor.encoding,
        }
        | (_statistics(weights[name]) if options.stats else {})
        for name, tensor in stored_tensors(weights).items()
    ]
    if options.npz:
        if options.npz.exists() and options.npz.samefile(options.file):
            raise ValueError(f"--npz would overwrite {options.file}, the file that is being read")
        for change in write_npz(options.npz, weights):
            print(f"tensorwire: {change}", file=sys.stderr)
    if options.json:
        tensors = [{key: _for_json(value) for key, value in row.items()} for row in rows]
        print(json.dumps({"format": format, "tensors": tensors}, indent=1))
    else:
        _print(*_table(rows), f"{_count(len(rows), 'tensor')}, {sum(row['size'] for row in rows):,} bytes")


def _show_signatures(options: argparse.Namespace) -> None:
    from .._backends.saved_model.signatures import list_signatures

    if options.stats or options.npz:
        raise ValueError("--stats and --npz need values, and of a SavedModel only the signatures are read")
    signatures = list_signatures(options.file)
    if options.json:
        return print(json.dumps({"format": "tfserving-model", "signatures": signatures}, indent=1))
    rows = [
        {"tags": ",".join(signature["tags"]), "signature": signature["name"], "method": signature["method"]}
        | {"role": role, **tensor}
        for signature in signatures
        for role in ("input", "output")
        for tensor in signature[f"{role}s"]
    ]
    _print(*_table(rows), _count(len(signatures), "signature"))


def _print(*lines: str) -> None:
    for line in lines:
        print(line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _recognize(path: Path) -> str:
    if path.name.startswith("saved_model.pb") or (path.is_dir() and is_saved_model(path)):
        return "tfserving-model"
    if path.is_dir():
        if versions := numbered_folders(path):
            raise ValueError(f"{path} holds versions; name one, such as {versions[max(versions)]}")
        return "coreml-model"
    if path.suffix.lower() in _SUFFIXES:
        return _SUFFIXES[path.suffix.lower()]
    records = read_records(path)
    try:
        if path.name == "tf_serving_warmup_requests" or next(records) is not None:
            return "tfserving-warmup"
    except (DecodeError, StopIteration):
        pass
    raise ValueError(f"{path}: protobuf bytes do not say what they are; give --format, one of {', '.join(_FORMATS)}")


def _load(path: Path, format: str) -> Weights:
    package, kind = format.split("-")
    if kind == "model":
        return onnx.load_weights(path) if package == "onnx" else coreml.load_weights(path)
    if kind == "warmup":
        listed = []
        for index, record in enumerate(read_records(path)):
            try:
                tensors = list_message(package, "request", predict_request(record), path)
            except DecodeError as error:
                raise DecodeError(f"{path}: record {index}: {error}") from None
            listed += [(f"{index}/{name}", tensor, sparse) for name, tensor, sparse in tensors]
        return Weights(path, listed)
    data = read_file(path)
    try:
        listed = list_message(package, kind, data, path)
    except DecodeError as error:
        raise DecodeError(f"{path}, read as {format}: {error}") from None
    return Weights(path, [(listed[0][0] or path.stem, listed[0][1], None)] if kind == "tensor" else listed)


def _statistics(array: NDArray[Any]) -> dict[str, Any]:
    """The extremes leave NaNs out. Strings and complex numbers have none."""
    if array.dtype == object:
        return {"min": None, "max": None, "nans": None}
    flat = (array[array.dtype.names[0]] if array.dtype.names else array).reshape(-1)
    extremes: list[float] = []
    nans = 0
    for start in range(0, flat.size, _PIECE):
        piece = flat[start : start + _PIECE]
        if "float" in piece.dtype.name and piece.itemsize < 4:
            piece = piece.astype(np.float32)
        if piece.dtype.kind in "fc" and (is_nan := np.isnan(piece)).any():
            nans += int(is_nan.sum())
            piece = piece[~is_nan]
        if piece.size and piece.dtype.kind != "c":
            extremes += map(float if piece.dtype.kind == "f" else int, (piece.min(), piece.max()))
    return {"min": min(extremes, default=None), "max": max(extremes, default=None), "nans": nans}


def _for_json(value: object) -> object:
    """JSON has no infinity, so it is written as a string, as protobuf's JSON does."""
    return json.dumps(value) if isinstance(value, float) and math.isinf(value) else value


def _table(rows: list[dict[str, Any]]) -> Iterator[str]:
    if rows:
        columns = list(rows[0])
        lines = [[column.upper() for column in columns], *([_cell(value) for value in row.values()] for row in rows)]
        widths = [min(max(map(len, cells)), _WIDEST_COLUMN) for cells in zip(*lines, strict=True)]
        pads = [str.ljust if column in _TEXT_COLUMNS else str.rjust for column in columns]
        for line in lines:
            yield "  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)).rstrip()


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.6g}"
    return printable(str(value))
