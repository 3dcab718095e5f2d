"""Mixed traffic for ten minutes, or for the seconds given, and then growth with connections and models.

Every reply is compared with what it should be. A plain `make bench` leaves it out: run `make bench BENCHES=soak`.
It needs nginx on PATH.
"""

import asyncio
import contextlib
import ctypes
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import grpc
import numpy as np
import tensorwire as tw
from harness import Table, duration, figure, race, save
from load import GRPC, Load, framed, running
from numpy.random import Generator
from numpy.typing import NDArray
from run_triton_repository import SERVERS, megabytes, write_repository
from servers import METHOD
from torch_server import PYTHON, serving_torch

MODELS = ["plain", "async", "batched", "pipeline", "processes"]
SERVE = [sys.executable, __file__, "serve"]
PROTOCOLS = ["tfserving", "onnx", "mmdeploy", "kserve"]
ROUNDS = 10
# Long enough for unused buffers to be freed.
REST_SECONDS = 5
ECHO = "/soak.Echo/Each"
# It retires each connection after a few calls.
NGINX = """daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}
http {{
    access_log off; client_max_body_size 0; client_body_temp_path {folder}; keepalive_requests 20;
    server {{ listen 127.0.0.1:{port} http2; location / {{ grpc_pass 127.0.0.1:{upstream}; }} }}
}}"""
EXPORT = """
import sys, torch

class Double(torch.nn.Module):
    def forward(self, x):
        return {"y": x * 2}

sizes = {"x": {0: torch.export.Dim("rows"), 1: torch.export.Dim("width")}}
torch.export.save(torch.export.export(Double(), (torch.ones(2, 4),), dynamic_shapes=sizes), sys.argv[1])
"""


class Mallinfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def usage(inputs: object) -> dict[str, int]:
    """What is in use, which tells a leak from memory that an allocator keeps for later."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    _, _, _, _, mapped, _, _, in_heaps, _, _ = mallinfo().counts
    return {"malloc": mapped + in_heaps, "objects": sys.getallocatedblocks()}


def double(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    if (inputs["x"] < 0).any():
        raise tw.RpcError("OUT_OF_RANGE", "negative")
    return {"y": inputs["x"] * 2}


def serve(models: int, port: int) -> None:
    async def double_async(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        await asyncio.sleep(0.001)
        return double(inputs)

    async def pipeline(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return await server.predict_async(inputs, model="relay")

    def count(inputs: dict[str, NDArray[Any]]) -> Iterator[dict[str, NDArray[Any]]]:
        for number in range(inputs["count"].item()):
            yield {"y": inputs["x"] + number}

    async def echo_body(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            while (message := await receive())["type"] == "http.request":
                await send(message | {"type": "http.response.body"})

    def reload() -> None:
        while not time.sleep(0.05):
            server.add_model("plain", double, workers=2, default=True, replace=True)

    server = tw.Server(port=port, stall_timeout=5, shared_memory=True)
    server.add_model("plain", double, workers=2, default=True)
    server.add_model("async", double_async)
    server.add_model("batched", double, max_batch_size=16, max_batch_delay=0.001)
    server.add_model("processes", double, processes=2)
    server.add_model("pipeline", pipeline)
    server.add_model("relay", lambda inputs: server.predict(inputs, model="plain"), workers=2)
    server.add_model("count", count, workers=64)
    server.add_model("usage", usage)
    server.mount("/app", echo_body)
    echo = {"Each": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("soak.Echo", echo)])
    for number in range(models):
        server.add_model(f"extra{number}", double)
    if not models:
        threading.Thread(target=reload, daemon=True).start()
    server.run()


@contextlib.contextmanager
def proxy(upstream: int) -> Iterator[int]:
    with tempfile.TemporaryDirectory() as folder:
        template = Path(folder, "template")
        template.write_text(NGINX.format(folder=folder, port="PORT", upstream=upstream))
        script = f'sed "s/PORT/$0/" {template} > {folder}/conf && exec nginx -e stderr -c {folder}/conf'
        with running("sh", "-c", script) as nginx:
            yield nginx.port


class Traffic:
    """Each method is one kind of call. It raises if the server does anything but the right thing."""

    def __init__(self, port: int, proxy_port: int, repository: str, torch: str, random: Generator) -> None:
        self.port, self.random, self.address = port, random, f"127.0.0.1:{port}"
        self.clients = [
            tw.Client(self.address, name, compression=mode) for name in PROTOCOLS for mode in (None, "gzip")
        ]
        channel = grpc.insecure_channel(self.address)
        self.stock, self.echo = channel.unary_unary(METHOD), channel.stream_stream(ECHO)
        self.sharing = tw.Client(self.address, "kserve", shared_memory=True)
        self.repository = tw.Client(repository, "kserve")
        self.torch = tw.Client(torch)
        self.proxied = tw.Client(f"127.0.0.1:{proxy_port}", "kserve")

    def array(self, widths: tuple[int, ...] = (4, 4, 1000, 100_000)) -> NDArray[Any]:
        return self.random.integers(0, 1000, (self.random.integers(1, 4), self.random.choice(widths))).astype(
            np.float32
        )

    def predict(self, x: NDArray[Any], timeout: float = 60) -> NDArray[Any]:
        client = self.clients[self.random.integers(len(self.clients))]
        return client.predict({"x": x}, model=self.model(), typed=self.random.random() < 0.3, timeout=timeout)["y"]

    def model(self) -> str:
        return str(self.random.choice(MODELS))

    def request(self, x: NDArray[Any]) -> bytes:
        return tw.tfserving.encode_request({"x": x}, model=self.model())

    def post(self, body: bytes) -> tuple[int, Any]:
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request("POST", f"/v1/models/{self.model()}:predict", body)
            response = connection.getresponse()
            return response.status, json.load(response)

    def good_grpc(self) -> None:
        assert np.array_equal(self.predict(x := self.array()), x * 2)

    def good_json(self) -> None:
        x = self.array((4, 1000))
        assert self.post(json.dumps({"inputs": {"x": x.tolist()}}).encode()) == (200, {"outputs": (x * 2).tolist()})

    def plain_records(self) -> None:
        x, url = self.array((4, 1000)), f"http://{self.address}/models/{self.model()}?from=soak"
        with urlopen(url, json.dumps([{"x": row} for row in x.tolist()]).encode()) as reply:
            assert json.load(reply) == [{"y": row} for row in (x * 2).tolist()]

    def form_to_events(self) -> None:
        x, part = self.array((4, 1000)), '--B\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
        body = (part.format("x", x.tolist()) + part.format("count", 5) + "--B--").encode()
        headers = {"content-type": "multipart/form-data; boundary=B"}
        with urlopen(Request(f"http://{self.address}/models/count", body, headers)) as reply:
            events = [json.loads(line.removeprefix(b"data: ")) for line in reply if line.strip()]
        assert events == [{"y": (x + number).tolist()} for number in range(5)]

    def stream(self) -> None:
        x = self.array((4, 1000))
        replies = self.clients[-2].stream({"x": x, "count": 20}, model="count", timeout=60)
        assert np.array_equal([outputs["y"] for outputs in replies], [x + number for number in range(20)])

    def abandoned_stream(self) -> None:
        with contextlib.closing(
            self.clients[-2].stream({"x": (x := self.array()), "count": 10**9}, model="count")
        ) as replies:
            assert np.array_equal(next(replies)["y"], x)

    def servicer_stream(self) -> None:
        messages = [self.array().tobytes() for _ in range(3)]
        assert list(self.echo(iter(messages), timeout=60)) == messages

    def mounted_app(self) -> None:
        with urlopen(
            f"http://{self.address}/app", body := self.array((4, 1000, 10_000)).tobytes(), timeout=60
        ) as response:
            assert response.read() == body
        with socket.create_connection(("127.0.0.1", self.port)) as peer:
            peer.sendall(b"POST /app HTTP/1.1\r\ncontent-length: 2000000\r\n\r\n" + body[:1000])
            assert peer.recv(12) == b"HTTP/1.1 200"

    def shared_memory(self) -> None:
        assert np.array_equal(
            self.sharing.predict({"x": (x := self.array())}, model=self.model(), timeout=60)["y"], x * 2
        )

    def triton_ensemble(self) -> None:
        x = self.array()
        outputs = self.repository.predict({"x": x}, model="ensemble", timeout=60)
        np.testing.assert_array_equal(outputs["y"], x[:, :1000] * 8)

    def torch_file(self) -> None:
        assert np.array_equal(self.torch.predict({"x": (x := self.array())}, model="net", timeout=60)["y"], x * 2)

    def through_nginx(self) -> None:
        assert np.array_equal(
            self.proxied.predict({"x": (x := self.array())}, model=self.model(), timeout=60)["y"], x * 2
        )

    def refused_by_handler(self) -> None:
        try:
            self.predict(-1 - self.array())
        except tw.RpcError as error:
            assert error.code == tw.StatusCode.OUT_OF_RANGE, error
        else:
            raise AssertionError("a bad call was answered")

    def malformed(self) -> None:
        assert self.stock.future(self.request(self.array())[:-3]).code() == grpc.StatusCode.INVALID_ARGUMENT
        assert self.post(b'{"inputs": [[1], [2, 3]]}')[0] == 400

    def short_deadline(self) -> None:
        try:
            assert np.array_equal(self.predict(x := self.array(), self.random.random() / 500), x * 2)
        except tw.RpcError as error:
            assert error.code in (tw.StatusCode.DEADLINE_EXCEEDED, tw.StatusCode.UNAVAILABLE), error

    def cancelled(self) -> None:
        call = self.stock.future(self.request(self.array()))
        time.sleep(self.random.random() / 1000)
        call.cancel()

    def dropped_connection(self) -> None:
        with socket.create_connection(("127.0.0.1", self.port)) as peer:
            peer.sendall(
                b"POST /score HTTP/1.1\r\ncontent-length: 2000000\r\n\r\n" + bytes(self.random.integers(100_000))
            )
        with grpc.insecure_channel(self.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            call = channel.unary_unary(METHOD).future(self.request(self.array()))
            time.sleep(self.random.random() / 300)
        call.cancel()

    def run(self, until: float) -> Counter[str]:
        bad = [self.refused_by_handler, self.malformed, self.short_deadline, self.cancelled, self.dropped_connection]
        kinds: list[Callable[[], None]] = [*[self.good_grpc] * 8, *[self.good_json, self.through_nginx] * 2, *bad]
        kinds += [self.stream, self.abandoned_stream, self.servicer_stream, self.shared_memory]
        kinds += [self.plain_records, self.form_to_events, self.mounted_app, self.triton_ensemble, self.torch_file]
        counts: Counter[str] = Counter()
        while time.monotonic() < until:
            kind = kinds[self.random.integers(len(kinds))]
            kind()
            counts[kind.__name__.replace("_", " ")] += 1
        return counts


def soak(seconds: float) -> Table:
    counts, samples = Counter[str](), []
    with contextlib.ExitStack() as stack:
        write_repository(folder := Path(stack.enter_context(tempfile.TemporaryDirectory())))
        repository = stack.enter_context(SERVERS["tensorwire"](folder))
        exported = Path(stack.enter_context(tempfile.TemporaryDirectory()), "net.pt2")
        subprocess.run([PYTHON, "-c", EXPORT, exported], check=True)
        torch = stack.enter_context(serving_torch([f"net={exported}", "--max-batch-size=16"], "net", exported.parent))
        server = stack.enter_context(running(*SERVE, "0"))
        proxy_port, pool = stack.enter_context(proxy(server.port)), stack.enter_context(ThreadPoolExecutor(6))
        callers = [
            Traffic(server.port, proxy_port, repository.grpc, torch.grpc, np.random.default_rng(seed))
            for seed in range(6)
        ]
        for _ in range(ROUNDS):
            counts = sum(pool.map(Traffic.run, callers, [time.monotonic() + seconds / ROUNDS] * 6), counts)
            loaded = server.megabytes("VmRSS")
            time.sleep(REST_SECONDS)
            held = callers[0].proxied.predict({}, model="usage", timeout=60)
            samples.append(
                {
                    "Resident MiB": loaded,
                    "Resident MiB at rest": server.megabytes("VmRSS"),
                    "Of those, in use from malloc": held["malloc"] / 2**20,
                    "Python's objects, thousands": held["objects"] / 1000,
                    "Open files": len(os.listdir(f"/proc/{server.pid}/fd")),
                    "Threads": len(os.listdir(f"/proc/{server.pid}/task")),
                    "MiB of a second server, with Triton's Python models (PSS)": megabytes(repository),
                    "MiB of a third, with a .pt2 file (PSS)": megabytes(torch),
                }
            )
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
    method = (
        f"Six threads for {seconds:.0f} s, while a model is replaced 20 times a second and nginx retires a connection "
        f"every 20 calls. They rest for {REST_SECONDS} s before each reading but the first row's. The trend is a "
        f"straight line through the second half. No reply was wrong: {kinds}."
    )
    times = np.arange(1, ROUNDS + 1) * seconds / ROUNDS
    table = Table("Soak", method, ["The server after", *(f"{end:.0f} s" for end in times), "Trend in 10 minutes"])
    for name in samples[0]:
        row = [float(sample[name]) for sample in samples]
        slope = np.polyfit(times[ROUNDS // 2 :], row[ROUNDS // 2 :], 1)[0]
        table.add(name, *map(figure, row), f"{slope * 600:+.1f}")
    return table


def connections() -> Table:
    table = Table(
        "Growth with connections",
        "A fresh server, and 50 tiny gRPC calls on each connection.",
        ["Connections", "Calls per second", "Peak memory added, KiB per connection"],
    )
    body = framed(tw.tfserving.encode_request({"x": np.ones((1, 4), np.float32)}, model="plain"))
    for count in (100, 1000):
        with running(*SERVE, "1") as server:
            with grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
                reply = framed(channel.unary_unary(METHOD)(body[5:]))
            before = server.megabytes("VmHWM")
            rate = Load(
                f"http://127.0.0.1:{server.port}{METHOD}", body, len(reply), [*GRPC, f"-c{count}"], 50 * count
            ).rate()
            table.add(f"{count:,}", figure(rate), figure((server.megabytes("VmHWM") - before) * 1024 / count))
    return table


def models() -> Table:
    table = Table(
        "Growth with models",
        "A fresh server with this many more models, each with its worker thread, and tiny gRPC calls to one.",
        ["Models", "Calls per second", "Resident MiB", "Reading /metrics"],
    )
    body = framed(tw.tfserving.encode_request({"x": np.ones((1, 4), np.float32)}, model="plain"))
    for count in (10, 100, 1000):
        with running(*SERVE, str(count)) as server, grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
            reply, url = framed(channel.unary_unary(METHOD)(body[5:], timeout=60)), f"http://127.0.0.1:{server.port}"
            rate = Load(url + METHOD, body, len(reply), [*GRPC, "-c4", "-m8"]).rate()
            scrape = race({"scrape": lambda url=url: urlopen(f"{url}/metrics").read()})["scrape"]
            table.add(f"{count:,}", figure(rate), figure(server.megabytes("VmRSS")), duration(scrape))
    return table


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve(*map(int, sys.argv[2:]))
    else:
        save("soak", [soak(float(sys.argv[1]) if sys.argv[1:] else 600), connections(), models()], peers=["grpcio"])
