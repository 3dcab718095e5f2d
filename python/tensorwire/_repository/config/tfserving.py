"""TensorFlow Serving's four config files."""

import logging
import os
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..._rpc.tls import Tls
from ..entries import Entry
from .text_file import ConfigFile

logger = logging.getLogger("tensorwire")

_PLATFORMS = ("tensorflow", "onnx", "onnxruntime")


class ModelList:
    """Lists the models of a --model_config_file, which is read again every `interval` seconds unless that is 0."""

    def __init__(self, path: Path, template: Entry, interval: float) -> None:
        self._path, self._interval = path, interval
        self._template = replace(template, settings=replace(template.settings, pad_is_shared=True))
        self._entries, self._read_at = self._read(), time.monotonic()

    def __call__(self) -> list[Entry]:
        if self._interval and time.monotonic() - self._read_at >= self._interval:
            self._entries, self._read_at = self._read(), time.monotonic()
        return self._entries

    def _read(self) -> list[Entry]:
        file = ConfigFile(self._path, "tfserving.ModelServerConfig")
        # An empty file is an error, so that one caught in the middle of a rewrite unloads nothing.
        if "model_config_list" not in file.fields:
            raise file.error("there is no model_config_list")
        entries: dict[str, Entry] = {}
        for index, config in enumerate(file.fields["model_config_list"].get("config", ())):
            entry = self._entry(file, config, index)
            if entries.setdefault(entry.name, entry) is not entry:
                raise file.error(f"the model {entry.name!r} is listed twice", *["name"] * (index + 1))
        return list(entries.values())

    def _entry(self, file: ConfigFile, config: dict[str, Any], index: int) -> Entry:
        name, base_path = config.get("name"), config.get("base_path")
        if not name or not base_path:
            raise file.error("a model needs a name and a base_path", *["config"] * (index + 1))
        if re.match(r"\w+://", base_path):
            raise file.error(f"base_path {base_path!r} is not supported: copy or mount it as a local folder", base_path)
        if (platform := config.get("model_platform", "tensorflow")) not in _PLATFORMS:
            raise file.error(f"model_platform {platform!r} is not supported; use {_PLATFORMS[0]!r}", platform)
        labels = config.get("version_labels", {})
        if "" in labels:
            raise file.error("a version label needs a key", name, "version_labels")
        policy = config.get("model_version_policy")
        return replace(
            self._template,
            name=name,
            source=file.path.parent / os.path.expanduser(base_path),
            policy=self._template.policy if policy is None else file.version_policy(policy, name),
            labels=labels,
        )


class Batching(NamedTuple):
    max_batch_size: int | None
    max_batch_delay: float
    workers: int | None
    allowed_batch_sizes: tuple[int, ...]


def read_batching(path: Path, *, has_pad: bool) -> Batching:
    file = ConfigFile(path, "tfserving.BatchingParameters")

    def number(name: str, least: int) -> int | None:
        value: int | None = file.fields[name].get("value", 0) if name in file.fields else None
        if value is not None and value < least:
            raise file.error(f"{name} must be at least {least}, not {value}", name)
        return value

    size = number("max_batch_size", 1)
    if file.fields.get("enable_large_batch_splitting", {}).get("value"):
        size = number("max_execution_batch_size", 1) or size
    if allowed := tuple(file.fields.get("allowed_batch_sizes", ())):
        if allowed[0] < 1 or list(allowed) != sorted(set(allowed)) or size not in (None, allowed[-1]):
            reason = f"allowed_batch_sizes must ascend from 1 or more to the largest batch, {size or allowed[-1]}"
            raise file.error(reason, "allowed_batch_sizes")
        size = allowed[-1]
    if "max_enqueued_batches" in file.fields:
        logger.warning("%a: max_enqueued_batches has no effect here, and changes no result", str(path))
    if "pad_variable_length_inputs" in file.fields and not has_pad:
        logger.warning(
            "%a: pad_variable_length_inputs needs --pad NAME=VALUE; until then, calls of unequal length run apart",
            str(path),
        )
    return Batching(size, (number("batch_timeout_micros", 0) or 0) / 1e6, number("num_batch_threads", 1), allowed)


def read_metrics_path(path: Path) -> str | None:
    file = ConfigFile(path, "tfserving.MonitoringConfig")
    prometheus = file.fields.get("prometheus_config", {})
    route: str | None = prometheus.get("path") if prometheus.get("enable") else None
    if route and not re.fullmatch(r"/[!-~]*", route):
        raise file.error(f"path must begin with a slash and be ASCII without spaces, unlike {route!r}", "path")
    return route


def read_tls(path: Path) -> Tls:
    file = ConfigFile(path, "tfserving.SSLConfig")
    needed = ["server_cert", "server_key", *["custom_ca"] * file.fields.get("client_verify", False)]
    for name in needed:
        if "-----BEGIN" not in file.fields.get(name, ""):
            raise file.error(f"{name} must hold the text of a PEM file", name)
    cert, key, *ca = (file.fields[name].encode() for name in needed)
    return Tls(cert=cert, key=key, ca=ca[0] if ca else None)
