"""A TensorFlow SavedModel, run as TensorFlow Serving runs it: in a Session, fed by its signatures' tensor names.

`tf.saved_model.load` would rename inputs, check shapes and drop a graph's state.
"""

import contextlib
import functools
import inspect
import logging
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..._errors import RpcError, StatusCode
from ..._server.call import Call
from ..._server.declarations import Method, Signature, Spec, to_spec
from ..backend import RuntimeOptions, import_extra
from ..cores import threads_for
from ..loaded_model import Arrays, LoadedModel, find_signature
from .signatures import NOT_CALLABLE, shape, unservable

logger = logging.getLogger("tensorwire")

_METHODS: dict[str, Method] = {"tensorflow/serving/classify": "classify", "tensorflow/serving/regress": "regress"}
# Each choice of inputs and outputs needs a pruned graph of its own.
_MAX_PRUNED_GRAPHS = 64


class SavedModel(LoadedModel):
    platform = "tensorflow_savedmodel"
    batch_by = ()  # It reads no header.

    def __init__(self, folder: Path, options: RuntimeOptions) -> None:
        self._tf = tf = import_extra("tensorflow")
        config = tf.compat.v1.ConfigProto(
            allow_soft_placement=True,
            intra_op_parallelism_threads=threads_for(options, options.intra_op_threads, "TF_NUM_INTRAOP_THREADS"),
            inter_op_parallelism_threads=threads_for(options, options.inter_op_threads, "TF_NUM_INTEROP_THREADS"),
        )
        session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        weakref.finalize(self, session.close).atexit = False
        definitions = _restore(tf, session, folder, options.tags)
        for definition in definitions.values():
            _correct_dtypes(session.graph, definition)
        self._prune = functools.lru_cache(_MAX_PRUNED_GRAPHS)(functools.partial(_prune, session))
        self._defaults = {
            name: {key: tf.make_ndarray(tensor) for key, tensor in definition.defaults.items()}
            for name, definition in definitions.items()
        }
        self._refusals: dict[str, str] = {}
        self.signatures = [self._describe(folder, name, definitions[name]) for name in sorted(definitions)]
        if not definitions:
            raise ValueError(f"{folder} was saved without a signature, so it has nothing to serve")
        if len(self._refusals) == len(definitions):
            raise ValueError(f"{folder}: {'; '.join(self._refusals.values())}")

    def _describe(self, folder: Path, name: str, definition: Any) -> Signature:
        tf, method = self._tf, _METHODS.get(definition.method_name, "predict")
        inputs, outputs = sorted(definition.inputs.items()), sorted(definition.outputs.items())
        obstacles = [f"input {key!r} is {kind}" for key, info in inputs if (kind := unservable(info))]
        left_out = [f"output {key!r} is {kind}" for key, info in outputs if (kind := unservable(info))]
        if len(left_out) == len(outputs):
            obstacles += left_out or ["it has no output"]
        if obstacles:
            self._refusals[name] = f"signature {name!r} cannot be served: {', '.join(obstacles)}"
            logger.warning("%a: %s", str(folder), self._refusals[name])
            return Signature(name, method=method)
        for reason in left_out:
            logger.warning("%a: in signature %a, %s, so it is left out", str(folder), name, reason)
        return Signature(
            name,
            [_spec(tf, key, info, optional=key in definition.defaults) for key, info in inputs],
            [_spec(tf, key, info, optional=False) for key, info in outputs if not unservable(info)],
            enforces_outputs=False,
            enforces_shapes=False,
            method=method,
        )

    def __call__(self, inputs: Arrays, call: Call | None = None) -> dict[str, Any]:
        call = call or Call()
        signature = find_signature(self.signatures, call.signature)
        if signature.inputs is None or signature.outputs is None:
            raise RpcError(StatusCode.UNIMPLEMENTED, self._refusals[signature.name])
        given = self._defaults[signature.name] | inputs
        # Several names may stand for one tensor, and an output may be an input.
        tensors = {spec.tensor_name: given[spec.name] for spec in signature.inputs}
        wanted = [spec for spec in signature.outputs if not call.outputs or spec.name in call.outputs]
        fetches = tuple({spec.tensor_name: None for spec in wanted if spec.tensor_name not in tensors})
        try:
            if fetches:
                tensors |= zip(fetches, self._prune(tuple(tensors), fetches)(*tensors.values()), strict=True)
        except self._tf.errors.OpError as error:
            if error.error_code in (StatusCode.INTERNAL, StatusCode.UNKNOWN):
                raise
            raise RpcError(error.error_code, error.message) from None
        return {spec.name: _as_declared(tensors[spec.tensor_name], spec) for spec in wanted}


def _as_declared(value: Any, spec: Spec) -> Any:
    """A Session gives a quantized tensor as plain integers."""
    is_quantized = spec.dtype and spec.dtype.startswith("q") and not value.dtype.names
    return np.asarray(value).view([(spec.dtype, value.dtype)]) if is_quantized else value


def _restore(tf: ModuleType, session: Any, folder: Path, tags: Sequence[str]) -> dict[str, Any]:
    """Load the graph, its variables, tables and assets into `session`, and return its signatures."""
    # Its wrapper would tell the user to call tf.saved_model.load instead.
    load = inspect.unwrap(tf.compat.v1.saved_model.load)
    try:
        with session.graph.as_default():
            # Assets are fed as paths, which must still hold after a change of the working directory.
            graph = load(session, list(tags), str(folder.absolute()))
    except Exception as error:
        advice = ""
        if "Op type not registered" in str(error):
            advice = (
                " Import the package that has the op, such as tensorflow_text, and then call tensorwire.load_model."
            )
        raise ValueError(f"TensorFlow cannot load {folder}: {error}{advice}") from error
    return {name: definition for name, definition in graph.signature_def.items() if name not in NOT_CALLABLE}


def _correct_dtypes(graph: Any, definition: Any) -> None:
    """TensorFlow Serving goes by the graph, so a signature may misstate a dtype, as in its own tutorial."""
    for info in (*definition.inputs.values(), *definition.outputs.values()):
        with contextlib.suppress(KeyError, ValueError):  # It names no tensor, and a call will say so.
            info.dtype = graph.get_tensor_by_name(info.name).dtype.base_dtype.as_datatype_enum


def _prune(session: Any, feeds: Sequence[str], fetches: Sequence[str]) -> Callable[..., Sequence[Any]]:
    """`Session.run` checks shapes in Python, which TensorFlow Serving does not do. A callable skips that check."""
    options = import_extra("tensorflow.core.protobuf.config_pb2").CallableOptions(feed=feeds, fetch=fetches)
    run: Callable[..., Sequence[Any]] = session._make_callable_from_options(options)
    return run


def _spec(tf: ModuleType, name: str, info: Any, *, optional: bool) -> Spec:
    dtype = tf.as_dtype(info.dtype).base_dtype.as_numpy_dtype if info.dtype else None
    return to_spec(name, dtype, shape(info), optional=optional)._replace(tensor_name=info.name)
