"""Makes a version's files, or a function, and its settings into the `Model` that the server is given."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._backends.folders import files_under
from .._backends.loaded_model import LoadedModel
from .._backends.loading import load_files
from .._backends.registry import locate
from .._server.declarations import DEFAULT_SIGNATURE, Signature, Spec, describe_handler
from .._server.handlers import Handler, wants_call
from .._server.model import Model, default_workers
from .._server.server import Server
from .entries import TRITON_CONFIG, Settings
from .importing import import_target

_BOOLS = {"true": True, "false": False}


def files_of(source: Path | str, settings: Settings) -> list[Path]:
    """The files that `build` would read. Others, such as a log beside the model, must not cause a reload."""
    if isinstance(source, str):
        return []
    try:
        return locate(source / settings.filename).paths()
    except (OSError, ValueError):  # `build` reports this, and any new file may mend it.
        return [source] if source.is_file() else files_under(source)


def build(name: str, version: int, source: Path | str, settings: Settings) -> Model:
    load = functools.partial(_load, source, settings)
    if settings.processes is None:
        handler = load()
    else:
        from .._server.processes.proxy import load_in_processes  # multiprocessing is slow to import.

        handler = load_in_processes(load, settings.processes, functools.partial(files_of, source, settings))
    described = describe_handler(handler)
    return Model(
        name=name,
        version=version,
        handler=handler,
        platform=described.platform,
        signatures=described.signatures,
        workers=settings.processes or settings.workers or default_workers(described, settings.max_batch_size),
        max_batch_size=settings.max_batch_size,
        max_batch_delay=settings.max_batch_delay,
        pad=_pad_values(described.signatures, settings),
        batch_by=described.batch_by if settings.batch_by is None else settings.batch_by,
        health=described.health,
        declared_batch_size=settings.declared_batch_size,
        class_labels={**described.class_labels, **settings.class_labels},
    )


def _load(source: Path | str, settings: Settings) -> Handler:
    if isinstance(source, str):
        return _load_function(source)
    if not (path := source / settings.filename).exists():
        raise FileNotFoundError(f"{path} does not exist")
    model = load_files(path, settings.runtime)
    if settings.signature or settings.inputs or settings.outputs:
        _narrow(model, settings)
    return model


def _load_function(target: str) -> Handler:
    handler: Handler = import_target(target)
    if isinstance(handler, Server):
        raise ValueError(f"{target} is a Server, so it must be the only thing to serve, and without --processes")
    try:
        wants_call(handler)
    except TypeError as error:
        raise ValueError(f"cannot serve {target}: {error}") from None
    return handler


def _narrow(model: LoadedModel, settings: Settings) -> None:
    """Serve one signature, as Triton does, with the tensors that the config lists."""
    names = [signature.name for signature in model.signatures]
    name = settings.signature or (names[0] if len(names) == 1 else DEFAULT_SIGNATURE)
    if name not in names:
        raise ValueError(f"{TRITON_CONFIG} needs the signature {name!r}, but the model has {names}")
    signature = model.signatures[names.index(name)]
    if signature.inputs is not None and signature.outputs is not None:
        listed = {spec.name: spec for spec in _narrowed("input", signature.inputs, settings.inputs, settings)}
        inputs = [listed.get(spec.name, spec) for spec in signature.inputs if spec.name in listed or not spec.optional]
        signature = signature._replace(
            inputs=inputs if listed else signature.inputs,
            outputs=_narrowed("output", signature.outputs, settings.outputs, settings) or signature.outputs,
            enforces_shapes=signature.enforces_shapes or len(listed) == len(inputs),
        )
    model.signatures = [signature]


def _narrowed(role: str, specs: Sequence[Spec], listed: Sequence[Spec], settings: Settings) -> list[Spec]:
    known, narrowed = {spec.name: spec for spec in specs}, []
    for wanted in listed:
        subject = f"{settings.places[role, wanted.name]}: it lists the {role} {wanted.name!r}"
        if (spec := known.get(wanted.name)) is None:
            raise ValueError(f"{subject}, but the model has {[*known]}")
        if wanted.dtype not in (None, spec.dtype):
            raise ValueError(f"{subject} as {wanted.dtype}, but the model has it as {spec.dtype}")
        shape = spec.shape if wanted.shape is None else wanted.shape
        # Triton's configs cannot say that an output is a scalar, and give it `dims: [1]`.
        is_scalar_output = role == "output" and spec.shape == [] and not settings.max_batch_size
        if wanted.shape is not None and spec.shape is not None and not is_scalar_output:
            pairs = list(zip(wanted.shape, spec.shape, strict=False))
            if len(wanted.shape) != len(spec.shape) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
                sizes = [[-1 if size is None else size for size in dims] for dims in (wanted.shape, spec.shape)]
                raise ValueError(f"{subject} with the shape {sizes[0]}, but the model has {sizes[1]}")
            shape = [own if size is None else size for size, own in pairs]
        narrowed.append(spec._replace(shape=shape))
    return narrowed


def _pad_values(signatures: Sequence[Signature], settings: Settings) -> dict[str, Any]:
    if not settings.max_batch_size:
        return {}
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
