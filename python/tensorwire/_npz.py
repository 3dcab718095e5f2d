"""Writes arrays to an .npz file that `np.load` reads without pickle, with every value unchanged."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_STRING_BYTES = 2**31
# A zip entry's name has a 16-bit length.
_MAX_NAME_BYTES = 2**16 - 1


def write_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> list[str]:
    """Return a note for each dtype that had to be widened. On failure, `path` is left as it was."""
    notes: dict[str, None] = {}
    # Written aside, since the arrays may be views of a file that `path` replaces.
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        # np.savez would take a tensor named "file" for its own argument, and hold all arrays at once.
        with zipfile.ZipFile(partial, "x") as archive:
            for name, array in arrays.items():
                entry = zipfile.ZipInfo(f"{name}.npy")
                is_kept = entry.filename == f"{name}.npy" and len(entry.filename.encode()) <= _MAX_NAME_BYTES
                if not is_kept or entry.filename in arrays:
                    raise ValueError(f"an .npz file cannot keep the name {name[:200]!r}")
                plain = _as_fixed_strings(name, array) if array.dtype == object else _as_builtin(array)
                if plain.dtype != array.dtype and array.dtype != object:
                    notes[f"{array.dtype} is saved as {plain.dtype}, since .npz has no such type"] = None
                with archive.open(entry, "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, plain, allow_pickle=False)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
    return list(notes)


def _as_builtin(array: NDArray[Any]) -> NDArray[Any]:
    """numpy would save the types of ml_dtypes as opaque bytes."""
    if array.dtype.type.__module__ == "numpy":
        return array
    name = array.dtype.name
    return array.astype(np.float32 if "float" in name else np.uint8 if name.startswith("u") else np.int8)


def _as_fixed_strings(name: str, array: NDArray[Any]) -> NDArray[Any]:
    strings = array.reshape(-1).tolist()
    if any(string.endswith(b"\0") for string in strings):
        raise ValueError(f"tensor {name!r} has a string that ends in NUL, which an .npz file would drop")
    if max(map(len, strings), default=0) * len(strings) > _MAX_STRING_BYTES:
        raise ValueError(f"tensor {name!r} would take over 2 GiB with each string padded to the longest")
    return array.astype(np.bytes_)
