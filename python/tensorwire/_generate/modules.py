"""Writes a `_pb2.py`: its imports and its descriptor, from which the runtime makes the classes."""

from .python import alias, header, import_line, indented
from .schema import File, Files

_BYTES_PER_LINE = 48


def module(file: File, files: Files) -> list[str]:
    imports = [files[name].module for name in file.proto.dependency]
    serialized = file.serialized()
    pieces = [serialized[start : start + _BYTES_PER_LINE] for start in range(0, len(serialized), _BYTES_PER_LINE)]
    modules = ["[", *indented(f"{alias(name)}," for name in imports), "],"] if imports else ["[],"]
    return [
        header(file),
        "import tensorwire.pb2._v1 as _v1",
        *map(import_line, imports),
        "",
        "_v1.load(",
        *indented(["globals(),", *modules, *map(repr, pieces)]),
        ")",
    ]


def second_name(file: File) -> list[str]:
    """A module that is the file's own under another name."""
    return [
        header(file),
        "import sys",
        "",
        import_line(file.module),
        "",
        f"sys.modules[__name__] = {alias(file.module)}",
    ]
