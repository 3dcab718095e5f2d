"""A config file in protobuf's text format."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._native.config import parse_text
from ..entries import VersionPolicy

_MAX_CHARACTERS = 16 << 20
_STRING = r""""(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
_COMMENT = r"\#[^\n]*+"
_TOKEN = re.compile(rf"{_STRING}|\w++")
_UNTIDY = re.compile(rf"{_COMMENT}|{_STRING}|(?P<space>[^\S\n])|\w++(?P<list>(?=(?:\s|{_COMMENT})*+\[))?")


class ConfigSyntaxError(ValueError):
    def __init__(self, message: str, file: "ConfigFile") -> None:
        super().__init__(message)
        self.file = file


class ConfigFile:
    """`fields` has the fields that the file sets to other than their defaults. `message` is a name in protos/config."""

    def __init__(self, path: Path, message: str) -> None:
        self.path = path
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            self.text = file.read(_MAX_CHARACTERS + 1)
        if len(self.text) > _MAX_CHARACTERS:
            raise ValueError(f"{path} is longer than the limit for a config file, {_MAX_CHARACTERS} characters")
        self.text = _UNTIDY.sub(_tidy, self.text)
        if "\0" in self.text or "\ufffd" in self.text:
            position = len(re.split("[\0\ufffd]", self.text, maxsplit=1)[0])
            raise self._at(position, "this is not text in UTF-8; save it as UTF-8")
        try:
            self.fields = parse_text(message, self.text)
        except ValueError as error:
            reason, offset = error.args
            raise self._syntax_error(reason, len(self.text.encode()[:offset].decode(errors="ignore"))) from None

    def error(self, reason: str, *words: str) -> ValueError:
        return ValueError(f"{self.place(*words)}: {reason}")

    def place(self, *words: str) -> str:
        """Search for each of `words` after the one before, and return the file and line of the last."""
        position, tokens = 0, _TOKEN.finditer(self.text)
        for word in words:
            position = next((token.start() for token in tokens if token[0].strip("\"'") == word), position)
        return self._place(position)

    def version_policy(self, policy: Mapping[str, Any], *place: str) -> VersionPolicy:
        if "specific" in policy:
            if not (versions := policy["specific"].get("versions")) or min(versions) < 0:
                raise self.error("specific must list versions, from 0 up", *place, "specific")
            return VersionPolicy(None, frozenset(versions))
        return VersionPolicy(None if "all" in policy else policy.get("latest", {}).get("num_versions", 1))

    def _syntax_error(self, reason: str, position: int) -> ValueError:
        if unknown := re.fullmatch(r"field '(\w+)' not found for message '(?:\w+\.)*(\w+)'", reason):
            reason = f"the field {unknown[1]} of {unknown[2]} is not supported, or is misspelt"
        elif reason == "invalid token":
            reason = f"unexpected {self.text[position : position + 1]!a}"
        elif reason == "invalid string character":
            reason = r"a string must end on the line where it begins; write \n for a line break"
        # A string may be a private key.
        reason = re.sub(r"""found '".{40,}""", "found a string", reason)
        return ConfigSyntaxError(f"{self._place(position)}: {reason}", self)

    def _at(self, position: int, reason: str) -> ValueError:
        return ValueError(f"{self._place(position)}: {reason}")

    def _place(self, position: int) -> str:
        line = self.text.count("\n", 0, position) + 1
        return f"{self.path}:{line}"


def _tidy(token: re.Match[str]) -> str:
    """Drop comments, which may be in any encoding, and replace Unicode spaces, as pasted from a web page.

    The format lets a list of messages go without its colon, as in Triton's `input [`, but the parser does not.
    """
    if token["space"] or token[0].startswith("#"):
        return " "
    return token[0] if token["list"] is None else f"{token[0]}:"
