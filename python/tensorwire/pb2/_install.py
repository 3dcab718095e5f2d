"""Makes other packages' generated modules build their classes on this runtime."""

import sys
from functools import cache
from importlib import import_module
from itertools import accumulate
from typing import Any

from ._dynamic import INSTALLED, MessageMeta, message_class
from ._message import Message
from ._unknown import UnknownFieldSet

_REFUSED = {
    "tensorflow": "its native code needs Google's own message objects",
    "google.protobuf": "Google's runtime needs its own classes",
}

_installed: set[str] = set()


def install(*packages: str) -> None:
    """Make the `_pb2` modules within `packages` use tensorwire's runtime. Call it before importing them.

    Generated code of any other package keeps Google's classes.
    """
    for package in packages:
        _check(package)
    _patch_protobuf()
    _installed.update(packages)


@cache
def _patch_protobuf() -> None:
    """Google's package goes on as before for every class that is not ours."""
    try:
        reflection: Any = import_module("google.protobuf.reflection")
    except ModuleNotFoundError as error:
        raise ImportError("install needs Google's package: pip install protobuf") from error
    reflection.GeneratedProtocolMessageType = _Metaclass(reflection.GeneratedProtocolMessageType)

    unknown_fields: Any = import_module("google.protobuf.unknown_fields")
    unknown_fields.UnknownFieldSet = _UnknownFieldSet(unknown_fields.UnknownFieldSet)

    # The message factory and generic services find a descriptor's class here.
    descriptor: Any = import_module("google.protobuf.descriptor").Descriptor
    if native := getattr(descriptor, "_C_DESCRIPTOR_CLASS", None):
        native._googles_class = native._concrete_class
        # upb's getter can fail without an exception, which only `getattr` with a default takes.
        native._concrete_class = property(lambda self: INSTALLED.get(self) or getattr(self, "_googles_class", None))


def _within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _is_installed(module: str) -> bool:
    return any(_within(module, package) for package in _installed)


def _check(package: str) -> None:
    from importlib.util import find_spec

    if not isinstance(package, str):
        raise TypeError(f"install takes the names of packages, as in install('onnx'), not {package!r}")
    for refused, reason in _REFUSED.items():
        if _within(package, refused) or _within(refused, package):
            raise ValueError(f"{refused} cannot run on tensorwire's messages: {reason}")
    for module in list(sys.modules):
        if module.startswith(package) and _within(module, package) and not _is_installed(module):
            raise RuntimeError(f"{module} is already imported; call install({package!r}) before its first import")
    for name in accumulate(package.split("."), "{}.{}".format):
        if name not in sys.modules:
            if not (spec := name.rpartition(".")[2].isidentifier() and find_spec(name)):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            # Looking further would import this parent. Unless it has no code, that may import the package too.
            if spec.origin:
                break


class _StandIn:
    """Takes the place of one of Google's classes, in calls, in type checks and as a base."""

    _ours: type

    def __init__(self, original: type) -> None:
        self._original = original

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._original | self._ours)

    def __subclasscheck__(self, cls: type) -> bool:
        return issubclass(cls, self._original | self._ours)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self._original,)


class _Metaclass(_StandIn):
    _ours = MessageMeta

    def __call__(self, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        module = _generated_module()
        if not _is_installed(module):
            return self._original(name, bases, namespace)
        descriptor = namespace["DESCRIPTOR"]
        cls = INSTALLED[descriptor] = message_class(descriptor)
        if not hasattr(descriptor, "_concrete_class"):
            # Google's runtime in pure Python has a plain attribute, and notes extensions on the class in it.
            descriptor._concrete_class, cls._fields_by_tag = cls, {}
        # The real module, and not the one that protoc guessed, so that the class pickles by name.
        cls.__module__ = module
        return cls


class _UnknownFieldSet(_StandIn):
    _ours = UnknownFieldSet

    def __call__(self, message: Any) -> Any:
        return UnknownFieldSet(message) if isinstance(message, Message) else self._original(message)


def _generated_module() -> str:
    """The module that asks for a class, by itself or through protobuf's builder."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") == "google.protobuf.internal.builder":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))
