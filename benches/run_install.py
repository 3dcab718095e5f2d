"""Unmodified onnx and coremltools, on upb and after `tw.pb2.install`: time and peak memory, in new processes."""

import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

from harness import Table, duration, figure, ratio, save
from message_models import convert_to_mil, onnx_model

Jobs = Iterator[tuple[str, Callable[[], object]]]
PROCESSES = 15


def onnx_jobs(path: str) -> Jobs:
    yield "import", lambda: __import__("onnx")
    import onnx
    from onnx import compose, shape_inference, version_converter

    yield "load and save all-MiniLM-L6-v2, 90 MB", lambda: onnx.save(onnx.load(path), "copy.onnx")
    yield "load and check it", lambda: onnx.checker.check_model(onnx.load(path))
    yield "load it and infer shapes", lambda: shape_inference.infer_shapes(onnx.load(path))
    yield "load it and convert its version", lambda: version_converter.convert_version(onnx.load(path), 17)

    def through_external_data() -> object:
        onnx.save(onnx.load(path), "outside.onnx", save_as_external_data=True, location="weights.bin")
        return onnx.load("outside.onnx")

    yield "save it with external data, and load that", through_external_data
    yield "build 5,000 nodes with `helper`", lambda: onnx_model(5000)
    chain = onnx_model(5000)
    ends = [(chain.graph.output[0].name, chain.graph.input[0].name)]
    yield "compose two such graphs", lambda: compose.merge_models(chain, chain, ends, prefix2="second")
    short = onnx_model(1000)
    for kind, suffix in (("text", "textproto"), ("JSON", "json")):
        name = f"chain.{suffix}"
        yield f"save and load 1,000 nodes as {kind}", lambda name=name: (onnx.save(short, name), onnx.load(name))


def coremltools_jobs(_: str) -> Jobs:
    yield "import", lambda: __import__("coremltools")
    import coremltools as ct
    import numpy as np
    from coremltools.models import datatypes, neural_network
    from coremltools.optimize import coreml as optimize

    models: list[Any] = []
    yield "convert a program of 60 layers", lambda: models.append(convert_to_mil(60))

    def save_and_reload() -> object:
        models[0].save("model.mlpackage")
        return ct.models.MLModel("model.mlpackage", skip_model_load=True).get_spec()

    yield "save and reload it", save_and_reload
    config = optimize.OptimizationConfig(optimize.OpLinearQuantizerConfig(weight_threshold=100))
    yield "quantize it", lambda: optimize.linear_quantize_weights(models[0], config)
    weight = np.random.default_rng(0).random((512, 512), np.float32)

    def build() -> None:
        builder = neural_network.NeuralNetworkBuilder([("0", datatypes.Array(512))], [("16", datatypes.Array(512))])
        for at in range(16):
            builder.add_inner_product(f"dense{at}", weight, weight[0], 512, 512, True, str(at), str(at + 1))
        ct.utils.save_spec(builder.spec, "network.mlmodel")

    yield "build and save a neural network of 4 million weights", build


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def work(package: str, runtime: str, path: str) -> None:
    """Do each job once, as a script would, and leave its seconds and the process's peak memory in a file."""
    sys.modules["tensorflow"] = None  # type: ignore[assignment]  # coremltools would import it, for nothing.
    warnings.simplefilter("ignore")
    measured = {}
    start = perf_counter()
    if runtime == "tensorwire":
        import tensorwire as tw

        tw.pb2.install(package)
    for label, job in globals()[f"{package}_jobs"](path):
        start = perf_counter() if measured else start
        job()
        measured[label] = perf_counter() - start, peak_bytes()
        # This resets the peak.
        Path("/proc/self/clear_refs").write_text("5")
    measured["all of these"] = sum(each[0] for each in measured.values()), max(each[1] for each in measured.values())
    Path("measured.json").write_text(json.dumps(measured))


def measure(package: str, runtime: str, path: str) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([sys.executable, __file__, package, runtime, path], cwd=folder, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(Path(folder, "measured.json").read_text())


def compare(package: str, path: str) -> Table:
    table = Table(
        f"Unmodified {package}, after `tw.pb2.install`",
        f"A new process does the jobs in order, each once. The least of {PROCESSES} processes for each runtime, taking "
        "turns, since one run of a job is noisy. Memory is the peak resident size of the process during the job.",
        ["Job", "upb", "tensorwire", "Speed-up", "upb's memory", "tensorwire's memory"],
    )
    rounds = [[measure(package, runtime, path) for runtime in ("upb", "tensorwire")] for _ in range(PROCESSES)]
    for label in rounds[0][0]:
        times, peaks = (
            [min(run[label][column] for run in runs) for runs in zip(*rounds, strict=True)] for column in (0, 1)
        )
        speed_up = times[0] / times[1]
        table.add(label, *map(duration, times), ratio(speed_up), *(f"{figure(peak / 1e6)} MB" for peak in peaks))
    return table


def main() -> None:
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as bytecode:
        # Every module has bytecode, as after pip. The first round writes it, and is not the fastest.
        os.environ.update(PYTHONPYCACHEPREFIX=bytecode, PYTHONDONTWRITEBYTECODE="")
        tables = [compare(package, path) for package in ("onnx", "coremltools")]
    save("install", tables, peers=["protobuf", "onnx", "coremltools"])


if __name__ == "__main__":
    work(*sys.argv[1:]) if sys.argv[1:] else main()
