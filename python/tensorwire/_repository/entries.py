"""A model that is to be served, as the command line or a config file describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._backends.backend import RuntimeOptions
from .._server.declarations import Spec

TRITON_CONFIG = "config.pbtxt"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a version is run. One whose settings change is loaded again."""

    runtime: RuntimeOptions = field(default_factory=RuntimeOptions)
    workers: int | None = None
    processes: int | None = None
    max_batch_size: int | None = None
    max_batch_delay: float = 0.0
    pad: Mapping[str, str] = field(default_factory=dict)
    """The values are text, since only the model knows their types."""
    pad_is_shared: bool = False
    """Whether `pad` is meant for other models too, and may name inputs that this one lacks."""
    batch_by: tuple[str, ...] | None = None
    filename: str = ""
    """The model's file within a version's folder."""
    signature: str = ""
    """The signature to serve as the default."""
    inputs: tuple[Spec, ...] = ()
    outputs: tuple[Spec, ...] = ()
    """With `inputs`: the tensors that a config lists, which are checked against the model's."""
    declared_batch_size: int = 0
    class_labels: Mapping[str, list[str]] = field(default_factory=dict)
    places: Mapping[tuple[str, str], str] = field(default_factory=dict, compare=False)
    """The config's file and line for each tensor, by "input" or "output" and its name."""


class VersionPolicy(NamedTuple):
    latest: int | None = 1
    """How many are served, from the highest down. None is all."""
    specific: frozenset[int] | None = None


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    source: Path | str
    """A model's file or folder, a folder of versions, or `module:function`."""
    settings: Settings = field(default_factory=Settings)
    version: int = 1
    """For a source that has no numbered folders."""
    policy: VersionPolicy = field(default_factory=VersionPolicy)
    labels: Mapping[str, int] = field(default_factory=dict)
    warning: str = ""
    problem: str = ""
    """Why it cannot be loaded. Versions that are served already stay."""
