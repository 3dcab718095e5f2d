"""Replays TensorFlow Serving's warm-up records on a model that is not served yet."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import tfserving
from .._server.call import Call
from .._server.declarations import DEFAULT_SIGNATURE
from ..tfserving._warmup import read_records
from ..tfserving.input_pb2 import Input
from ..tfserving.prediction_log_pb2 import PredictionLog
from .loaded_model import Arrays, LoadedModel, find_signature

_MAX_RECORDS = 1000


def replay(file: Path, model: LoadedModel, batch_sizes: Sequence[int]) -> None:
    records = list(itertools.islice(read_records(file), _MAX_RECORDS + 1))
    if len(records) > _MAX_RECORDS:
        raise ValueError(f"{file} holds more than {_MAX_RECORDS} records")
    for number, record in enumerate(records, start=1):
        try:
            for inputs, call in _calls(PredictionLog.FromString(record)):
                _run(model, {name: _filled(array, batch_sizes) for name, array in inputs.items()}, call)
        except Exception as error:
            raise ValueError(f"record {number} of {file} failed: {error}") from error


def _calls(log: PredictionLog) -> Iterator[tuple[Arrays, Call]]:
    if (kind := log.WhichOneof("log_type")) is None:
        raise ValueError("it logs no Predict, Classify, Regress or MultiInference call")
    logged: Any = getattr(log, kind).request
    if kind.startswith("predict"):
        for message in logged if kind == "predict_streamed_log" else [logged]:
            request = tfserving.decode_request(message.SerializeToString(), copy=True)
            outputs = tuple(message.output_filter)
            yield request.inputs, Call(signature=request.signature or DEFAULT_SIGNATURE, outputs=outputs)
    else:
        for task in logged.tasks if kind == "multi_inference_log" else [logged]:
            yield _examples(logged.input), Call(signature=task.model_spec.signature_name or DEFAULT_SIGNATURE)


def _examples(examples: Input) -> Arrays:
    """Serialized messages merge when they are joined, so an example's own features win over the context's."""
    shared = examples.example_list_with_context
    rows = [*examples.example_list.examples, *shared.examples]
    context = shared.context.SerializeToString()
    return {"inputs": np.array([context + row.SerializeToString() for row in rows], dtype=object)}


def _filled(array: NDArray[Any], batch_sizes: Sequence[int]) -> NDArray[Any]:
    """With as many rows as the scheduler would give a batch."""
    if not (batch_sizes and array.ndim and len(array)):
        return array
    rows = next((size for size in batch_sizes if size >= len(array)), batch_sizes[-1])
    return np.resize(array, (rows, *array.shape[1:]))


def _run(model: LoadedModel, inputs: Arrays, call: Call) -> None:
    """These calls do not pass through a server, so its checks of the names are repeated here."""
    signature = find_signature(model.signatures, call.signature)
    specs = {spec.name: spec for spec in signature.inputs or ()}
    for name in sorted(inputs.keys() ^ specs.keys()):
        if name in inputs or not specs[name].optional:
            raise ValueError(f"the model has no input {name!r}" if name in inputs else f"input {name!r} is missing")
    if unknown := set(call.outputs) - {spec.name for spec in signature.outputs or ()}:
        raise ValueError(f"the model has no output {min(unknown)!r}")
    model(inputs, call)
