"""Loads a server, for `bench` and `tune`. The calls are made in Rust, on one thread."""

import argparse
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._client.client import Client
from .._errors import StatusCode
from .requests import Arrays, Prepared

_MAX_KEPT_ANSWERS = 512
_MAX_KEPT_BYTES = 256 << 20


class Result(NamedTuple):
    concurrency: int
    calls: int
    """Those that succeeded. Only they count towards the rate and the latencies."""
    rate: float
    p50_ms: float | None
    p99_ms: float | None
    failures: dict[str, tuple[int, str]]
    """By the name of a status code: how many calls failed with it, and the text of the first."""
    generator_cpu: float
    """The share of a core that the load generator took."""
    answers: list[tuple[int, list[Arrays]]]
    """If they were to be kept: the index of a request, and its replies."""

    @property
    def errors(self) -> int:
        return sum(count for count, _ in self.failures.values())

    @property
    def first_failure(self) -> str:
        return next((f"{code}: {text}" for code, (_, text) in self.failures.items()), "")


def run_load(
    client: Client, requests: Sequence[Prepared], concurrency: int, seconds: float, *, stream: bool, keep: bool = False
) -> Result:
    """Each caller makes at least one call, and starts none after `seconds`. The requests are sent in turn."""
    prepared = [(inputs, client._checked("predict", options)) for inputs, options in requests]
    pending = client._native.load(prepared, stream, concurrency, seconds, (keep * _MAX_KEPT_ANSWERS, _MAX_KEPT_BYTES))
    cpu_before = time.process_time()
    elapsed, latencies, failures, answers = pending.wait()
    cpu = (time.process_time() - cpu_before) / elapsed
    p50, p99 = (np.percentile(latencies, [50, 99], method="higher") * 1000).tolist() if len(latencies) else (None, None)
    named = {StatusCode(code).name: failure for code, failure in failures.items()}
    return Result(concurrency, len(latencies), len(latencies) / elapsed, p50, p99, named, cpu, answers)


def above_zero(text: str) -> float:
    """The type of a flag that takes a time."""
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above zero, without a unit, not {text!r}")


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
