"""The flags of TensorFlow Serving, Triton and ONNX Runtime Server that are more than another spelling of ours."""

import argparse
import logging
import re
from pathlib import Path
from typing import Any

from .._rpc import checks
from .._server.admin import Admin
from . import upstream_syntax
from .upstream_syntax import switch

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
_TRITON_PORTS, _TRITON_METRICS_PORT = (8001, 8000), 8002
_ONNX_SERVER_PORTS = (50051, 8001)
_EVERY_INTERFACE = ("0.0.0.0", "::", "[::]")


class Port(argparse.Action):
    """Our --port serves HTTP too. Their flag for gRPC leaves HTTP on its usual port."""

    def __call__(self, _: object, options: argparse.Namespace, port: Any, flag: str | None = None) -> None:
        options.port, options.has_one_port = port, flag == "--port"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("flags of TensorFlow Serving").add_argument
    add("--model_base_path", metavar="DIR", help='the source, named "default"')
    add("--model_config_file", type=_path, metavar="FILE", help="the models, with their version policies and labels")
    interval = "how often to read that again (default: 0, never)"
    add("--model_config_file_poll_wait_seconds", type=float, default=0, metavar="SECONDS", help=interval)
    add("--enable_batching", type=switch, metavar="BOOL", help=f"--max-batch-size {_TFSERVING_BATCH_SIZE}")
    add("--batching_parameters_file", type=_path, metavar="FILE", help="the size, delay and workers of batches")
    add("--monitoring_config_file", type=_path, metavar="FILE", help="one more path for /metrics")
    add("--ssl_config_file", type=_path, metavar="FILE", help="the certificate, key and authority for TLS")
    add("--rest_api_port", type=int, default=0, metavar="PORT", help="--http-port, but 0 is off")
    add("--rest_api_timeout_in_ms", type=int, default=0, metavar="MS", help="each HTTP call's deadline (default: none)")
    add("--rest_api_enable_cors_support", type=switch, metavar="BOOL", help="--cors-origin '*'")
    add("--grpc_channel_arguments", default="", metavar="A=B,C=D", help="only grpc.max_receive_message_length counts")
    add("--tensorflow_inter_op_parallelism", type=int, metavar="N", help="the operations that may run at once")
    add("--tensorflow_session_parallelism", type=int, metavar="N", help="both that and --threads")

    add = parser.add_argument_group("flags of Triton and ONNX Runtime Server").add_argument
    repository = "a repository, by default on ports 8001 and 8000 and not followed; may be repeated"
    add("--model-repository", "--model-store", type=_path, action="append", default=[], metavar="DIR", help=repository)
    poll = f"--poll, for --model-control-mode poll (default: {_TRITON_POLL_SECONDS})"
    add("--repository-poll-secs", type=float, metavar="SECONDS", help=poll)
    add("--exit-timeout-secs", dest="grace", type=float, default=argparse.SUPPRESS, metavar="SECONDS", help="--grace")
    add("--metrics-port", type=int, metavar="PORT", help="a port for /metrics alone (default: 8002 with 8001 and 8000)")
    add("--metrics-address", metavar="HOST", help="its interface (default: --host)")
    for flag, what in (("--allow-grpc", "gRPC"), ("--allow-http", "HTTP"), ("--allow-metrics", "/metrics")):
        add(flag, type=switch, default=True, metavar="BOOL", help=f"false serves {what} on no port")
    exits = "whether a model that fails at the start ends the command (default: only if no other loads)"
    add("--exit-on-error", type=switch, metavar="BOOL", help=exits)
    add("--strict-readiness", type=switch, default=True, metavar="BOOL", help="false is ready despite a broken model")
    guess = "guess no max_batch_size, and call no auto_complete_config"
    add("--disable-auto-complete-config", dest="strict_model_config", action="store_true", help=guess)
    add("--model-config-name", default="", metavar="NAME", help="prefer each model's configs/NAME.pbtxt")
    add("--backend-config", action="append", default=[], metavar="A=B", help="only default-max-batch-size counts")
    add("--model_path", metavar="FILE", help='the source, named "default", by default on ports 50051 and 8001')

    def hidden(*flags: str, **options: Any) -> None:
        add(*flags, help=argparse.SUPPRESS, **options)

    hidden("--enable_model_warmup", dest="warmup", type=switch, default=argparse.SUPPRESS)
    hidden("--enable_serialization_as_tensor_content", dest="tensor_content", type=switch, default=argparse.SUPPRESS)
    hidden("--strict-model-config", type=switch, default=argparse.SUPPRESS)
    hidden("--http-max-input-size", dest="max_request_bytes", type=int)
    hidden("--http-address", "--grpc-address", dest="addresses", action="append", default=[])
    hidden("--log-verbose", type=_verbosity, default=0)
    hidden("--log-info", type=switch, default=True)
    for flag in ("--grpc-use-ssl", "--grpc-use-ssl-mutual"):
        hidden(flag, type=switch, default=False)
    for flag in ("--grpc-server-cert", "--grpc-server-key", "--grpc-root-cert"):
        hidden(flag, type=_path)
    upstream_syntax.add_arguments(parser)
    parser.set_defaults(has_one_port=False, allowed_batch_sizes=(), default_batch_size=4)


def _verbosity(text: str) -> int:
    """Triton takes a level or a switch."""
    return int(text) if text.removeprefix("-").isdecimal() else switch(text)


def log_level(options: argparse.Namespace) -> int:
    if options.log_level == "info" and (options.log_verbose > 0 or not options.log_info):
        return logging.DEBUG if options.log_verbose > 0 else logging.WARNING
    return LOG_LEVELS[options.log_level]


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
    if options.rest_api_enable_cors_support:
        options.cors = options.cors or ["*"]
    _translate_address(options)
    _translate_polling(options)
    _translate_batching(options)
    _translate_tls(options)
    _translate_settings(options)
    upstream_syntax.log_without_effect(options)


def _translate_address(options: argparse.Namespace) -> None:
    # Both ports serve both protocols, so the narrowest address holds for both.
    hosts = [host for host in (options.host, *options.addresses) if host is not None]
    if len(narrow := {host for host in hosts if host not in _EVERY_INTERFACE}) > 1:
        raise ValueError(f"gRPC and HTTP share one address, so it cannot be both {' and '.join(sorted(narrow))}")
    options.host = next(iter([*narrow, *hosts]), "127.0.0.1")
    if options.rest_api_port:
        options.http_port = options.rest_api_port
    usual = _ONNX_SERVER_PORTS if options.model_path else _TRITON_PORTS if options.model_repository else (8500, None)
    if options.port is None:
        options.port = usual[0]
    if options.http_port is None and not options.has_one_port:
        options.http_port = usual[1]
    is_as_triton = usual is _TRITON_PORTS and (options.port, options.http_port) == usual
    if not (options.allow_grpc or options.allow_http):
        raise ValueError("--allow-grpc=false and --allow-http=false leave nothing to serve")
    if not (options.allow_grpc and options.allow_http):
        keeps_port = options.allow_grpc or options.http_port is None
        options.port, options.http_port = options.port if keeps_port else options.http_port, None
    if options.metrics_port is None and (is_as_triton or options.metrics_address):
        options.metrics_port = _TRITON_METRICS_PORT
    if not options.allow_metrics or (
        options.metrics_port and options.metrics_port in (options.port, options.http_port)
    ):
        options.metrics_port = None
    checks.port(options.metrics_port or 0)
    options.metrics_address = options.metrics_address or (
        "127.0.0.1" if options.host.startswith("unix:") else options.host
    )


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
            if getattr(options, name) in (None, ()) and not (name == "workers" and options.processes):
                setattr(options, name, value)
    if options.enable_batching and options.max_batch_size is None:
        options.max_batch_size = _TFSERVING_BATCH_SIZE


def _translate_tls(options: argparse.Namespace) -> None:
    if not (options.grpc_use_ssl or options.grpc_use_ssl_mutual):
        return
    if not (options.grpc_server_cert and options.grpc_server_key):
        raise ValueError("--grpc-use-ssl needs --grpc-server-cert and --grpc-server-key")
    options.tls_cert, options.tls_key = options.grpc_server_cert, options.grpc_server_key
    if options.grpc_use_ssl_mutual:
        if not options.grpc_root_cert:
            raise ValueError("--grpc-use-ssl-mutual needs --grpc-root-cert")
        options.tls_ca = options.grpc_root_cert


def _translate_settings(options: argparse.Namespace) -> None:
    """The flags that hold settings of their own, of which each has one that counts here."""
    for flag, settings in (
        ("--backend-config", options.backend_config),
        ("--grpc_channel_arguments", filter(None, options.grpc_channel_arguments.split(","))),
    ):
        for setting in settings:
            key, _, value = setting.strip().partition("=")
            # A back end's name may come first.
            name = key.rpartition(",")[2]
            if name == "default-max-batch-size" and not key.startswith(("tensorrt,", "openvino,")):
                options.default_batch_size = _number(f"{flag} {key}", value)
            elif name == "grpc.max_receive_message_length" and value != "-1":
                options.max_request_bytes = options.max_request_bytes or _number(f"{flag} {key}", value)
            else:
                options.without_effect = (*options.without_effect, f"{flag} {key}")


def _number(subject: str, text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(f"{subject} must be a number, not {text!r}")
    return int(text)


def configure(admin: Admin, options: argparse.Namespace) -> None:
    """Apply the flags for which `Server` has no option."""
    settings = admin.lifecycle.options
    settings.serves_grpc, settings.serves_http = options.allow_grpc, options.allow_http
    settings.serves_metrics = options.allow_metrics
    settings.http_timeout = checks.seconds("--rest_api_timeout_in_ms", options.rest_api_timeout_in_ms / 1000) or None
    if options.metrics_port is not None:
        admin.serve_metrics(options.metrics_address, options.metrics_port)
