"""`tensorwire tune`."""

import argparse
import shlex
import subprocess
import sys

from ..._server.signals import sigterm_as_interrupt
from .. import printable, requests
from ..load import above_zero, figure
from .progress import Progress
from .search import Search
from .trials import Trial, Trials

_ROW = "{:<52}  {:>7}  {:>9}  {:>8}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="as for serve")
    requests.add_arguments(parser)
    add("--p99", type=above_zero, metavar="MS", help="count only the rate at which 99%% of the calls take no longer")
    add("--seconds", "--duration", type=above_zero, default=60, help="about how long to search (default: 60)")
    add("--model", metavar="NAME", help="the model to call, if the source has several; or else its name")
    add = parser.add_argument_group("passed on to serve").add_argument
    add("--provider", action="append", default=[], metavar="NAME", help="such as cuda or cpu")
    add("--tags", metavar="A,B", help="a SavedModel's graph")
    add("--pad", action="append", default=[], metavar="NAME=VALUE", help="with the settings that batch")
    add("--batch-by", metavar="A,B", help="with the settings that batch")


def run(options: argparse.Namespace) -> None:
    with sigterm_as_interrupt(), Progress(options.seconds) as progress:

        def show(trial: Trial) -> None:
            if trial is trials.done[0]:
                progress.print(_ROW.format("setting", "callers", "calls/s", "p99 ms"))
            row = _ROW.format(str(trial.setting), trial.concurrency, figure(trial.rate), figure(trial.p99_ms))
            progress.print(
                printable(
                    f"{trial.setting!s:<52}  {trial.problem}" if trial.problem else row + "  too late" * trial.is_late
                )
            )

        trials = Trials(options, progress.set_label, show)
        search = Search(trials, options.seconds)
        best = search.run()
    print()
    for note in search.notes:
        print(printable(note))
    if not best:
        late = [trial.p99_ms for trial in trials.done if trial.p99_ms and not trial.problem]
        raise ValueError(
            f"no setting has a p99 of {options.p99:g} ms; the lowest was {figure(min(late))} ms"
            if late
            else f"no setting works; without flags: {trials.done[0].problem}"
        )
    rate, plain = search.rate(best), search.rate(trials.done[0].setting)
    gain = f", {rate / plain:.1f} times the rate without flags" if plain and best.flags() else ""
    print(f"This serves about {figure(rate)} calls a second{gain}:")
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    print(printable(join(["tensorwire", "serve", *trials.arguments(best)])))
