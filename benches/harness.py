"""Timing and result files shared by the benchmarks. `render.py` turns the files into the docs' tables."""

import json
import os
import platform
import re
import statistics
import timeit
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

RESULTS = Path(__file__).parent / "results"


@dataclass
class Table:
    """`method` is printed under the title."""

    title: str
    method: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def add(self, *cells: str) -> None:
        self.rows.append(list(cells))
        print(" | ".join(cells), flush=True)


def race(contenders: Mapping[str, Callable[[], object]], *, rounds: int = 9, seconds: float = 0.01) -> dict[str, float]:
    """Return each contender's median seconds per call. They take turns, so that noise hits all alike."""
    timers = {name: timeit.Timer(call) for name, call in contenders.items()}
    calls = {name: max(1, int(seconds / min(timer.repeat(3, 1)))) for name, timer in timers.items()}
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            samples[name].append(timer.timeit(calls[name]) / calls[name])
    return {name: statistics.median(times) for name, times in samples.items()}


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:.3g}"


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{figure(seconds / scale)} {unit}"
    return f"{figure(seconds * 1e9)} ns"


def ratio(value: float) -> str:
    return f"{figure(value)}x"


def save(name: str, tables: Iterable[Table], *, peers: Iterable[str]) -> None:
    """Write `results/<name>.json`, with the hardware and the installed versions of `peers`."""
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    setting = [
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores",
        f"{platform.system()}, Python {platform.python_version()}",
        ", ".join(f"{package} {version(package)}" for package in ("numpy", *peers)),
    ]
    result = {"setting": "; ".join(setting), "tables": [asdict(table) for table in tables]}
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
