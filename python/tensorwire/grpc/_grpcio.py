"""Standing in for grpcio, and passing for it in a program that has loaded it. Nothing here imports it."""

import functools
import sys
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type[Any])


def loaded(name: str, module: str = "grpc") -> Any:
    """What grpcio has under `name`, or None if it is not loaded."""
    found = sys.modules.get(module)
    # A program may have put us in its place.
    return getattr(found, name, None) if getattr(found, "__name__", None) == module else None


def also_grpcios(ours: _Class, *names: str, module: str = "grpc") -> _Class:
    """`ours`, or a subclass that also derives from these classes of grpcio's. It may be loaded at any time."""
    if module not in sys.modules:
        return ours
    classes: list[Any] = [ours, *[loaded(name, module) for name in names]]
    joined: _Class = _joined(*classes)
    return joined


@functools.cache
def _joined(ours: Any, *theirs: Any) -> Any:
    bases = [base for base in theirs if base is not None and base not in ours.__mro__]
    return type(ours.__name__, (ours, *bases), {"__module__": ours.__module__}) if bases else ours


def interface(cls: _Class) -> _Class:
    """grpcio's class of this name is abstract, and tests derive fakes from it. So it can be made without arguments."""
    initialize = cls.__init__

    @functools.wraps(initialize)
    def __init__(self: object, *arguments: object, **options: object) -> None:
        if arguments or options:
            initialize(self, *arguments, **options)

    cls.__init__ = __init__
    return cls


def not_offered(module: str, name: str) -> AttributeError:
    return AttributeError(f"{module} does not offer {name!r}; it has the commonly used part of grpcio")


def claim_classes(namespace: dict[str, Any]) -> None:
    """Give a package's classes its name, so that pickles and tracebacks name no private module."""
    for value in namespace.values():
        if isinstance(value, type) and value.__module__.startswith("tensorwire.") and "._" in value.__module__:
            value.__module__ = namespace["__name__"]
