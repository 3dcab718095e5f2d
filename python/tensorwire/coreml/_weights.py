"""The tensors of a Core ML package."""

import json
from os import PathLike
from pathlib import Path

from .._errors import DecodeError
from .._native.weights import find_beside, list_model, read_file
from .._weights import Weights


def load_weights(path: str | PathLike[str]) -> Weights:
    """Map the name of each constant in an .mlpackage, or in its model.mlmodel, to a read-only array.

    The arrays are views of the package's files, so those must not change while they are in use.
    """
    model = _find_model(Path(path)) if Path(path).is_dir() else path
    return Weights(model, list_model("coreml", model))


def _find_model(package: Path) -> Path:
    path = package / "Manifest.json"
    if not path.is_symlink() and not path.exists():
        raise DecodeError(f"{package}: not an .mlpackage: it has no Manifest.json")
    text = read_file(path)
    try:
        manifest = json.loads(text)
        relative = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"{path}: truncated, or not JSON: {error}") from None
    except (LookupError, TypeError):
        relative = None
    if not isinstance(relative, str) or not relative.isprintable():
        raise DecodeError(f"{path}: itemInfoEntries has no path for the rootModelIdentifier")
    return find_beside(path, (Path("Data") / relative).as_posix())
