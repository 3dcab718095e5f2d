"""The methods of `google.protobuf.FieldMask`."""

import re
from collections.abc import Iterable
from typing import Any

from .._message import full_name_of
from .._stand_ins import Named


class FieldMaskMethods:
    """What `google.protobuf.FieldMask` has beyond its fields."""

    __slots__ = ()

    def ToJsonString(self: Any) -> str:
        """Return the paths in camelCase, between commas."""
        joined = ",".join(self.paths)
        if re.search(r"[A-Z]|_(?![a-z])", joined):
            raise ValueError(f"the paths {joined!r} would not come back from camelCase")
        return re.sub(r"_(.)", lambda match: match[1].upper(), joined)

    def FromJsonString(self, value: str) -> None:
        if not isinstance(value, str) or "_" in value:
            raise ValueError(f"expected paths in camelCase, between commas, got {value!r}")
        self._replace(re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", value).split(",") if value else [])

    def IsValidForDescriptor(self: Any, message_descriptor: Any) -> bool:
        return all(_leads_to_field(path, message_descriptor) for path in self.paths)

    def AllFieldsFromDescriptor(self, message_descriptor: Any) -> None:
        self._replace(_fields(message_descriptor))

    def CanonicalFormFromMask(self, mask: Any) -> None:
        """Take the paths of `mask`, sorted, without those that another covers."""
        self._replace(_canonical(_paths(mask)))

    def Union(self, mask1: Any, mask2: Any) -> None:
        self._replace(_canonical(_paths(mask1) | _paths(mask2)))

    def Intersect(self, mask1: Any, mask2: Any) -> None:
        one, other = _paths(mask1), _paths(mask2)
        self._replace(_canonical(one & other | _covered(one, by=other) | _covered(other, by=one)))

    def MergeMessage(
        self, source: Any, destination: Any, replace_message_field: bool = False, replace_repeated_field: bool = False
    ) -> None:
        """Merge the fields that the mask names from `source` into `destination`."""
        for path in _canonical(_paths(self)):
            _merge(path, source, destination, replace_message_field, replace_repeated_field)

    def _replace(self: Any, paths: Iterable[str]) -> None:
        self.Clear()
        self.paths.extend(paths)


def _paths(mask: Any) -> set[str]:
    if full_name_of(type(mask)) != "google.protobuf.FieldMask":
        raise ValueError(f"expected a FieldMask, got {type(mask)}")
    return set(mask.paths)


def _covered(paths: set[str], by: set[str]) -> set[str]:
    """Those of `paths` that lie within a field that `by` names."""
    return {path for path in paths if any(path[: dot.start()] in by for dot in re.finditer(r"\.", path))}


def _canonical(paths: set[str]) -> list[str]:
    return sorted(paths - _covered(paths, by=paths) - {""})


def _is_message(value: object) -> bool:
    return full_name_of(type(value)) is not None


def _fields(descriptor: Any) -> dict[str, Any]:
    """The name of each field, with its type's descriptor if it holds a single message."""
    if isinstance(descriptor, Named):
        empty = descriptor._concrete_class()
        values = {name: getattr(empty, name) for name, _ in empty._field_numbers}
        return {name: value.DESCRIPTOR if _is_message(value) else None for name, value in values.items()}
    return {field.name: None if _is_repeated(field) else field.message_type for field in descriptor.fields}


def _is_repeated(field: Any) -> bool:
    # Protobuf 6 added the one, and 7 took away the other.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def _leads_to_field(path: str, descriptor: Any) -> bool:
    for name in path.split("."):
        fields = _fields(descriptor) if descriptor else {}
        if name not in fields:
            return False
        descriptor = fields[name]
    return True


def _merge(path: str, source: Any, destination: Any, replace_message: bool, replace_repeated: bool) -> None:
    name, _, rest = path.partition(".")
    if name not in _fields(source.DESCRIPTOR):
        raise KeyError(name)
    value = getattr(source, name)
    if rest:
        if not _is_message(value):
            raise ValueError(f"{path!r} leads through {name}, which is not a single message")
        if source.HasField(name):
            _merge(rest, value, getattr(destination, name), replace_message, replace_repeated)
    elif isinstance(value, int | float | str | bytes):
        if _is_absent(source, name):
            destination.ClearField(name)
        else:
            setattr(destination, name, value)
    else:
        if replace_message if _is_message(value) else replace_repeated:
            destination.ClearField(name)
        if not _is_absent(source, name):
            getattr(destination, name).MergeFrom(value)


def _is_absent(message: Any, name: str) -> bool:
    """False for a field that has no presence."""
    try:
        return not message.HasField(name)
    except ValueError:
        return False
