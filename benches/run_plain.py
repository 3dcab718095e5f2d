"""Plain JSON calls beside mosec, LitServe and FastAPI; and a mounted FastAPI app beside uvicorn and Granian."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
from harness import Table, duration, figure, ratio, save
from load import Load, rates_and_costs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from heavy import peers

SCRIPTS = Path(__file__).with_name("plain")
OURS = "tensorwire"
JSON = "application/json"
ROUNDS = 3


@dataclass(frozen=True)
class Entrant:
    server: str
    running: peers.Peer


def start(stack: ExitStack, server: str, workers: int = 1, max_batch_size: int = 1) -> Entrant:
    (port,) = peers.free_ports(1)
    if server in ("mosec", "LitServe"):
        packages = [f"mosec=={peers.VERSIONS['mosec']}", f"litserve=={peers.VERSIONS['LitServe']}", "numpy", "orjson"]
        python = peers.python_with(Path(sys.executable), "plain", *packages)
        command = [python, SCRIPTS / f"on_{server.lower()}.py"]
        if server == "mosec":
            sockets = f"--path={stack.enter_context(tempfile.TemporaryDirectory())}/sockets"
            command += [f"--address={peers.LOOPBACK}", f"--port={port}", sockets, "--log-level=error"]
    elif server == OURS:
        command = [sys.executable, SCRIPTS / "on_tensorwire.py"]
    else:
        command = [sys.executable, "-m", server.lower(), "on_fastapi:app", "--loop=uvloop", "--log-level=error"]
        command += [f"--host={peers.LOOPBACK}", f"--port={port}", "--no-access-log"]
        uvicorn = ["--http=httptools", "--no-proxy-headers", "--no-server-header", "--timeout-keep-alive=60"]
        command += uvicorn if server == "uvicorn" else ["--interface=asgi", "--no-ws"]
    settings = {"PORT": port, "WORKERS": workers, "MAX_BATCH_SIZE": max_batch_size, "PYTHONPATH": SCRIPTS}
    environment = {name: str(value) for name, value in settings.items()}
    started = peers.started(command, port, port, [""], environment, "/" if server == "mosec" else "/health")
    return Entrant(server, stack.enter_context(started))


def checked_load(entrant: Entrant, path: str, body: bytes, callers: int, check: Callable[[bytes], None]) -> Load:
    url = f"http://{entrant.running.http}{path}"
    with urlopen(Request(url, body, {"content-type": JSON}), timeout=60) as response:
        check(reply := response.read())
    return Load(url, body, len(reply), ["--h1", f"-c{callers}", "-H", f"content-type: {JSON}"], max(16, 2 * callers))


def race(table: Table, label: str, loads: Mapping[Entrant, Load], seconds: float) -> None:
    """Add a row of rates and one of CPU time. A first turn picks each server's setting."""
    trials = {entrant: load.rate(seconds) for entrant, load in loads.items()}
    best = {entrant.server: entrant for entrant in sorted(trials, key=trials.__getitem__)}
    chosen = [best[server] for server in dict.fromkeys(entrant.server for entrant in loads)]
    measured = rates_and_costs({each.server: (loads[each], each.running.cpu_seconds) for each in chosen}, ROUNDS)
    rates, cpu = (list(medians.values()) for medians in measured)
    table.add(label, *map(figure, rates), ratio(rates[0] / max(rates[1:])))
    table.add("CPU for each call", *map(duration, cpu), ratio(min(cpu[1:]) / cpu[0]))


def plain_calls(entrants: list[Entrant], seconds: float) -> Table:
    table = Table(
        "Plain JSON calls",
        "Calls per second over HTTP/1.1 under h2load, and the CPU time of all of a server's processes; the median of "
        "three turns. The function doubles an array. tensorwire has no option set. mosec and LitServe have the best of "
        "one worker, two, and batching. FastAPI has one process of uvicorn with uvloop and httptools, and validates "
        "nothing. The peers use orjson where they allow it.",
        ["Input; connections", OURS, "mosec", "LitServe", "FastAPI", "Ratio to the best"],
    )
    paths = {OURS: "/models/m", "mosec": "/inference"}
    for shape, callers in [((1, 4), 1), ((1, 4), 32), ((16, 384), 32)]:
        x = np.random.default_rng(0).random(shape, np.float32)

        def check(reply: bytes, expected: object = x * 2) -> None:
            np.testing.assert_array_equal(np.array(json.loads(reply)["y"], np.float32), expected, strict=True)

        body = json.dumps({"x": x.tolist()}).encode()
        loads = {
            each: checked_load(each, paths.get(each.server, "/predict"), body, callers, check) for each in entrants
        }
        race(table, f"float32[{shape[0]},{shape[1]}]; {callers}", loads, seconds)
    return table


def mounted_app(entrants: list[Entrant], seconds: float) -> Table:
    table = Table(
        "A mounted FastAPI app",
        "Requests per second to the same app, measured as above. Each server has one Python process. uvicorn and "
        "Granian have uvloop, and tensorwire has asyncio's own loop.",
        ["Request; connections", OURS, "uvicorn", "Granian", "Ratio to the best"],
    )
    item, events = b'{"name":"plum","count":3}', "".join(f"data: {number}\n\n" for number in range(100)).encode()
    for label, path, body, expected, callers in [
        ("A pydantic model", "/item", item, item, 1),
        ("A pydantic model", "/item", item, item, 32),
        ("The same, in a `def` route", "/sync", item, item, 32),
        ("A stream of 100 events", "/events", b"{}", events, 8),
        ("An upload of 1 MB", "/upload", bytes(10**6), b"1000000", 8),
    ]:

        def check(reply: bytes, expected: bytes = expected) -> None:
            assert reply == expected, reply

        loads = {each: checked_load(each, path, body, callers, check) for each in entrants}
        race(table, f"{label}; {callers}", loads, seconds)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each turn")
    seconds = parser.parse_args().seconds
    with ExitStack() as stack:
        ours, uvicorn = start(stack, OURS), start(stack, "uvicorn")
        with ExitStack() as models:
            settings = [(1, 1), (2, 1), (1, 16)]
            others = [start(models, server, *setting) for server in ("mosec", "LitServe") for setting in settings]
            plain = plain_calls([ours, *others, uvicorn], seconds)
        mounted = mounted_app([ours, uvicorn, start(stack, "Granian")], seconds)
    save("plain", [plain, mounted], peers=["fastapi", "uvicorn", "granian", "orjson"])


if __name__ == "__main__":
    main()
