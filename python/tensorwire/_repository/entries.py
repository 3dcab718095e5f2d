"""A model that is to be served, as the command line or a config file describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._backends.backend import RuntimeOptions
from .._backends.triton.fields import Error, Fields


class TritonFlags(NamedTuple):
    auto_complete: bool = True
    default_batch_size: int = 4
    config_name: str = ""
    """A model's config is configs/NAME.pbtxt, if it has that."""


@dataclass(frozen=True, kw_only=True)
class TritonConfig:
    """A model that has one is loaded under Triton's rules."""

    folder: Path
    fields: Fields = field(default_factory=dict)
    """Those that the file sets."""
    labels: Mapping[str, list[str]] = field(default_factory=dict)
    has_file: bool = False
    error: Error = field(compare=False)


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
    triton_flags: TritonFlags = field(default_factory=TritonFlags)
    triton: TritonConfig | None = None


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
    needs: tuple[str, ...] = ()
    """The models that must be loaded first."""
    has_files: bool = True
    """Without any, as for an ensemble, it needs no version folder either."""
    warning: str = ""
    problem: str = ""
    """Why it cannot be loaded. Versions that are served already stay."""
