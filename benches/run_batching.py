"""Dynamic batching on a small onnxruntime model."""

import statistics
import sys
import tempfile
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import grpc
import numpy as np
import onnx
import onnxruntime
from harness import Table, duration, figure, ratio, save
from load import GRPC, Load, framed, running, take_turns
from onnx import helper, numpy_helper
from servers import METHOD
from tensorwire import tfserving

WIDTHS = [256, 1024, 1024, 10]
SETTINGS = {
    "unbatched, 1 worker": ["--workers=1"],
    "unbatched, 2 workers": ["--workers=2"],
    "max_batch_size=64": ["--max-batch-size=64"],
    "the same, 1 ms delay": ["--max-batch-size=64", "--max-batch-delay=0.001"],
}


def write_model(path: Path) -> None:
    random, nodes, weights = np.random.default_rng(0), [], []
    for layer, shape in enumerate(pairwise(WIDTHS)):
        weights.append(numpy_helper.from_array(random.normal(0, 0.05, shape).astype(np.float32), f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"h{layer}", f"w{layer}"], [f"z{layer}"]))
        nodes.append(helper.make_node("Relu", [f"z{layer}"], [f"h{layer + 1}"]))
    ends = [helper.make_tensor_value_info(f"h{at}", onnx.TensorProto.FLOAT, ["rows", WIDTHS[at]]) for at in (0, 3)]
    graph = helper.make_graph(nodes, "perceptron", ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)


def main() -> None:
    table = Table(
        "Dynamic batching",
        f"`tensorwire serve` on a perceptron of widths {WIDTHS}, with one row in each gRPC call. Throughput is with 64 "
        "callers under h2load, the median of five turns, and the ratio is to the better unbatched setting.",
        ["Setting", "Calls per second", "Ratio", "p50 of a lone caller"],
    )
    x = np.random.default_rng(1).random((1, WIDTHS[0]), np.float32)
    request = tfserving.encode_request({"h0": x}, model="m")
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "m.onnx"
        write_model(path)
        (expected,) = onnxruntime.InferenceSession(path).run(None, {"h0": x})
        crowds, loners = {}, {}
        for name, flags in SETTINGS.items():
            port = stack.enter_context(
                running(sys.executable, "-m", "tensorwire", "serve", str(path), *flags, "--port")
            ).port
            with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
                reply = channel.unary_unary(METHOD)(request)
            np.testing.assert_array_equal(tfserving.decode_response(reply).outputs["h3"], expected)
            call = f"http://127.0.0.1:{port}{METHOD}", framed(request), len(framed(reply))
            crowds[name] = Load(*call, [*GRPC, "-c4", "-m16"]).rate
            loners[name] = lambda call=call: statistics.median(Load(*call, GRPC).latencies(500))
        rates, waits = take_turns(crowds), take_turns(loners, rounds=9)
    unbatched = max(rate for name, rate in rates.items() if name.startswith("unbatched"))
    for name, rate in rates.items():
        table.add(name, figure(rate), ratio(rate / unbatched), duration(waits[name]))
    save("batching", [table], peers=["onnxruntime"])


if __name__ == "__main__":
    main()
