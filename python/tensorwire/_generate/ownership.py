"""Tells the user's own files from those of other packages, whose modules a generated copy would shadow."""

import sys
from collections.abc import Iterable
from pathlib import Path

# Published packages have modules beneath these. They count even where those are not installed, since
# generated code often runs on another machine.
_PUBLISHED = {"buf", "google", "grpc", "onnx", "opentelemetry", "tensorflow", "tensorflow_serving"}


def of_other_packages(modules: Iterable[str], named: Iterable[str]) -> set[str]:
    """Return those of `modules` that are published or installed, and in no package of a module in `named`."""
    own = set(map(_package, named))
    others = (module for module in modules if _package(module) not in own)
    return {module for module in others if module.partition(".")[0] in _PUBLISHED or _is_installed(module)}


def _package(module: str) -> tuple[str, ...]:
    """Many distributions share the namespace `google`, so there the whole folder counts."""
    parts = tuple(module.split("."))
    return parts[:-1] if parts[0] == "google" else parts[:1]


def _is_installed(module: str) -> bool:
    folders = (Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages"))
    return any((folder / f"{module.replace('.', '/')}.py").is_file() for folder in folders)
