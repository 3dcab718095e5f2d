"""The flags of `tensorwire serve` that say which models are served, and how each is run."""

import argparse
import functools
import os
import re
from dataclasses import replace
from pathlib import Path

from .._backends.backend import RuntimeOptions
from .._backends.saved_model import GRAPH_FILES
from .._repository import scanning
from .._repository.catalog import Catalog, Listing, Readiness
from .._repository.entries import Entry, Settings, TritonFlags, VersionPolicy
from .._repository.importing import is_importable
from .._rpc import checks
from .._server.admin import Admin

_SOURCE_HELP = (
    "model.onnx, model.pt2, a TorchScript file, a SavedModel, a folder of numbered versions, "
    "a repository of models, package.module:function, "
    "file.py:function, or module:server for a tensorwire.Server; NAME=SOURCE names a model"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="*", default=[], metavar="SOURCE", help=_SOURCE_HELP)
    add("--model", "--model_name", metavar="NAME", help="the model's name (default: that of the file or function)")
    add("--version", "--model_version", type=int, default=1, metavar="N", help="its version (default: 1)")

    add = parser.add_argument_group("scheduling").add_argument
    add("--workers", type=int, metavar="N", help="a model's calls that run at once (default: 1 for a function)")
    add("--processes", type=int, metavar="N", help="run each model in N processes instead")
    add("--max-batch-size", type=int, metavar="ROWS", help="join waiting calls into batches")
    add("--max-batch-delay", type=float, metavar="SECONDS", help="how long a call waits for others (default: 0)")
    add("--batch-by", metavar="A,B", help="the only headers that callers in a batch must agree on; may be empty")
    add("--pad", action="append", metavar="NAME=VALUE", help="fill out this input in a batch; may be repeated")

    add = parser.add_argument_group("model files").add_argument
    add(
        "--provider",
        action="append",
        metavar="NAME",
        help="such as cuda or cpu; for onnxruntime, repeat it for fallbacks",
    )
    add("--tags", "--saved_model_tags", default="serve", metavar="A,B", help="a SavedModel's graph (default: serve)")
    threads = "the threads that one operation may use (default: the process's share of the cores)"
    add("--threads", "--tensorflow_intra_op_parallelism", type=int, metavar="N", help=threads)
    add("--no-warmup", dest="warmup", action="store_false", help="do not replay warm-up records")

    add = parser.add_argument_group("version folders and repositories").add_argument
    add("--keep-versions", type=int, default=1, metavar="N", help="serve the N highest (default: 1)")
    poll = "how often to look for changes; 0 is never (default: 1)"
    add("--poll", "--file_system_poll_wait_seconds", type=float, metavar="SECONDS", help=poll)
    modes = "none is --poll 0; explicit lets clients load and unload the models of a repository"
    add("--model-control-mode", type=str.lower, choices=["none", "poll", "explicit"], help=modes)
    add("--load-model", action="append", metavar="NAME", help='with explicit: load this, or "*", at the start')


def catalog(admin: Admin, options: argparse.Namespace) -> Catalog:
    readiness = Readiness(bool(options.model_repository), options.strict_readiness, options.exit_on_error)
    return Catalog(admin, _listings(options), _on_request(options), readiness)


def _listings(options: argparse.Namespace) -> list[Listing]:
    template = Entry(
        name="",
        source="",
        settings=_settings(options),
        version=checks.natural("--version", options.version),
        policy=VersionPolicy(checks.positive("--keep-versions", options.keep_versions)),
    )
    if options.model and len(options.sources) != 1:
        raise ValueError("--model names one model; with several, write NAME=SOURCE")
    found = [_listing(argument, options.model, template) for argument in options.sources]
    found += [
        functools.partial(scanning.list_repository, path, template, is_tritons=True)
        for path in options.model_repository
    ]
    if options.model_config_file:
        from .._repository.config.tfserving import ModelList

        found.append(ModelList(options.model_config_file, template, options.model_config_file_poll_wait_seconds))
    entries = [entry for listing in found for entry in listing()]
    configs = [entry.settings.triton for entry in entries if entry.settings.triton]
    batches = options.max_batch_size or any(config.fields.get("max_batch_size") for config in configs)
    if not batches and (options.pad or options.batch_by is not None):
        raise ValueError(f"{'--pad' if options.pad else '--batch-by'} needs --max-batch-size")
    return found


def _on_request(options: argparse.Namespace) -> list[str] | None:
    if options.model_control_mode == "explicit":
        return list(options.load_model or ())
    if options.load_model:
        raise ValueError("--load-model needs --model-control-mode explicit")
    return None


def poll_intervals(options: argparse.Namespace) -> tuple[float, float]:
    """How often to look at the folders, and how often at the config file alone. 0 is never."""
    folders = checks.seconds("--poll", options.poll)
    config = checks.seconds("--model_config_file_poll_wait_seconds", options.model_config_file_poll_wait_seconds)
    if options.model_control_mode == "explicit":
        return 0, 0
    # A look at the folders also reads the config file if it is due, so frequent ones do for both.
    return folders, 0 if 0 < folders <= min(config, 1) else config


def possible_app(options: argparse.Namespace) -> str | None:
    """The one source, if it may turn out to be a Server."""
    if len(options.sources) != 1 or options.processes or options.model_repository or options.model_config_file:
        return None
    return source if isinstance(source := _parse(options.sources[0])[1], str) else None


def _settings(options: argparse.Namespace) -> Settings:
    if options.processes is not None and options.workers is not None:
        raise ValueError("each of --processes is one worker, so --workers cannot be given too")
    for name in ("workers", "processes", "max_batch_size"):
        if (value := getattr(options, name)) is not None:
            checks.positive(f"--{name.replace('_', '-')}", value)
    delay = checks.seconds("--max-batch-delay", options.max_batch_delay or 0)
    if delay and not options.max_batch_size:
        raise ValueError("--max-batch-delay needs --max-batch-size")
    runtime = RuntimeOptions(
        providers=_split(",".join(options.provider or ())),
        tags=_split(options.tags) or ("serve",),
        intra_op_threads=checks.natural("--threads", options.threads or 0),
        inter_op_threads=checks.natural("the number of threads", options.tensorflow_inter_op_parallelism or 0),
        processes=options.processes or 1,
        warm_up=options.warmup,
        allowed_batch_sizes=options.allowed_batch_sizes,
    )
    pad = {}
    for argument in options.pad or ():
        name, equals, pad[name] = argument.partition("=")
        if not (name and equals):
            raise ValueError(f"--pad takes an input and the value to fill it with, as in --pad {name or 'mask'}=0")
    return Settings(
        runtime=runtime,
        workers=options.workers,
        processes=options.processes,
        max_batch_size=options.max_batch_size,
        max_batch_delay=delay,
        pad=pad,
        batch_by=None if options.batch_by is None else _split(options.batch_by),
        pad_is_shared=len(options.sources) > 1,
        triton_flags=TritonFlags(
            not options.strict_model_config, options.default_batch_size, options.model_config_name
        ),
    )


def _split(names: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in names.split(",") if name.strip())


def _listing(argument: str, name: str | None, template: Entry) -> Listing:
    named, source = _parse(argument)
    name = name or named
    if isinstance(source, str):
        entry = replace(template, name=name or re.split("[:.]", source)[-1], source=source)
    else:
        entry = replace(
            template, name=name or (source.resolve().name if source.is_dir() else source.stem), source=source
        )
    if isinstance(source, str) or not source.is_dir():
        return lambda: [entry]
    return scanning.Folder(entry, source, is_named=name is not None)


def _parse(argument: str) -> tuple[str | None, Path | str]:
    """The name, if one is given, and the source."""
    name: str | None = None
    if (named := re.fullmatch("([^=/]+)=(.+)", argument)) and not os.path.exists(argument):
        name, argument = named.groups()
    path, module = Path(os.path.expanduser(argument)), argument.removesuffix(":")
    if argument and path.exists() and not (path.suffix == ".py" and path.is_file()):
        # The file within a SavedModel stands for its folder.
        return name, path.parent if path.name in GRAPH_FILES else path
    if is_importable(argument):
        return name, argument
    if os.path.isfile(os.path.expanduser(module.removesuffix(".py") + ".py")):
        raise ValueError(f"name the function to serve, as in: tensorwire serve {module}:predict")
    if re.match(r"\w+://", argument):
        raise ValueError(f"{argument} is not supported: copy or mount it as a local folder")
    raise FileNotFoundError(f"{argument} is neither a file, a folder nor a package.module:function")
