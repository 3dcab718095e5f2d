"""Metrics that Python code keeps, which a thread adds to each scrape, since network threads never take the GIL."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._native import rpc
from .failures import encodable, logger
from .lifecycle import Lifecycle
from .running import Running

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

Source = Callable[[], str]
"""Gives whole metric families as OpenMetrics text, with no `# EOF` line."""


class Metrics:
    """The thread starts with the first source."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._sources: list[Source] = []
        self._lock = threading.Lock()

    def add(self, source: Source) -> None:
        """At any time. Adding one again does nothing."""
        with self._lock:
            is_first = not self._sources
            if source not in self._sources:
                self._sources.append(source)
        if is_first:
            self._lifecycle.on_start(self._serve)

    def add_registry(self, registry: "CollectorRegistry") -> None:
        if not hasattr(registry, "collect"):
            raise TypeError(f"metrics must be a registry, such as prometheus_client.REGISTRY, not {registry!r}")
        from prometheus_client.openmetrics.exposition import generate_latest

        self.add(lambda: generate_latest(registry).decode().removesuffix("# EOF\n"))  # type: ignore[no-untyped-call]

    def _serve(self, running: Running) -> None:
        running.workers.start("metrics", self._answer, running.native.metrics_calls())

    def _answer(self, calls: rpc.ControlCalls) -> None:
        for _, _, reply in calls:
            reply.finish_with_metrics("".join(map(_render, self._sources)))


def _render(source: Source) -> str:
    try:
        return encodable(source())
    except Exception:
        logger.exception("a scrape went without some metrics, since their collector failed")
        return ""
