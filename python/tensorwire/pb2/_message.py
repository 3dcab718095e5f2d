"""The base of every message class. What is called often is native, and only declared here."""

from __future__ import annotations

import sys
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

from ._descriptors import Describer, lazy_class_attribute
from ._extensions import ExtensionDict, Linked, number_of
from ._googles_base import Placeholder, derive_when_loaded

if TYPE_CHECKING:
    from typing_extensions import Buffer


class AnyMessage(Protocol):
    """A message of this runtime or of Google's."""

    def SerializePartialToString(self) -> bytes: ...


M = TypeVar("M", bound=AnyMessage)


class Message(Placeholder):
    """A protobuf message, with the methods of `google.protobuf.message.Message`.

    It is a subclass of that too, from the moment that anything imports it.
    """

    __module__ = "tensorwire.pb2"
    __slots__ = ()

    _full_name: ClassVar[str]
    _field_numbers: ClassVar[list[tuple[str, int]]]
    _describer: ClassVar[Describer]
    _extensions: ClassVar[dict[int, Linked]]

    @lazy_class_attribute
    def DESCRIPTOR(cls: Any) -> Any:
        return cls._describer.message(cls._full_name)

    @lazy_class_attribute
    def _field_descriptors(cls: Any) -> Any:
        return cls._describer.fields(cls._full_name, cls._field_numbers)

    if TYPE_CHECKING:

        @classmethod
        def FromString(cls, s: Buffer) -> Self: ...
        def ParseFromString(self, serialized: Buffer) -> int: ...
        def MergeFromString(self, serialized: Buffer) -> int: ...
        def SerializeToString(self, deterministic: bool | None = None) -> bytes: ...
        def SerializePartialToString(self, deterministic: bool | None = None) -> bytes: ...
        def ByteSize(self) -> int: ...
        def CopyFrom(self, other_msg: AnyMessage) -> None: ...
        def MergeFrom(self, other_msg: AnyMessage) -> None: ...
        def Clear(self) -> None: ...
        def SetInParent(self) -> None: ...
        def DiscardUnknownFields(self) -> None: ...
        def HasField(self, field_name: str) -> bool: ...
        def ClearField(self, field_name: str) -> None: ...
        def WhichOneof(self, oneof_group: str) -> str | None: ...
        def ListFields(self) -> list[tuple[Any, Any]]: ...
        def FindInitializationErrors(self) -> list[str]: ...
        def __contains__(self, field_name: str) -> bool: ...
        def _list_unknown(self, make: Callable[[int, int, Any], Any]) -> list[Any]: ...
        def _has_extension(self, number: int) -> bool: ...
        def _clear_extension(self, number: int) -> None: ...

    def IsInitialized(self, errors: list[str] | None = None) -> bool:
        """Return whether every required field is set. The paths of the others are added to `errors`."""
        missing = self.FindInitializationErrors()
        if errors is not None:
            errors.extend(missing)
        return not missing

    @property
    def Extensions(self) -> ExtensionDict:
        """The values of the extensions, by the handles that their modules hold."""
        if not hasattr(self, "_get_extension"):
            raise AttributeError(f"{self._full_name} has no extension ranges")
        return ExtensionDict(self)

    def HasExtension(self, field_descriptor: object) -> bool:
        """Return whether an extension that is not repeated is set."""
        number = number_of(self, field_descriptor)
        return self._has_extension(number)

    def ClearExtension(self, field_descriptor: object) -> None:
        """Unset an extension."""
        number = number_of(self, field_descriptor)
        self._clear_extension(number)

    @classmethod
    def _extension_handle(cls, number: int) -> Any:
        return cls._extensions[number].handle()

    def UnknownFields(self) -> object:
        """Raise NotImplementedError, as upb does."""
        raise NotImplementedError("use tensorwire.pb2.UnknownFieldSet(message)")

    # The state is Google's, so a pickle of an installed package's class opens on either runtime.
    def __getstate__(self) -> dict[str, bytes]:
        return {"serialized": self.SerializePartialToString()}

    def __setstate__(self, state: dict[str, bytes]) -> None:
        self.ParseFromString(state["serialized"])

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...], dict[str, bytes]]:
        cls = type(self)
        constructor, arguments = (cls, ()) if _is_importable(cls) else cls._describer.pickled_constructor(cls)
        return constructor, arguments, self.__getstate__()


derive_when_loaded(Message)


def _is_importable(cls: type) -> bool:
    try:
        return attrgetter(cls.__qualname__)(sys.modules[cls.__module__]) is cls
    except (KeyError, AttributeError):
        return False


def full_name_of(cls: type) -> str | None:
    """Return the protobuf name of a message class of either runtime, or None for any other class."""
    if issubclass(cls, Message):
        return cls._full_name
    name: str | None = getattr(getattr(cls, "DESCRIPTOR", None), "full_name", None)
    return name


def convert(message: AnyMessage, cls: type[M]) -> M:
    """Return a copy of `message` as an instance of `cls`, a class of the same full name in either runtime."""
    name = full_name_of(type(message))
    if name is None or not isinstance(cls, type) or name != full_name_of(cls):
        raise TypeError(f"cannot convert {name or type(message)} to {cls}: both must be messages of one full name")
    converted: M = cls.FromString(message.SerializePartialToString())  # type: ignore[attr-defined]
    return converted
