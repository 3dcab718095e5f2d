"""A handler in one worker process, beside one instance of Triton's Python back end, which is a process too."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import Table, duration, figure, ratio, save
from kserve_load import Callers, over_socket, peers, serving
from load import rates_and_costs
from run_peers import Setting, Subject, function_subject

OURS, TRITON, THREAD = "One process", "Triton", "One thread"
ROWS = [((1, 4), (1, 1), 0), ((1, 4), (4, 8), 0), ((1, 4), (4, 8), 32), ((1, 3, 224, 224), (4, 2), 0)]


def race(table: Table, label: str, subject: Subject, callers: Callers, rows: int, seconds: float) -> None:
    source, batching = f"m={subject.source}", [f"--max-batch-size={rows}"] if rows else []
    with ExitStack() as stack:
        servers = {
            OURS: stack.enter_context(serving(source, "--processes=1", *batching)),
            TRITON: stack.enter_context(subject.start("Triton", Setting(rows))),
            THREAD: stack.enter_context(serving(source, *batching)),
        }
        loads = {
            name: over_socket(server.grpc, "m", subject.inputs, subject.expected, callers)
            for name, server in servers.items()
        }
        for load in loads.values():
            load.rate(seconds)
        rates, cpu = rates_and_costs({name: (loads[name], servers[name].cpu_seconds) for name in servers}, rounds=3)
    table.add(label, *(figure(rates[name]) for name in servers), ratio(rates[OURS] / rates[TRITON]))
    table.add("CPU for each call", *map(duration, cpu.values()), ratio(cpu[TRITON] / cpu[OURS]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn")
    seconds = parser.parse_args().seconds
    table = Table(
        "A worker process",
        "Calls per second of KServe's ModelInfer under h2load, which shares the cores; the median of three turns. "
        f"`--processes 1` and one instance of Triton {peers.VERSIONS['Triton']}'s Python back end run "
        "`x.reshape(len(x), -1)[:, :1000] * 2`. The same on a thread shows what the process costs. Under each row is "
        "the CPU time of all the server's processes.",
        ["Request; connections x streams", OURS, TRITON, THREAD, "Process over Triton"],
    )
    with tempfile.TemporaryDirectory() as folder:
        for shape, callers, rows in ROWS:
            label = f"float32[{','.join(map(str, shape))}]; {callers[0]} x {callers[1]}{', batched' if rows else ''}"
            race(table, label, function_subject(Path(folder), shape), callers, rows, seconds)
    save("processes", [table], peers=[])


if __name__ == "__main__":
    main()
