"""Turns a path, or a `module:function`, into a handler."""

import functools
import os
import re
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from .._rpc import checks
from . import layout
from .onnx_model import OnnxModel
from .runtime import LoadedModel, RuntimeOptions


def load_model(
    path: str | os.PathLike[str],
    *,
    providers: str | Iterable[str] = (),
    tags: str | Iterable[str] = "serve",
    threads: int | None = None,
    warm_up: bool = True,
) -> LoadedModel:
    """Load an ONNX model or a SavedModel as a handler, which brings its signatures to `Server.add_model`.

    `path` is the model's file or folder, or a folder of numbered versions, of which the highest is taken.
    `providers` are onnxruntime's execution providers, such as "cuda"; by default, all that it has. `tags`
    choose among a SavedModel's graphs. `threads` is how many threads one operation may use, and `warm_up`
    replays TensorFlow Serving's warm-up records. Raises ValueError for a model that cannot be served.
    """
    path = Path(path).expanduser()
    versions = layout.versions(path)
    options = RuntimeOptions(
        providers=(providers,) if isinstance(providers, str) else tuple(providers),
        tags=(tags,) if isinstance(tags, str) else tuple(tags),
        intra_op_threads=0 if threads is None else checks.positive("threads", threads),
        warm_up=warm_up,
    )
    return load_files(layout.locate(versions[max(versions)] if versions else path), options)


def load_files(files: layout.ModelFiles, options: RuntimeOptions) -> LoadedModel:
    # The SavedModel's modules and the warm-up's import message classes, which would slow every other start.
    model: LoadedModel
    if files.model.is_dir():
        from .saved_model import SavedModel

        model = SavedModel(files.model, options)
    else:
        model = OnnxModel(files.model, options)
    if files.warmup and options.warm_up:
        from .warmup import replay

        replay(files.warmup, model)
    return model


def is_importable(target: str) -> bool:
    return bool(re.fullmatch(r"(.+\.py|\w[\w.]*):[\w.]+", target))


def import_target(target: str) -> Any:
    """`target` is `package.module:name` or `file.py:name`."""
    module_name, _, attribute = target.rpartition(":")
    folder, file = os.getcwd(), None
    if module_name.endswith(".py"):
        file = Path(module_name).expanduser().resolve()
        folder, module_name = str(file.parent), file.stem
    if folder not in sys.path:
        sys.path.insert(0, folder)
    module = import_module(module_name)
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise ValueError(f"cannot serve {target}: the name {module_name} is taken by {module}; rename the file")
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        raise ValueError(f"cannot serve {target}: {error}") from None
