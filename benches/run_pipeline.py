"""examples/image_classifier.py beside the same pipeline on Triton, mosec and LitServe.

The servers run in the environment that `make test-torch` makes, since only that has PyTorch.
"""

import argparse
import base64
import http.client
import io
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import Table, duration, figure, ratio, save
from PIL import Image
from pipeline.steps import MAX_BATCH_SIZE
from torch_server import PYTHON, TORCH, serving_torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from heavy import peers

OURS = "tensorwire"
SERVERS = [OURS, "Triton", "mosec", "LitServe"]
PIPELINE = Path(__file__).with_name("pipeline")
CORES = len(os.sched_getaffinity(0))

# Triton's Python ignores PYTHONPATH.
TRITON_IMPORTS = f"""
import sys
sys.path += [{str(PIPELINE)!r}, {str(TORCH / peers.SITE)!r}]
import numpy as np, steps
"""
TRITON_DECODE = """
def predict(inputs):
    return {"pixels": np.stack([steps.decode(data) for data in inputs["image"]])}
"""
TRITON_NETWORK = """
network = steps.load_network()
def predict(inputs):
    labels, scores = network(inputs["pixels"])
    return {"label": np.array(labels, object)[:, None], "score": scores[:, None]}
"""
TRITON_ENSEMBLE = """
platform: "ensemble"
input { name: "image" data_type: TYPE_STRING dims: -1 }
output [{ name: "label" data_type: TYPE_STRING dims: [-1, 1] }, { name: "score" data_type: TYPE_FP32 dims: [-1, 1] }]
ensemble_scheduling { step [
  { model_name: "decode" model_version: -1
    input_map { key: "image" value: "image" } output_map { key: "pixels" value: "pixels" } },
  { model_name: "resnet" model_version: -1 input_map { key: "pixels" value: "pixels" }
    output_map { key: "label" value: "label" } output_map { key: "score" value: "score" } }
] }
"""

Answer = tuple[str, float]
Request = tuple[bytes, dict[str, str]]


def as_file(jpeg: bytes) -> Request:
    return jpeg, {"content-type": "image/jpeg"}


def as_base64(jpeg: bytes) -> Request:
    return json.dumps({"image": base64.b64encode(jpeg).decode()}).encode(), {"content-type": "application/json"}


def as_binary_tensor(jpeg: bytes) -> Request:
    tensor = {"name": "image", "shape": [1], "datatype": "BYTES", "parameters": {"binary_data_size": 4 + len(jpeg)}}
    header = json.dumps({"inputs": [tensor]}).encode()
    return header + len(jpeg).to_bytes(4, "little") + jpeg, {"inference-header-content-length": str(len(header))}


@dataclass(frozen=True)
class Entrant:
    running: peers.Peer
    path: str
    encode: Callable[[bytes], Request]

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection(self.running.http, timeout=120))

    def ask(self, connection: http.client.HTTPConnection, request: Request) -> Answer:
        connection.request("POST", self.path, *request)
        with connection.getresponse() as reply:
            body = reply.read()
        assert reply.status == 200, body
        outputs = json.loads(body)
        outputs = {each["name"]: each["data"] for each in outputs["outputs"]} if "outputs" in outputs else outputs
        return outputs["label"][0], outputs["score"][0]

    def load(self, expected: dict[bytes, Answer], callers: int, calls: int) -> tuple[float, float]:
        """The calls per second, and the server's CPU time for each. Every answer is checked."""

        def call(turns: Iterator[int]) -> None:
            with self.connect() as connection:
                for turn in turns:
                    request, (label, score) = cases[turn % len(cases)]
                    answer = self.ask(connection, request)
                    assert answer[0] == label and math.isclose(answer[1], score, abs_tol=1e-3), (answer, label, score)

        cases = [(self.encode(jpeg), answer) for jpeg, answer in expected.items()]
        start, cpu = time.perf_counter(), self.running.cpu_seconds()
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(call, [iter(range(calls))] * callers))
        return calls / (time.perf_counter() - start), (self.running.cpu_seconds() - cpu) / calls


def pictures() -> list[bytes]:
    """With grain, so that they are as large as photographs, and take as long to decode."""
    y, x = np.mgrid[:480, :640]
    distance, angle = np.hypot(x - 320, y - 240), np.arctan2(y - 240, x - 320)
    files, grain = [], np.random.default_rng(0).integers(20, size=(480, 640, 3))
    for pattern in [(distance / 20 + angle / np.pi) % 2 > 1, (x // 50 + y // 50) % 2 > 0, distance < 160]:
        pixels = np.where(pattern[..., None], [230, 140, 20], 30) + grain
        Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=85)
        files.append(file.getvalue())
    return files


@contextmanager
def start_tensorwire(environment: dict[str, str]) -> Iterator[Entrant]:
    with serving_torch(["on_tensorwire:server"], "classify", PIPELINE, environment) as running:
        yield Entrant(running, "/models/classify", as_file)


@contextmanager
def start_triton(environment: dict[str, str]) -> Iterator[Entrant]:
    pixels, rows = {"pixels": ("UINT8", [-1, 224, 224, 3])}, {"label": ("BYTES", [-1, 1]), "score": ("FP32", [-1, 1])}
    networks = int(environment["NETWORKS"])
    models = [
        peers.Model("decode", TRITON_IMPORTS + TRITON_DECODE, {"image": ("BYTES", [-1])}, pixels, instances=2),
        peers.Model("resnet", TRITON_IMPORTS + TRITON_NETWORK, pixels, rows, MAX_BATCH_SIZE, networks),
    ]
    environment = environment | {"LD_LIBRARY_PATH": f"{TORCH}/lib"}
    with peers.triton(*models, ensembles={"classify": TRITON_ENSEMBLE}, environment=environment) as running:
        yield Entrant(running, "/v2/models/classify/infer", as_binary_tensor)


def python_of_peers() -> Path:
    packages = f"mosec=={peers.VERSIONS['mosec']}", f"litserve=={peers.VERSIONS['LitServe']}"
    return peers.python_with(PYTHON, "pipeline", *packages)


@contextmanager
def start_mosec(environment: dict[str, str]) -> Iterator[Entrant]:
    (port,) = peers.free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--address={peers.LOOPBACK}", f"--port={port}", f"--path={folder}/sockets", "--log-level=error"]
        command = [python_of_peers(), PIPELINE / "on_mosec.py", *flags, "--timeout=120000"]
        with peers.started(command, port, port, [""], environment, "/") as running:
            yield Entrant(running, "/inference", as_file)


@contextmanager
def start_litserve(environment: dict[str, str]) -> Iterator[Entrant]:
    (port,) = peers.free_ports(1)
    command = [python_of_peers(), PIPELINE / "on_litserve.py", str(port)]
    with peers.started(command, port, port, [""], environment, "/health") as running:
        yield Entrant(running, "/predict", as_base64)


def race(table: Table, networks: int, loads: Sequence[tuple[int, int]], rounds: int) -> None:
    """Add a row of rates and one of CPU time for each number of callers and calls."""
    threads = CORES // networks
    environment = {"NETWORKS": str(networks), "OMP_NUM_THREADS": str(threads), "HF_HUB_DISABLE_TELEMETRY": "1"}
    # By default an idle OpenMP thread spins for 200 ms, on a core that the decoders and the next server need.
    environment["KMP_BLOCKTIME"] = "1"
    # Whatever its thresholds, glibc unmaps a free heap of any thread but the main one, unless the pad is as large.
    environment["MALLOC_TOP_PAD_"] = str(64 << 20)
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        starts = [start(environment) for start in (start_tensorwire, start_triton, start_mosec, start_litserve)]
        entrants = dict(zip(SERVERS, pool.map(stack.enter_context, starts), strict=True))
        with entrants[OURS].connect() as connection:
            expected = {jpeg: entrants[OURS].ask(connection, as_file(jpeg)) for jpeg in pictures()}
        for callers, calls in loads:
            for entrant in entrants.values():
                entrant.load(expected, callers, max(callers, calls // 2))
            turns = [[entrant.load(expected, callers, calls) for entrant in entrants.values()] for _ in range(rounds)]
            rates, cpu = np.median(turns, axis=0).T
            table.add(f"{networks} x {threads}; {callers}", *map(figure, rates), ratio(rates[0] / max(rates[1:])))
            table.add("CPU for each call", *map(duration, cpu), ratio(min(cpu[1:]) / cpu[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=32 * CORES, help="in a turn with many callers")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    torch = subprocess.check_output([PYTHON, "-c", "import importlib.metadata as m; print(m.version('torch'))"])
    table = Table(
        "An image classifier",
        "Pictures per second over HTTP/1.1: a JPEG of 640 x 480 is decoded by two workers, and labelled by timm's "
        f"ResNet-18 in batches of up to {MAX_BATCH_SIZE}. Triton runs an ensemble of two Python models, and mosec two "
        "stages; LitServe has one stage, and takes the JPEG as base64. Every answer is checked, and each figure is a "
        f"median of turns. The network takes most of the time on each. torch {torch.decode().strip()}, "
        f"Triton {peers.VERSIONS['Triton']}, mosec {peers.VERSIONS['mosec']}, LitServe {peers.VERSIONS['LitServe']}.",
        ["Network workers x threads; callers", *SERVERS, "Over the best peer"],
    )
    busy = (2 * MAX_BATCH_SIZE * CORES, options.calls)
    race(table, 1, [(1, max(1, options.calls // 4)), busy], options.rounds)
    race(table, CORES, [busy], options.rounds)
    save("pipeline", [table], peers=[])


if __name__ == "__main__":
    main()
