"""Starts servers on loopback, and loads them with h2load."""

import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

GRPC = ["-H", "content-type: application/grpc", "-H", "te: trailers"]


@dataclass
class Running:
    port: int
    pid: int

    def megabytes(self, field: str) -> float:
        """Resident memory: VmRSS is now, and VmHWM the peak."""
        return int(_find(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())) / 1024

    def cpu_seconds(self) -> float:
        """Of the threads that are running now."""
        return (
            sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{self.pid}/task").glob("*/schedstat")) / 1e9
        )


@contextmanager
def running(*command: str, stderr: int | None = None) -> Iterator[Running]:
    """Run `command`, with a free port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL, stderr=stderr) as process:
        try:
            for _ in range(1200):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None:
                    raise RuntimeError(f"{command} ended before it listened")
                time.sleep(0.05)
            yield Running(port, process.pid)
        finally:
            process.kill()


def server_command(name: str, script: str = "servers.py") -> list[str]:
    """A peer's allocator keeps large blocks, as an expert would have it."""
    tuning = (
        []
        if name.startswith("tensorwire")
        else ["env", *(f"MALLOC_{kind}_THRESHOLD_={1 << 30}" for kind in ("MMAP", "TRIM"))]
    )
    return [*tuning, sys.executable, str(Path(__file__).with_name(script)), name]


def framed(message: bytes) -> bytes:
    return b"\0" + len(message).to_bytes(4, "big") + message


@dataclass
class Load:
    """One request, sent over and over. h2load ignores grpc-status, so the size of every reply is checked."""

    url: str
    body: bytes
    reply_size: int
    options: Sequence[str]
    least_calls: int = 16
    calls: int = 0

    def _run(self, calls: int, *more: str) -> float:
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.body)
            file.flush()
            command = ["h2load", f"-n{calls}", "-d", file.name, *self.options, *more, self.url]
            report = subprocess.check_output(command, text=True, timeout=120)
        assert f"{calls} succeeded" in report and f"({calls * self.reply_size}) data" in report, report
        return float(_find(r"([\d.]+) req/s", report))

    def rate(self, seconds: float = 0.7) -> float:
        """Calls per second. The first use warms the server up, and finds how many calls fill `seconds`."""
        if not self.calls:
            self.calls = self.least_calls
            while self.calls / (rate := self._run(self.calls)) < seconds / 8:
                self.calls *= 4
            self.calls = max(self.least_calls, int(rate * seconds))
        return self._run(self.calls)

    def latencies(self, calls: int) -> list[float]:
        with tempfile.NamedTemporaryFile("r") as log:
            self._run(calls, f"--log-file={log.name}")
            return [int(line.split()[2]) / 1e6 for line in log]


def take_turns(measures: Mapping[str, Callable[[], float]], rounds: int = 5) -> dict[str, float]:
    """Each one's median. They take turns, so that noise hits all alike."""
    samples = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in measures}


def rates_and_costs(
    servers: Mapping[str, tuple[Load, Callable[[], float]]], rounds: int
) -> tuple[dict[str, float], dict[str, float]]:
    """For each server's load and CPU clock: the medians of its calls per second, and of its CPU time for each call."""
    costs: dict[str, list[float]] = {name: [] for name in servers}

    def turn(name: str) -> float:
        load, cpu_seconds = servers[name]
        before, rate = cpu_seconds(), load.rate()
        costs[name].append((cpu_seconds() - before) / load.calls)
        return rate

    rates = take_turns({name: partial(turn, name) for name in servers}, rounds)
    return rates, {name: statistics.median(samples) for name, samples in costs.items()}


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    assert found, text
    return found[1]
