"""Dynamic batching on a small onnxruntime model and on MiniLM, and how soon a model is served."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import onnx
import onnxruntime
import tensorwire as tw
from harness import Table, duration, figure, ratio, save
from huggingface_hub import hf_hub_download
from load import GRPC, Load, framed, take_turns
from onnx import helper, numpy_helper
from servers import METHOD
from tensorwire import tfserving
from tokenizers import Tokenizer, Truncation

WIDTHS = [256, 1024, 1024, 10]
SETTINGS = {
    "unbatched, 1 worker": ["--workers=1"],
    "unbatched, 2 workers": ["--workers=2"],
    "max_batch_size=64": ["--max-batch-size=64"],
    "the same, 1 ms delay": ["--max-batch-size=64", "--max-batch-delay=0.001"],
}
MINILM = "Xenova/all-MiniLM-L6-v2"
EXAMPLE = f"{Path(__file__).parents[1] / 'examples/embeddings.py'}:embed"
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
TEXTS, CALLERS = 96, 32
SENTENCE = "the server joins calls that wait into one batch and gives each caller its own rows of every output"

Arrays = dict[str, Any]


@contextmanager
def serving(*arguments: str) -> Iterator[str]:
    """Yield the address, once the model is loaded."""
    command = [sys.executable, "-m", "tensorwire", "serve", *arguments, "--port=0", "--log-level=warning"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def write_model(path: Path) -> None:
    random, nodes, weights = np.random.default_rng(0), [], []
    for layer, shape in enumerate(pairwise(WIDTHS)):
        weights.append(numpy_helper.from_array(random.normal(0, 0.05, shape).astype(np.float32), f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"h{layer}", f"w{layer}"], [f"z{layer}"]))
        nodes.append(helper.make_node("Relu", [f"z{layer}"], [f"h{layer + 1}"]))
    ends = [helper.make_tensor_value_info(f"h{at}", onnx.TensorProto.FLOAT, ["rows", WIDTHS[at]]) for at in (0, 3)]
    graph = helper.make_graph(nodes, "perceptron", ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)


def perceptron(path: Path) -> Table:
    table = Table(
        "Dynamic batching",
        f"`tensorwire serve` on a perceptron of widths {WIDTHS}, with one row in each gRPC call. Throughput is with 64 "
        "callers under h2load, the median of five turns, and the ratio is to the better unbatched setting.",
        ["Setting", "Calls per second", "Ratio", "p50 of a lone caller"],
    )
    x = np.random.default_rng(1).random((1, WIDTHS[0]), np.float32)
    request = tfserving.encode_request({"h0": x}, model="m")
    with ExitStack() as stack:
        (expected,) = onnxruntime.InferenceSession(path).run(None, {"h0": x})
        crowds, loners = {}, {}
        for name, flags in SETTINGS.items():
            address = stack.enter_context(serving(str(path), *flags))
            with grpc.insecure_channel(address) as channel:
                reply = channel.unary_unary(METHOD)(request)
            np.testing.assert_array_equal(tfserving.decode_response(reply).outputs["h3"], expected)
            call = f"http://{address}{METHOD}", framed(request), len(framed(reply))
            crowds[name] = Load(*call, [*GRPC, "-c4", "-m16"]).rate
            loners[name] = lambda call=call: statistics.median(Load(*call, GRPC).latencies(500))
        rates, waits = take_turns(crowds), take_turns(loners, rounds=9)
    unbatched = max(rate for name, rate in rates.items() if name.startswith("unbatched"))
    for name, rate in rates.items():
        table.add(name, figure(rate), ratio(rate / unbatched), duration(waits[name]))
    return table


def call_all(address: str, requests: list[Arrays]) -> tuple[float, list[Arrays]]:
    """Calls per second, and the replies."""

    async def run() -> list[Arrays]:
        callers = asyncio.Semaphore(CALLERS)
        async with tw.AsyncClient(address, "kserve") as client:

            async def call(inputs: Arrays) -> Arrays:
                async with callers:
                    return await client.predict(inputs)

            return await asyncio.gather(*map(call, requests))

    start = time.perf_counter()
    replies = asyncio.run(run())
    return len(requests) / (time.perf_counter() - start), replies


def text() -> Table:
    table = Table(
        "Batching text",
        f"MiniLM, with one text in each call and {CALLERS} callers. One text in 16 has 200 words, and the others 4 to "
        "16. The median of three turns; the ratio is to the better unbatched setting, whose answers all settings give.",
        ["Served", "Setting", "Texts per second", "Ratio"],
    )
    random = np.random.default_rng(2)
    lengths = [200 if row % 16 == 7 else random.integers(4, 17) for row in range(TEXTS)]
    texts = [" ".join(random.choice(SENTENCE.split(), length)) for length in lengths]
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    ids = [np.int64([each.ids]) for each in tokenizer.encode_batch(texts, padding=None, truncation=Truncation(256))]
    tokens = [dict(zip(TOKEN_INPUTS, (row, np.ones_like(row), np.zeros_like(row)), strict=True)) for row in ids]
    pad = [f"--pad={name}=0" for name in TOKEN_INPUTS]
    for served, source, requests, batched, flags in [
        ("Token ids", hf_hub_download(MINILM, "onnx/model.onnx"), tokens, "batched, with `--pad`", pad),
        ("The example", EXAMPLE, [{"text": [text]} for text in texts], "batched", []),
    ]:
        settings = {name: flags for name, flags in SETTINGS.items() if name.startswith("unbatched")}
        settings[batched] = ["--max-batch-size=32", *flags]
        with ExitStack() as stack:
            addresses = {name: stack.enter_context(serving(source, *flags)) for name, flags in settings.items()}
            expected, *others = (call_all(address, requests)[1] for address in addresses.values())
            for replies in others:
                for reply, reference in zip(replies, expected, strict=True):
                    np.testing.assert_allclose(*reply.values(), *reference.values(), atol=1e-4, strict=True)
            measures = {name: lambda a=address, r=requests: call_all(a, r)[0] for name, address in addresses.items()}
            rates = take_turns(measures, rounds=3)
        unbatched = max(rate for name, rate in rates.items() if name != batched)
        for name, rate in rates.items():
            table.add(served, name, figure(rate), ratio(rate / unbatched))
    return table


def start_up(path: Path) -> Table:
    table = Table(
        "Start-up",
        "From starting the process until the perceptron is loaded; the median of nine turns.",
        ["Program", "Time"],
    )

    def command() -> float:
        start = time.perf_counter()
        with serving(str(path)):
            return time.perf_counter() - start

    def runtime_alone() -> float:
        program = f"import onnxruntime; session = onnxruntime.InferenceSession({str(path)!r}); print(flush=True)"
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            return time.perf_counter() - start

    times = take_turns({"`tensorwire serve`, until it is ready": command, "onnxruntime alone": runtime_alone}, rounds=9)
    for name, seconds in times.items():
        table.add(name, duration(seconds))
    return table


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_model(path := Path(folder) / "m.onnx")
        save("batching", [perceptron(path), text(), start_up(path)], peers=["onnxruntime"])


if __name__ == "__main__":
    main()
