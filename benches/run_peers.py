"""The server beside Triton, MLServer and KServe, each with the best of its settings for each row."""

import argparse
import os
import re
import statistics
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import Table, duration, figure, ratio, save
from huggingface_hub import hf_hub_download
from kserve_load import FUNCTION, Arrays, Callers, over_socket, peers, serving, through_shared_memory
from load import Load, rates_and_costs
from servers import model as function

OURS = "tensorwire"
PEERS = {"Triton": peers.triton, "MLServer": peers.mlserver, "KServe": peers.kserve}
SERVERS = [OURS, *PEERS]
MINILM, TOKENS = "Xenova/all-MiniLM-L6-v2", 16
SESSION = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
session = onnxruntime.InferenceSession({path!r}, options)

def predict(inputs):
    return {{"last_hidden_state": session.run(None, inputs)[0]}}
"""


@dataclass(frozen=True)
class Setting:
    """`threads` is for one run of onnxruntime, where 0 is all cores."""

    rows: int = 0
    workers: int = 1
    threads: int = 0

    @property
    def name(self) -> str:
        return f"rows{self.rows}_workers{self.workers}_threads{self.threads}"

    def __str__(self) -> str:
        return ", ".join(["batched"] * bool(self.rows) + [f"{self.workers} workers"] * (self.workers > 1))

    def is_offered_by(self, server: str) -> bool:
        """A second worker of MLServer or KServe is a process behind a queue, and KServe batches only in a proxy."""
        return server in (OURS, "Triton") or (self.workers == 1 and (server == "MLServer" or not self.rows))


@dataclass(frozen=True)
class Subject:
    """A model as `tensorwire serve` and as the peers take it, and a call of it."""

    source: str
    model: Callable[[Setting], peers.Model]
    inputs: Arrays
    expected: Arrays

    def start(self, server: str, setting: Setting) -> AbstractContextManager[peers.Peer]:
        if server != OURS:
            return PEERS[server](replace(self.model(setting), name="m"))
        flags = [f"--workers={setting.workers}", "--shared-memory"]
        flags += [f"--max-batch-size={setting.rows}"] if setting.rows else []
        flags += [f"--threads={setting.threads}"] if setting.threads else []
        return serving(f"m={self.source}", *flags)


@dataclass(frozen=True)
class Entrant:
    server: str
    setting: Setting
    running: peers.Peer
    model: str


def function_subject(folder: Path, shape: Sequence[int]) -> Subject:
    (folder / "function.py").write_text(FUNCTION)
    x = np.random.default_rng(0).random(shape, np.float32)
    inputs, outputs = {"x": ("FP32", [-1] * x.ndim)}, {"y": ("FP32", [-1, -1])}

    def model(setting: Setting) -> peers.Model:
        return peers.Model(setting.name, FUNCTION, inputs, outputs, setting.rows, setting.workers)

    return Subject(f"{folder / 'function.py'}:predict", model, {"x": x}, {"y": function(x)})


def onnx_subject(length: int = TOKENS) -> Subject:
    os.environ.update(peers.NO_TELEMETRY)
    import onnxruntime

    path = hf_hub_download(MINILM, "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 20_000, (1, length))
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    inputs, outputs = dict.fromkeys(tokens, ("INT64", [-1, -1])), {"last_hidden_state": ("FP32", [-1, -1, 384])}

    def model(setting: Setting) -> peers.Model:
        source = SESSION.format(path=path, threads=setting.threads)
        return peers.Model(setting.name, source, inputs, outputs, setting.rows, setting.workers)

    (expected,) = onnxruntime.InferenceSession(path).run(None, tokens)
    return Subject(path, model, tokens, {"last_hidden_state": expected})


def enter(stack: ExitStack, subject: Subject, settings: Sequence[Setting]) -> list[Entrant]:
    """Start every server. A peer is slow to start, so one process of it holds a model for each setting."""
    entrants = [Entrant(OURS, each, stack.enter_context(subject.start(OURS, each)), "m") for each in settings]
    for server, start in PEERS.items():
        offered = [each for each in settings if each.is_offered_by(server)]
        running = stack.enter_context(start(*map(subject.model, offered)))
        entrants += [Entrant(server, each, running, each.name) for each in offered]
    return entrants


def socket_loads(entrants: Iterable[Entrant], subject: Subject, callers: Callers) -> dict[Entrant, Load]:
    return {
        each: over_socket(each.running.grpc, each.model, subject.inputs, subject.expected, callers) for each in entrants
    }


def race(table: Table, label: str, loads: Mapping[Entrant, Load], seconds: float) -> None:
    """Add a row of rates and one of CPU time. A first turn picks each server's setting."""
    trials = {entrant: load.rate(seconds) for entrant, load in loads.items()}
    best = {entrant.server: entrant for entrant in sorted(trials, key=trials.__getitem__)}
    rates, cpu = rates_and_costs({server: (loads[each], each.running.cpu_seconds) for server, each in best.items()}, 3)
    lead = rates[OURS] / max(rate for server, rate in rates.items() if server != OURS)
    cells = {server: f"{figure(rates[server])} ({best[server].setting})".removesuffix(" ()") for server in best}
    table.add(label, *(cells.get(server, "not offered") for server in SERVERS), ratio(lead))
    saving = min(cost for server, cost in cpu.items() if server != OURS) / cpu[OURS]
    table.add(
        "CPU for each call", *(duration(cpu[server]) if server in cpu else "" for server in SERVERS), ratio(saving)
    )


def functions(folder: Path, seconds: float) -> Table:
    table = Table(
        "A Python function",
        "Calls per second of KServe's ModelInfer under h2load, which shares the cores; the median of three turns. Each "
        "server runs `x.reshape(len(x), -1)[:, :1000] * 2` with the best of its settings for that row, which is in "
        "brackets unless it is one worker without batching. All keep freed memory (`MALLOC_TRIM_THRESHOLD_`). "
        "Under each row is the CPU time of all the server's processes in the same turns.",
        ["Request; connections x streams", *SERVERS, "Over the best peer"],
    )
    unbatched, batched = [Setting(), Setting(workers=2)], [Setting(rows=32), Setting(rows=32, workers=2)]
    tiny, image, batch = (function_subject(folder, shape) for shape in [(1, 4), (1, 3, 224, 224), (32, 3, 224, 224)])
    with ExitStack() as stack:
        loads = socket_loads(enter(stack, tiny, unbatched + batched), tiny, (4, 8))
        race(table, "float32[1,4]; 4 x 8", loads, seconds)
    with ExitStack() as stack:
        entrants = enter(stack, image, unbatched + batched[:1])
        race(table, "float32[1,3,224,224]; 4 x 2", socket_loads(entrants, image, (4, 2)), seconds)
        entrants = [each for each in entrants if not each.setting.rows]
        race(table, "float32[32,3,224,224]; 2 x 1", socket_loads(entrants, batch, (2, 1)), seconds)
        share = partial(through_shared_memory, stack, x=batch.inputs["x"], y=batch.expected["y"], callers=(2, 1))
        loads = {each: share(each.running.grpc, each.model) for each in entrants if each.server in (OURS, "Triton")}
        race(table, "the same, through shared memory", loads, seconds)
    return table


def onnx_models(subject: Subject, seconds: float) -> Table:
    table = Table(
        "An ONNX model",
        f"The same, with {MINILM} on onnxruntime {peers.VERSIONS['onnxruntime']}, {TOKENS} tokens in each call, and "
        "4 x 4 callers. Two workers have one thread each. PyPI's Triton has only the Python back end, so it calls "
        "onnxruntime from Python, as the others do.",
        ["Batching", *SERVERS, "Over the best peer"],
    )
    settings = [Setting(rows, *shares) for rows in (0, 8) for shares in ((1, 0), (2, 1))]
    with ExitStack() as stack:
        entrants = enter(stack, subject, settings)
        for label, rows in (("none", 0), ("up to 8 rows", 8)):
            loads = socket_loads([each for each in entrants if each.setting.rows == rows], subject, (4, 4))
            race(table, label, loads, seconds)
    return table


def peak_megabytes(server: peers.Peer) -> float:
    statuses = "".join((process / "status").read_text() for process in server.processes())
    return sum(map(int, re.findall(r"^VmHWM:\s*(\d+)", statuses, re.MULTILINE))) / 1024


def footprints(subjects: Mapping[str, Subject], seconds: float) -> Table:
    table = Table(
        "Start-up and memory",
        "With one model and one worker: the median of three times from starting the process until the model is ready; "
        "and the sum of the peak resident MiB of the server's processes, after a turn with 4 x 2 callers.",
        ["Model", "Measure", *SERVERS, "Best peer over ours"],
    )
    for label, subject in subjects.items():
        times, peaks = [], []
        for server in SERVERS:
            starts = []
            for turn in range(3):
                with subject.start(server, Setting()) as peer:
                    starts.append(peer.seconds_to_ready)
                    if turn == 0:
                        over_socket(peer.grpc, "m", subject.inputs, subject.expected, (4, 2)).rate(seconds)
                        peaks.append(peak_megabytes(peer))
            times.append(statistics.median(starts))
        table.add(label, "time to ready", *map(duration, times), ratio(min(times[1:]) / times[0]))
        table.add(label, "peak MiB", *map(figure, peaks), ratio(min(peaks[1:]) / peaks[0]))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        folder, minilm = Path(name), onnx_subject()
        tables = [functions(folder, seconds), onnx_models(minilm, seconds)]
        subjects = {"The function, on an image": function_subject(folder, (1, 3, 224, 224)), "MiniLM": minilm}
        tables.append(footprints(subjects, seconds))
    tables[0].method += " " + ", ".join(f"{server} {peers.VERSIONS[server]}" for server in PEERS) + "."
    save("peers", tables, peers=[])


if __name__ == "__main__":
    main()
