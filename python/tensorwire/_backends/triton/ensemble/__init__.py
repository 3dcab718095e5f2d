"""Triton's ensembles. One is a handler that calls the models of its steps within the process."""

from ...._server.model import Model
from ..backend import TritonBackend
from ..fields import Fields
from ..source import TritonSource


class Ensemble(TritonBackend):
    name = "ensemble"
    platforms = ("ensemble",)

    def needs(self, config: Fields) -> list[str]:
        steps = config.get("ensemble_scheduling", {}).get("step", ())
        return list(dict.fromkeys(step["model_name"] for step in steps if step.get("model_name")))

    def load(self, source: TritonSource) -> Model:
        from .graph import read_graph
        from .handler import EnsembleHandler  # asyncio is slow to import.

        graph = read_graph(source)
        handler = EnsembleHandler(source.server, source.name, graph)
        is_decoupled = any(step.is_streaming for step in graph.steps)
        source = source.completed(source.written | {"model_transaction_policy": {"decoupled": is_decoupled}})
        labels = {**graph.class_labels, **source.labels}
        return source.model(handler.stream if is_decoupled else handler.answer, workers=None, class_labels=labels)
