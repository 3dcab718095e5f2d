"""What to do with the files that people expect to be served, but that no back end takes. None is ever unpickled."""

import contextlib
import re
import zipfile
from pathlib import Path

from .folders import visible

_SERVE = "load it in Python and serve a function, as in: tensorwire serve app.py:predict"
_EXPORT = (
    "Build the module in Python, load the weights into it, and serve tensorwire.torch_model(module); "
    "or write a .pt2 file with torch.export.save"
)
_NEVER = "which is never loaded, since that could run any code"
_TORCH_SAVE = f"a state dict or a module from torch.save: a pickle, {_NEVER}. {_EXPORT}"
_PICKLE = f"a pickle, {_NEVER}. Export the model to ONNX, or {_SERVE}"
_BY_SUFFIX = {
    ".safetensors": f"weights without the model's code. {_EXPORT}",
    ".mar": "a TorchServe archive. Unzip it, and serve its TorchScript file, or its handler rewritten as a class",
    # joblib may compress its pickles, and protocol 0 has no magic number.
    **dict.fromkeys((".joblib", ".pkl", ".pickle"), _PICKLE),
}
_WEIGHT_SUFFIXES = (".pt2", ".pt", ".pth", ".bin", ".ckpt", *_BY_SUFFIX)
_PICKLE_MAGIC = re.compile(rb"\x80[\x02-\x05]")
# The first thing that torch.save pickled, before it wrote zip archives.
_OLD_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def refusal(path: Path, kinds: str) -> ValueError:
    """`kinds` are those that the back ends take."""
    if not path.is_dir():
        if known := _recognized(path):
            return ValueError(f"no back end takes {path}, which is {known}")
        return ValueError(
            f"no back end takes {path}, which is not {kinds}; export the model as one of those, or {_SERVE}"
        )
    for file in visible(path):
        if file.suffix.lower() in _WEIGHT_SUFFIXES and file.is_file() and (known := _recognized(file)):
            return ValueError(f"no back end takes {path}: its {file.name} is {known}")
    names = ", ".join(sorted(child.name for child in path.iterdir())[:5])
    return ValueError(f"{path} should hold {kinds}, but holds {names or 'nothing'}")


def _recognized(file: Path) -> str | None:
    with file.open("rb") as opened:
        start = opened.read(64)
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; fetch the real file with: git lfs pull"
    if file.suffix.lower() != ".mar" and start.startswith(b"PK\x03\x04"):
        with contextlib.suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(file) as archive:
            # Of an archive that is cut short, zipfile may find one that is stored inside it.
            if any(entry.header_offset == 0 for entry in archive.infolist()):
                return _TORCH_SAVE if any(name.endswith("/data.pkl") for name in archive.namelist()) else None
        return "a zip archive that is damaged or cut short"
    if _OLD_TORCH_MAGIC in start:
        return _TORCH_SAVE
    return _BY_SUFFIX.get(file.suffix.lower(), _PICKLE if _PICKLE_MAGIC.match(start) else None)
