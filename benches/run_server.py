"""The gRPC server, alone and with its client, beside grpcio and pygrpc-native."""

import math
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tensorwire as tw
from harness import Table, duration, figure, race, ratio, save
from load import GRPC, Load, Running, framed, running, server_command, take_turns
from numpy.typing import NDArray
from servers import METHOD, SERVERS, UNLIMITED, model
from upb_codec import TfResponse, encode_tfserving, read_tf_tensor

OURS, CEILING = "tensorwire", "nghttpd"
PEERS = [name for name in SERVERS if "grpc" in name]
# Shape, connections, streams on each.
CASES = [((1, 4), 4, 8), ((1, 3, 224, 224), 4, 2), ((32, 3, 224, 224), 2, 1)]


def label(x: NDArray[Any]) -> str:
    return f"float32[{','.join(map(str, x.shape))}]"


def checked_reply(server: Running, x: NDArray[Any]) -> bytes:
    with grpc.insecure_channel(f"127.0.0.1:{server.port}", options=UNLIMITED) as channel:
        reply = channel.unary_unary(METHOD)(encode_tfserving({"x": x}, False))
    np.testing.assert_array_equal(read_tf_tensor(TfResponse.FromString(reply).outputs["y"]), model(x), strict=True)
    return framed(reply)


def measure(x: NDArray[Any], connections: int, streams: int, tables: list[Table]) -> None:
    throughput, latency, memory = tables
    with ExitStack() as stack:
        servers = {name: stack.enter_context(running(*server_command(name))) for name in [OURS, *PEERS]}
        replies = {name: checked_reply(server, x) for name, server in servers.items()}
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (root / METHOD[1:]).parent.mkdir()
        (root / METHOD[1:]).write_bytes(replies.setdefault(CEILING, replies[OURS]))
        ceiling = ["nghttpd", "--no-tls", "-a127.0.0.1", "-w24", "-W24", f"-d{root}"]
        servers[CEILING] = stack.enter_context(running(*ceiling))
        body = framed(encode_tfserving({"x": x}, False))

        def load(name: str, *options: str) -> Load:
            return Load(f"http://127.0.0.1:{servers[name].port}{METHOD}", body, len(replies[name]), [*GRPC, *options])

        rates = take_turns({name: load(name, f"-c{connections}", f"-m{streams}").rate for name in servers}, 15)
        lead = rates[OURS] / max(rates[name] for name in PEERS)
        share = f"{rates[OURS] / rates[CEILING]:.0%}"
        throughput.add(f"{label(x)}; {connections} x {streams}", *map(figure, rates.values()), ratio(lead), share)
        memory.add(label(x), *(figure(servers[name].megabytes("VmHWM")) for name in [OURS, *PEERS]))

        times: dict[str, list[float]] = {name: [] for name in servers}
        for _ in range(5):
            for name, samples in times.items():
                samples += load(name).latencies(int(np.clip(rates[OURS] / 10, 20, 2000)))
        cuts = (statistics.quantiles(samples, n=100, method="inclusive") for samples in times.values())
        latency.add(label(x), *(f"{duration(cut[49])} / {duration(cut[98])}" for cut in cuts))


def variants(arrays: list[NDArray[Any]]) -> Table:
    names = [name for name in SERVERS if name.startswith(OURS)]
    table = Table(
        "What the server's choices cost",
        "Calls per second in the [gRPC benchmark](performance.md#grpc-throughput), and as a share of the default.",
        ["Request", "Default", *(name[len(OURS) + 2].upper() + name[len(OURS) + 3 :] for name in names[1:])],
    )
    with ExitStack() as stack:
        servers = [stack.enter_context(running(*server_command(name), stderr=subprocess.DEVNULL)) for name in names]
        for x, (_, connections, streams) in zip(arrays, CASES, strict=True):
            body, options = framed(encode_tfserving({"x": x}, False)), [*GRPC, f"-c{connections}", f"-m{streams}"]
            loads = {
                name: Load(f"http://127.0.0.1:{server.port}{METHOD}", body, len(checked_reply(server, x)), options).rate
                for name, server in zip(names, servers, strict=True)
            }
            usual, *others = take_turns(loads, rounds=7).values()
            table.add(label(x), figure(usual), *(f"{figure(rate)} ({rate / usual:.0%})" for rate in others))
    return table


def paced(server: Running, client: tw.Client, x: NDArray[Any], rate: float) -> tuple[float, float, float]:
    """The server's CPU time for each call, the median latency, and the rate that was reached."""
    times, cpu = [], server.cpu_seconds()
    began = due = time.perf_counter()
    while due < began + 0.5:
        # A sleep is too coarse for these rates.
        while (start := time.perf_counter()) < due:
            pass
        client.predict({"x": x}, model="m")
        times.append(time.perf_counter() - start)
        due = max(due + 1 / rate, start + times[-1])
    return (server.cpu_seconds() - cpu) / len(times), statistics.median(times), len(times) / (due - began)


def busy_polling(x: NDArray[Any]) -> Table:
    table = Table(
        "Busy polling",
        "One caller sends tiny calls at a steady rate. The server's CPU time for each call, and the caller's p50, by "
        "default and with `busy_poll=False`; the median of nine turns.",
        ["Calls per second", "CPU", "CPU without", "Ratio", "p50", "p50 without"],
    )
    with ExitStack() as stack:
        servers = [stack.enter_context(running(*server_command(name))) for name in (OURS, f"{OURS}, no busy polling")]
        pairs = [(server, stack.enter_context(tw.Client(f"127.0.0.1:{server.port}"))) for server in servers]
        for rate in (500, 2000, 4000, 8000, math.inf):
            turns = [[paced(server, client, x, rate) for server, client in pairs] for _ in range(9)]
            (cpu, p50, reached), (cpu_without, p50_without, _) = np.median(turns, axis=0)
            name = figure(reached) + (", back to back" if rate == math.inf else "")
            cost = duration(cpu), duration(cpu_without), ratio(cpu / cpu_without)
            table.add(name, *cost, duration(p50), duration(p50_without))
    return table


def round_trips(arrays: list[NDArray[Any]]) -> Table:
    table = Table(
        "Client and server together",
        "One call at a time, from an array to an array, with the server in another process. Median time per call.",
        ["Request", "tensorwire", "grpcio with upb", "Ratio"],
    )
    with (
        running(*server_command(OURS)) as ours,
        running(*server_command("grpcio")) as theirs,
        tw.Client(f"127.0.0.1:{ours.port}") as client,
        grpc.insecure_channel(f"127.0.0.1:{theirs.port}", options=UNLIMITED) as channel,
    ):
        predict = channel.unary_unary(METHOD, response_deserializer=TfResponse.FromString, _registered_method=True)
        for x in arrays:
            calls = {
                OURS: lambda x=x: client.predict({"x": x}, model="m")["y"],
                "grpcio": lambda x=x: read_tf_tensor(predict(encode_tfserving({"x": x}, False)).outputs["y"]),
            }
            for call in calls.values():
                np.testing.assert_array_equal(call(), model(x), strict=True)
            times = race(calls, seconds=0.15)
            table.add(label(x), *map(duration, times.values()), ratio(times["grpcio"] / times[OURS]))
    return table


def main() -> None:
    tables = [
        Table(
            "gRPC throughput",
            "Calls per second under h2load, which shares the cores; the median of 15 turns. Every server runs "
            "`x.reshape(len(x), -1)[:, :1000] * 2` and answers TensorFlow Serving's Predict in `tensor_content`. The "
            "peers use upb and numpy; `aio` runs on uvloop, and `events` is pygrpc-native's bare event queue, without "
            "servicers. nghttpd reads the request and sends a fixed reply: it is the ceiling.",
            ["Request; connections x streams", OURS, *PEERS, CEILING, "Over the best peer", "Of the ceiling"],
        ),
        Table("gRPC latency", "p50 / p99 of one call at a time, timed by h2load.", ["Request", OURS, *PEERS, CEILING]),
        Table("Server memory", "Peak resident MiB after the throughput runs.", ["Request", OURS, *PEERS]),
    ]
    arrays = [np.random.default_rng(0).random(shape, np.float32) for shape, _, _ in CASES]
    for x, (_, connections, streams) in zip(arrays, CASES, strict=True):
        measure(x, connections, streams, tables)
    tables += [variants(arrays), busy_polling(arrays[0]), round_trips(arrays)]
    save("server", tables, peers=["grpcio", "pygrpc-native", "protobuf"])


if __name__ == "__main__":
    main()
