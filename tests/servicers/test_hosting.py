"""Servicers get what models get: one port, limits, the budget, tokens, TLS, draining, metrics and probes."""

import asyncio
import itertools
import queue
import random
import threading

import grpc
import numpy as np
import pytest
import tensorwire as tw
from grpc_health.v1 import health_pb2, health_pb2_grpc
from server.support import X, double, eventually, fails, fetch, grpc_call, metric, run_python
from server.test_security import CA, CLIENT, SERVER, tls
from servicers.support import (
    SERVICE,
    add,
    bidi,
    client_stream,
    observe,
    on_grpcio,
    on_ours,
    server_stream,
    stub,
    unary,
)
from tensorwire.tfserving import predict_pb2, prediction_service_pb2_grpc


@unary
def echo(request, context):
    return request


@bidi
def echo_all(requests, context):
    yield from requests


@bidi
async def echo_all_async(requests, context):
    async for request in requests:
        yield request


@pytest.fixture
def gate(stack):
    """Methods that wait until `gate.opened` is set."""

    @unary
    def gate(request, context):
        gate.entered.put(request)
        assert gate.opened.wait(60)
        return request

    @client_stream
    def count(requests, context):
        assert gate.opened.wait(60)
        return b"%d" % sum(map(len, requests))

    gate.entered, gate.opened, gate.count = queue.Queue(), threading.Event(), count
    yield gate
    gate.opened.set()


def test_a_servicer_shares_the_port_with_models_and_wins_its_paths(host, connect):
    class Servicer:
        def Predict(self, request, context):
            return predict_pb2.PredictResponse(outputs={"from the servicer": request.inputs["x"]})

    server, channel = host(echo)
    server.add_model("m", double)
    assert connect(server).predict({"x": X}, model="m").keys() == {"y"}
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Servicer(), server)
    np.testing.assert_array_equal(connect(server).predict({"x": X}, model="m")["from the servicer"], X)
    assert connect(server, "kserve").predict({"x": X}, model="m").keys() == {"y"}
    request = {"model_spec": {"name": "m"}, "metadata_field": ["signature_def"]}
    assert grpc_call(server, "tfserving", "GetModelMetadata", request).model_spec.name == "m"
    assert stub(channel, echo)(b"a") == b"a"


def test_a_server_with_only_servicers_is_ready_and_starts_again(host):
    server, channel = host(echo)
    check = health_pb2_grpc.HealthStub(channel).Check
    for ready in (False, True):
        server.ready = ready
        assert (fetch(server, "/v2/health/ready").status == 200) == ready
        assert check(health_pb2.HealthCheckRequest(service=SERVICE)).status == (1 if ready else 2)
    server.stop(0)
    server.start()
    with grpc.insecure_channel(server.address) as channel:
        assert stub(channel, echo)(b"again") == b"again"


def test_busy_workers_fill_the_queue_but_leave_probes_and_models_alone(host, gate, connect):
    server, channel = host(gate, servicer_workers=2, max_queued_calls=3)
    calls = []
    for number in range(2):
        calls.append(stub(channel, gate).future(b"%d" % number))
        gate.entered.get(timeout=15)
    calls += [stub(channel, gate).future(b"%d" % number) for number in range(2, 5)]
    eventually(lambda: metric(server, "queue_depth", model=SERVICE) == 3)
    with fails("UNAVAILABLE", "max_queued_calls"):
        stub(channel, gate)(b"")
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    server.add_model("m", double)
    assert connect(server).predict({"x": X}).keys() == {"y"}
    calls.pop().cancel()
    eventually(lambda: metric(server, "queue_depth", model=SERVICE) == 2)
    gate.opened.set()
    assert [call.result() for call in calls] == [b"0", b"1", b"2", b"3"]
    assert gate.entered.qsize() == 2
    counts = [metric(server, "calls_total", model=SERVICE, code=code) for code in ("OK", "UNAVAILABLE", "CANCELLED")]
    assert counts == [4, 1, 1]


def test_a_stuck_servicer_is_not_ready(host, gate):
    server, channel = host(gate, servicer_workers=1, stuck_timeout=0.05)
    call = stub(channel, gate).future(b"")
    eventually(lambda: fetch(server, "/v2/health/ready").status != 200)
    gate.opened.set()
    call.result()
    assert fetch(server, "/v2/health/ready").status == 200


def test_a_token_is_needed(host):
    _, channel = host(echo, echo_all, token="secret")
    for each in (echo, echo_all):
        assert observe(channel, each)["code"] == "UNAUTHENTICATED"
        assert observe(channel, each, metadata=[("authorization", "Bearer secret")])["code"] == "OK"


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_each_message_is_held_to_the_limit(host, compression):
    endings = queue.Queue()

    @client_stream
    def upload(requests, context):
        try:
            endings.put(len(list(requests)))
        except grpc.RpcError:
            endings.put("cut short")
        return b""

    _, channel = host(echo, upload, echo_all_async, max_request_bytes=1000)
    assert observe(channel, upload, [bytes(1000)] * 9, compression=compression)["code"] == "OK"
    for each, requests in [(echo, [bytes(1001)]), (upload, [b"", bytes(1001)]), (echo_all_async, [b"", bytes(1001)])]:
        seen = observe(channel, each, requests, compression=compression)
        assert (seen["code"], "max_request_bytes" in seen["details"]) == ("RESOURCE_EXHAUSTED", True)
    assert endings.get(timeout=15) == 9
    # The method may not have started at all, but it never takes a part for the whole.
    assert set(endings.queue) <= {"cut short"}


def test_requests_take_from_the_budget_and_give_it_back(host, gate):
    server, channel = host(gate, max_inflight_bytes=1_500_000)
    call = stub(channel, gate).future(bytes(1_000_000))
    gate.entered.get(timeout=15)
    assert metric(server, "inflight_bytes") == 1_000_000
    with fails("UNAVAILABLE", "max_inflight_bytes"):
        stub(channel, gate)(bytes(1_000_000))
    gate.opened.set()
    assert call.result() == bytes(1_000_000)
    eventually(lambda: metric(server, "inflight_bytes") == 0)


def test_unread_streams_hold_little_and_leave_their_connection_free(host, gate):
    server, channel = host(gate.count, echo_all_async, servicer_workers=2)
    uploads = [stub(channel, gate.count).future(itertools.repeat(bytes(250_000), 40)) for _ in range(4)]
    eventually(lambda: metric(server, "inflight_bytes") >= 4 << 20)
    assert observe(channel, echo_all_async, [bytes(3_000_000)])["code"] == "OK"
    eventually(lambda: metric(server, "inflight_bytes") <= 4 * 1_500_000)
    gate.opened.set()
    assert [upload.result() for upload in uploads] == [b"10000000"] * 4


@pytest.mark.parametrize("style", ["sync", "async"])
def test_a_slow_reader_suspends_its_stream_and_a_lost_one_closes_it(host, style):
    sent, closed = itertools.count(1), queue.Queue()

    @server_stream
    def endless(request, context):
        try:
            while next(sent) < 2000:
                yield bytes(100_000)
        finally:
            closed.put(next(sent))

    @server_stream
    async def endless_async(request, context):
        for reply in endless(request, context):
            yield reply

    function = endless if style == "sync" else endless_async
    server, channel = host(function)
    call = stub(channel, function)(b"")
    next(call)
    eventually(lambda: metric(server, "inflight_bytes") >= 1 << 19)
    call.cancel()
    assert closed.get(timeout=15) < 1000
    eventually(lambda: metric(server, "inflight_bytes") == 0)


def test_stopping_lets_calls_finish_within_the_grace(host, gate):
    server, channel = host(gate, echo_all_async)
    requests = queue.Queue()
    call, stream = stub(channel, gate).future(b"late"), stub(channel, echo_all_async)(iter(requests.get, None))
    gate.entered.get(timeout=15)
    requests.put(b"before")
    assert next(stream) == b"before"
    watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
    next(watch)
    (stopping := threading.Thread(target=server.stop, args=[60])).start()
    assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
    gate.opened.set()
    for request in (b"after", None):
        requests.put(request)
    assert (call.result(), list(stream)) == (b"late", [b"after"])
    stopping.join()


@pytest.mark.parametrize("ending", ["exit", "grace is over", "stop on the loop"])
def test_stopping_waits_for_the_cleanup_of_a_method_on_the_callers_loop(ending):
    async def main():
        server, cleaning, may_end, ended = tw.Server(port=0), asyncio.Event(), asyncio.Event(), []

        @server_stream
        async def cleans_up(request, context):
            try:
                yield request
                await asyncio.Event().wait()
            finally:
                cleaning.set()
                await may_end.wait()
                ended.append(True)

        add(server, [cleans_up])
        async with server:
            async with grpc.aio.insecure_channel(server.address) as channel:
                await stub(channel, cleans_up)(b"").read()
            await cleaning.wait()
            if ending == "exit":
                asyncio.get_running_loop().call_later(0.3, may_end.set)
            elif ending == "grace is over":
                await asyncio.to_thread(server.stop, 0.1)
            else:
                server.stop(10_000)  # The method cannot end while this blocks its loop.
        assert ended == ([True] if ending == "exit" else [])

    asyncio.run(main())


def test_stopping_without_grace_tells_the_methods(host):
    events = queue.Queue()

    @server_stream
    def waits(request, context):
        context.add_callback((ended := threading.Event()).set)
        try:
            yield b""
        finally:  # If it is still at its `yield`, it is closed.
            events.put(ended.wait(15))

    @server_stream
    async def waits_async(request, context):
        context.add_done_callback(lambda done: events.put(done.cancelled()))
        yield b""
        await asyncio.Event().wait()

    server, channel = host(waits, waits_async)
    calls = [stub(channel, each)(b"") for each in (waits, waits_async)]
    assert list(map(next, calls)) == [b"", b""]
    server.stop(0)
    assert [events.get(timeout=15) for _ in calls] == [True, True]


@pytest.mark.parametrize("client", [CLIENT, None], ids=["mutual", "one-sided"])
def test_tls_tells_who_is_calling_as_grpcio_does(client):
    seen = []

    @unary
    def who(request, context):
        properties = {key: list(values) for key, values in context.auth_context().items()}
        seen.append((properties, context.peer_identity_key(), list(context.peer_identities() or ())))
        return b""

    credentials = grpc.ssl_server_credentials([(SERVER.key, SERVER.cert)], client and CA.cert, bool(client))
    for on, options in [(on_grpcio, {"credentials": credentials}), (on_ours, {"tls": tls(SERVER, client and CA)})]:
        trust = grpc.ssl_channel_credentials(CA.cert, client and client.key, client and client.cert)
        with (
            on(lambda server: add(server, [who]), **options) as address,
            grpc.secure_channel(address, trust) as channel,
        ):
            stub(channel, who)(b"")
    theirs, ours = seen
    kept = {key: values for key, values in theirs[0].items() if not key.startswith(("ssl_", "x509_local_"))}
    assert (ours[0], ours[1:]) == (kept, theirs[1:])
    assert ours[2] == ([b"model.test", b"127.0.0.1"] if client else [])


def test_the_peer_of_a_unix_socket(tmp_path, monkeypatch):
    @unary
    def peer(request, context):
        return context.peer().encode()

    monkeypatch.chdir(tmp_path)
    with (
        on_ours(lambda server: add(server, [peer]), host="unix:s") as address,
        grpc.insecure_channel(address) as channel,
    ):
        assert stub(channel, peer)(b"") == b"unix:"


def test_faults_are_logged_and_leave_the_worker_alive(host, caplog):
    @unary
    def exits(request, context):
        raise SystemExit("leaving")

    @unary
    def bad_metadata(request, context):
        context.set_trailing_metadata([("key", "two\r\nlines")])

    @unary
    async def not_bytes(request, context):
        return "text"

    _, channel = host(exits, bad_metadata, not_bytes, echo, servicer_workers=1)
    for each, text in [(exits, "leaving"), (bad_metadata, "printable ASCII"), (not_bytes, "bytes")]:
        with fails("UNKNOWN", text):
            stub(channel, each)(b"")
        assert f"/{SERVICE}/{each.__name__}" in caplog.text
    assert stub(channel, echo)(b"alive") == b"alive"


@pytest.mark.parametrize("function", [echo_all, echo_all_async])
def test_random_streams_come_back_whole(host, function):
    server, channel = host(function, servicer_workers=3)
    chance = random.Random(13)
    sizes = [0, 1, 5, 1000, 65_535, 65_536, 300_000]
    streams = [[chance.randbytes(chance.choice(sizes)) for _ in range(chance.randrange(20))] for _ in range(12)]
    calls = [stub(channel, function)(iter(sent), compression=chance.choice(list(grpc.Compression))) for sent in streams]
    received = [[] for _ in calls]
    readers = [threading.Thread(target=into.extend, args=[call]) for into, call in zip(received, calls, strict=True)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, readers))
    assert received == streams
    eventually(lambda: metric(server, "inflight_bytes") == 0)


def test_a_server_without_servicers_never_imports_grpcio():
    program = "import sys, tensorwire as tw\nwith tw.Server(port=0): print('grpc' in sys.modules)"
    assert run_python("-c", program).stdout == "False\n"


def test_workers_must_be_positive():
    with pytest.raises(ValueError, match="servicer_workers"):
        tw.Server(servicer_workers=0)
