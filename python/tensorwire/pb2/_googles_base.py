"""Makes a class a subclass of Google's `Message` as soon as that is loaded, without loading it."""

import sys
from typing import Any

_MODULE = "google.protobuf.message"


class Placeholder:
    """The base until then. Python lets a base be exchanged, unless it is `object`."""

    __slots__ = ()


def derive_when_loaded(cls: type[Placeholder]) -> None:
    sys.meta_path.insert(0, watcher := _Watcher(cls))
    if sys.modules.get(_MODULE):
        # This waits for a thread that is in the middle of that import.
        from google.protobuf.message import Message

        watcher.derive(Message)


class _Watcher:
    """A finder that lets the others find that one module, and leaves once it has run."""

    def __init__(self, cls: type) -> None:
        self._cls = cls

    def derive(self, base: type) -> None:
        self._cls.__bases__ = (base,)
        # A new list, because an import may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _MODULE or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                spec.loader = _Loader(spec.loader, self)
                return spec
        return None


class _Loader:
    def __init__(self, original: Any, watcher: _Watcher) -> None:
        self._original, self._watcher = original, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._original
        self._original.exec_module(module)
        self._watcher.derive(module.Message)
