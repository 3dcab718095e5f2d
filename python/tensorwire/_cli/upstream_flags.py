"""The flags of TensorFlow Serving, Triton and ONNX Runtime Server that are more than another spelling of ours."""

import argparse
import logging
import re
from pathlib import Path
from typing import NoReturn

LOG_LEVELS = {
    "verbose": logging.DEBUG,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.CRITICAL,
}

_TFSERVING_BATCH_SIZE = 1000
_TRITON_POLL_SECONDS = 15

# Each with the option that it sets.
_SWITCHES = {
    "enable_batching": "enable_batching",
    "enable_model_warmup": "warmup",
    "enable_serialization_as_tensor_content": "tensor_content",
}
# Each with the one value that says what this server does anyway.
_ALWAYS = {
    "allow_version_labels_for_unavailable_models": True,
    "enable_grpc_healthcheck_service": True,
    "allow-grpc": True,
    "allow-http": True,
    "allow-metrics": True,
    "allow-gpu-metrics": False,
    "exit-on-error": False,
    "strict-model-config": False,
    "strict-readiness": False,
}
_SPELLINGS = {True: ("true", "True", "1"), False: ("false", "False", "0")}
# Each with what to use instead, where there is something.
_UNSUPPORTED = {
    "backend-config": "--provider and --threads",
    "flush_filesystem_caches": None,
    "grpc-address": "--host",
    "grpc_channel_arguments": "--max-request-bytes",
    "grpc_max_threads": "--workers",
    "grpc_socket_path": "--host unix:PATH",
    "http-address": "--host",
    "log-verbose": "--log-level or --access-log",
    "max_num_load_retries": None,
    "metrics-port": "/metrics, on either port",
    "num_http_threads": "--workers",
    "per_process_gpu_memory_fraction": None,
    "platform_config_file": None,
    "rest_api_enable_cors_support": None,
    "rest_api_num_threads": "--workers",
    "rest_api_timeout_in_ms": None,
}


class _Refuse(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        flag = self.option_strings[0]
        advice = _UNSUPPORTED.get(flag.removeprefix("--"))
        parser.error(f"{flag} is not supported" + (f"; use {advice}" if advice else ""))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("flags of TensorFlow Serving").add_argument
    add("--model_base_path", metavar="DIR", help='the source, named "default"')
    add("--model_config_file", type=_path, metavar="FILE", help="the models, with their version policies and labels")
    interval = "how often to read that again (default: 0, never)"
    add("--model_config_file_poll_wait_seconds", type=float, default=0, metavar="SECONDS", help=interval)
    add("--enable_batching", action="store_const", const=True, help=f"--max-batch-size {_TFSERVING_BATCH_SIZE}")
    add("--batching_parameters_file", type=_path, metavar="FILE", help="the size, delay and workers of batches")
    add("--monitoring_config_file", type=_path, metavar="FILE", help="one more path for /metrics")
    add("--ssl_config_file", type=_path, metavar="FILE", help="the certificate, key and authority for TLS")
    add("--rest_api_port", type=int, default=0, metavar="PORT", help="--http-port, but 0 is off")
    add("--tensorflow_inter_op_parallelism", type=int, metavar="N", help="the operations that may run at once")
    add("--tensorflow_session_parallelism", type=int, metavar="N", help="both that and --threads")

    add = parser.add_argument_group("flags of Triton and ONNX Runtime Server").add_argument
    repository = "a repository, by default on ports 8001 and 8000 and not followed; may be repeated"
    add("--model-repository", "--model-store", type=_path, action="append", default=[], metavar="DIR", help=repository)
    poll = f"--poll, for --model-control-mode poll (default: {_TRITON_POLL_SECONDS})"
    add("--repository-poll-secs", type=float, metavar="SECONDS", help=poll)
    add("--exit-timeout-secs", dest="grace", type=float, default=argparse.SUPPRESS, metavar="SECONDS", help="--grace")
    add("--model_path", metavar="FILE", help='the source, named "default", by default on ports 50051 and 8001')

    # A value counts only after "=", so that a bare switch never swallows a source.
    for flag, dest in _SWITCHES.items():
        for value in (True, False):
            spellings = _spellings(flag, value, is_bare=value and flag != dest)
            add(*spellings, dest=dest, action="store_const", const=value, help=argparse.SUPPRESS)
    for flag, value in _ALWAYS.items():
        add(*_spellings(flag, value, is_bare=value), dest="always", action="store_true", help=argparse.SUPPRESS)
        add(*_spellings(flag, not value, is_bare=not value), action=_Refuse, nargs=0, help=argparse.SUPPRESS)
    for flag in _UNSUPPORTED:
        add(f"--{flag}", action=_Refuse, nargs="?", help=argparse.SUPPRESS)


def _spellings(flag: str, value: bool, *, is_bare: bool) -> list[str]:
    return [f"--{flag}={text}" for text in _SPELLINGS[value]] + [f"--{flag}"] * is_bare


def _path(text: str) -> Path | None:
    """TensorFlow Serving takes an empty value for none."""
    if re.match(r"\w+://", text):
        raise argparse.ArgumentTypeError(f"{text} is not supported: copy or mount it as a local path")
    return Path(text).expanduser() if text else None


def translate(options: argparse.Namespace) -> None:
    """Set our options from theirs, and fill in the defaults that depend on whose flags are used."""
    options.model_repository = [path for path in options.model_repository if path]
    if options.model_config_file and not options.sources:
        # TensorFlow Serving's image always passes these two, and the config file overrides them.
        options.model_base_path = options.model = None
    if theirs := [source for source in (options.model_base_path, options.model_path) if source]:
        if len(theirs) + len(options.sources) > 1:
            raise ValueError("name one thing to serve with --model_base_path or --model_path, or list several without")
        options.sources, options.model = theirs, options.model or "default"
    if not (options.sources or options.model_config_file or options.model_repository):
        raise ValueError("name one thing to serve, or several: model.onnx, a folder, or package.module:function")
    if threads := options.tensorflow_session_parallelism:
        options.threads = options.tensorflow_inter_op_parallelism = threads
    _translate_address(options)
    _translate_polling(options)
    _translate_batching(options)


def _translate_address(options: argparse.Namespace) -> None:
    if options.host is None:
        options.host = "127.0.0.1"
    if options.rest_api_port:
        options.http_port = options.rest_api_port
    if options.port is None:
        usual = (50051, 8001) if options.model_path else (8001, 8000) if options.model_repository else (8500, None)
        options.port, options.http_port = usual[0], usual[1] if options.http_port is None else options.http_port


def _translate_polling(options: argparse.Namespace) -> None:
    if options.poll is not None:
        return
    if options.model_control_mode == "poll":
        seconds = options.repository_poll_secs
        options.poll = _TRITON_POLL_SECONDS if seconds is None else seconds
    else:
        options.poll = 0 if options.model_control_mode or options.model_repository else 1


def _translate_batching(options: argparse.Namespace) -> None:
    """Our own flags win over the file."""
    if file := options.batching_parameters_file:
        from .._repository.config.tfserving import read_batching

        if options.enable_batching is False:
            raise ValueError("--batching_parameters_file contradicts --enable_batching=false")
        options.enable_batching = True
        for name, value in read_batching(file, has_pad=bool(options.pad))._asdict().items():
            if getattr(options, name) is None and not (name == "workers" and options.processes):
                setattr(options, name, value)
    if options.enable_batching and options.max_batch_size is None:
        options.max_batch_size = _TFSERVING_BATCH_SIZE
