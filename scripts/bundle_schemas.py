"""Writes the bundled `_pb2` modules with the generator of `tensorwire generate`. Run it after changing `protos/`."""

from collections.abc import Iterator
from pathlib import Path

from tensorwire._generate.linking import module_name
from tensorwire._generate.output import render, save
from tensorwire._generate.schema import File, Files
from tensorwire._generate.sources import Sources

ROOT = Path(__file__).parent.parent
FORMATS = ["coreml", "kserve", "mmdeploy", "onnx", "tfserving"]
WELL_KNOWN = (
    "any api compiler/plugin descriptor duration empty field_mask source_context struct timestamp type wrappers"
)
# A format's modules are side by side, however its files are nested, and two of TensorFlow's have one name.
RENAMED = {"xla/tsl/protobuf/error_codes.proto": "tsl_error_codes.proto"}


def bundled_module(package: str, path: str) -> str:
    package = "protobuf" if path.startswith("google/protobuf/") else package
    return f"tensorwire.{package}.{module_name(RENAMED.get(path, path).rpartition('/')[2])}"


def packages() -> Iterator[tuple[str, Files]]:
    schemas = [("protobuf", Sources([]), [f"google/protobuf/{stem}.proto" for stem in WELL_KNOWN.split()])]
    for folder in (ROOT / "protos" / format for format in FORMATS):
        sources = Sources([folder])
        schemas.append((folder.name, sources, list(sources.names(folder))))
    for package, sources, names in schemas:
        yield (
            package,
            {proto.name: File(proto, bundled_module(package, proto.name)) for proto in sources.compile(names)},
        )


def generate() -> dict[Path, str]:
    """Return the text of each file, by its path from `python/`."""
    texts = {}
    for package, files in packages():
        for file in files.values():
            # A well-known type is found beside the modules that use it, too.
            rendered = render(f"tensorwire.{package}.{file.module.rpartition('.')[2]}", file, files)
            texts |= {
                path: text for path, text in rendered.items() if file.proto.service or "_pb2_grpc" not in path.name
            }
    return texts


if __name__ == "__main__":
    texts, folder = generate(), ROOT / "python"
    save(texts, folder)
    for path in folder.glob("tensorwire/*/*_pb2*.py*"):
        if path.relative_to(folder) not in texts:
            path.unlink()
