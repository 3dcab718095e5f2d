"""Triton's config.pbtxt. A field that protos/kserve/model_config.proto lacks is refused by the parser."""

from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ..._backends.backend import RuntimeOptions
from ..._backends.registry import BACKENDS
from ..._server.declarations import Spec
from ..entries import TRITON_CONFIG, Entry, Settings
from .text_file import ConfigFile

_SUPPORTED = {
    "platform": [backend.triton_platform for backend in BACKENDS],
    "backend": [backend.triton_backend for backend in BACKENDS],
    "runtime": [],
}
_DTYPES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}
_OPTIMIZATION_LEVELS = {-1: "ORT_ENABLE_BASIC", 0: "ORT_ENABLE_ALL", 1: "ORT_ENABLE_EXTENDED", 2: "ORT_DISABLE_ALL"}
_THREAD_PARAMETERS = {
    "intra_op_thread_count": "intra_op_threads",
    "inter_op_thread_count": "inter_op_threads",
    "TF_NUM_INTRA_THREADS": "intra_op_threads",
    "TF_NUM_INTER_THREADS": "inter_op_threads",
}
_REFUSED_SWITCHES = ("is_shape_tensor", "allow_ragged_batch", "is_non_linear_format_io", "passive", "decoupled")
# These tune speed or memory, and leave results as they are.
_IGNORED = {
    *("metric_tags", "model_warmup", "response_cache"),
    *("preferred_batch_size", "preserve_ordering", "priority_levels", "default_priority_level"),
    *("default_queue_policy", "priority_queue_policy"),
    *("priority", "cuda", "gather_kernel_buffer_threshold", "eager_batching"),
}
_IGNORED_PARAMETERS = {
    *("execution_mode", "enable_mem_arena", "enable_mem_pattern", "memory.enable_memory_arena_shrinkage"),
    *("session.use_device_allocator_for_initializers", "cudnn_conv_algo_search", "gpu_mem_limit"),
    *("arena_extend_strategy", "do_copy_in_default_stream", "TF_USE_PER_SESSION_THREADS", "MAX_SESSION_SHARE_COUNT"),
}


def apply(entry: Entry, folder: Path, *, names_folder: bool) -> Entry:
    """`entry` has the command's flags, which fill in what the config leaves out. Batching is the config's alone."""
    file = ConfigFile(folder / TRITON_CONFIG, "inference.ModelConfig")
    config = file.fields
    if names_folder and config.get("name", folder.name) != folder.name:
        raise file.error(f"name must be that of the folder, {folder.name!r}, not {config['name']!r}", config["name"])
    _refuse_what_changes_results(file)
    ignored = [
        name
        for part in (config, config.get("dynamic_batching", {}), config.get("optimization", {}))
        for name, value in part.items()
        if name in _IGNORED and value
    ] + sorted(_IGNORED_PARAMETERS & config.get("parameters", {}).keys())
    return replace(
        entry,
        settings=_settings(file, entry.settings),
        policy=file.version_policy(config["version_policy"]) if "version_policy" in config else entry.policy,
        warning=f"{file.path}: {', '.join(ignored)}: no effect here, and no change in results" * bool(ignored),
    )


def _refuse_what_changes_results(file: ConfigFile) -> None:
    config = file.fields
    for field, supported in _SUPPORTED.items():
        if field in config and config[field] not in supported:
            advice = f"; use {' or '.join(supported)}" if supported else ""
            raise file.error(f"{field} {config[field]!r} is not supported{advice}", field)
    parts = [part for field in ("input", "output", "instance_group") for part in config.get(field, ())]
    for part in (*parts, config.get("model_transaction_policy", {})):
        for switch in _REFUSED_SWITCHES:
            if switch in part:
                raise file.error(f"{switch} is not supported", switch, "true")
    known = {*_THREAD_PARAMETERS, *_IGNORED_PARAMETERS, "TF_SIGNATURE_DEF", "TF_GRAPH_TAG"}
    if unknown := sorted(config.get("parameters", {}).keys() - known):
        raise file.error(f"parameters: {unknown[0]!r} is not supported", "parameters", unknown[0])


def _settings(file: ConfigFile, flags: Settings) -> Settings:
    config = file.fields
    if (rows := config.get("max_batch_size", 0)) < 0:
        raise file.error("max_batch_size cannot be negative", "max_batch_size")
    batching = config.get("dynamic_batching") if rows else None
    counts = [group.get("count", 1) for group in config.get("instance_group", ())]
    if min(counts, default=1) < 1:
        raise file.error("count cannot be negative", "instance_group", "count")
    parameters = {key: value.get("string_value", "") for key, value in config.get("parameters", {}).items()}
    return replace(
        flags,
        runtime=_runtime(file, parameters, flags.runtime),
        workers=sum(counts) or flags.workers,
        max_batch_size=None if batching is None else rows,
        declared_batch_size=rows,
        max_batch_delay=(batching or {}).get("max_queue_delay_microseconds", 0) / 1e6,
        filename=_inside(file, config.get("default_model_filename", "")),
        signature=parameters.get("TF_SIGNATURE_DEF", ""),
        inputs=_specs(file, "input", is_batched=rows > 0),
        outputs=_specs(file, "output", is_batched=rows > 0),
        places={
            (role, name): file.place(role, name)
            for role in ("input", "output")
            for name in (tensor.get("name", "") for tensor in config.get(role, ()))
        },
        class_labels={
            output["name"]: _labels(file, output["label_filename"])
            for output in config.get("output", ())
            if "label_filename" in output
        },
    )


def _runtime(file: ConfigFile, parameters: dict[str, str], options: RuntimeOptions) -> RuntimeOptions:
    changes: dict[str, Any] = {}
    for key in _THREAD_PARAMETERS.keys() & parameters.keys():
        if not parameters[key].strip().isdecimal():
            raise file.error(f"{key} must be a number, not {parameters[key]!r}", key)
        changes[_THREAD_PARAMETERS[key]] = int(parameters[key])
    if "TF_GRAPH_TAG" in parameters:
        changes["tags"] = (parameters["TF_GRAPH_TAG"],)
    level = file.fields.get("optimization", {}).get("graph", {}).get("level", 0)
    changes["optimization"] = _OPTIMIZATION_LEVELS.get(level, options.optimization)
    groups = file.fields.get("instance_group", ())
    if any(group.get("gpus", [0]) != [0] for group in groups):
        raise file.error("gpus is not supported, but for [0]; choose a device with CUDA_VISIBLE_DEVICES", "gpus")
    # The command's own choice wins, so that a repository that was set up for GPUs can be tried without one.
    kinds = {group.get("kind") for group in groups}
    if not options.providers and ("KIND_GPU" in kinds or kinds == {"KIND_CPU"}):
        changes["providers"] = ("CUDAExecutionProvider" if "KIND_GPU" in kinds else "CPUExecutionProvider",)
    return options._replace(**changes)


def _specs(file: ConfigFile, role: str, *, is_batched: bool) -> tuple[Spec, ...]:
    specs: dict[str, Spec] = {}
    for tensor in file.fields.get(role, ()):
        if not (name := tensor.get("name")):
            raise file.error(f"an {role} needs a name", role)
        if name in specs:
            raise file.error(f"the {role} {name!r} is listed twice", role, name, name)
        if min(dims := tensor.get("dims", []), default=0) < -1:
            raise file.error(f"dims must be sizes or -1, not {dims}", role, name)
        dtype = tensor.get("data_type", "").removeprefix("TYPE_").lower()
        shape = [None if size == -1 else size for size in [-1] * is_batched + dims] if dims else None
        specs[name] = Spec(name, _DTYPES.get(dtype, dtype or None), shape)
    return tuple(specs.values())


def _labels(file: ConfigFile, name: str) -> list[str]:
    """A label's line is its index, so empty lines count."""
    try:
        with (file.path.parent / _inside(file, name)).open(encoding="utf-8-sig") as lines:
            return [line.removesuffix("\n") for line in lines]
    except (OSError, UnicodeError) as error:
        raise file.error(f"cannot read the label_filename {name!r}: {error}", name) from None


def _inside(file: ConfigFile, name: str) -> str:
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise file.error(f"{name!r} leads outside the model's folder", name)
    return name
