"""Fills the `_pb2` modules of the bundled formats."""

from functools import cache
from importlib import import_module
from typing import Any

from .. import _native
from .._native.message import File
from . import _dynamic
from ._any import AnyMethods
from ._classes import Definitions, define
from ._descriptors import Describer


def module_name(format: str, path: str) -> str:
    """A format's modules are side by side, however its files are nested."""
    stem = path.rpartition("/")[2].removesuffix(".proto").replace("-", "_")
    return f"tensorwire.{format}.{stem}_pb2"


class Format:
    def __init__(self, name: str) -> None:
        self.name = name
        self.files = {file.name: file for file in File.read_set(_native.descriptors(name))}
        self.describer = Describer(self.pool)
        self._defined: dict[str, Definitions] = {}
        self._pool: Any = None

    def definitions(self, path: str) -> Definitions:
        if path not in self._defined:
            file = self.files[path]
            imported = [(self.definitions(name), public) for name, public in file.imports()]
            self._defined[path] = define(file, module_name(self.name, path), self.describer, _mixins)
            for definitions, public in imported:
                if public:
                    self._defined[path].top_level.update(definitions.top_level)
        return self._defined[path]

    def pool(self) -> Any:
        """A pool of the format's own, where no name can clash with those of TensorFlow or onnx."""
        if self._pool is None:
            with _dynamic.LOCK:
                self._pool = self._new_pool() if self._pool is None else self._pool
        return self._pool

    def _new_pool(self) -> Any:
        try:
            from google.protobuf.descriptor_pb2 import FileDescriptorSet
            from google.protobuf.descriptor_pool import DescriptorPool
        except ImportError:
            return False
        pool = DescriptorPool()
        for file in FileDescriptorSet.FromString(_native.descriptors(self.name)).file:
            pool.AddSerializedFile(file.SerializeToString())
        _dynamic.BUNDLED_POOLS[pool] = self.definitions
        return pool


_format = cache(Format)


def fill_module(namespace: dict[str, Any], format_name: str, path: str) -> None:
    with _dynamic.LOCK:
        format = _format(format_name)
        file, _, top_level = format.definitions(path)
    namespace.update(top_level)
    # A class pickles by the name of its module, which must then be in sys.modules.
    for name, _ in file.imports():
        if (module := module_name(format_name, name)) != namespace["__name__"]:
            import_module(module)

    def get_descriptor(name: str) -> Any:
        if name != "DESCRIPTOR":
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, format.describer.file(path, file.package))

    namespace["__getattr__"] = get_descriptor
    namespace["__all__"] = ["DESCRIPTOR", *top_level]


def _mixins(full_name: str) -> list[type]:
    return [AnyMethods] if full_name == "google.protobuf.Any" else []
