"""An ONNX model with no flags, beside the settings of `--workers` and `--threads` that a user might try."""

import argparse
import os
from contextlib import ExitStack
from functools import partial

from harness import Table, figure, save
from kserve_load import over_socket, serving
from load import take_turns
from run_peers import MINILM, onnx_subject

DEFAULT = "no flags"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn")
    seconds = parser.parse_args().seconds
    cores = len(os.sched_getaffinity(0))
    shares = dict.fromkeys([(1, cores), (2, max(1, cores // 2)), (cores, 1)])
    settings = [DEFAULT, *(f"--workers={workers} --threads={threads}" for workers, threads in shares)]
    table = Table(
        "Workers and threads",
        f"Calls per second of {MINILM} without batching, under h2load; the median of five turns.",
        ["Tokens", "Callers", DEFAULT, *(f"`{flags}`" for flags in settings[1:]), "No flags, of the best"],
    )
    subjects = {tokens: onnx_subject(tokens) for tokens in (16, 128)}
    with ExitStack() as stack:
        source = f"m={subjects[16].source}"
        servers = {
            flags: stack.enter_context(serving(source, *flags.removeprefix(DEFAULT).split())) for flags in settings
        }
        for tokens, subject in subjects.items():
            for callers in ((1, 1), (4, 4)):
                loads = {
                    flags: over_socket(server.grpc, "m", subject.inputs, subject.expected, callers)
                    for flags, server in servers.items()
                }
                default, *others = take_turns(
                    {flags: partial(load.rate, seconds) for flags, load in loads.items()}
                ).values()
                rates = map(figure, [default, *others])
                table.add(str(tokens), str(callers[0] * callers[1]), *rates, f"{default / max(others):.0%}")
    save("threads", [table], peers=["onnxruntime"])


if __name__ == "__main__":
    main()
