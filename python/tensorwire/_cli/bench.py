"""`tensorwire bench`."""

import argparse
import json
import sys
from typing import Any

from . import connection, printable, requests
from .load import Result, above_zero, figure, run_load

_MAX_CONCURRENCY = 10_000
_LONGEST_WARM_UP = 0.5
_SATURATED_GENERATOR = 0.9
_ROW = "{:>11}  {:>9}  {:>8}  {:>8}  {:>7}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    connection.add_arguments(parser)
    requests.add_arguments(parser)
    add = parser.add_argument
    callers = "how many calls are under way at once (default: 1,8,32)"
    add("--concurrency", type=_concurrencies, default=[1, 8, 32], metavar="N,N", help=callers)
    add("--seconds", "--duration", type=above_zero, default=3, help="for each concurrency (default: 3)")
    add("--stream", action="store_true", help="for a streaming model; a call lasts until its last reply")
    add("--json", action="store_true", help="print a JSON list, with an object for each concurrency")


def run(options: argparse.Namespace) -> None:
    connection.check_address(options)
    sent, results = requests.read_several(options), list[Result]()
    if not options.json:
        print(_ROW.format("concurrency", "calls/s", "p50 ms", "p99 ms", "errors"), flush=True)
    with connection.connected(options) as (client, _):
        for concurrency in options.concurrency:
            warm_up = min(options.seconds / 4, _LONGEST_WARM_UP)
            result = run_load(client, sent, concurrency, warm_up, stream=options.stream)
            # A wrong address or input shows at once.
            is_hopeless = not results and not result.calls and result.errors > 1
            if not is_hopeless:
                result = run_load(client, sent, concurrency, options.seconds, stream=options.stream)
            results.append(result)
            if not options.json:
                figures = map(figure, (result.rate, result.p50_ms, result.p99_ms))
                print(_ROW.format(concurrency, *figures, f"{result.errors:,}"), flush=True)
            if is_hopeless:
                break
    if options.json:
        print(json.dumps(list(map(_record, results)), indent=2))
    if not any(result.calls for result in results):
        sys.exit(f"tensorwire: every call failed: {printable(results[0].first_failure)}")
    for result in results:
        for note in _notes(result):
            print(f"tensorwire: at concurrency {result.concurrency}, {printable(note)}", file=sys.stderr)


def _concurrencies(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and 1 <= int(part) <= _MAX_CONCURRENCY for part in parts):
        raise argparse.ArgumentTypeError(f"expected numbers from 1 to {_MAX_CONCURRENCY}, as in 1,8,32, not {text!r}")
    return list(map(int, parts))


def _record(result: Result) -> dict[str, Any]:
    record = {field: getattr(result, field) for field in ("concurrency", "calls", "rate", "p50_ms", "p99_ms", "errors")}
    return record | {"errors_by_code": {code: count for code, (count, _) in result.failures.items()}}


def _notes(result: Result) -> list[str]:
    notes = [
        f"{count:,} calls failed with {code}; the first: {text}" for code, (count, text) in result.failures.items()
    ]
    if result.concurrency > 1 and result.generator_cpu > _SATURATED_GENERATOR:
        notes.append("the load generator took a whole core, so the server may be able to do more")
    return notes
