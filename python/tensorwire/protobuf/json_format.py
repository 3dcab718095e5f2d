"""Messages to and from JSON, with the interface and the output of `google.protobuf.json_format`.

The functions take messages of either runtime. An `Any` may hold any type that has been imported, unless
`descriptor_pool` names one of Google's pools to look in.
"""

from typing import Any, TypeVar

from .._native import message as _native
from ..pb2._formats import as_ours, finder, parse_into
from ..pb2._hooks import exception
from ..pb2._message import AnyMessage

__all__ = [
    "EnumStringValueParseError",
    "Error",
    "MessageToDict",
    "MessageToJson",
    "Parse",
    "ParseDict",
    "ParseError",
    "SerializeToJsonError",
]

_M = TypeVar("_M", bound=AnyMessage)


class Error(Exception):
    """The base of this module's exceptions."""


class SerializeToJsonError(Error):
    """A field has a value for which JSON has no form."""


class ParseError(Error):
    """The input is not JSON, or does not fit the message."""


class EnumStringValueParseError(ParseError):
    """The input has a name that its enum lacks."""


def MessageToJson(
    message: AnyMessage,
    preserving_proto_field_name: bool = False,
    indent: int | str | None = 2,
    sort_keys: bool = False,
    use_integers_for_enums: bool = False,
    descriptor_pool: Any = None,
    ensure_ascii: bool = True,
    always_print_fields_with_no_presence: bool = False,
    *,
    unquote_int64_if_possible: bool = False,
) -> str:
    """Return the message as JSON text. `indent`, `sort_keys` and `ensure_ascii` are as for `json.dumps`."""
    flags = (
        preserving_proto_field_name,
        use_integers_for_enums,
        always_print_fields_with_no_presence,
        unquote_int64_if_possible,
    )
    layout = indent if indent is None or isinstance(indent, str) else " " * indent, bool(sort_keys), bool(ensure_ascii)
    text: str = _print(message, descriptor_pool, flags, layout)
    return text


def MessageToDict(
    message: AnyMessage,
    always_print_fields_with_no_presence: bool = False,
    preserving_proto_field_name: bool = False,
    use_integers_for_enums: bool = False,
    descriptor_pool: Any = None,
    *,
    unquote_int64_if_possible: bool = False,
) -> dict[str, Any]:
    """Return what `json.loads` would make of the message's JSON."""
    flags = (
        preserving_proto_field_name,
        use_integers_for_enums,
        always_print_fields_with_no_presence,
        unquote_int64_if_possible,
    )
    value: dict[str, Any] = _print(message, descriptor_pool, flags, None)
    return value


def Parse(
    text: str | bytes | bytearray,
    message: _M,
    ignore_unknown_fields: bool = False,
    descriptor_pool: Any = None,
    max_recursion_depth: int = 100,
) -> _M:
    """Merge JSON text into `message`, and return that. After a `ParseError` it is unchanged."""
    try:
        text = text if isinstance(text, str) else text.decode()
        return _parse(text, True, message, ignore_unknown_fields, descriptor_pool, max_recursion_depth)
    except UnicodeError as error:
        raise ParseError(f"Failed to load JSON: {error}") from None


def ParseDict(
    js_dict: Any,
    message: _M,
    ignore_unknown_fields: bool = False,
    descriptor_pool: Any = None,
    max_recursion_depth: int = 100,
) -> _M:
    """Like `Parse`, for what `json.loads` gives."""
    return _parse(js_dict, False, message, ignore_unknown_fields, descriptor_pool, max_recursion_depth)


def _print(
    message: AnyMessage, pool: Any, flags: tuple[bool, ...], layout: tuple[str | None, bool, bool] | None
) -> Any:
    try:
        return _native.print_json(as_ours(message), finder(pool), tuple(map(bool, flags)), layout)
    except _native.FormatError as error:
        cause, text, *_ = error.args
    if cause == "wire":
        raise exception("DecodeError", text)
    raise {"field": SerializeToJsonError, "type": TypeError}.get(cause, ValueError)(text)


def _parse(value: Any, is_text: bool, message: _M, ignore_unknown: bool, pool: Any, depth: int) -> _M:
    find, depth = finder(pool), max(depth, 0)
    try:
        return parse_into(
            message, lambda ours: _native.parse_json(ours, find, value, is_text, bool(ignore_unknown), depth)
        )
    except _native.FormatError as error:
        cause, text, *_ = error.args
    raise (EnumStringValueParseError if cause == "enum" else ParseError)(text)
