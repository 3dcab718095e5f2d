"""The back ends that a Triton config can name, and the choice among them."""

from pathlib import Path

from ..triton_python.backend import PythonBackend
from .backend import TritonBackend
from .ensemble import Ensemble
from .fields import Error, Fields
from .files import OnnxRuntime, PyTorch, TensorFlow

# Where a config names none, the first that finds its file takes the model.
TRITON_BACKENDS: tuple[TritonBackend, ...] = (
    TensorFlow(),
    OnnxRuntime(),
    PyTorch(),
    Ensemble(),
    PythonBackend(),
)

# The files of back ends that we lack.
_FOREIGN_FILES = {"model.plan": "tensorrt", "model.graphdef": "GraphDef", "model.xml": "openvino", "model.dali": "dali"}


def named_backend(config: Fields, error: Error) -> TritonBackend | None:
    """The one that `backend` or `platform` names, if either is set."""
    name, platform = config.get("backend"), config.get("platform")
    by_name = next((backend for backend in TRITON_BACKENDS if backend.name == name), None)
    by_platform = next(
        (backend for backend in TRITON_BACKENDS if platform and platform in (*backend.platforms, backend.name)), None
    )
    if name and not by_name:
        raise error(_lacking(f"backend {name!r}"), "backend")
    # A back end without platforms of its own takes any, as a note.
    if platform and not (by_name and not by_name.platforms):
        if not by_platform:
            raise error(_lacking(f"platform {platform!r}"), "platform")
        if by_name and by_name is not by_platform:
            raise error(f"platform {platform!r} does not go with backend {name!r}", "platform")
    if (runtime := config.get("runtime")) and not runtime.endswith((".so", ".dll")):
        raise error(f"runtime {runtime!r} is not supported", "runtime")
    return by_name or by_platform


def choose_backend(config: Fields, folder: Path, error: Error) -> TritonBackend | None:
    """The one that the config names, or else the one whose file is in the version's `folder`."""
    if backend := named_backend(config, error):
        return backend
    filename = config.get("default_model_filename", "")
    with_files = [backend for backend in TRITON_BACKENDS if backend.filename]
    # The usual names come first, since a model.py may have other models' files beside it.
    for backend in with_files:
        if filename == backend.filename or (not filename and (folder / backend.filename).exists()):
            return backend
    for backend in with_files:
        if backend.find(folder / filename):
            return backend
    for name, kind in _FOREIGN_FILES.items():
        if filename == name or (not filename and (folder / name).exists()):
            raise ValueError(_lacking(f"{folder / name} needs {kind}, which"))
    return None


def _lacking(subject: str) -> str:
    names = [backend.name for backend in TRITON_BACKENDS]
    return f"{subject} is not supported; this server's back ends are {', '.join(sorted(names))}"
