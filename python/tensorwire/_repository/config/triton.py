"""Reads Triton's config.pbtxt. What it means for each kind of model is in `_backends/triton/`."""

import re
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ..._backends.backend import RuntimeOptions
from ..._backends.triton import fields
from ..._backends.triton.registry import named_backend
from ..entries import Entry, TritonConfig
from .text_file import ConfigFile, ConfigSyntaxError

_OPTIMIZATION_LEVELS = {-1: "ORT_ENABLE_BASIC", 0: "ORT_ENABLE_ALL", 1: "ORT_ENABLE_EXTENDED", 2: "ORT_DISABLE_ALL"}
_THREAD_PARAMETERS = {
    "intra_op_thread_count": "intra_op_threads",
    "inter_op_thread_count": "inter_op_threads",
    "TF_NUM_INTRA_THREADS": "intra_op_threads",
    "TF_NUM_INTER_THREADS": "inter_op_threads",
    "INTRA_OP_THREAD_COUNT": "intra_op_threads",
}
# The field that each sets, and the value for "true".
_SWITCH_PARAMETERS = {
    "INFERENCE_MODE": ("inference_mode", True),
    "DISABLE_OPTIMIZED_EXECUTION": ("optimizes_torchscript", False),
}
# These tune speed or memory, and leave results as they are.
_IGNORED = {
    *("metric_tags", "model_metrics", "model_warmup", "response_cache", "cc_model_filenames"),
    *("preferred_batch_size", "preserve_ordering", "priority_levels", "default_priority_level"),
    *("default_queue_policy", "priority_queue_policy"),
    *("priority", "cuda", "execution_accelerators", "gather_kernel_buffer_threshold", "eager_batching"),
    *("rate_limiter", "profile", "secondary_devices", "host_policy"),
}
_IGNORED_PARAMETERS = {
    *("execution_mode", "enable_mem_arena", "enable_mem_pattern", "memory.enable_memory_arena_shrinkage"),
    *("session.use_device_allocator_for_initializers", "cudnn_conv_algo_search", "gpu_mem_limit"),
    *("arena_extend_strategy", "do_copy_in_default_stream", "TF_USE_PER_SESSION_THREADS", "MAX_SESSION_SHARE_COUNT"),
    *("INTER_OP_THREAD_COUNT", "DISABLE_CUDNN", "ENABLE_CACHE_CLEANING", "ENABLE_WEIGHT_SHARING", "ENABLE_NVFUSER"),
    *("ENABLE_TENSOR_FUSER", "ENABLE_JIT_EXECUTOR", "ENABLE_JIT_PROFILING"),
}


def apply(entry: Entry, folder: Path, path: Path, *, names_folder: bool) -> Entry:
    """`path` is the config of the model in `folder`. `entry` has the flags, which fill in what that leaves out."""
    file = _read(path)
    config = file.fields
    backend = named_backend(config, file.error)
    if names_folder and config.get("name", folder.name) != folder.name:
        raise file.error(f"name must be that of the folder, {folder.name!r}, not {config['name']!r}", config["name"])
    fields.check(config, file.error)
    _refuse_outside(file, config.get("default_model_filename", ""))
    labels = {
        output["name"]: _labels(file, folder, output["label_filename"])
        for output in config.get("output", ())
        if "label_filename" in output
    }
    ignored = ", ".join(_ignored(config))
    settings = replace(
        entry.settings,
        runtime=_runtime(file, entry.settings.runtime),
        triton=TritonConfig(folder=folder, fields=config, labels=labels, has_file=True, error=file.error),
    )
    return replace(
        entry,
        settings=settings,
        policy=file.version_policy(config["version_policy"]) if "version_policy" in config else entry.policy,
        needs=tuple(backend.needs(config)) if backend else (),
        has_files=not backend or bool(backend.filename),
        warning=f"{file.path}: {ignored}: no effect here, and no change in results" * bool(ignored),
    )


def _read(path: Path) -> ConfigFile:
    try:
        return ConfigFile(path, fields.MESSAGE)
    except ConfigSyntaxError as error:
        # The configs of back ends that we lack are often templates, or have fields of their own.
        named = dict(re.findall(r"""\b(backend|platform)\s*:\s*["']([\w.-]+)["']""", error.file.text))
        named_backend(named, error.file.error)
        raise


def _ignored(config: fields.Fields) -> list[str]:
    groups = config.get("instance_group", ())
    parts = (config, config.get("dynamic_batching", {}), config.get("optimization", {}), *groups)
    names = [name for part in parts for name, value in part.items() if name in _IGNORED and _is_set(value)]
    names += ["gpus"] * any(group.get("gpus", [0]) != [0] for group in groups)
    return [*dict.fromkeys(names), *sorted(_IGNORED_PARAMETERS & config.get("parameters", {}).keys())]


def _is_set(value: object) -> bool:
    """A map that is written `{}` has one entry, with an empty key and value."""
    return any(map(_is_set, value.values())) if isinstance(value, dict) else bool(value)


def _runtime(file: ConfigFile, options: RuntimeOptions) -> RuntimeOptions:
    parameters = {key: value.get("string_value", "") for key, value in file.fields.get("parameters", {}).items()}
    changes: dict[str, Any] = {}
    for key in _THREAD_PARAMETERS.keys() & parameters.keys():
        if not parameters[key].strip().removeprefix("-").isdecimal():
            raise file.error(f"{key} must be a number, not {parameters[key]!r}", key)
        changes[_THREAD_PARAMETERS[key]] = max(0, int(parameters[key]))
    for key, (field, if_true) in _SWITCH_PARAMETERS.items():
        if key in parameters:
            if (value := fields.SWITCH_VALUES.get(parameters[key].lower())) is None:
                raise file.error(f"{key} must be true or false, not {parameters[key]!r}", key)
            changes[field] = value == if_true
    if "TF_GRAPH_TAG" in parameters:
        changes["tags"] = (parameters["TF_GRAPH_TAG"],)
    level = file.fields.get("optimization", {}).get("graph", {}).get("level", 0)
    changes["optimization"] = _OPTIMIZATION_LEVELS.get(level, options.optimization)
    # The command's own choice wins, so that a repository that was set up for GPUs can be tried without one.
    kinds = {group.get("kind") for group in file.fields.get("instance_group", ())}
    if not options.providers and ("KIND_GPU" in kinds or kinds == {"KIND_CPU"}):
        changes["providers"] = ("CUDAExecutionProvider" if "KIND_GPU" in kinds else "CPUExecutionProvider",)
    return options._replace(**changes)


def _labels(file: ConfigFile, folder: Path, name: str) -> list[str]:
    """A label's line is its index, so empty lines count."""
    _refuse_outside(file, name)
    try:
        with (folder / name).open(encoding="utf-8-sig") as lines:
            return [line.removesuffix("\n") for line in lines]
    except (OSError, UnicodeError) as error:
        raise file.error(f"cannot read the label_filename {name!r}: {error}", name) from None


def _refuse_outside(file: ConfigFile, name: str) -> None:
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise file.error(f"{name!r} leads outside the model's folder", name)
