"""The `Extensions` of a message."""

from collections.abc import Iterator
from typing import Any

from .._native.message import Extension
from ._descriptors import Describer


class Linked:
    """An extension, with what describes its file. As a class attribute it gives the extension's handle."""

    def __init__(self, extension: Extension, describer: Describer) -> None:
        self.extension, self._describer = extension, describer

    def handle(self) -> Any:
        """This may import Google's package."""
        return self._describer.extension(self.extension)

    def __get__(self, instance: object, cls: type) -> Any:
        return self.handle()


def number_of(message: Any, handle: Any) -> int:
    """Return the number of an extension of `message`, or raise KeyError."""
    if getattr(handle, "is_extension", None) is not True:
        raise KeyError(f"{getattr(handle, 'full_name', repr(handle))} is not an extension")
    number: int = handle.number
    if number not in message._extensions and handle.containing_type.full_name == message._full_name:
        message._describer.link_extensions(type(message))
    linked = message._extensions.get(number)
    if linked is None or linked.extension.full_name != handle.full_name:
        raise KeyError(f"{handle.full_name} does not extend {message._full_name}")
    return number


class ExtensionDict:
    """The values of a message's extensions, by their handles. Iteration gives the handles of those that are set."""

    __slots__ = ("_message",)

    def __init__(self, message: Any) -> None:
        self._message = message

    def __getitem__(self, handle: Any) -> Any:
        return self._message._get_extension(number_of(self._message, handle))

    def __setitem__(self, handle: Any, value: Any) -> None:
        self._message._set_extension(number_of(self._message, handle), value)

    def __delitem__(self, handle: Any) -> None:
        self._message.ClearExtension(handle)

    def __contains__(self, handle: Any) -> bool:
        return number_of(self._message, handle) in self._message._present_extensions()

    def __iter__(self) -> Iterator[Any]:
        return map(self._message._extension_handle, self._message._present_extensions())

    def __len__(self) -> int:
        return len(self._message._present_extensions())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExtensionDict) and other._message is self._message

    # Google's JSON and text parsers call these two.
    def _FindExtensionByName(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"the name of an extension is a str, not {type(name)}")
        for number, linked in list(self._message._extensions.items()):
            if linked.extension.full_name == name:
                return self._message._extension_handle(number)
        try:
            return self._message.DESCRIPTOR.file.pool.FindExtensionByName(name)
        except KeyError:
            return None

    def _FindExtensionByNumber(self, number: int) -> Any:
        if not isinstance(number, int):
            raise TypeError(f"the number of an extension is an int, not {type(number)}")
        if number not in self._message._extensions:
            self._message._describer.link_extensions(type(self._message))
        return self._message._extension_handle(number) if number in self._message._extensions else None
