"""The models that a server has been given, and their labels. They outlast a stop."""

from collections.abc import Iterator, Mapping

from .groups import discard
from .lifecycle import Lifecycle
from .model import Model
from .running import Running


class ModelTable:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._models: dict[tuple[str, int], Model] = {}
        self._labels: dict[str, dict[str, int]] = {}
        lifecycle.on_start(self._serve_all)

    def __iter__(self) -> Iterator[Model]:
        return iter(list(self._models.values()))

    def check(self, name: str, version: int, replace: bool) -> None:
        """Raises if `add` would refuse such a model."""
        self._lifecycle.options.refuse_unguarded(f"model {name!a}")
        if (name, version) in self._models and not replace:
            raise ValueError(f"model {name!r} has a version {version} already; pass replace=True")

    def add(self, model: Model, replace: bool = False) -> None:
        with self._lifecycle.locked() as running:
            self.check(model.name, model.version, replace)
            replaced = self._models.get((model.name, model.version))
            if running:
                running.serve(model)
            self._models[model.name, model.version] = model
            self._labels.setdefault(model.name, {}).update(dict.fromkeys(model.labels, model.version))
        if replaced:
            discard(replaced.handler)

    def remove(self, name: str, version: int | None = None) -> None:
        with self._lifecycle.locked() as running:
            keys = [key for key in self._models if key[0] == name and version in (None, key[1])]
            if not keys:
                raise KeyError(f"the server has no model {name!r}" + ("" if version is None else f" version {version}"))
            removed = [self._models.pop(key) for key in keys]
            for key in keys:
                if running:
                    running.native.remove_model(*key)
            labels = {label: kept for label, kept in self._labels.pop(name, {}).items() if version not in (None, kept)}
            if labels:
                self._labels[name] = labels
        for model in removed:
            discard(model.handler)

    def set_labels(self, name: str, labels: Mapping[str, int]) -> None:
        """In place of all labels that the model has."""
        with self._lifecycle.locked() as running:
            self._labels[name] = dict(labels)
            if running:
                running.native.set_labels(name, self._labels[name])

    def _serve_all(self, running: Running) -> None:
        for model in self._models.values():
            running.serve(model)
        for name, labels in self._labels.items():
            running.native.set_labels(name, labels)
