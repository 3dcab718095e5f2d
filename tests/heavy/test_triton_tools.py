"""NVIDIA's perf_analyzer against our server, and our extensions beside those of the real Triton."""

import csv
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from heavy import peers
from server.support import X, double, fetch
from server.triton_support import Region, both_transports, plain, sent
from tritonclient.utils import InferenceServerException

DECLARED = {"inputs": {"x": ("float32", [None, 4])}, "outputs": {"y": ("float32", [None, 4])}}
MODES = {
    "gRPC": "-m m -i grpc -b 2",
    "HTTP": "-m m -i http -b 2",
    "streaming": "-m m -i grpc --async --streaming",
    "a streaming model": "-m twice --shape x:1,4 -i grpc --async --streaming",
    "shared memory over gRPC": "-m m -i grpc --shared-memory system",
    "shared memory over HTTP": "-m m -i http --shared-memory system",
    "shared memory on a stream": "-m m -i grpc --async --streaming --shared-memory system",
}


@pytest.mark.parametrize("mode", MODES)
def test_perf_analyzer(serve, tmp_path, mode):
    server = serve(double, {"shared_memory": True}, max_batch_size=8, **DECLARED)
    server.add_model("twice", lambda inputs: (yield from [double(inputs)] * 2), **DECLARED)
    flags = [*MODES[mode].split(), "-u", server.address, "--request-count=200", "--concurrency-range=2"]
    report = tmp_path / "report.csv"
    run = subprocess.run([*peers.perf_analyzer(), *flags, "-f", report], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0 and "Successful request count" in run.stdout, run.stdout + run.stderr
    (row,) = csv.DictReader(report.read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    counts = [model["inference_stats"] for model in fetch(server, "/v2/models/stats").json["model_stats"]]
    assert [sum(model[outcome]["count"] for model in counts) for outcome in ("success", "fail")] == [200, 0]


@pytest.fixture(scope="module")
def triton():
    with peers.triton(peers.DOUBLE, replace(peers.DOUBLE, name="rows", max_batch_size=8)) as peer:
        yield peer


@pytest.fixture
def same(api, serve, stack, triton):
    """Ask both servers, and return their one answer."""
    declared = {"inputs": {"x": ("float32", [None, None])}, "outputs": {"y": ("float32", [None, None])}}
    ours = serve(double, {"shared_memory": True}, **declared)
    ours.add_model("rows", double, max_batch_size=8, **declared)
    addresses = [ours.address, triton.grpc if api.__name__.endswith("grpc") else triton.http]
    clients = [stack.enter_context(api.InferenceServerClient(address)) for address in addresses]

    def ask(question):
        found, expected = map(question, clients)
        assert found == expected
        return found

    return ask


@both_transports
@pytest.mark.parametrize("model", ["m", "rows"])
def test_classes_are_tritons(api, same, model):
    x = sent(api, "x", np.random.default_rng(0).normal(0, 1e4, (3, 50)).astype(np.float32))
    for count in (1, 7, 1000):
        outputs = [api.InferRequestedOutput("y", class_count=count)]
        assert same(lambda client, y=outputs: client.infer(model, [x], outputs=y).as_numpy("y").tolist())


@both_transports
@pytest.mark.parametrize("model", ["m", "rows"])
def test_config_and_index_are_tritons(same, model):
    def config(client):
        found = plain(client.get_model_config(model))
        return [found[key] for key in ("name", "max_batch_size", "input", "output")], "dynamic_batching" in found

    assert same(config)
    assert len(same(lambda client: plain(client.get_model_repository_index()))) == 2

    def statistics_keys(client):
        (found,) = plain(client.get_inference_statistics(model))["model_stats"]
        return found.keys(), found["inference_stats"].keys()

    assert same(statistics_keys)


@both_transports
def test_shared_memory_is_tritons(api, same, stack):
    region = Region.make(stack, 100)

    def converse(client):
        region.write(bytes(100))
        region.register(client)
        result = client.infer("m", [region.input(api, "x", X, 4)], outputs=[region.output(api, "y", 40, 60)])
        answers = [plain(client.get_system_shared_memory_status()), region.path.read_bytes()]
        answers += [region.read(result, "y", 60).tolist(), plain(result.get_response())]
        for mistake in (
            lambda: region.register(client),
            lambda: client.register_system_shared_memory("r", f"/{region.name}", 101),
            lambda: client.infer("m", [sent(api, "x", X)], outputs=[region.output(api, "y", 40, 61)]),
            lambda: client.infer("m", [sent(api, "x", X)], outputs=[region.output(api, "y", 20)]),
        ):
            with pytest.raises(InferenceServerException):
                mistake()
        client.unregister_system_shared_memory("never registered")
        client.unregister_system_shared_memory()
        return [*answers, plain(client.get_system_shared_memory_status())]

    assert same(converse)[2] == (X * 2).tolist()
