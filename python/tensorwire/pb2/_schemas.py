"""The `.proto` files behind generated modules: their classes, and the pools that hold their descriptors.

Google's default pool is left alone. It takes each name once, so a file of ours there would break a later import of
TensorFlow or of protoc's module for that file.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from .._native.message import File
from . import _dynamic
from ._classes import Definitions, define
from ._message import Message
from ._stand_ins import StandInPool
from ._well_known import mixins

_WELL_KNOWN = "google/protobuf/"


class Schema:
    """One `.proto` file."""

    def __init__(self, name: str, serialized: bytes, imports: tuple[Schema, ...]) -> None:
        self.name, self.serialized, self.imports = name, serialized, imports
        self._pool: Any = None

    @property
    def definitions(self) -> Definitions:
        raise NotImplementedError

    def visible(self) -> list[Schema]:
        """This file, and those that it passes on with `import public`."""
        raise NotImplementedError

    def pool(self) -> Any:
        """Google's pool that describes this file, or a stand-in without Google's package."""
        if self._pool is None:
            self._pool = _POOLS.holding(self)
        return self._pool


class _Generated(Schema):
    def __init__(self, module: str, serialized: bytes, imports: tuple[Schema, ...]) -> None:
        # Of two files with one name the engine takes the last, and those behind protoc's modules have the same
        # names as the bundled ones.
        visible = [schema for imported in imports for schema in imported.visible()]
        visible.sort(key=lambda schema: (schema.name.startswith(_WELL_KNOWN), isinstance(schema, _Generated)))
        file = File(serialized, [schema.definitions.file for schema in visible])
        super().__init__(file.name, serialized, imports)
        self._describer = _dynamic.PicklingDescriber(self.pool)
        self._definitions = define(file, module, self._describer, mixins)

    @property
    def definitions(self) -> Definitions:
        return self._definitions

    def visible(self) -> list[Schema]:
        imports = zip(self.imports, self.definitions.file.imports(), strict=True)
        return [self, *(schema for imported, (_, public) in imports if public for schema in imported.visible())]

    def descriptors(self) -> dict[str, Callable[[], Any]]:
        """How to make each of the module's attributes that is Google's object: `DESCRIPTOR`, and the extensions."""
        file = self.definitions.file
        makers: dict[str, Callable[[], Any]] = {"DESCRIPTOR": partial(self._describer.file, file.name)}
        for extension in file.extensions():
            scope, _, name = extension.full_name.rpartition(".")
            if scope == file.package:
                makers[name] = partial(self._describer.extension, extension)
        return makers


class _Googles(Schema):
    """The file of a module that protoc generated."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__(descriptor.name, descriptor.serialized_pb, tuple(map(_of_descriptor, descriptor.dependencies)))
        self._descriptor = descriptor

    @property
    def definitions(self) -> Definitions:
        return _dynamic._definitions(self._descriptor)

    def visible(self) -> list[Schema]:
        public = map(_of_descriptor, self._descriptor.public_dependencies)
        return [self, *(schema for imported in public for schema in imported.visible())]


class _Pool:
    def __init__(self) -> None:
        from google.protobuf.descriptor_pool import DescriptorPool

        self.googles: Any = DescriptorPool()
        self.files: dict[str, Schema] = {}
        _dynamic.BUNDLED_POOLS[self.googles] = lambda name: self.files[name].definitions

    def add(self, schema: Schema) -> None:
        """Add a file after its imports. Of two files with one name, the first stays."""
        if schema.name not in self.files:
            for imported in schema.imports:
                self.add(imported)
            self.googles.AddSerializedFile(schema.serialized)
            self.files[schema.name] = schema


class _Pools:
    """Files share one pool, where an `Any` finds them. One that clashes with an earlier file has a pool of its own."""

    def __init__(self) -> None:
        self._shared: _Pool | None = None
        self._waiting: list[Schema] = []
        self._is_shared: dict[Schema, bool] = {}

    def announce(self, schema: Schema) -> None:
        if self._shared:
            self._share(schema, self._shared)
        else:
            self._waiting.append(schema)

    def holding(self, schema: Schema) -> Any:
        try:
            import_module("google.protobuf.descriptor_pool")
        except ImportError:
            stand_in = StandInPool(schema.serialized, schema.definitions.classes)
            with _dynamic.LOCK:
                schema._pool = schema._pool or stand_in
                return schema._pool
        import_tfserving_if_used()
        with _dynamic.LOCK:
            if schema._pool:
                return schema._pool
            if not self._shared:
                self._shared = _Pool()
                for waiting in self._waiting:
                    self._share(waiting, self._shared)
            pool = self._shared if self._share(schema, self._shared) else _Pool()
            pool.add(schema)
            schema._pool = pool.googles
            return pool.googles

    def _share(self, schema: Schema, pool: _Pool) -> bool:
        if schema not in self._is_shared:
            fits = pool.files.get(schema.name, schema).serialized == schema.serialized
            fits = fits and all(self._share(imported, pool) for imported in schema.imports)
            try:
                if fits:
                    pool.add(schema)
            except TypeError:  # Another file has one of its full names.
                fits = False
            self._is_shared[schema] = fits
        return self._is_shared[schema]


def import_tfserving_if_used() -> None:
    """An `Any` of TensorFlow Serving may hold any of its types, whether or not their modules were imported."""
    if "tensorwire.tfserving" in sys.modules:
        _import_tfserving()


@cache
def _import_tfserving() -> None:
    from pkgutil import iter_modules

    for module in iter_modules(sys.modules["tensorwire.tfserving"].__path__, "tensorwire.tfserving."):
        if module.name.endswith("_pb2"):
            import_module(module.name)


_POOLS = _Pools()
_loaded: dict[tuple[str, bytes, tuple[Schema, ...]], _Generated] = {}
_classes: dict[str, list[type[Message]]] = {}


def load(module: str, serialized: bytes, imports: tuple[Schema, ...]) -> _Generated:
    """A module that is loaded again gets the classes that it had."""
    key = (module, serialized, imports)
    with _dynamic.LOCK:
        if key not in _loaded:
            _loaded[key] = _Generated(*key)
            _POOLS.announce(_loaded[key])
            for name, cls in _loaded[key].definitions.classes.items():
                _classes.setdefault(name, []).insert(0, cls)
        return _loaded[key]


def classes_named(full_name: str) -> list[type[Message]]:
    """The classes of this full name in our generated modules, the last to be imported first."""
    return _classes.get(full_name, [])


def loaded() -> list[Schema]:
    """The files of all our generated modules that have been imported, in that order."""
    with _dynamic.LOCK:
        return list(_loaded.values())


def of_module(module: ModuleType) -> Schema:
    """The file of a generated module, ours or protoc's."""
    return vars(module).get("__schema__") or _of_descriptor(module.DESCRIPTOR)


@cache
def _of_descriptor(descriptor: Any) -> Schema:
    if descriptor.name.startswith(_WELL_KNOWN):
        stem = descriptor.name.rpartition("/")[2].removesuffix(".proto")
        if module := getattr(import_module("tensorwire.protobuf"), f"{stem}_pb2", None):
            return of_module(module)
    return _Googles(descriptor)
