"""Finds `.proto` files as protoc does, and compiles them."""

import copy
import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._native import compiler
from ..protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet
from . import bundled, rules
from .schema import File

MAX_NESTING = 100
"""Of brackets, and of imports. The compiler recurses into both without a limit of its own."""

_IMPORTS = re.compile(r"""\bimport\s*(?:\w+\s*)?["']([^"'\n]*)""")
_TOKENS = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|[{}<>\[\]\ufffd\0]""",
    re.DOTALL,
)


class Sources:
    """The files beneath some folders, named by their paths from there, and behind them the bundled ones."""

    def __init__(self, folders: Sequence[Path]) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise ValueError(f"{folder} is not a folder")
        self._folders = folders
        self._texts: dict[str, str] = {}
        self._depths: dict[str, int] = {}

    def names(self, given: Path) -> Iterator[str]:
        """The name of a file given by its path or its name, or those of the files beneath a folder."""
        if given.is_dir():
            paths = sorted(path for path in given.rglob("*.proto") if path.is_file() and path.name[0] != ".")
            if not paths:
                raise ValueError(f"{given} holds no .proto file")
            yield from map(self._name_of, paths)
        elif given.exists() or not self._path_of(given.as_posix()):
            yield self._name_of(given)
        else:
            yield given.as_posix()

    def _name_of(self, path: Path) -> str:
        path.stat()
        for folder in self._folders:
            for plain in (os.path.abspath, os.path.realpath):
                if Path(plain(path)).is_relative_to(plain(folder)):
                    name = Path(plain(path)).relative_to(plain(folder)).as_posix()
                    if (first := self._path_of(name)) and not first.samefile(path):
                        raise ValueError(f"{path} is hidden by {first}, which has its name in an earlier -I folder")
                    return name
        if self._path_of(path.as_posix()) and not path.is_absolute() and ".." not in path.parts:
            return path.as_posix()
        raise ValueError(f"{path} is in none of the -I folders; add the one that its imports start from")

    def _path_of(self, name: str) -> Path | None:
        return next((folder / name for folder in self._folders if (folder / name).is_file()), None)

    def compile(self, names: Sequence[str]) -> list[FileDescriptorProto]:
        """Return the descriptors of the named files and of all that they import."""
        try:
            protos = list(FileDescriptorSet.FromString(compiler.compile(names, self._find)).file)
        except compiler.CompileError as error:
            raise self._explain(error) from None
        files = [File(proto, "") for proto in protos]
        enums = {name: enum for file in files for name, enum in file.enums.items()}
        for file in (file for file in files if file.name in self._texts):
            for place, message in rules.breaches(file, enums):
                spans = {tuple(at.path): at.span for at in file.proto.source_code_info.location}
                line, column = spans.get(place, (0, 0))[:2]
                raise self._mistake(file.name, _index(self._texts[file.name], line, column), message)
            for field in file.fields():
                if field.default_value and field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
                    field.default_value = _short_default(field)
        return protos

    def _find(self, name: str) -> str | bytes | None:
        if path := self._path_of(name):
            # As for protoc, a comment may be in any encoding.
            self._texts[name] = path.read_text(encoding="utf-8-sig", errors="replace")
            self._check(name)
            return self._texts[name]
        if file := bundled.find(name):
            renamed = copy.copy(file.proto)
            renamed.name = name
            return renamed.SerializeToString()
        return None

    def _check(self, name: str) -> None:
        for found in _IMPORTS.finditer(self._texts[name]):
            self._depths[found[1]] = self._depths.get(name, 0) + 1
            if self._depths[found[1]] > MAX_NESTING:
                raise self._mistake(name, found.start(), f"imports nest more than {MAX_NESTING} deep")
        depth = 0
        for token in _TOKENS.finditer(self._texts[name]):
            depth = max(0, depth + (token[0] in "{<[") - (token[0] in "}>]"))
            if depth > MAX_NESTING:
                raise self._mistake(name, token.start(), f"brackets nest more than {MAX_NESTING} deep")
            if not token["comment"] and ("\ufffd" in token[0] or token[0] == "\0"):
                raise self._mistake(name, token.start(), "this is not UTF-8; save the file in that encoding")

    def _explain(self, error: compiler.CompileError) -> ValueError:
        message = str(error)
        if error.file not in self._texts:
            return ValueError(f"{error.file}: {message}" if error.file else message)
        text = self._texts[error.file]
        index = _index(text, error.place[0] - 1, error.place[1] - 1) if error.place else len(text.rstrip())
        if re.match(r"edition\s*=", text[index:]):
            message = "editions need another compiler: run protoc or buf with the plug-in protoc-gen-tensorwire"
        elif message.startswith("import cycle"):
            after = message.partition(f"{error.file} -> ")[2].partition(" -> ")[0]
            index = found.start() if (found := re.search(f"[\"']{re.escape(after)}", text)) else index
        elif message.startswith("multiple package"):
            index = [found.start() for found in re.finditer(r"\bpackage\b", text)][-1]
        elif message == "invalid token":
            message = f"{text[index : index + 1]!r} is not allowed here"
        elif "imports may not contain" in message:
            message = "an import's path has single forward slashes, and no . or .."
        elif "which is not imported by" in message and any("import public" in each for each in self._texts.values()):
            message += "; import it there, since this compiler follows only one `import public`"
        elif re.fullmatch(r"import .* not found", message):
            message += f" in {', '.join(map(str, self._folders))}; add its folder with -I"
        return self._mistake(error.file, index, message)

    def _mistake(self, name: str, index: int, message: str) -> ValueError:
        lines = self._texts[name][:index].split("\n")
        return ValueError(f"{self._path_of(name)}:{len(lines)}:{len(lines[-1]) + 1}: {message}")


def _short_default(field: FieldDescriptorProto) -> str:
    """As protoc writes it. The compiler uses no exponent, and upb refuses a long default or one out of range."""
    held_as, few, all_digits = (ctypes.c_float, 6, 9) if field.type == field.TYPE_FLOAT else (ctypes.c_double, 15, 17)
    value = held_as(float(field.default_value)).value
    short = f"{value:.{few}g}"
    return short if held_as(float(short)).value == value else f"{value:.{all_digits}g}"


def _index(text: str, line: int, byte: int) -> int:
    """Where a byte of a line is in `text`. All count from 0."""
    *before, last = text.split("\n")[: line + 1]
    return sum(map(len, before)) + len(before) + len(last.encode()[:byte].decode(errors="ignore"))
