"""Imports a `module:function`."""

import functools
import os
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any


def is_importable(target: str) -> bool:
    return bool(re.fullmatch(r"(.+\.py|\w[\w.]*):[\w.]+", target))


def import_target(target: str) -> Any:
    """`target` is `package.module:name` or `file.py:name`."""
    module_name, _, attribute = target.rpartition(":")
    folder, file = os.getcwd(), None
    if module_name.endswith(".py"):
        file = Path(module_name).expanduser().resolve()
        folder, module_name = str(file.parent), file.stem
    if folder not in sys.path:
        sys.path.insert(0, folder)
    module = import_module(module_name)
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise ValueError(f"cannot serve {target}: the name {module_name} is taken by {module}; rename the file")
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        raise ValueError(f"cannot serve {target}: {error}") from None
