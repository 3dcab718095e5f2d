"""Reads an ensemble's steps from its config, and checks them against each other and against their models."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...._server.declarations import Spec
from ...._server.local_calls import LocalOptions
from ...._server.model import Model
from ..fields import Fields
from ..source import TritonSource
from .tensors import Link, Port, link, mismatch


@dataclass(frozen=True, eq=False)
class Step:
    model: str
    options: LocalOptions
    """Of its calls. Without a version, each goes to the highest at that time."""
    inputs: list[Link]
    outputs: dict[str, str]
    """The tensor that each output becomes."""
    is_streaming: bool
    after: frozenset["Step"]
    """The steps that write its inputs."""


class Graph(NamedTuple):
    steps: list[Step]
    """Each comes after those that it needs."""
    outputs: list[Link]
    max_rows: int
    """0 if its tensors have no rows."""
    class_labels: dict[str, Sequence[str]]
    """For the outputs whose steps have any."""


def read_graph(source: TritonSource) -> Graph:
    """Raises ValueError with the file and the line."""
    return _Reader(source).read()


class _Reader:
    def __init__(self, source: TritonSource) -> None:
        self._source = source
        self._configs: list[Fields] = source.config.get("ensemble_scheduling", {}).get("step", [])
        self._has_rows = source.config["max_batch_size"] > 0
        self._ports = {spec.name: Port(source.name, spec, self._has_rows) for spec in source.specs("input")}
        """Where each tensor is written."""
        self._steps: dict[int, Step] = {}
        self._labels: dict[str, Sequence[str]] = {}
        self._streams: dict[str, Step | None] = dict.fromkeys(self._ports)
        """The decoupled step, if any, for each of whose replies a tensor is written."""

    def read(self) -> Graph:
        writers = self._writers()
        self._check_reads(writers)
        for index in self._ordered(writers):
            self._add_step(index, writers)
        outputs = [
            self._link(spec.name, Port(self._source.name, spec, self._has_rows), ["output", spec.name])
            for spec in self._source.specs("output")
        ]
        self._stream_of([output.tensor for output in outputs], "the ensemble's outputs", ["output"])
        labels = {output.port: self._labels[output.tensor] for output in outputs if output.tensor in self._labels}
        return Graph(list(self._steps.values()), outputs, self._source.config["max_batch_size"], labels)

    def _writers(self) -> dict[str, int]:
        """The number of the step that writes each tensor."""
        error = self._source.error
        if not self._configs:
            raise error("an ensemble needs ensemble_scheduling with at least one step", "platform")
        writers: dict[str, int] = {}
        for index, step in enumerate(self._configs):
            if missing := [field for field in ("model_name", "input_map", "output_map") if not step[field]]:
                raise error(f"step {index + 1} needs its {missing[0]}", *_place(index))
            for tensor in step["output_map"].values():
                if tensor in writers or tensor in self._ports:
                    raise error(f"the tensor {tensor!r} is written twice", *_place(index, "output_map", tensor))
                writers[tensor] = index
        return writers

    def _check_reads(self, writers: Mapping[str, int]) -> None:
        """A tensor that is never written or never read is most likely misspelt."""
        reads = {spec.name: ["output", spec.name] for spec in self._source.specs("output")}
        for index, step in enumerate(self._configs):
            reads |= {tensor: _place(index, "input_map", tensor) for tensor in step["input_map"].values()}
        for tensor, place in reads.items():
            if tensor not in writers and tensor not in self._ports:
                raise self._source.error(f"{tensor!r} is no input of the ensemble, and no step writes it", *place)
        for tensor in [*self._ports, *writers]:
            if tensor not in reads:
                place = _place(writers[tensor], "output_map", tensor) if tensor in writers else ["input", tensor]
                raise self._source.error(f"{tensor!r} is no output of the ensemble, and no step reads it", *place)

    def _ordered(self, writers: Mapping[str, int]) -> list[int]:
        needs = {
            index: [writers[tensor] for tensor in step["input_map"].values() if tensor in writers]
            for index, step in enumerate(self._configs)
        }
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
        names = " -> ".join(repr(self._configs[index]["model_name"]) for index in cycle)
        raise self._source.error(f"the steps form a cycle: {names}", *_place(cycle[0]))

    def _add_step(self, index: int, writers: Mapping[str, int]) -> None:
        config, model = self._configs[index], self._model(index)
        signature, tensors = model.signatures[0], config["input_map"].values()
        for spec in signature.inputs or ():
            if spec.name not in config["input_map"] and not spec.optional and spec.default is None:
                reason = f"the input {spec.name!r} of model {model.name!r} is missing from input_map"
                raise self._source.error(reason, *_place(index))
        inputs = [
            self._link(
                tensor, self._port(index, model, "input", signature.inputs, name), _place(index, "input_map", name)
            )
            for name, tensor in config["input_map"].items()
        ]
        options: LocalOptions = {"model": model.name, "outputs": list(config["output_map"])}
        if config["model_version"] != -1:
            options["version"] = model.version
        step = self._steps[index] = Step(
            model=model.name,
            options=options,
            inputs=inputs,
            outputs=config["output_map"],
            is_streaming=model.is_streaming,
            after=frozenset(self._steps[writers[tensor]] for tensor in tensors if tensor in writers),
        )
        stream = self._stream_of(tensors, f"the inputs of model {model.name!r}", _place(index))
        for name, tensor in step.outputs.items():
            self._ports[tensor] = self._port(index, model, "output", signature.outputs, name)
            if labels := model.class_labels.get(name) or self._ports[tensor].spec.labels:
                self._labels[tensor] = labels
            self._streams[tensor] = step if step.is_streaming else stream

    def _model(self, index: int) -> Model:
        source, name, version = self._source, self._configs[index]["model_name"], self._configs[index]["model_version"]
        if not source.builder.find(name, -1):
            raise source.error(f"the step's model {name!r} is missing, or could not be loaded", *_place(index))
        if not (model := source.builder.find(name, version)):
            reason = f"version {version} of model {name!r} is not served; model_version: -1 is the latest"
            raise source.error(reason, *_place(index, "model_version" if version else name))
        if 0 < (limit := _max_rows(model)) < (own := source.config["max_batch_size"]):
            raise source.error(f"max_batch_size is {own}, but that of model {name!r} is only {limit}", *_place(index))
        return model

    def _port(self, index: int, model: Model, role: str, specs: list[Spec] | None, name: str) -> Port:
        """A model that declares nothing takes any name."""
        spec = Spec(name) if specs is None else next((spec for spec in specs if spec.name == name), None)
        if spec is None:
            reason = f"model {model.name!r} has no {role} {name!r}; it has {[spec.name for spec in specs or ()]}"
            raise self._source.error(reason, *_place(index, f"{role}_map", name))
        return Port(model.name, spec, _max_rows(model) > 0)

    def _link(self, tensor: str, reader: Port, place: list[str]) -> Link:
        writer = self._ports[tensor]
        if what := mismatch(writer, reader):
            raise self._source.error(f"the tensor {tensor!r} has a {what} mismatch: {writer}, but {reader}", *place)
        return link(tensor, writer, reader)

    def _stream_of(self, tensors: Iterable[str], subject: str, place: list[str]) -> Step | None:
        streams = {self._streams[tensor] for tensor in tensors}
        if len(streams) > 1:
            model = min(step.model for step in streams if step)
            raise self._source.error(f"only some of {subject} come from the decoupled model {model!r}", *place)
        return next(iter(streams), None)


def _max_rows(model: Model) -> int:
    return model.declared_batch_size or model.max_batch_size or 0


def _place(index: int, *words: str) -> list[str]:
    """The words that lead to a step in the file, and then into it."""
    return ["ensemble_scheduling", *["model_name"] * (index + 1), *words]
