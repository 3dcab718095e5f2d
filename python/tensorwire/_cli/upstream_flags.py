"""The flags of TensorFlow Serving and ONNX Runtime Server that are more than another spelling of ours."""

import argparse
import logging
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

# Each with what to use instead, where there is something.
_UNSUPPORTED = {
    "allow_version_labels_for_unavailable_models": None,
    "batching_parameters_file": "--max-batch-size and --max-batch-delay",
    "enable_grpc_healthcheck_service": "nothing: health is always on",
    "flush_filesystem_caches": None,
    "grpc_channel_arguments": "--max-request-bytes",
    "grpc_max_threads": "--workers",
    "grpc_socket_path": "--host unix:PATH",
    "max_num_load_retries": None,
    "model_config_file": "one server for each model, or tensorwire.Server",
    "model_config_file_poll_wait_seconds": None,
    "monitoring_config_file": "nothing: /metrics is always on",
    "num_http_threads": "--workers",
    "per_process_gpu_memory_fraction": None,
    "platform_config_file": None,
    "rest_api_enable_cors_support": None,
    "rest_api_num_threads": "--workers",
    "rest_api_timeout_in_ms": None,
    "saved_model_tags": None,
    "ssl_config_file": "--tls-cert, --tls-key and --tls-ca",
    "tensorflow_inter_op_parallelism": "the variable TF_NUM_INTEROP_THREADS",
    "tensorflow_intra_op_parallelism": "the variable TF_NUM_INTRAOP_THREADS",
    "tensorflow_session_parallelism": None,
}


class _Refuse(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        advice = _UNSUPPORTED[self.dest]
        parser.error(f"--{self.dest} is not supported" + (f"; use {advice}" if advice else ""))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("flags of TensorFlow Serving and ONNX Runtime Server").add_argument
    add("--model_base_path", metavar="DIR", help='the target, named "default"')
    add("--model_path", metavar="FILE", help='the target, named "default", by default on ports 50051 and 8001')
    add("--rest_api_port", type=int, default=0, metavar="PORT", help="--http-port, but 0 is off")
    add("--enable_batching", action="store_true", help=f"--max-batch-size {_TFSERVING_BATCH_SIZE}")
    switches = {
        "enable_batching": "enable_batching",
        "enable_model_warmup": "warmup",
        "enable_serialization_as_tensor_content": "tensor_content",
    }
    for flag, dest in switches.items():
        # A value counts only after "=", so that a bare switch never swallows the target.
        on = [f"--{flag}={value}" for value in ("true", "True", "1")] + [f"--{flag}"] * (flag != dest)
        off = [f"--{flag}={value}" for value in ("false", "False", "0")]
        for spellings, value in ((on, True), (off, False)):
            add(*spellings, dest=dest, action="store_const", const=value, help=argparse.SUPPRESS)
    for flag in _UNSUPPORTED:
        add(f"--{flag}", action=_Refuse, nargs="?", help=argparse.SUPPRESS)


def translate(options: argparse.Namespace) -> None:
    """Set our options from theirs."""
    targets = [target for target in (options.target, options.model_base_path, options.model_path) if target]
    if len(targets) != 1:
        raise ValueError("name one thing to serve: model.onnx, a folder, or package.module:function")
    if not options.target:
        options.target, options.model = targets[0], options.model or "default"
    if options.rest_api_port:
        options.http_port = options.rest_api_port
    if options.port is None:
        options.port = 50051 if options.model_path else 8500
        if options.model_path and options.http_port is None:
            options.http_port = 8001
    if options.enable_batching and options.max_batch_size is None:
        options.max_batch_size = _TFSERVING_BATCH_SIZE
