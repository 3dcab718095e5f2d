"""The server's side of the metrics that models define: their values, and their text in a scrape."""

import bisect
import itertools
import math
import re
import threading
import weakref
from collections.abc import Iterator

from ..._server.admin import Admin
from ..._server.processes.process import WorkerProcess
from ..._server.server import Server

Labels = tuple[tuple[str, str], ...]


class _Series:
    def __init__(self, kind: str, description: str, bounds: tuple[float, ...]) -> None:
        self.kind, self.description, self.bounds = kind, description, bounds
        self.value, self.counts = 0.0, [0] * (len(bounds) + 1)

    def samples(self, name: str, labels: Labels) -> Iterator[str]:
        if self.kind != "histogram":
            yield _sample(name, labels, self.value)
            return
        for bound, count in zip([*self.bounds, math.inf], itertools.accumulate(self.counts), strict=True):
            yield _sample(f"{name}_bucket", (*labels, ("le", _number(bound))), count)
        yield _sample(f"{name}_count", labels, sum(self.counts))
        yield _sample(f"{name}_sum", labels, self.value)


class _Registry:
    """All models of a server share it. As in Triton, a series lasts while some instance holds it."""

    def __init__(self) -> None:
        self.series = weakref.WeakValueDictionary[tuple[str, Labels], _Series]()
        self.lock = threading.Lock()

    def render(self) -> str:
        lines = []
        with self.lock:
            for name, group in itertools.groupby(sorted(self.series.items()), lambda item: item[0][0]):
                members = {labels: series for (_, labels), series in group}
                first = next(iter(members.values()))
                family, kind = name, first.kind
                # OpenMetrics wants a counter's name to end so, and dashboards want the name that Triton gives.
                if kind == "counter":
                    family, kind = (name.removesuffix("_total"), kind) if name.endswith("_total") else (name, "unknown")
                lines += [f"# HELP {family} {_escaped(first.description)}", f"# TYPE {family} {kind}"]
                lines += [line for labels, series in members.items() for line in series.samples(name, labels)]
        return "".join(f"{line}\n" for line in lines)


_REGISTRIES = weakref.WeakKeyDictionary[Server, _Registry]()


class ModelMetrics:
    """The `Metric` objects of one model's instances, each by its process and its number there."""

    def __init__(self, server: Server) -> None:
        self._registry, self._scraped = _REGISTRIES.setdefault(server, _Registry()), Admin(server).metrics
        self._held: dict[tuple[WorkerProcess, int], _Series] = {}

    def add_metric(
        self, process: WorkerProcess, number: int, name: str, labels: Labels, form: tuple[str, str, tuple[float, ...]]
    ) -> str | None:
        """Returns why it is refused, if it is."""
        if not re.fullmatch(r"(?!tensorwire_)[a-zA-Z_:][\w:]*", name, re.ASCII):
            return f"{name!r} cannot be the name of a metric"
        new = _Series(*form)
        for label, _ in labels:
            if not re.fullmatch(r"[a-zA-Z_]\w*", label, re.ASCII) or (label, new.kind) == ("le", "histogram"):
                return f"{label!r} cannot be the name of a label"
        with self._registry.lock:
            kind = next((series.kind for key, series in self._registry.series.items() if key[0] == name), new.kind)
            if kind != new.kind:
                return f"the metric {name!r} is a {kind} already"
            self._held[process, number] = self._registry.series.setdefault((name, labels), new)
        self._scraped.add(self._registry.render)
        return None

    def change_metric(self, process: WorkerProcess, number: int, value: float, is_added: bool) -> None:
        series = self._held[process, number]
        with self._registry.lock:
            series.value = series.value + value if is_added else value
            series.counts[bisect.bisect_left(series.bounds, value)] += 1

    def read_metric(self, process: WorkerProcess, number: int) -> float:
        return self._held[process, number].value

    def drop_metric(self, process: WorkerProcess, number: int) -> None:
        self._held.pop((process, number), None)

    def drop_metrics(self, process: WorkerProcess) -> None:
        for key in self._held.copy():
            if key[0] is process:
                self.drop_metric(*key)


def _sample(name: str, labels: Labels, value: float) -> str:
    listed = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels)
    return f"{name}{{{listed}}} {_number(value)}" if labels else f"{name} {_number(value)}"


def _number(value: float) -> str:
    return {"inf": "+Inf", "-inf": "-Inf", "nan": "NaN"}.get(text := repr(value), text)


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
