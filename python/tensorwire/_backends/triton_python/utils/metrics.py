"""A model's own metrics. Their values are kept in the server, where all instances add to the same ones."""

import itertools
import math
from collections.abc import Iterable, Mapping
from enum import StrEnum

from ...._server.processes import current
from . import context
from .errors import TritonModelException


class MetricKind(StrEnum):
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"


class Metric:
    _numbers = itertools.count()

    def __init__(self, family: "MetricFamily", labels: Mapping[str, str], buckets: Iterable[float] | None) -> None:
        self._kind, self._number = family._kind, next(self._numbers)
        if (buckets is None) == (self._kind == MetricKind.HISTOGRAM):
            raise TritonModelException("a histogram needs buckets, and no other metric takes any")
        bounds = tuple(float(bound) for bound in (() if buckets is None else buckets) if bound != math.inf)
        if not all(low < high for low, high in itertools.pairwise(bounds)):
            raise TritonModelException(f"the buckets must be in rising order, unlike {bounds}")
        pairs = tuple(sorted((str(name), str(value)) for name, value in labels.items()))
        form = self._kind.value, family._description, bounds
        if problem := current.parent().ask("add_metric", self._number, family._name, pairs, form).result():
            raise TritonModelException(problem)

    def increment(self, value: float) -> None:
        self._need("increment", MetricKind.COUNTER, MetricKind.GAUGE)
        if self._kind == MetricKind.COUNTER and not value >= 0:
            raise TritonModelException(f"a counter cannot be incremented by {value}")
        current.parent().tell("change_metric", self._number, float(value), True)

    def set(self, value: float) -> None:
        self._need("set", MetricKind.GAUGE)
        current.parent().tell("change_metric", self._number, float(value), False)

    def observe(self, value: float) -> None:
        self._need("observe", MetricKind.HISTOGRAM)
        current.parent().tell("change_metric", self._number, float(value), True)

    def value(self) -> float:
        self._need("value", MetricKind.COUNTER, MetricKind.GAUGE)
        return float(current.parent().ask("read_metric", self._number).result())

    def __del__(self) -> None:
        context.later(current.parent().tell, "drop_metric", self._number)

    def _need(self, method: str, *kinds: MetricKind) -> None:
        if self._kind not in kinds:
            raise TritonModelException(f"a {self._kind} has no {method}()")


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = MetricKind

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        self._name, self._description, self._kind = name, description, MetricKind(kind)

    def Metric(self, labels: Mapping[str, str] | None = None, buckets: Iterable[float] | None = None) -> Metric:
        return Metric(self, labels or {}, buckets)
