"""An ONNX file, run by onnxruntime."""

import inspect
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import RpcError, StatusCode
from ..._server.call import Call
from ..._server.declarations import Signature, Spec, to_spec
from ..backend import RuntimeOptions, import_extra
from ..cores import threads_for
from ..loaded_model import Arrays, LoadedModel
from .file import Prepared, prepare, summarize

logger = logging.getLogger("tensorwire")

# The element types that onnxruntime converts to and from numpy.
_NUMPY_TYPES = {"float": "float32", "double": "float64"} | {
    name: name
    for name in ("bool", "string", "float16", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
}
_LOG_NOTHING = 4
# How long an idle thread of the pool polls for work: from one operation of a call to the next. With onnxruntime's own
# milliseconds, it would take a core from other calls and other models.
_SPIN_MICROSECONDS = 5
_OUT_OF_MEMORY = re.compile("Failed to allocate memory|bad_alloc|out of memory")
_DEVICE_FAILURE = re.compile(r"\b(CU[A-Z]+|HIP|MIOPEN) (failure|error)")
# The file, line and function in onnxruntime's source that raised an error.
_SOURCE_PLACE = re.compile(r"\S+\.(?:h|cc|cpp):\d+ [^(\n]*\([^()\n]*\)(?: const)?(?: \[with [^\]\n]*\])? ")


class OnnxModel(LoadedModel):
    platform = "onnx_onnxv1"
    # The server then makes no Call, which the model would not read.
    __signature__ = inspect.signature(lambda inputs: None)

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self._runtime = runtime = _import_runtime()
        prepared = prepare(path)
        self.class_labels = prepared.class_labels
        self._session = session = _open(runtime, path, prepared, options)
        errors = runtime.capi.onnxruntime_pybind11_state
        self._refusals = (errors.InvalidArgument, errors.Fail, errors.RuntimeException)
        # A refused input is reported to its caller. Logging it too would let callers flood the log.
        self._run_options = runtime.RunOptions()
        self._run_options.log_severity_level = _LOG_NOTHING

        inputs = [
            *(_input(path, node, node.type.startswith("optional(")) for node in session.get_inputs()),
            *(_input(path, node, optional=True) for node in session.get_overridable_initializers()),
        ]
        self._texts = {spec.name for spec in inputs if spec and spec.dtype == "string"}
        scalars = summarize(path).scalar_outputs
        outputs = [spec for node in session.get_outputs() if (spec := self._output(path, node, scalars))]
        if not outputs:
            raise ValueError(f"{path} has no output that can be served")
        self.signatures = [Signature(inputs=[*filter(None, inputs)], outputs=outputs, enforces_outputs=False)]
        self._raw = {spec.name for spec in (*filter(None, inputs), *outputs) if spec.dtype not in _NUMPY_TYPES.values()}

    def _output(self, path: Path, node: Any, scalars: frozenset[str]) -> Spec | None:
        spec = _spec(node, optional=node.type.startswith("optional("))
        if spec and (spec.dtype in _NUMPY_TYPES.values() or not self._texts):
            return spec._replace(shape=[]) if spec.shape is None and spec.name in scalars else spec
        reason = "onnxruntime cannot give it to a call with strings" if spec else "no protocol carries it"
        logger.warning("%a: output %a is left out: it is %s, and %s", str(path), node.name, node.type, reason)
        return None

    def __call__(self, inputs: Arrays, call: Call | None = None) -> dict[str, Any]:
        names = [spec.name for spec in self.signatures[0].outputs or ()]
        feed = inputs | {name: _as_text(name, inputs[name]) for name in self._texts if name in inputs}
        try:
            values = self._run_raw(names, feed) if self._raw else self._session.run(names, feed, self._run_options)
        except self._refusals as error:
            if _DEVICE_FAILURE.search(reason := str(error)):
                raise
            code = StatusCode.RESOURCE_EXHAUSTED if _OUT_OF_MEMORY.search(reason) else StatusCode.INVALID_ARGUMENT
            raise RpcError(code, _SOURCE_PLACE.sub("", reason).strip()) from None
        # An output of optional type may have no value.
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    def _run_raw(self, names: list[str], feed: Arrays) -> Sequence[Any]:
        """Run a model that has types such as bfloat16, which cross as the bytes that ONNX stores."""
        from . import ort_values

        wrap = self._runtime.OrtValue
        fed = feed | {name: ort_values.from_array(wrap, feed[name]) for name in self._raw & feed.keys()}
        if self._raw.isdisjoint(names):
            return list(self._session.run(names, fed, self._run_options))
        fed |= {name: wrap.ortvalue_from_numpy(np.asarray(feed[name], order="C")) for name in feed.keys() - self._raw}
        values = zip(names, self._session.run_with_ort_values(names, fed, self._run_options), strict=True)
        return [
            None if not value.has_value() else ort_values.to_array(value) if name in self._raw else value.numpy()
            for name, value in values
        ]


def _import_runtime() -> ModuleType:
    """Its official builds send telemetry unless this variable is set. A user who has imported it has chosen already."""
    if "onnxruntime" not in sys.modules:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_extra("onnxruntime")


def _open(runtime: ModuleType, path: Path, prepared: Prepared, options: RuntimeOptions) -> Any:
    available = runtime.get_available_providers()
    chosen = [_provider(name, available) for name in options.providers]
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = threads_for(options, options.intra_op_threads, "ORT_INTRA_OP_NUM_THREADS")
    settings.inter_op_num_threads = options.inter_op_threads
    if not options.intra_op_threads:
        settings.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_MICROSECONDS))
    settings.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, options.optimization)
    if files := prepared.external_data:
        settings.add_external_initializers_from_files_in_memory(
            [*files], [*files.values()], [*map(len, files.values())]
        )
    # Azure's provider comes with every build, and runs nothing locally.
    providers = chosen or [name for name in available if name != "AzureExecutionProvider"]
    try:
        session = runtime.InferenceSession(prepared.model, settings, providers)
    except Exception as error:
        raise ValueError(f"onnxruntime cannot load {path}: {error}") from error
    # After a provider's failure it would read the file again, whatever that holds by then.
    session.disable_fallback()
    if failed := [name for name in chosen if name not in session.get_providers()]:
        raise ValueError(f"onnxruntime could not start {failed[0]} for {path}; its own log says why")
    return session


def _provider(name: str, available: Sequence[str]) -> str:
    for provider in available:
        if name.lower() in (provider.lower(), provider.lower().removesuffix("executionprovider")):
            return provider
    raise ValueError(f"this onnxruntime has no provider {name!r}; it has {', '.join(available)}")


def _input(path: Path, node: Any, optional: bool) -> Spec | None:
    if (spec := _spec(node, optional)) is None:
        if not optional:
            raise ValueError(f"{path}: input {node.name!r} is {node.type}, which no protocol carries")
        logger.warning("%a: input %a cannot be given: no protocol carries %s", str(path), node.name, node.type)
    return spec


def _spec(node: Any, optional: bool) -> Spec | None:
    if not (tensor := re.fullmatch(r"(?:optional\()?tensor\((\w+)\)+", node.type)):
        return None
    dtype: Any = _NUMPY_TYPES.get(tensor[1])
    if dtype is None:
        from . import ort_values

        if (dtype := ort_values.dtype(tensor[1])) is None:
            return None
    # An empty shape may be a scalar's or an unknown one.
    return to_spec(node.name, dtype, node.shape or None, optional=optional)


def _as_text(name: str, strings: NDArray[Any]) -> NDArray[Any]:
    """onnxruntime would turn `bytes` into the text "b'...'"."""
    try:
        texts = [string.decode() if isinstance(string, bytes) else string for string in strings.flat]
    except UnicodeDecodeError as error:
        raise RpcError(StatusCode.INVALID_ARGUMENT, f"input {name!r}: ONNX strings must be UTF-8: {error}") from None
    return np.array(texts, dtype=object).reshape(strings.shape)
