"""The requests that `predict`, `bench` and `tune` read from their arguments."""

import argparse
import codecs
import contextlib
import json
import os
import re
import shlex
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from .._client.base import PredictOptions
from .._client.results import ModelInfo
from .._errors import RpcError, StatusCode
from .._native import Request, read_json
from .._server.declarations import DEFAULT_SIGNATURE, Spec, TensorSpec, named_spec
from . import connection

Arrays = Mapping[str, NDArray[Any]]

_INPUT_HELP = (
    "a .npy, .npz or .json file, NAME=FILE, NAME=@FILE for a file's bytes, NAME=JSON such as text='[\"Hi\"]', "
    "or - for JSON on standard input"
)
# They say how a reply travels over HTTP, which is the client's choice.
_TRANSPORT_PARAMETERS = ("binary_data", "binary_data_output")
_KSERVE_FIELDS = ("id", "parameters", "input_parameters", "output_parameters")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MAY_LEAVE_OUT_VALUES = re.compile(rb"null|\A\s*\[\s*\{")


class Prepared(NamedTuple):
    """The arguments of one `Client.predict`."""

    inputs: Arrays
    options: PredictOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help=_INPUT_HELP)
    add("--signature", metavar="NAME", help='of a TensorFlow model; default: "serving_default"')
    add("--only", action="append", metavar="OUTPUT", help="ask for this output alone; may be repeated")


def read_one(options: argparse.Namespace) -> Prepared:
    """All arguments make one request. The files of a repeated `NAME=@FILE` are its rows."""
    reader, files, parts = _Reader(options), dict[str, list[str]](), []
    for name, source in map(_split, options.inputs):
        if name and source.startswith("@"):
            files.setdefault(name, []).append(source)
        else:
            parts.append(reader.read(name, source))
    return reader.merged([*parts, *(reader.read_bytes(name, sources) for name, sources in files.items())])


def read_several(options: argparse.Namespace) -> list[Prepared]:
    """An input that is given again makes another request. One that is given once is in all."""
    reader, groups = _Reader(options), list[list[Request]]()
    for name, source in map(_split, options.inputs):
        part = reader.read(name, source)
        if group := next((group for group in groups if group[0].inputs.keys() & part.inputs.keys()), None):
            group.append(part)
        else:
            groups.append([part])
    return [reader.merged(group[index % len(group)] for group in groups) for index in range(max(map(len, groups)))]


class _Reader:
    """Reads inputs as the model declares them. Unless the user has chosen a protocol, a request may choose it."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._info: ModelInfo | None = None

    def merged(self, parts: Iterable[Request]) -> Prepared:
        options, inputs, fields = self._options, dict[str, NDArray[Any]](), dict[str, Any]()
        for part in parts:
            if twice := inputs.keys() & part.inputs.keys():
                raise ValueError(f"input {min(twice)!r} is given twice")
            inputs |= part.inputs
            for field, value in _fields_of(part).items():
                fields[field] = fields.get(field, {}) | value if isinstance(value, dict) else value
        flags = {"model": options.model, "version": options.version, "signature": options.signature}
        fields |= {field: value for field, value in (flags | {"outputs": options.only}).items() if value}
        by_output = fields.get("output_parameters", {})
        fields["output_parameters"] = {name: by_output[name] for name in fields.get("outputs", ()) if name in by_output}
        if options.protocol != "kserve" and (by_output := fields["output_parameters"]):
            name = min(by_output)
            raise ValueError(
                f"the protocol cannot send the parameter {min(by_output[name])!r} of output {name!r}; "
                "add --protocol kserve"
            )
        return Prepared(inputs, cast(PredictOptions, fields))

    def read(self, name: str, source: str) -> Request:
        """`source` is FILE; or with a name, also @FILE or JSON."""
        if source.startswith("@") and not _exists(source):
            # curl's `-d @request.json` is a habit.
            return self.read_bytes(name, [source]) if name else self.read("", source[1:])
        if not name:
            request = self._read_file(source, None)
            if not self._options.protocol and _fields_of(request).keys() & _KSERVE_FIELDS and not request.signature:
                self._options.protocol = "kserve"
            return request
        if source == "-" or _exists(source) or source.endswith((".npy", ".npz", ".json")):
            return _renamed(self._read_file(source, name), name, source)
        try:
            json.loads(source)
        except (json.JSONDecodeError, RecursionError):
            form = shlex.quote(json.dumps([source], ensure_ascii=False))
            raise ValueError(f"{source!r} is no file and no JSON; to send it as text, write {name}={form}") from None
        return _renamed(self._read_json(os.fsencode(source), name, name), name, source)

    def read_bytes(self, name: str, sources: Sequence[str]) -> Request:
        """Each `@FILE` is one string, or one row of an input that is declared as uint8."""
        contents = [_contents(source[1:]) for source in sources]
        has_marks = any(content.startswith(_BYTE_ORDER_MARKS) for content in contents)
        spec = next((spec for spec in self._declared("", has_marks) if spec.name == name), Spec(name))
        if spec.is_text:
            contents = [_as_utf8(each) if each.startswith(_BYTE_ORDER_MARKS) else each for each in contents]
        shape = [None] if spec.shape is None else spec.shape
        if spec.dtype in (None, "string"):
            is_scalar = not shape and len(contents) == 1
            return Request({name: np.array(contents, object).reshape([] if is_scalar else [-1, *[1] * len(shape[1:])])})
        if spec.dtype == "uint8" and len(contents) == 1 and len(shape) in (1, 2):
            return Request({name: np.frombuffer(contents[0], np.uint8).reshape(*[1] * len(shape[1:]), -1)})
        raise ValueError(
            f"{name}={sources[-1]} sends the bytes of a file, but the input is {spec.dtype}. "
            f"For an array in a .npy or .json file, write {name}={sources[-1][1:]}"
        )

    def _read_file(self, file: str, name: str | None) -> Request:
        path = Path(file).expanduser()
        text = _contents(file) if file == "-" or path.suffix.lower() not in (".npy", ".npz") else b""
        if (
            file == "-"
            or path.suffix.lower() == ".json"
            or text.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] in (b"{", b"[")
        ):
            try:
                return self._read_json(text, name, "input" if file == "-" else path.stem)
            except ValueError as error:
                raise ValueError(f"{file} cannot be sent: {error}") from None
        try:
            contents = np.load(path)
            if isinstance(contents, np.ndarray):
                return Request({path.stem: contents})
            with contents:
                return Request(dict(contents))
        except (EOFError, RecursionError, ValueError, zipfile.BadZipFile) as error:
            advice = f"to send its bytes, write {name or 'NAME'}=@{file}" if text else error
            raise ValueError(f"{file} is not a .npy or .npz file of plain arrays, or a .json file: {advice}") from None

    def _read_json(self, text: bytes, name: str | None, default_name: str) -> Request:
        if (length := _length_before_binary_tensors(text)) is None:
            text = _as_utf8(text)
        needs_defaults = bool(_MAY_LEAVE_OUT_VALUES.search(text))
        return read_json(text, length or len(text), name, default_name, lambda own: self._declared(own, needs_defaults))

    def _declared(self, signature: str, needs_details: bool = False) -> list[Spec]:
        signature = self._options.signature or signature
        if needs_details and signature in ("", DEFAULT_SIGNATURE) and (specs := self._with_details()):
            return specs
        if self._info is None:
            self._info = ModelInfo("", [], "", {}, {}, {})
            with connection.connected(self._options) as (client, model):
                try:
                    self._info = client.describe(**model)
                except RpcError as error:
                    if error.code not in (StatusCode.UNIMPLEMENTED, StatusCode.NOT_FOUND):
                        raise
        inputs = self._info.signatures.get(signature, self._info).inputs
        return [Spec(name, dtype, shape) for name, (dtype, shape) in inputs.items()]

    def _with_details(self) -> list[Spec] | None:
        """Only our own server tells which inputs are text or optional, and their defaults."""
        path = f"/models/{quote(self._options.model or 'default', safe='')}"
        path += f"/versions/{quote(self._options.version, safe='')}" if self._options.version else ""
        try:
            inputs = connection.get_json(self._options, path)["inputs"]
            return [named_spec(each["name"], _tensor_spec(each)) for each in inputs]
        except (RpcError, LookupError, TypeError, ValueError):
            return None


def _tensor_spec(described: Mapping[str, Any]) -> TensorSpec:
    return TensorSpec(
        described["dtype"], described["shape"], default=described.get("default"), optional=described["optional"]
    )


def _split(argument: str) -> tuple[str, str]:
    name, _, source = ("", "", argument) if _exists(argument) or "=" not in argument else argument.partition("=")
    return name, source


def _exists(path: str) -> bool:
    """Unlike `Path.exists`, this takes text that is too long for a path."""
    return os.path.exists(os.path.expanduser(path))


def _contents(file: str) -> bytes:
    return sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()


def _as_utf8(text: bytes) -> bytes:
    """Without a byte order mark. PowerShell writes UTF-16."""
    return text.decode(json.detect_encoding(text)).encode()


def _length_before_binary_tensors(text: bytes) -> int | None:
    """Over HTTP, a header states it."""
    if b'"binary_data_size"' in text:
        with contextlib.suppress(json.JSONDecodeError, RecursionError):
            return json.JSONDecoder().raw_decode(text.decode("latin-1"))[1]
    return None


def _fields_of(request: Request) -> dict[str, Any]:
    def kept(parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in parameters.items() if key not in _TRANSPORT_PARAMETERS}

    fields = {field: getattr(request, field) for field in ("signature", "id", "outputs", "input_parameters")}
    fields["parameters"] = kept(request.parameters)
    fields["output_parameters"] = {name: kept(own) for name, own in request.output_parameters.items() if kept(own)}
    return {field: value for field, value in fields.items() if value}


def _renamed(request: Request, name: str, source: str) -> Request:
    if len(request.inputs) > 1:
        raise ValueError(f"{source} holds {len(request.inputs)} arrays, so it cannot be the one input {name!r}")
    return Request(
        dict(zip([name], request.inputs.values(), strict=False)),
        signature=request.signature,
        id=request.id,
        outputs=request.outputs,
        parameters=request.parameters,
        input_parameters=dict(zip([name], request.input_parameters.values(), strict=False)),
        output_parameters=request.output_parameters,
    )
