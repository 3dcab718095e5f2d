"""Sizes, overload and deadlines."""

import asyncio
import contextlib
import gzip
import mmap
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorwire as tw
from codec.wire import field
from grpc_health.v1 import health_pb2, health_pb2_grpc
from server.support import (
    Gate,
    X,
    assert_arrays,
    double,
    eventually,
    every_protocol,
    fails,
    fetch,
    grpc_call,
    megabytes,
    metric,
    open_socket,
    serving,
)

PREDICT = "/tensorflow.serving.PredictionService/Predict"
MIB = 1 << 20


@every_protocol
def test_100_megabytes_work_by_default(serve, connect, protocol):
    x = np.arange(25_000_000, dtype=np.float32)
    assert np.array_equal(connect(serve(), protocol).predict({"x": x})["x"], x)


@every_protocol
def test_a_refusal_names_the_option(serve, connect, protocol):
    large = {"x": np.zeros(MIB + 1, np.uint8)}
    for option in ("max_request_bytes", "max_decoded_bytes", "max_inflight_bytes"):
        client = connect(serve(options={option: MIB}), protocol)
        with fails("RESOURCE_EXHAUSTED", rf"{option} \({MIB}\)"):
            client.predict(large)
        assert client.predict({"x": X})
    with fails("RESOURCE_EXHAUSTED", "max_response_bytes"):
        connect(serve(), protocol, max_response_bytes=MIB).predict(large)


def test_a_few_bytes_that_declare_a_huge_tensor_are_refused(serve):
    tensor = {"dtype": "DT_FLOAT", "tensorShape": {"dim": [{"size": 25 * 10**9}]}, "floatVal": [1]}
    with fails("RESOURCE_EXHAUSTED", "max_decoded_bytes"):
        grpc_call(serve(), "tfserving", "Predict", {"modelSpec": {"name": "m"}, "inputs": {"x": tensor}})


def test_a_full_queue_refuses_at_once_while_health_answers(serve, connect, stack):
    gate = Gate()
    server = serve(gate, {"max_queued_calls": 2})
    server.add_model("other", double)
    client, pool = connect(server), stack.enter_context(ThreadPoolExecutor(3))
    calls = [pool.submit(client.predict, {"x": X}, model="m")]
    eventually(lambda: gate.seen)
    calls += [pool.submit(client.predict, {"x": X}, model="m") for _ in range(2)]
    eventually(lambda: metric(server, "queue_depth") == 2)
    with fails("UNAVAILABLE", r"max_queued_calls \(2\)"):
        client.predict({"x": X}, model="m")
    assert client.predict({"x": X}, model="other")
    refusal = fetch(server, "/v1/models/m:predict", {"inputs": {"x": 1}})
    assert refusal.status == 503 and int(refusal.headers["retry-after"]) >= 1
    channel = stack.enter_context(grpc.insecure_channel(server.address))
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60).status == 1
    assert fetch(server, "/v2/health/ready").status == 200
    gate.opened.set()
    assert all(call.result() for call in calls)


def test_expired_and_cancelled_calls_never_reach_the_handler(serve, connect, stack):
    gate = Gate()
    server = serve(gate)
    client, pool = connect(server), stack.enter_context(ThreadPoolExecutor(1))
    first = pool.submit(client.predict, {"x": X})
    eventually(lambda: gate.seen)
    held = metric(server, "inflight_bytes")
    request = tw.tfserving.encode_request({"x": X + 1}, model="m")
    with fails("DEADLINE_EXCEEDED"):
        client.predict({"x": X + 1}, timeout=0.05)
    with fails("DEADLINE_EXCEEDED"):
        grpc_call(server, "tfserving", "Predict", request, timeout=0.05)
    eventually(lambda: metric(server, "queue_depth") == 0)

    predict = stack.enter_context(grpc.insecure_channel(server.address)).unary_unary(PREDICT)
    cancelled = [predict.future(request) for _ in range(200)]
    with open_socket(server) as hangs_up:
        hangs_up.sendall(b'POST /v1/models/m:predict HTTP/1.1\r\ncontent-length: 18\r\n\r\n{"inputs":{"x":1}}')
        eventually(lambda: metric(server, "queue_depth") == 201)
    assert all(call.cancel() for call in cancelled)
    eventually(lambda: (metric(server, "queue_depth"), metric(server, "inflight_bytes")) == (0, held))
    gate.opened.set()
    assert_arrays(first.result(), client.predict({"x": X}))
    assert [inputs["x"].tolist() for inputs in gate.seen] == [X.tolist()] * 2
    assert metric(server, "calls_total", code="CANCELLED") >= 201


@pytest.fixture
def small_server(tmp_path, stack):
    """In a process of its own, whose memory can be measured. Its budget is 64 MiB, and it is slow to answer."""
    (tmp_path / "slow.py").write_text("import time\ndef size(inputs):\n time.sleep(0.05)\n return {'n': len(inputs)}")
    limits = [f"--max-inflight-bytes={64 * MIB}", f"--max-request-bytes={32 * MIB}"]
    server = stack.enter_context(serving("slow:size", "--port=0", "--model=m", *limits, cwd=tmp_path))
    before = megabytes(server.process.pid)
    server.growth = lambda: megabytes(server.process.pid, "VmHWM") - before
    return server


def test_memory_stays_under_the_budget_in_a_flood(small_server):
    def call(index):
        try:
            with tw.Client(small_server.address) as client:
                return client.predict({"x": np.zeros((6 + index % 5) * MIB, np.uint8)}, model="m")["n"]
        except tw.RpcError as error:
            return error

    with ThreadPoolExecutor(24) as pool:
        outcomes = list(pool.map(call, range(96)))
    refusals = [outcome for outcome in outcomes if isinstance(outcome, tw.RpcError)]
    assert 0 < len(refusals) < len(outcomes)
    assert all(error.code.name == "UNAVAILABLE" and "max_inflight_bytes" in error.message for error in refusals)
    # Without the budget they would hold 192 MiB. The margin is for what the connections have read ahead.
    assert small_server.growth() < 64 + 80
    eventually(lambda: metric(small_server, "inflight_bytes") == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_images_are_received_into_memory_that_is_used_again(small_server, connect):
    client, image = connect(small_server), np.ones((1, 3, 224, 224), np.float32)

    def page_faults():
        assert client.predict({"x": image})["n"] == 1
        return int(Path(f"/proc/{small_server.process.pid}/stat").read_text().rpartition(")")[2].split()[7])

    pages = image.nbytes / mmap.PAGESIZE
    assert np.median(np.diff([page_faults() for _ in range(16)])) < pages / 10


def test_what_expands_is_refused_in_bounded_memory(small_server, connect):
    with fails("RESOURCE_EXHAUSTED", "decompressed .* max_request_bytes"):
        connect(small_server, compression="gzip").predict({"x": np.zeros(500 * MIB, np.uint8)})
    bomb = gzip.compress(b" " * MIB) * 4000
    reply = fetch(small_server, "/v2/models/m/infer", bomb, {"content-encoding": "gzip"})
    assert (reply.status, "max_request_bytes" in reply.json["error"]) == (413, True)
    for protocol, method, tiny in [("kserve", "ModelInfer", field(5, b"")), ("tfserving", "Predict", field(3, b""))]:
        with fails("RESOURCE_EXHAUSTED", "at most 100000"):
            grpc_call(small_server, protocol, method, tiny * (8 * MIB))
    with fails("RESOURCE_EXHAUSTED"):
        grpc_call(small_server, "tfserving", "GetModelMetadata", field(2, b"") * (8 * MIB))
    for item, count in [(b"0", 12 * MIB), (b'""', 8 * MIB)]:
        body = b'{"instances":[' + ((item + b",") * count)[:-1] + b"]}"
        assert fetch(small_server, "/v1/models/m:predict", body).status == 413
    assert fetch(small_server, "/v2/models/m/infer", b'{"inputs":[' + b"{}," * (8 * MIB) + b"{}]}").status == 413
    assert small_server.growth() < 64 + 16
    assert connect(small_server).predict({"x": X})["n"] == 1


def test_a_stall_timeout_of_zero_is_not_taken_for_none():
    with pytest.raises(ValueError, match="stall_timeout must be above zero"):
        tw.Server(stall_timeout=0)


def test_large_headers_are_refused(serve, connect):
    server = serve()
    client = connect(server)
    assert client.predict({"x": X}, metadata={"note": "a" * 60_000})
    with pytest.raises(tw.RpcError, match="431"):
        client.predict({"x": X}, metadata={"note": "a" * 70_000})
    assert client.predict({"x": X})


def test_calls_past_a_connections_streams_wait_in_the_client(serve):
    server = serve(gate := Gate())

    async def flood():
        async with tw.AsyncClient(server.address, timeout=60) as client:
            calls = asyncio.gather(*(client.predict({"x": n}) for n in range(1500)))
            await asyncio.to_thread(eventually, lambda: metric(server, "queue_depth") >= 1023 and gate.seen)
            await asyncio.sleep(0.2)
            assert metric(server, "queue_depth") == 1023
            gate.opened.set()
            return [outputs["y"] for outputs in await calls]

    assert asyncio.run(flood()) == list(range(0, 3000, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_the_server_outlives_running_out_of_files_and_says_so(small_server, connect):
    import resource

    resource.prlimit(small_server.process.pid, resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.ExitStack() as peers:
        for _ in range(100):
            peers.enter_context(open_socket(small_server))
        eventually(lambda: "cannot accept a connection: Too many open files" in small_server.log)
    assert connect(small_server).predict({"x": X})["n"] == 1


def test_bytes_that_are_not_http_harm_no_one(serve, connect):
    server, random = serve(double), np.random.default_rng(0)
    for opening in (b"", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"POST /score HTTP/1.1\r\n", b"\x16\x03\x01"):
        for _ in range(20):
            with open_socket(server) as peer, contextlib.suppress(ConnectionError):
                peer.sendall(opening + random.bytes(200))
                time.sleep(0.001)
    assert_arrays(connect(server).predict({"x": X}), {"y": X * 2})
