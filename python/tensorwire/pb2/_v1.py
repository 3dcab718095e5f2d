"""What generated `_pb2` modules and their stubs use.

Users store that code, so these names and their arguments are fixed for ever. A change to what is generated that needs
more than a new name here gets a `_v2` beside this.
"""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _schemas

if TYPE_CHECKING:
    from typing_extensions import Buffer as Buffer

    from ._containers import MessageMapContainer as MessageMapContainer
    from ._containers import RepeatedCompositeContainer as RepeatedCompositeContainer
    from ._containers import RepeatedScalarContainer as RepeatedScalarContainer
    from ._containers import ScalarMapContainer as ScalarMapContainer
    from ._enums import EnumTypeWrapper as EnumTypeWrapper
    from ._message import AnyMessage as AnyMessage
    from ._message import Message as Message


def load(namespace: dict[str, Any], imports: Sequence[ModuleType], serialized: bytes) -> None:
    """Fill a module from its `FileDescriptorProto`. `imports` has the modules of the file's imports, in order."""
    schema = _schemas.load(namespace["__name__"], serialized, tuple(map(_schemas.of_module, imports)))
    # What may import Google's package is made only when something asks for it.
    names, late = dict(schema.definitions.top_level), schema.descriptors()
    for module, (_, public) in zip(imports, schema.definitions.file.imports(), strict=True):
        for name in _exports(module) if public else []:
            if name not in names:
                late.setdefault(name, partial(getattr, module, name))

    def make(name: str) -> Any:
        if name not in late:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, late[name]())

    for name in late:
        namespace.pop(name, None)  # It may be left from before a reload.
    namespace.update(names, __all__=[*late, *names], __schema__=schema)
    namespace.update(__getattr__=make, __dir__=lambda: list({*namespace, *late}))


def _exports(module: ModuleType) -> list[str]:
    return vars(module).get("__all__") or [name for name in vars(module) if not name.startswith("_")]
