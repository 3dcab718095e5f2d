"""What generated `_pb2` modules and their stubs use.

Users store that code, so these names and their arguments are fixed for ever. A change to what is generated that needs
more than a new name here gets a `_v2` beside this.
"""

from collections.abc import Sequence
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
    names: dict[str, Any] = {}
    for module, (_, public) in zip(imports, schema.definitions.file.imports(), strict=True):
        if public:
            exported = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
            names.update({name: getattr(module, name) for name in exported if name != "DESCRIPTOR"})
    names.update(schema.definitions.top_level)

    def get_descriptor(name: str) -> Any:
        if name != "DESCRIPTOR":
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, schema.descriptor())

    namespace.pop("DESCRIPTOR", None)  # It may be left from before a reload.
    namespace.update(names, __getattr__=get_descriptor, __all__=["DESCRIPTOR", *names], __schema__=schema)
