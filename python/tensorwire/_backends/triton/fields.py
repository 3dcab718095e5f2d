"""A Triton config as a dict in the form of its JSON: the defaults, the checks, and the tensors that it lists."""

import json
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from ..._native.config import parse_binary
from ..._server.declarations import Spec

Fields = dict[str, Any]
Shape = Sequence[int | None]
Error = Callable[..., ValueError]
"""Takes a reason, and the words that lead to its line in the file."""

MESSAGE = "inference.ModelConfig"
ROLES = ("input", "output")
SWITCH_VALUES = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
"""How Triton spells a bool, in a config's parameters and on its command line."""

_FLOATS = {"FP16": "float16", "FP32": "float32", "FP64": "float64", "BF16": "bfloat16"}
_OTHERS = ("bool", "string", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)))
DTYPES = {f"TYPE_{name}": dtype for name, dtype in (_FLOATS | {dtype.upper(): dtype for dtype in _OTHERS}).items()}


def serialized(config: Fields) -> bytes:
    # The message classes would slow every other start.
    from ...kserve.model_config_pb2 import ModelConfig
    from ...protobuf import json_format

    try:
        data: bytes = json_format.Parse(json.dumps(config), ModelConfig()).SerializeToString()
    except (json_format.ParseError, TypeError) as error:
        raise ValueError(f"this is not a model's config: {error}") from None
    return data


def deserialized(data: bytes) -> Fields:
    return parse_binary(MESSAGE, data, defaults=True)


def normalized(config: Fields, cpu_instances: int = 1, gpu_instances: int = 1) -> Fields:
    """A copy with every default that Triton fills in."""
    config = deserialized(serialized(config))
    config.setdefault("version_policy", {"latest": {"num_versions": 1}})
    batching = config.get("dynamic_batching")
    if batching and config["max_batch_size"] > 0 and not batching["preferred_batch_size"]:
        batching["preferred_batch_size"] = [config["max_batch_size"]]
    if "ensemble_scheduling" not in config:
        for field in ("input_pinned_memory", "output_pinned_memory"):
            config.setdefault("optimization", {}).setdefault(field, {"enable": True})
        config["instance_group"] = config["instance_group"] or [{"name": config["name"], "kind": "KIND_AUTO"}]
    for index, group in enumerate(config["instance_group"]):
        group["name"] = group["name"] or f"{config['name']}_{index}"
        if group["kind"] == "KIND_AUTO":
            group["kind"] = "KIND_GPU" if _has_gpu() else "KIND_CPU"
        if group["kind"] == "KIND_GPU":
            group["gpus"] = group.get("gpus") or [0]
        if group.get("count", 0) < 1:
            group["count"] = cpu_instances if group["kind"] == "KIND_CPU" else gpu_instances
    return deserialized(serialized(config))


def _has_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def check(config: Fields, error: Error) -> None:
    """Refuse what no back end here can honour, and what makes no sense. Defaults may be left out of `config`."""
    groups = config.get("instance_group", ())
    tensors = [tensor for role in ROLES for tensor in config.get(role, ())]
    is_on_gpu = any(group.get("kind") == "KIND_GPU" for group in groups)
    refused = {
        "sequence_batching": "sequence_batching" in config,
        "batch_input": config.get("batch_input"),
        "batch_output": config.get("batch_output"),
        "model_operations": config.get("model_operations", {}).get("op_library_filename"),
        "model_repository_agents": config.get("model_repository_agents", {}).get("agents"),
        "cc_model_filenames": is_on_gpu and any(config.get("cc_model_filenames", {})),
        "is_shape_tensor": any(tensor.get("is_shape_tensor") for tensor in tensors),
        "is_non_linear_format_io": any(tensor.get("is_non_linear_format_io") for tensor in tensors),
        "passive": groups and all(group.get("passive") for group in groups),
    }
    for field, is_set in refused.items():
        if is_set:
            raise error(f"{field} is not supported", field)
    if config.get("max_batch_size", 0) < 0:
        raise error("max_batch_size cannot be negative", "max_batch_size")
    for role in ROLES:
        _check_tensors(role, config.get(role, ()), error)


def _check_tensors(role: str, tensors: Sequence[Fields], error: Error) -> None:
    names = set()
    for tensor in tensors:
        if not (name := tensor.get("name")):
            raise error(f"an {role} needs a name", role)
        if name in names:
            raise error(f"the {role} {name!r} is listed twice", role, name, name)
        names.add(name)
        if min(dims := tensor.get("dims", []), default=0) < -1:
            raise error(f"dims must be sizes or -1, not {dims}", role, name)
        if "reshape" in tensor:
            shape = tensor["reshape"].get("shape", [])
            if not dims or min(shape, default=0) < -1 or _runs(dims) != _runs(shape):
                raise error(
                    f"the {role} {name!r} cannot be reshaped from dims {dims} to {shape}", role, name, "reshape"
                )


def _runs(dims: Sequence[int]) -> list[int]:
    """How many elements lie before, between and after the free dimensions. A reshape must keep these."""
    ends = [axis for axis, size in enumerate(dims) if size == -1] + [len(dims)]
    return [math.prod(dims[start + 1 : end]) for start, end in zip([-1, *ends], ends, strict=False)]


def specs(config: Fields, role: str) -> list[Spec]:
    """The tensors as callers see them, with the batch's dimension."""

    def shape(dims: list[int]) -> list[int | None]:
        return [None if size == -1 else size for size in [-1] * (config["max_batch_size"] > 0) + dims]

    return [
        Spec(
            tensor["name"],
            DTYPES.get(tensor["data_type"]),
            shape(tensor["dims"]) if tensor["dims"] else None,
            optional=tensor.get("optional", False),
            reshape=shape(tensor["reshape"]["shape"]) if "reshape" in tensor else None,
        )
        for tensor in config[role]
    ]


def signed(shape: Shape) -> list[int]:
    """As a config writes it."""
    return [-1 if size is None else size for size in shape]


def shapes_agree(one: Shape | None, other: Shape | None) -> bool:
    """Whether some tensor could have both. None stands for any shape, or any size."""
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(
        None in sizes or sizes[0] == sizes[1] for sizes in zip(one, other, strict=True)
    )


def as_handler_has_it(spec: Spec) -> Spec:
    return spec if spec.reshape is None else spec._replace(shape=spec.reshape, reshape=None)
