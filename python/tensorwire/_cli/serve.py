"""`tensorwire serve`."""

import argparse
import functools
import logging
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path

from .._hosting import sources
from .._hosting.loaded import Loaded
from .._hosting.processes import load_in_processes
from .._hosting.versions import VersionFolder
from .._rpc import checks
from .._rpc.model import Model
from .._rpc.server import Server
from . import printable, security, upstream_flags

_LIMITS = ("max_request_bytes", "max_decoded_bytes", "max_inflight_bytes", "max_queued_calls")
_MAX_DEFAULT_WORKERS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", nargs="?", help="model.onnx, a SavedModel, a folder of numbered versions, or package.module:function")
    add("--model", "--model_name", metavar="NAME", help="the model's name (default: that of the file or function)")
    add("--version", "--model_version", type=int, default=1, metavar="N", help="its version (default: 1)")
    add("--host", "--address", default="127.0.0.1", help="0.0.0.0 for all, or unix:PATH (default: 127.0.0.1)")
    add("--port", "--grpc_port", type=int, help="for gRPC and HTTP; 0 picks a free one (default: 8500)")
    add("--http-port", "--http_port", type=int, metavar="PORT", help="a second port")
    add("--tensor-content", action="store_true", help="answer TensorFlow Serving's clients with raw bytes")
    add("--grace", type=float, default=10, metavar="SECONDS", help="for calls to finish after SIGTERM (default: 10)")
    add("--log-level", "--log_level", type=str.lower, default="info", choices=upstream_flags.LOG_LEVELS)

    add = parser.add_argument_group("scheduling").add_argument
    add("--workers", type=int, metavar="N", help="calls that run at once (default: 1 for a function)")
    add("--processes", type=int, metavar="N", help="run the model in N processes instead")
    add("--max-batch-size", type=int, metavar="ROWS", help="join waiting calls into batches")
    add("--max-batch-delay", type=float, default=0, metavar="SECONDS", help="how long a call waits for others")
    for limit in _LIMITS:
        add(f"--{limit.replace('_', '-')}", type=int, metavar="N")

    add = parser.add_argument_group("version folders").add_argument
    add("--keep-versions", type=int, default=1, metavar="N", help="serve the N highest (default: 1)")
    add("--poll", "--file_system_poll_wait_seconds", type=float, default=1, metavar="SECONDS", help="0 is never")
    add("--no-warmup", dest="warmup", action="store_false", help="do not replay warm-up records")

    security.add_arguments(parser, ca_help="admit only clients whose certificate this signed")
    upstream_flags.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    upstream_flags.translate(options)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("tensorwire").setLevel(upstream_flags.LOG_LEVELS[options.log_level])
    grace = checks.seconds("--grace", options.grace)
    if options.processes is not None and options.workers is not None:
        raise ValueError("each of --processes is one worker, so --workers cannot be given too")
    server = Server(
        options.host,
        options.port,
        http_port=options.http_port,
        tls=security.tls(options),
        token=security.tokens(options) or None,
        tensor_content=options.tensor_content,
        **{limit: value for limit in _LIMITS if (value := getattr(options, limit)) is not None},
    )
    stop_following = threading.Event()
    name = _add_target(server, options, stop_following)

    def announce() -> None:
        addresses = " and ".join(dict.fromkeys([server.address, server.http_address]))
        print(printable(f"serving {name} on {addresses}"), flush=True)

    try:
        server._run(grace, announce)
    finally:
        stop_following.set()


def _add_target(server: Server, options: argparse.Namespace, stop_following: threading.Event) -> str:
    """Load what the command line names, and return the model's name."""
    path = Path(options.target).expanduser()
    if not path.exists():
        if not re.fullmatch(r"(.+\.py|\w[\w.]*):[\w.]+", options.target):
            raise FileNotFoundError(f"{options.target} is neither a file, a folder nor a package.module:function")
        name: str = options.model or re.split("[:.]", options.target)[-1]
        server._add(_model(functools.partial(sources.load_function, options.target), name, options.version, options))
        return name
    name = options.model or (path.resolve().name if path.is_dir() else path.stem)

    def load(path: Path, version: int) -> Model:
        return _model(functools.partial(sources.load_path, path, warm_up=options.warmup), name, version, options)

    if not path.is_dir() or sources.holds_model(path):
        server._add(load(path, options.version))
        return name
    folder = VersionFolder(server, path, load, checks.positive("--keep-versions", options.keep_versions))
    folder.load_first()
    if options.poll > 0:
        arguments = (options.poll, stop_following)
        threading.Thread(target=folder.follow, args=arguments, name="tensorwire versions", daemon=True).start()
    return name


def _model(load: Callable[[], Loaded], name: str, version: int, options: argparse.Namespace) -> Model:
    if options.processes is None:
        loaded, workers = load(), options.workers
        if workers is None and loaded.is_thread_safe and not options.max_batch_size:
            workers = min(os.cpu_count() or 1, _MAX_DEFAULT_WORKERS)
    else:
        workers = checks.positive("--processes", options.processes)
        loaded = load_in_processes(load, workers)
    return Model(
        name=name,
        version=version,
        handler=loaded.handler,
        platform=loaded.platform,
        signatures=loaded.signatures,
        workers=workers,
        max_batch_size=options.max_batch_size,
        max_batch_delay=options.max_batch_delay,
    )
