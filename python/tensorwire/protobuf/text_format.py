"""Messages to and from text, with the interface and the output of `google.protobuf.text_format`.

The functions take messages of either runtime. An `Any` may hold any type that has been imported, unless
`descriptor_pool` names one of Google's pools to look in.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from .._native import message as _native
from ..pb2._dynamic import message_class
from ..pb2._extensions import number_of
from ..pb2._formats import as_ours, finder, parse_into
from ..pb2._hooks import exception
from ..pb2._message import AnyMessage, Message, convert
from ..pb2._stand_ins import Named

__all__ = [
    "Error",
    "Merge",
    "MergeLines",
    "MessageToBytes",
    "MessageToString",
    "Parse",
    "ParseError",
    "ParseLines",
    "PrintField",
    "PrintFieldValue",
    "PrintMessage",
]

_M = TypeVar("_M", bound=AnyMessage)
_Formatter = Callable[[Any, int, bool], str | None]

_FLAGS = (
    "as_utf8",
    "as_one_line",
    "use_short_repeated_primitives",
    "pointy_brackets",
    "use_index_order",
    "use_field_number",
    "print_unknown_fields",
    "force_colon",
)


class _Writable(Protocol):
    def write(self, text: str, /) -> object: ...


class Error(Exception):
    """The base of this module's exceptions."""


class ParseError(Error):
    """The text is malformed, or does not fit the message."""

    def __init__(self, message: str | None = None, line: int | None = None, column: int | None = None) -> None:
        if message is not None and line is not None:
            message = f"{line} : {message}" if column is None else f"{line}:{column} : {message}"
        super().__init__(*[] if message is None else [message])
        self._line, self._column = line, column

    def GetLine(self) -> int | None:
        """Return the line, counted from 1."""
        return self._line

    def GetColumn(self) -> int | None:
        """Return the column, counted in characters from 1."""
        return self._column


def MessageToString(
    message: AnyMessage,
    as_utf8: bool = True,
    as_one_line: bool = False,
    use_short_repeated_primitives: bool = False,
    pointy_brackets: bool = False,
    use_index_order: bool = False,
    use_field_number: bool = False,
    descriptor_pool: Any = None,
    indent: int = 0,
    message_formatter: _Formatter | None = None,
    print_unknown_fields: bool = False,
    force_colon: bool = False,
) -> str:
    """Return the message as text.

    `message_formatter(message, indent, as_one_line)` gets a copy of each message, and may return text for its fields.
    """
    text = _print(message, locals())
    return text.rstrip() if as_one_line else text


def MessageToBytes(message: AnyMessage, **kwargs: Any) -> bytes:
    """Return `MessageToString` in UTF-8."""
    return MessageToString(message, **kwargs).encode()


def PrintMessage(
    message: AnyMessage,
    out: _Writable,
    indent: int = 0,
    as_utf8: bool = True,
    as_one_line: bool = False,
    use_short_repeated_primitives: bool = False,
    pointy_brackets: bool = False,
    use_index_order: bool = False,
    use_field_number: bool = False,
    descriptor_pool: Any = None,
    message_formatter: _Formatter | None = None,
    print_unknown_fields: bool = False,
    force_colon: bool = False,
) -> None:
    """Write the message as text to `out`."""
    out.write(_print(message, locals()))


def PrintField(
    field: Any,
    value: Any,
    out: _Writable,
    indent: int = 0,
    as_utf8: bool = True,
    as_one_line: bool = False,
    use_short_repeated_primitives: bool = False,
    pointy_brackets: bool = False,
    use_index_order: bool = False,
    message_formatter: _Formatter | None = None,
    print_unknown_fields: bool = False,
    force_colon: bool = False,
) -> None:
    """Write the name of a field, given by its descriptor, and one value."""
    out.write(_print_field(field, value, True, locals()))


def PrintFieldValue(
    field: Any,
    value: Any,
    out: _Writable,
    indent: int = 0,
    as_utf8: bool = True,
    as_one_line: bool = False,
    use_short_repeated_primitives: bool = False,
    pointy_brackets: bool = False,
    use_index_order: bool = False,
    message_formatter: _Formatter | None = None,
    print_unknown_fields: bool = False,
    force_colon: bool = False,
) -> None:
    """Like `PrintField`, without the name."""
    out.write(_print_field(field, value, False, locals()))


def Parse(
    text: str | bytes,
    message: _M,
    allow_unknown_extension: bool = False,
    allow_field_number: bool = False,
    descriptor_pool: Any = None,
    allow_unknown_field: bool = False,
    max_recursion_depth: int | None = None,
) -> _M:
    """Add the fields in `text` to `message`, and return that. After a `ParseError` it is unchanged.

    It is an error to set a singular field or a oneof that is already set.
    """
    flags = False, allow_unknown_extension, allow_field_number, allow_unknown_field
    return _parse([text], message, flags, descriptor_pool, max_recursion_depth)


def Merge(
    text: str | bytes,
    message: _M,
    allow_unknown_extension: bool = False,
    allow_field_number: bool = False,
    descriptor_pool: Any = None,
    allow_unknown_field: bool = False,
    max_recursion_depth: int | None = None,
) -> _M:
    """Like `Parse`, but a later value replaces an earlier one."""
    flags = True, allow_unknown_extension, allow_field_number, allow_unknown_field
    return _parse([text], message, flags, descriptor_pool, max_recursion_depth)


def ParseLines(
    lines: Iterable[str | bytes],
    message: _M,
    allow_unknown_extension: bool = False,
    allow_field_number: bool = False,
    descriptor_pool: Any = None,
    allow_unknown_field: bool = False,
    max_recursion_depth: int | None = None,
) -> _M:
    """Like `Parse`, for an open file or other lines."""
    flags = False, allow_unknown_extension, allow_field_number, allow_unknown_field
    return _parse(lines, message, flags, descriptor_pool, max_recursion_depth)


def MergeLines(
    lines: Iterable[str | bytes],
    message: _M,
    allow_unknown_extension: bool = False,
    allow_field_number: bool = False,
    descriptor_pool: Any = None,
    allow_unknown_field: bool = False,
    max_recursion_depth: int | None = None,
) -> _M:
    """Like `Merge`, for an open file or other lines."""
    flags = True, allow_unknown_extension, allow_field_number, allow_unknown_field
    return _parse(lines, message, flags, descriptor_pool, max_recursion_depth)


def _print(message: AnyMessage, arguments: dict[str, Any], only: tuple[int, Any, bool] | None = None) -> str:
    """`arguments` are those of the public function, by name."""
    flags = [bool(arguments.get(name)) for name in _FLAGS]
    find, indent = finder(arguments.get("descriptor_pool")), max(arguments["indent"], 0)

    def call_formatter(part: Message, indent: int) -> Any:
        given = part if isinstance(message, Message) else _as_googles(part)
        return arguments["message_formatter"](given, indent, arguments["as_one_line"])

    formatter = call_formatter if arguments["message_formatter"] else None
    try:
        return _native.print_text(as_ours(message), find, flags, indent, formatter, only)
    except _native.FormatError as error:
        cause, text, *_ = error.args
    raise exception("DecodeError", text) if cause == "wire" else Error(text)


def _as_googles(message: Message) -> Any:
    from google.protobuf.message_factory import GetMessageClass

    return convert(message, GetMessageClass(message.DESCRIPTOR))


def _print_field(field: Any, value: Any, with_name: bool, arguments: dict[str, Any]) -> str:
    holder = field.containing_type
    message = (holder._concrete_class if isinstance(holder, Named) else message_class(holder))()
    number = number_of(message, field) if field.is_extension else field.number
    return _print(message, arguments, (number, value, with_name))


def _parse(lines: Iterable[str | bytes], message: _M, flags: tuple[bool, ...], pool: Any, depth: int | None) -> _M:
    find, flags, limit = finder(pool), tuple(map(bool, flags)), sys.maxsize if depth is None else max(depth, 0)
    try:
        text = "\n".join((line if isinstance(line, str) else line.decode()).removesuffix("\n") for line in lines)
        return parse_into(message, lambda ours: _native.parse_text(ours, find, text, flags, limit))
    except UnicodeError as error:
        raise ParseError(f"the text is not UTF-8: {error}") from None
    except _native.FormatError as error:
        raise ParseError(*error.args[1:]) from None
