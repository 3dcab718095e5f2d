"""What `Server.run` and `tensorwire serve` print once they serve."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from .._terminal import printable, tensor_type
from .declarations import Spec
from .lifecycle import Lifecycle
from .model import Model

# Past these the rest is left to /docs. A parent that reads only the first line must not find the pipe full.
_MAX_DETAILED_MODELS = 10
_MAX_TENSORS = 12
_MAX_DESCRIPTION = 100
# torch and tf2onnx make up such names for dimensions, which mean nothing to the user.
_MADE_UP_NAME = re.compile(r"\b(s|u|unk__)\d+\b")


def announce(lifecycle: Lifecycle, models: Iterable[Model]) -> None:
    """Programs read the first lines, so those keep the form `serving NAME on ADDRESS`."""
    if not lifecycle.running:
        return
    addresses = list(dict.fromkeys(lifecycle.addresses()))
    where, latest = " and ".join(addresses), dict[str, Model]()
    for model in models:
        if model.version >= latest.setdefault(model.name, model).version:
            latest[model.name] = model
    prefixes = lifecycle.running.apps.prefixes if lifecycle.running.apps else []
    lines = [] if latest or prefixes else [f"serving no model yet on {where}"]
    lines += [f"serving {name} on {where}" for name in latest]
    for model in latest.values() if len(latest) <= _MAX_DETAILED_MODELS else ():
        lines += [f"model {model.name}"] if len(latest) > 1 else []
        lines += _signatures(model)
    lines += [f"serving the app at {prefix} on {where}" for prefix in prefixes]
    if latest and not addresses[-1].startswith("unix:"):
        host, _, port = addresses[-1].rpartition(":")
        host = "localhost" if host in ("0.0.0.0", "[::]") else host
        lines.append(f"try it at {'https' if lifecycle.options.tls else 'http'}://{host}:{port}/docs")
    text, encoding = "".join(f"{printable(line)}\n" for line in lines), getattr(sys.stdout, "encoding", None) or "utf-8"
    # Serving does not depend on anyone reading this.
    with contextlib.suppress(OSError):
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def _signatures(model: Model) -> Iterator[str]:
    for signature in model.signatures:
        indent = "  " if len(model.signatures) == 1 else "    "
        if len(model.signatures) > 1:
            yield f"  signature {signature.name}"
        for role, specs in (("input", signature.inputs), ("output", signature.outputs)):
            yield from (indent + line for line in _tensors(role, specs))


def _tensors(role: str, specs: Sequence[Spec] | None) -> Iterator[str]:
    if specs is None:
        yield f"{role}s are not declared"
        return
    for spec in specs[:_MAX_TENSORS]:
        names = {axis: name for axis, name in enumerate(spec.dim_names) if name and not _MADE_UP_NAME.search(name)}
        dims = None if spec.shape is None else [names.get(axis) or size for axis, size in enumerate(spec.shape)]
        dtype = ("str" if spec.is_text else "bytes") if spec.dtype == "string" else spec.dtype
        line = f"{role} {spec.name}: {tensor_type(dtype, dims)}"
        line += f", default {spec.default.text}" if spec.default else ", optional" if spec.optional else ""
        description = " ".join(spec.description.split())
        cut = "..." if len(description) > _MAX_DESCRIPTION else ""
        yield f"{line} ({description[:_MAX_DESCRIPTION]}{cut})" if description else line
    if len(specs) > _MAX_TENSORS:
        yield f"and {len(specs) - _MAX_TENSORS} more {role}s"
