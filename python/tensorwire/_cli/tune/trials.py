"""Measures one setting: starts the very `tensorwire serve` that would be recommended, checks it, and loads it."""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ..._client.client import Client
from ..._errors import RpcError
from .. import connection, requests
from ..load import Result, run_load
from .probes import Probes

FIRST_BATCH = 8
"""In calls."""

_SERVING = re.compile(r"^serving (.+) on (127\.0\.0\.1:\d+).*\n", re.MULTILINE)
_MEASUREMENTS_IN_A_SEARCH = 24
_CHECK_SECONDS = 0.15
_FIRST_CONCURRENCY = 4
# A quick model spends most of a call on its way there and back, and needs more callers to keep it busy.
_ROUND_TRIP_SECONDS = 0.02
_CALLERS_FOR_QUICK_MODELS = 64
_TRIES_FOR_P99 = 4


class Setting(NamedTuple):
    """Zero leaves a flag out."""

    workers: int = 0
    processes: int = 0
    threads: int = 0
    max_batch_size: int = 0

    def flags(self) -> list[str]:
        given = {name: value for name, value in self._asdict().items() if value}
        return [word for name, value in given.items() for word in (f"--{name.replace('_', '-')}", str(value))]

    def __str__(self) -> str:
        return " ".join(self.flags()) or "no flags"


class Trial(NamedTuple):
    setting: Setting
    concurrency: int = 0
    rate: float = 0
    p99_ms: float | None = None
    problem: str = ""
    """Why it must not be used."""
    is_wrong: bool = False
    is_late: bool = False


class Served(NamedTuple):
    """How the server runs a model. A config file overrules the flags."""

    workers: int
    max_batch_size: int
    is_python: bool
    streams: bool


class _NotServed(ValueError):
    pass


class Trials:
    """The first setting must have no flags. It gives the answers that all others are held to."""

    probes: Probes
    default: Served
    model_count: int
    rows: int
    """Of a request."""

    def __init__(
        self, options: argparse.Namespace, on_start: Callable[[str], None], on_end: Callable[[Trial], None]
    ) -> None:
        self.done: list[Trial] = []
        self._options, self._on_start, self._on_end = options, on_start, on_end
        self._seconds = options.seconds / _MEASUREMENTS_IN_A_SEARCH
        self._shared = [word for provider in options.provider for word in ("--provider", provider)]
        self._shared += ["--tags", options.tags] if options.tags else []
        self._requests: list[requests.Prepared] = []
        self._protocol = "tfserving" if options.signature else "kserve"

    def arguments(self, setting: Setting) -> list[str]:
        """Of `tensorwire serve`."""
        options, batching = self._options, list[str]()
        if setting.max_batch_size:
            batching += [word for pad in options.pad for word in ("--pad", pad)]
            batching += [] if options.batch_by is None else ["--batch-by", options.batch_by]
        return [options.source, *self._shared, *setting.flags(), *batching]

    def run(self, setting: Setting) -> Trial:
        self._on_start(str(setting))
        try:
            with _serving(self.arguments(setting)) as (names, address):
                if not self.done:
                    self._prepare(names, address)
                trial = self._measure(setting, self._target(names, address))
        except _NotServed as error:
            if not self.done:
                raise
            trial = Trial(setting, problem=str(error))
        self.done.append(trial)
        self._on_end(trial)
        return trial

    def _target(self, names: list[str], address: str) -> argparse.Namespace:
        """The flags with which `predict` would reach the model."""
        connection.add_arguments(parser := argparse.ArgumentParser())
        model = names[0] if len(names) == 1 else self._options.model
        if model not in names:
            raise ValueError(f"the source has several models; choose one of {', '.join(names)} with --model")
        chosen = {"model": model, "protocol": self._protocol}
        return argparse.Namespace(**vars(parser.parse_args([address])) | vars(self._options) | chosen)

    def _prepare(self, names: list[str], address: str) -> None:
        target = self._target(names, address)
        if self._options.model not in (None, *names):
            self._shared += ["--model", self._options.model]
        self._requests = requests.read_several(target)
        for request in self._requests if len(names) == 1 else ():
            request.options["model"] = None  # The only model is the default one, whatever its name will be.
        if any(request.options.get("signature") for request in self._requests):
            target.protocol = self._protocol = "tfserving"
        self.default, self.model_count = _served(target), len(names)
        self.rows = next((len(array) for array in self._requests[0].inputs.values() if array.ndim), 1) or 1
        with connection.connected(target) as (client, _):
            padded = [pad.partition("=")[0] for pad in self._options.pad]
            self.probes = Probes(self._requests, padded, lambda request: self._load(client, [request], 1, 0, keep=True))

    def _measure(self, setting: Setting, target: argparse.Namespace) -> Trial:
        served = _served(target)
        overruled = [name for name in ("workers", "max_batch_size") if getattr(served, name) != getattr(setting, name)]
        setting = setting._replace(**dict.fromkeys(overruled, 0))
        # Each worker has a batch, and the next one waits.
        full = max(_FIRST_CONCURRENCY, 2 * served.workers * max(1, served.max_batch_size // self.rows))
        with connection.connected(target) as (client, _):
            # The check of the answers is also the warm-up. It ends early where calls would take too long.
            callers = _FIRST_CONCURRENCY
            while True:
                result = self._load(client, self.probes.requests, callers, _CHECK_SECONDS, keep=True)
                if result.errors:
                    return Trial(setting, problem=f"calls fail with {result.first_failure}")
                if not self.probes.unrepeatable and (difference := self.probes.difference(result)):
                    return Trial(
                        setting, problem=f"wrong answers: {difference} from that of a call alone", is_wrong=True
                    )
                rate = max([result.rate, *(trial.rate for trial in self.done)])
                full = max(full, min(_CALLERS_FOR_QUICK_MODELS, int(rate * _ROUND_TRIP_SECONDS)))
                more = min(full, 4 * callers)
                if callers >= full or more / rate > max(self._seconds, 1):
                    break
                callers = more
            if setting.max_batch_size > FIRST_BATCH * self.rows and 2 * callers < full:
                return Trial(setting, problem="too slow to measure; try more --seconds")
            return self._highest_rate(client, setting, callers)

    def _highest_rate(self, client: Client, setting: Setting, callers: int) -> Trial:
        limit, tries = self._options.p99, 0
        while True:
            result, tries = self._load(client, self._requests, callers, self._seconds / (2 if limit else 1)), tries + 1
            if result.errors or result.p99_ms is None:
                return Trial(setting, problem=f"calls fail with {result.first_failure}")
            is_late = bool(limit) and result.p99_ms > limit
            if not is_late or callers == 1:
                return Trial(setting, callers, result.rate, result.p99_ms, is_late=is_late)
            # At a full server, latency grows in step with the callers.
            callers = max(1, int(callers * limit / result.p99_ms)) if tries < _TRIES_FOR_P99 else 1

    def _load(
        self, client: Client, sent: list[requests.Prepared], callers: int, seconds: float, keep: bool = False
    ) -> Result:
        return run_load(client, sent, callers, seconds, stream=self.default.streams, keep=keep)


def _served(target: argparse.Namespace) -> Served:
    config: dict[str, Any] = {}
    with contextlib.suppress(RpcError):  # A model without a default signature has no config.
        config = connection.get_json(target, f"/v2/models/{quote(target.model, safe='')}/config")
    return Served(
        workers=sum(group.get("count", 1) for group in config.get("instance_group", [{}])),
        max_batch_size=config.get("max_batch_size", 0) if "dynamic_batching" in config else 0,
        is_python="python" in (config.get("platform"), config.get("backend")),
        streams=bool(config.get("model_transaction_policy", {}).get("decoupled")),
    )


@contextlib.contextmanager
def _serving(arguments: list[str]) -> Iterator[tuple[list[str], str]]:
    """The names of the models, and the address."""
    command = [sys.executable, "-m", "tensorwire", "serve", *arguments, "--host=127.0.0.1", "--port=0"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # A file never fills up, however much a handler prints.
        with (log := Path(folder, "log")).open("wb") as output:
            process = subprocess.Popen([*command, "--grace=0"], stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            while not (found := _SERVING.findall(log.read_text(errors="replace"))):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status, lines = process.wait(0.05), log.read_text(errors="replace").strip().splitlines()
                    raise _NotServed(lines[-1].removeprefix("tensorwire: ") if lines else f"serve ended with {status}")
            yield [name for name, _ in found if not name.startswith("the app at /")], found[0][1]
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
            process.wait()
