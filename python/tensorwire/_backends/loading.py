"""Loads a model's files as a handler."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from .._rpc import checks
from .._server.declarations import Recipe
from .backend import RuntimeOptions
from .loaded_model import LoadedModel
from .registry import ModelFiles, locate, version_folders


def load_model(
    path: str | os.PathLike[str],
    *,
    providers: str | Iterable[str] = (),
    tags: str | Iterable[str] = "serve",
    threads: int | None = None,
    warm_up: bool = True,
) -> LoadedModel:
    """Load an ONNX, SavedModel, .pt2 or TorchScript model as a handler, which brings its signatures to `add_model`.

    `path` is the model's file or folder, or a folder of numbered versions, of which the highest is taken.
    `providers` are onnxruntime's execution providers, such as "cuda"; by default, all that it has. For PyTorch it is
    the device; by default, a GPU if there is one. `tags` choose among a SavedModel's graphs. `threads` is how many
    threads one operation may use, and `warm_up` replays TensorFlow Serving's warm-up records.
    Raises ValueError for a model that cannot be served.
    """
    path = Path(path).expanduser()
    versions = version_folders(path)
    options = RuntimeOptions(
        providers=(providers,) if isinstance(providers, str) else tuple(providers),
        tags=(tags,) if isinstance(tags, str) else tuple(tags),
        intra_op_threads=0 if threads is None else checks.positive("threads", threads),
        warm_up=warm_up,
    )
    return load_files(locate(versions[max(versions)] if versions else path), options)


def load_files(files: ModelFiles, options: RuntimeOptions) -> LoadedModel:
    model = files.backend.load(files.model, options)
    if files.warmup and options.warm_up:
        from .warmup import replay  # Its message classes would slow every other start.

        replay(files.warmup, model, options.allowed_batch_sizes)
    model.recipe = functools.partial(
        _recipe, files._replace(model=files.model.absolute(), warmup=files.warmup and files.warmup.absolute()), options
    )
    return model


def _recipe(files: ModelFiles, options: RuntimeOptions, processes: int) -> Recipe:
    return Recipe(functools.partial(load_files, files, options._replace(processes=processes)), files.paths)
