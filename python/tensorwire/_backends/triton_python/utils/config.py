"""Reads a model's config, and completes it for `auto_complete_config`."""

import json
from typing import Any

Json = dict[str, Any]

_REQUIRED = ("name", "data_type", "dims")
_UNSET: tuple[object, ...] = ("TYPE_INVALID", [])


def get_input_config_by_name(model_config: Json, name: str) -> Json | None:
    return _find(model_config, "input", name)


def get_output_config_by_name(model_config: Json, name: str) -> Json | None:
    return _find(model_config, "output", name)


def using_decoupled_model_transaction_policy(model_config: Json) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def _find(config: Json, role: str, name: str) -> Json | None:
    return next((tensor for tensor in config.get(role, ()) if tensor["name"] == name), None)


class ModelConfig:
    """Each method raises ValueError for what contradicts config.pbtxt."""

    def __init__(self, model_config: str) -> None:
        self._model_config: Json = json.loads(model_config)  # Some models use this private name of Triton's.

    def as_dict(self) -> Json:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if (stated := self._model_config["max_batch_size"]) > max_batch_size:
            raise ValueError(f"the config has max_batch_size {stated}, but the model takes only {max_batch_size}")
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        self._model_config.setdefault("dynamic_batching", {})

    def add_input(self, input: Json) -> None:
        self._add("input", input, {*_REQUIRED, "optional"})

    def add_output(self, output: Json) -> None:
        self._add("output", output, {*_REQUIRED})

    def set_model_transaction_policy(self, transaction_policy_dict: Json) -> None:
        stated = self._model_config.setdefault("model_transaction_policy", {})
        _merge("model_transaction_policy", stated, transaction_policy_dict, {"decoupled"})

    def _add(self, role: str, tensor: Json, allowed: set[str]) -> None:
        if missing := [key for key in _REQUIRED if key not in tensor]:
            raise ValueError(f"the {role} {tensor} lacks {missing[0]!r}")
        stated = _find(self._model_config, role, tensor["name"]) or {}
        is_new = not stated
        _merge(f"the {role} {tensor['name']!r}", stated, tensor | {"dims": list(map(int, tensor["dims"]))}, allowed)
        if is_new:
            self._model_config[role].append(stated)


def _merge(subject: str, stated: Json, given: Json, allowed: set[str]) -> None:
    for key, value in given.items():
        if key not in allowed:
            raise ValueError(f"{subject} may have only {', '.join(sorted(allowed))}, and not {key!r}")
        if stated.get(key, value) not in (value, *_UNSET):
            raise ValueError(f"{subject} has {key} {stated[key]} in the config, but {value} in the model")
    stated.update(given)
