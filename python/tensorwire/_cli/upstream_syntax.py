"""How Triton and TensorFlow Serving read a command line, and their flags that set nothing here."""

import argparse
import logging
import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NoReturn

from .._backends.triton.fields import SWITCH_VALUES

logger = logging.getLogger("tensorwire")

_PROGRAMS = ("tritonserver", "tensorflow_model_server")

# These tune logs, threads, memory, or a feature that must be off.
NO_EFFECT = """
    id log-file log-format backend-directory repoagent-directory cache-directory cache-config response-cache-byte-size
    model-load-thread-count model-load-retry-count model-load-gpu-limit buffer-manager-thread-count host-policy
    pinned-memory-pool-byte-size cuda-memory-pool-byte-size cuda-virtual-address-size min-supported-compute-capability
    rate-limit rate-limit-resource metrics-config metrics-interval-ms http-thread-count
    trace-config trace-file trace-level trace-rate trace-count trace-log-frequency
    grpc-infer-allocation-pool-size grpc-infer-response-compression-level grpc-infer-thread-count
    grpc-max-response-pool-size grpc-keepalive-time grpc-keepalive-timeout grpc-max-connection-age
    grpc-max-connection-age-grace grpc-http2-max-pings-without-data grpc-http2-max-ping-strikes
    grpc-http2-min-recv-ping-interval-without-data
    sagemaker-port sagemaker-safe-port-range sagemaker-thread-count
    vertex-ai-port vertex-ai-thread-count vertex-ai-default-model

    grpc_max_threads rest_api_num_threads num_http_threads num_load_threads num_unload_threads max_num_load_retries
    load_retry_interval_micros num_request_iterations_for_warmup per_process_gpu_memory_fraction
    num_tflite_pools num_tflite_interpreters_per_pool thread_pool_factory_config_file
""".split()  # noqa: SIM905
NO_EFFECT_SWITCHES = """
    log-warning log-error allow-gpu-metrics allow-cpu-metrics enable-peer-access grpc-keepalive-permit-without-calls

    flush_filesystem_caches enable_profiler remove_unused_fields_from_bundle_metagraph xla_cpu_compilation_enabled
    xla_gpu_compilation_enabled allow_version_labels_for_unavailable_models enable_grpc_healthcheck_service
    enable_signature_method_name_check
""".split()  # noqa: SIM905
# The other value would change results or access.
ONLY = {
    "allow-sagemaker": False,
    "allow-vertex-ai": False,
    "model-namespacing": False,
    "reuse-grpc-port": False,
    "reuse-http-port": False,
    "enable_per_model_batching_parameters": False,
    "prefer_tflite_model": False,
    "use_alts_credentials": False,
}
# Unless they are empty. Each has what to use instead, where there is something.
REFUSED = {
    "grpc-header-forward-pattern": None,
    "http-header-forward-pattern": None,
    "grpc-restricted-protocol": "--token-file",
    "http-restricted-api": "--token-file",
    "grpc_socket_path": "--host unix:PATH",
    "mixed_precision": None,
    "platform_config_file": None,
    "tensorflow_session_config_file": "--tensorflow_session_parallelism",
}


def switch(text: str) -> bool:
    """The type of a flag that is on or off."""
    if text.lower() not in SWITCH_VALUES:
        raise argparse.ArgumentTypeError(f"takes true or false, not {text!r}")
    return SWITCH_VALUES[text.lower()]


class _Check(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *_: object) -> None:
        flag = self.option_strings[0]
        name = flag.removeprefix("--")
        if name in ONLY:
            if value != ONLY[name]:
                _refuse(parser, f"{flag}={str(value).lower()}", None)
        elif name in REFUSED:
            if value:
                _refuse(parser, flag, REFUSED[name])
        else:
            options.without_effect = (*options.without_effect, flag)


def _refuse(parser: argparse.ArgumentParser, flag: str, advice: str | None) -> NoReturn:
    parser.error(f"{flag} is not supported" + (f"; use {advice}" if advice else ""))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for names, kind in (((*NO_EFFECT, *REFUSED), str), ((*NO_EFFECT_SWITCHES, *ONLY), switch)):
        for name in names:
            hidden: dict[str, Any] = {"dest": "without_effect", "default": (), "help": argparse.SUPPRESS}
            parser.add_argument(f"--{name}", type=kind, action=_Check, **hidden)


def log_without_effect(options: argparse.Namespace) -> None:
    if flags := ", ".join(dict.fromkeys(options.without_effect)):
        logger.warning("%s: no effect here, and no change in results", ascii(flags)[1:-1])


def respell(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> list[str]:
    """The arguments as argparse needs them: without the server's name, and each switch with its value after "="."""
    actions = parser._option_string_actions
    rest = list(arguments)
    is_tritons = any(word.startswith(("--model-r", "--model-s")) for word in rest)
    words: list[str] = []
    while rest and rest[0] != "--":
        flag, equals, value = rest.pop(0).partition("=")
        if is_tritons and flag.startswith("--") and flag not in actions:
            # Triton takes any start of a flag that fits only one, as in --model-repo.
            flag = fits[0] if len(fits := [name for name in actions if name.startswith(flag)]) == 1 else flag
        if flag in actions and actions[flag].type is switch and not equals:
            # A bare switch is on, and never swallows a source.
            equals, value = "=", rest.pop(0) if rest and rest[0].lower() in SWITCH_VALUES else "true"
        is_value = bool(words) and words[-1] in actions and actions[words[-1]].nargs != 0
        # Kubernetes manifests put the program's name among its arguments.
        if equals or is_value or PurePath(flag).name not in _PROGRAMS or os.path.isdir(flag):
            words.append(flag + equals + value)
    return words + rest
