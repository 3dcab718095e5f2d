"""Makes docs/api.md show each module's `__all__`. By itself, mkdocstrings misses lazy attributes and lists imports."""

import dataclasses
import inspect
import re
from importlib import import_module


def expose_members(cls: type) -> None:
    """Inspection skips a method from another module than its class, and a field that has no class attribute."""
    for member in vars(cls).values():
        if inspect.isfunction(member):
            member.__module__ = cls.__module__
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if field.default_factory is not dataclasses.MISSING:
            setattr(cls, field.name, field.default_factory())


def with_members(directive: re.Match[str]) -> str:
    module = import_module(directive[1])
    names = [name for name in module.__all__ if not name.startswith("_")]
    for name in names:
        if inspect.isclass(value := getattr(module, name)):  # This also imports a lazy attribute.
            expose_members(value)
    return f"{directive[0]}\n    options:\n      members: {names}"


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"^::: (\S+)$", with_members, markdown, flags=re.MULTILINE)
