"""The setting that `tensorwire tune` recommends, beside the best of a grid that a user might try by hand."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from harness import Table, duration, figure, save
from huggingface_hub import hf_hub_download
from load import Running, take_turns
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

MINILM, RESNET = "Xenova/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
COMMAND = [sys.executable, "-m", "tensorwire"]


def write_resnet(path: Path) -> None:
    """timm's weights as an ONNX file, so that the benchmark needs no torch."""
    weights, nodes = load_file(hf_hub_download(RESNET, "model.safetensors")), []

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = add("Relu", add("Add", convolve(y, f"{block}.conv2", f"{block}.bn2"), shortcut))
    logits = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    ends = [("image", ["rows", 3, 224, 224]), (logits, ["rows", 1000])]
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name, shape in ends]
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim]
    graph = helper.make_graph(nodes, "resnet18", *ends, tensors)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)


@contextmanager
def serving(source: str, flags: str) -> Iterator[Running]:
    command = [*COMMAND, "serve", source, *flags.split(), "--port=0", "--log-level=warning"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Running(int(process.stdout.readline().rpartition(":")[2]), process.pid)
        finally:
            process.kill()


def rate(server: Running, request: Path, flags: str, seconds: float) -> float:
    """With enough callers for two batches on each worker."""
    values = dict(zip(flags.split()[::2], map(int, flags.split()[1::2]), strict=True))
    callers = max(8, 2 * values.get("--workers", 1) * values.get("--max-batch-size", 1))
    command = [*COMMAND, "bench", f"127.0.0.1:{server.port}", request, "--protocol=kserve", "--json"]
    (row,) = json.loads(subprocess.check_output([*command, f"--concurrency={callers}", f"--seconds={seconds}"]))
    assert not row["errors"], row
    return row["rate"]


def compare(source: str, request: Path, batches: list[int], options: argparse.Namespace) -> list[str]:
    started = time.perf_counter()
    report = subprocess.check_output([*COMMAND, "tune", source, request, f"--seconds={options.tune}"], text=True)
    took, tuned = time.perf_counter() - started, " ".join(shlex.split(report.splitlines()[-1])[3:])
    print(report)
    cores, first_rates = len(os.sched_getaffinity(0)), {}
    for layout in ("", f"--workers {cores} --threads 1"):
        for flags in (layout, *(f"{layout} --max-batch-size {batch}".strip() for batch in batches)):
            with serving(source, flags) as server:
                first_rates[flags] = rate(server, request, flags, options.seconds)
    # The luckiest of the grid is measured afresh, in turns with the others.
    by_hand = max(first_rates, key=first_rates.get)
    with ExitStack() as stack:
        servers = {flags: stack.enter_context(serving(source, flags)) for flags in {tuned, by_hand}}
        turns = {flags: partial(rate, server, request, flags, options.seconds) for flags, server in servers.items()}
        rates = take_turns(turns, rounds=3)
    cells = [f"{figure(rates[flags])}: `{flags or 'no flags'}`" for flags in (by_hand, tuned)]
    return [figure(first_rates[""]), *cells, f"{rates[tuned] / rates[by_hand]:.0%}", duration(took)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", type=float, default=60, help="the --seconds of tune")
    parser.add_argument("--seconds", type=float, default=0.8, help="the length of a turn")
    options, random = parser.parse_args(), np.random.default_rng(0)
    table = Table(
        "Tuning",
        f"Calls per second with one row in each call, under `tensorwire bench`. `tune` had {options.tune:g} s. "
        "By hand is the best of one worker or one for each core, at several batch sizes.",
        ["Model", "No flags", "By hand", "`tune`", "`tune`, of by hand", "`tune` took"],
    )
    with tempfile.TemporaryDirectory() as folder:
        request, resnet = Path(folder, "request.npz"), Path(folder, "resnet18.onnx")
        ids = random.integers(1000, 20_000, (1, 16))
        np.savez(request, input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
        table.add("MiniLM, 16 tokens", *compare(hf_hub_download(MINILM, "onnx/model.onnx"), request, [8, 32], options))
        write_resnet(resnet)
        np.savez(request, image=random.standard_normal((1, 3, 224, 224), np.float32))
        table.add("ResNet-18", *compare(str(resnet), request, [2, 8], options))
    save("tune", [table], peers=["onnxruntime"])


if __name__ == "__main__":
    main()
