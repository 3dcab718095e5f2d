"""One version of a model with its Triton config, as a back end is given it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from ..._server.declarations import Signature, Spec
from ..._server.handlers import Handler
from ..._server.model import Model
from ..._server.server import Server
from ..backend import RuntimeOptions
from . import fields
from .fields import Fields

CONFIG_FILE = "config.pbtxt"


class Builder(Protocol):
    """What the repository does for a back end, with the command's flags."""

    @property
    def server(self) -> Server: ...

    @property
    def processes(self) -> int | None: ...

    def start(self, load: Callable[[], Handler]) -> Handler:
        """Call `load`, here or in the worker processes."""

    def model(self, handler: Handler, **options: Any) -> Model: ...

    def find(self, name: str, version: int) -> Model | None:
        """A model that is served. The version -1 is the highest."""


@dataclass(frozen=True, kw_only=True)
class TritonSource:
    """It can be pickled for a worker process, where it has no server."""

    name: str
    version: int
    folder: Path
    """The model's folder, which holds the config."""
    version_folder: Path
    path: Path
    """The model's file in this version."""
    has_filename: bool
    """Whether the config itself names that."""
    written: Fields
    """The fields that the file sets, with the name and the back end filled in."""
    error: fields.Error
    options: RuntimeOptions
    labels: Mapping[str, list[str]]
    auto_complete: bool
    default_batch_size: int
    """The `max_batch_size` that auto-complete gives a model that takes rows."""
    default_instances: tuple[int, int]
    """On the CPU, and elsewhere."""
    builder: Builder = field(repr=False)

    @cached_property
    def config(self) -> Fields:
        """As Triton's JSON has it, with every default."""
        return fields.normalized(self.written, *self.default_instances)

    @property
    def instances(self) -> int:
        return sum(group["count"] for group in self.config["instance_group"] if not group["passive"])

    @property
    def parameters(self) -> dict[str, str]:
        return {key: value["string_value"] for key, value in self.config["parameters"].items()}

    @property
    def server(self) -> Server:
        return self.builder.server

    def specs(self, role: str) -> list[Spec]:
        """The inputs or the outputs as the handler has them: with the batch's dimension, and reshaped."""
        return [fields.as_handler_has_it(spec) for spec in fields.specs(self.config, role)]

    def completed(self, config: Fields) -> "TritonSource":
        """The same model with the config that auto-complete has made."""
        source = replace(self, written=config)
        fields.check(source.config, self.error)
        return source

    def model(self, handler: Handler, **overrides: Any) -> Model:
        """`handler`, declared and run as the config says. `overrides` are fields of `Model`."""
        config = self.config
        rows = config["max_batch_size"]
        batching = config.get("dynamic_batching") if rows else None
        inputs, outputs = (fields.specs(config, role) for role in fields.ROLES)
        options = {
            "platform": config["platform"] or config["backend"],
            "signatures": [Signature(inputs=inputs, outputs=outputs, enforces_outputs=False)],
            "workers": self.instances or None,
            "max_batch_size": rows if batching else None,
            "max_batch_delay": batching["max_queue_delay_microseconds"] / 1e6 if batching else 0.0,
            "declared_batch_size": rows,
            "class_labels": self.labels,
            "serialized_config": fields.serialized(config),
        }
        return self.builder.model(handler, **options | overrides)
