"""Makes a version's files, or a function, and its settings into the `Model` that the server is given."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._backends.backend import RuntimeOptions
from .._backends.folders import files_under
from .._backends.loading import load_files
from .._backends.registry import locate
from .._backends.triton.backend import TritonBackend
from .._backends.triton.registry import choose_backend
from .._backends.triton.source import TritonSource
from .._server.admin import Admin
from .._server.classes import class_of
from .._server.declarations import Recipe, Signature, Spec, describe_handler
from .._server.handlers import Handler, wants_call
from .._server.model import Model, default_workers
from .._server.placement import place
from .._server.server import Server
from .entries import Settings
from .importing import import_target

_BOOLS = {"true": True, "false": False}


@dataclass(frozen=True)
class Builder:
    """Of one version."""

    admin: Admin
    name: str
    version: int
    source: Path | str
    settings: Settings

    def __getstate__(self) -> dict[str, Any]:
        """A worker process has no server."""
        return vars(self) | {"admin": None}

    @property
    def server(self) -> Server:
        return self.admin.server

    @property
    def processes(self) -> int | None:
        return self.settings.processes

    def files(self) -> list[Path]:
        """The files that `build` would read. Others, such as a log beside the model, must not cause a reload."""
        if isinstance(self.source, str):
            return []
        try:
            if triton := self._triton():
                return triton[0].files(triton[1])
            return locate(self.source).paths()
        except (OSError, ValueError):  # `build` reports this, and any new file may mend it.
            return [self.source] if self.source.is_file() else files_under(self.source)

    def data_files(self) -> list[Path]:
        """Those that the model may also write. They are not watched, but a request to load it looks at them."""
        with contextlib.suppress(OSError, ValueError):  # `build` reports this.
            if triton := self._triton():
                return triton[0].data_files(triton[1])
        return []

    def build(self) -> Model:
        if triton := self._triton():
            return triton[0].load(triton[1])
        return self.model(self.start(functools.partial(_load, self.source, self.settings.runtime)))

    def start(self, load: Callable[[], Handler]) -> Handler:
        workers = None if self.processes else self.settings.workers
        return place(Recipe(load, self.files), workers, self.processes, strict=True)

    def model(self, handler: Handler, **given: Any) -> Model:
        """`given` are fields of `Model`. The others come from the flags and from the handler."""
        settings, described = self.settings, describe_handler(handler)
        options: dict[str, Any] = {
            "platform": described.platform,
            "signatures": described.signatures,
            "workers": (not self.processes and settings.workers) or default_workers(described, settings.max_batch_size),
            "max_batch_size": settings.max_batch_size,
            "max_batch_delay": settings.max_batch_delay,
            "batch_by": described.batch_by if settings.batch_by is None else settings.batch_by,
            "health": described.health,
            "class_labels": described.class_labels,
        } | given
        if options["max_batch_size"] and options.get("unjoined") is None:
            options["pad"] = _pad_values(options["signatures"], settings)
            if (sizes := settings.runtime.allowed_batch_sizes) and not (settings.triton and settings.triton.has_file):
                options["allowed_batch_sizes"] = sizes
                options["signatures"] = [_with_free_rows(signature, sizes) for signature in options["signatures"]]
        return Model(name=self.name, version=self.version, handler=handler, **options)

    def find(self, name: str, version: int) -> Model | None:
        found = [model for model in self.admin.models if model.name == name and version in (-1, model.version)]
        return max(found, key=lambda model: model.version, default=None)

    def _triton(self) -> tuple[TritonBackend, TritonSource] | None:
        """None unless Triton's rules hold, and one of its back ends takes the model."""
        settings, config, folder = self.settings, self.settings.triton, self.source
        if config is None or isinstance(folder, str):
            return None
        written = config.fields | {"name": self.name}
        filename = written.get("default_model_filename", "")
        if (backend := choose_backend(written, folder, config.error)) is None:
            if config.has_file:
                locate(folder / filename)  # Says what the folder holds instead.
                raise config.error("it needs a backend or a platform")
            return None
        written = {"platform": next(iter(backend.platforms), ""), "default_model_filename": backend.filename} | written
        if settings.max_batch_size and not config.has_file:
            delay = {"max_queue_delay_microseconds": round(settings.max_batch_delay * 1e6)}
            written |= {"max_batch_size": settings.max_batch_size, "dynamic_batching": delay}
        workers = settings.processes or settings.workers
        return backend, TritonSource(
            name=self.name,
            version=self.version,
            folder=config.folder,
            version_folder=folder,
            path=folder / filename if filename else backend.find(folder) or folder / backend.filename,
            has_filename=bool(filename),
            written=written | {"backend": backend.name if backend.filename else ""},
            error=config.error,
            options=settings.runtime,
            labels=config.labels,
            auto_complete=settings.triton_flags.auto_complete,
            default_batch_size=settings.triton_flags.default_batch_size,
            default_instances=(workers or backend.cpu_instances, workers or 1),
            builder=self,
        )


def _load(source: Path | str, options: RuntimeOptions) -> Handler:
    if isinstance(source, str):
        return _load_function(source)
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist")
    return load_files(locate(source), options)


def _load_function(target: str) -> Handler:
    handler: Handler = import_target(target)
    if isinstance(handler, Server):
        raise ValueError(f"{target} is a Server, so it must be the only thing to serve, and without --processes")
    try:
        if not class_of(handler):
            wants_call(handler)
    except TypeError as error:
        raise ValueError(f"cannot serve {target}: {error}") from None
    return handler


def _with_free_rows(signature: Signature, sizes: Sequence[int]) -> Signature:
    """A graph that is fixed to an allowed batch size takes any number of rows, since its batches are filled up."""

    def freed(specs: list[Spec] | None) -> list[Spec] | None:
        return specs and [
            spec._replace(shape=[None, *spec.shape[1:]]) if spec.shape and spec.shape[0] in sizes else spec
            for spec in specs
        ]

    return signature._replace(inputs=freed(signature.inputs), outputs=freed(signature.outputs))


def _pad_values(signatures: Sequence[Signature], settings: Settings) -> dict[str, Any]:
    dtypes = {spec.name: spec.dtype for signature in signatures for spec in signature.inputs or ()}
    values = {}
    for name, text in settings.pad.items():
        # The model itself refuses a name or a value that does not suit it.
        if name in dtypes or not dtypes or not settings.pad_is_shared:
            values[name] = text if dtypes.get(name) == "string" else _scalar(text)
    return values


def _scalar(text: str) -> bool | int | float | str:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return _BOOLS.get(text.lower(), text)
