"""The methods that the well-known types have beyond their fields. They work without Google's package."""

from importlib import import_module

MIXINS = {
    "google.protobuf.Any": ("any", "AnyMethods"),
    "google.protobuf.Duration": ("time", "DurationMethods"),
    "google.protobuf.FieldMask": ("field_mask", "FieldMaskMethods"),
    "google.protobuf.ListValue": ("struct", "ListValueMethods"),
    "google.protobuf.Struct": ("struct", "StructMethods"),
    "google.protobuf.Timestamp": ("time", "TimestampMethods"),
}
"""The module and the class that hold each type's methods."""


def mixins(full_name: str) -> list[type]:
    if full_name not in MIXINS:
        return []
    module, name = MIXINS[full_name]
    return [getattr(import_module(f"{__name__}.{module}"), name)]
