"""The files that are generated for a schema, and saving them all or none."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from .linking import Linked
from .modules import module, second_name
from .python import header
from .schema import File, Files
from .services import services
from .stubs import stub


def render_all(linked: Linked) -> dict[Path, str]:
    """Return the text of each file, by its path from the folder of the package."""
    folder = Path(*linked.package.split("."))
    modules = (render(name, file, linked.files) for name, file in linked.wanted.items())
    return {path.relative_to(folder): text for texts in modules for path, text in texts.items()}


def render(name: str, file: File, files: Files) -> dict[Path, str]:
    """Return the text of each file of the module `name`, by its path from the folder that holds the top package."""
    if name == file.module:
        texts = {".py": module(file, files), ".pyi": stub(file, files)}
    else:
        texts = {".py": second_name(file), ".pyi": [header(file), f"from {file.module} import *"]}
    texts["_grpc.py"] = services(file, files)
    return {Path(name.replace(".", "/") + ending): "\n".join(lines) + "\n" for ending, lines in texts.items()}


def save(texts: Mapping[Path, str], folder: Path) -> None:
    """Nothing is replaced until every file is written, and a failure up to then leaves nothing behind."""
    drafts = {}
    with ExitStack() as undo:
        for name, text in texts.items():
            path = folder / name
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir(exist_ok=True)
                    undo.callback(_remove_if_empty, parent)
            if path.is_dir():
                raise IsADirectoryError(f"{path} is a folder")
            drafts[path] = path.with_name(f".{path.name}.{os.getpid()}")
            undo.callback(drafts[path].unlink, missing_ok=True)
            drafts[path].write_bytes(text.encode())
        for path, draft in drafts.items():
            draft.replace(path)
        undo.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
