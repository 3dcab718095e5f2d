"""What a function was loaded from, so that a new worker process gives the answers that the first ones give.

The user's modules are kept, and imported again from what was kept. Other files cannot be swapped under the
code that opens them, so they are only compared.
"""

import contextlib
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

# What is in these is the system's, or the installation's, and not the model's.
_NOT_THE_MODELS = ("/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/var/run/", sysconfig.get_path("stdlib") + os.sep)
_INSTALLED = {"site-packages", "dist-packages", "__pycache__"}

Modules = dict[str, tuple[str, bytes]]
"""The path and the source of each."""


@dataclass
class Provenance:
    modules: Modules = field(default_factory=dict)
    digests: dict[str, bytes] = field(default_factory=dict)
    """Of the other files that Python code read."""

    def differences(self, other: "Provenance") -> list[str]:
        """The files that both read, and found different."""
        ours, theirs = (dict(side.modules.copy().values()) | side.digests for side in (self, other))
        return sorted(path for path in ours.keys() & theirs.keys() if ours[path] != theirs[path])


@contextlib.contextmanager
def recording(modules: Modules) -> Iterator[Provenance]:
    """Only for a worker process: the audit hook stays in place, and later imports still use and add to `modules`."""
    provenance = Provenance(modules)
    read: set[str] = set()
    written: set[str] = set()
    is_recording = True

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if is_recording and event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            (written if flags & (os.O_WRONLY | os.O_RDWR) else read).add(os.path.abspath(os.fsdecode(path)))

    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(provenance.modules))
    sys.addaudithook(note)
    yield provenance
    is_recording = False
    for path in read - written - {path for path, _ in provenance.modules.values()}:
        if _is_the_users(path) and os.path.isfile(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                provenance.digests[path] = hashlib.file_digest(file, "sha256").digest()


def _is_the_users(path: str) -> bool:
    return not path.startswith(_NOT_THE_MODELS) and _INSTALLED.isdisjoint(path.split(os.sep))


class _Finder:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            spec = PathFinder.find_spec(name, path)
            if not (spec and isinstance(spec.loader, SourceFileLoader) and _is_the_users(spec.loader.path)):
                return None
            self._modules[name] = spec.loader.path, spec.loader.get_data(spec.loader.path)
        file, source = self._modules[name]
        return spec_from_file_location(name, file, loader=_Loader(name, file, source))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)
