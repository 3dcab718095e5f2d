"""Peers that hold what they do not use, headers, restarts, and what the server says of its connections."""

import contextlib
import http.client
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import h2.connection
import h2.events
import numpy as np
import pytest
import tensorwire as tw
from server.support import SERVICES, Gate, X, double, eventually, fetch, metric, open_socket, run_python
from server.test_grpc_rules import framed, send
from server.test_security import SERVER

MIB = 1 << 20
INFER, STREAM = (f"/{SERVICES['kserve']}/{method}" for method in ("ModelInfer", "ModelStreamInfer"))
PREDICT = b'POST /v1/models/m:predict HTTP/1.1\r\ncontent-length: 18\r\n\r\n{"inputs":{"x":1}}'
REQUEST = tw.kserve.encode_request({"x": X}, model="m")


def upload(length):
    return b"POST /v2/models/m/infer HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % length


def inflight(server):
    return metric(server, "inflight_bytes")


def add_servicer(server, handler):
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("S", {"Call": handler})])


@pytest.mark.parametrize("path", [None, INFER, STREAM, "/S/Call"])
def test_uploads_pay_for_what_they_have_sent(serve, connect, stack, path):
    server, sent = serve(), 100_000
    add_servicer(server, grpc.unary_unary_rpc_method_handler(lambda request, _: request))
    for _ in range(8):
        peer = stack.enter_context(open_socket(server))
        if path:
            send(peer, path, framed(bytes(sent), length=512 * MIB), end=False)
        else:
            peer.sendall(upload(512 * MIB) + bytes(sent))
    eventually(lambda: inflight(server) == 8 * sent)
    assert connect(server).predict({"x": X})


def test_uploads_that_take_reused_buffers_cannot_fill_the_budget(serve, connect, stack):
    server, x = serve(lambda inputs: {"y": 1}, {"max_inflight_bytes": 16 * MIB}), np.zeros(2 * MIB, np.uint8)
    client = connect(server, "kserve")
    for _ in range(12):
        assert client.predict({"x": x})
        before = inflight(server)
        stack.enter_context(open_socket(server)).sendall(upload(x.nbytes) + b"{")
        eventually(lambda before=before: inflight(server) != before)
    assert inflight(server) < 8 * MIB


@pytest.mark.parametrize("drip", [b"", b" "])
def test_a_body_that_stalls_or_only_drips_times_out(serve, drip):
    server = serve(options={"stall_timeout": 0.5})
    with open_socket(server) as peer:
        peer.sendall(upload(MIB) + b"{")
        eventually(lambda: not peer.sendall(drip) and select.select([peer], [], [], 0.05)[0])
        answer = peer.recv(MIB)
    assert answer.startswith(b"HTTP/1.1 408") and b"stall_timeout" in answer
    eventually(lambda: inflight(server) == 0)


@pytest.mark.parametrize("is_unix", [False, True])
def test_a_reply_that_is_never_read_is_dropped(serve, tmp_path, is_unix):
    host = f"unix:{tmp_path}/socket" if is_unix else "127.0.0.1"
    options = {"stall_timeout": 0.5, "host": host, "http_port": 0}
    server = serve(lambda inputs: {"y": np.zeros(8 * MIB, np.int8)}, options)
    with socket.socket(socket.AF_UNIX) if is_unix else open_socket(server) as peer:
        if is_unix:
            peer.connect(host.removeprefix("unix:"))
        peer.sendall(PREDICT)
        eventually(lambda: metric(server, "calls_total", code="OK") == 1)
        eventually(lambda: inflight(server) == 0)


@pytest.mark.parametrize(("path", "size"), [(INFER, 1), (INFER, 8 * MIB), (STREAM, 8 * MIB)])
@pytest.mark.parametrize("window", [0, 10])
def test_a_reader_that_grants_no_window_loses_that_call_alone(serve, path, size, window):
    server = serve(lambda inputs: {"y": np.zeros(size, np.uint8)}, {"stall_timeout": 0.3})
    with open_socket(server) as peer:
        connection, events = send(peer, path, framed(REQUEST), window=window), []

        def read_until(kind):
            while not any(isinstance(event, kind) for event in events):
                events.extend(connection.receive_data(peer.recv(MIB) or pytest.fail("the server hung up")))

        read_until(h2.events.StreamReset)
        eventually(lambda: inflight(server) == 0)
        connection.ping(bytes(8))
        peer.sendall(connection.data_to_send())
        read_until(h2.events.PingAckReceived)


def test_a_stream_of_small_replies_waits_for_a_reader_that_rests(serve):
    with open_socket(serve(double, {"stall_timeout": 0.2})) as peer:
        connection = send(peer, STREAM, framed(REQUEST), window=0)
        time.sleep(0.6)
        connection.increment_flow_control_window(MIB, 1)
        peer.sendall(connection.data_to_send())
        events = []
        while not any(isinstance(event, h2.events.StreamEnded | h2.events.StreamReset) for event in events):
            events += connection.receive_data(peer.recv(MIB) or pytest.fail("the server hung up"))
    assert [dict(event.headers) for event in events if isinstance(event, h2.events.TrailersReceived)] == [
        {"grpc-status": "0"}
    ]


def test_any_number_of_small_frames_may_wait_on_one_stream(serve, stack):
    """Each of these 100,000 frames has one byte, and h2 would count it as 256."""
    server, request = serve(gate := Gate()), framed(REQUEST)
    count, peer = 300 + 100_000 // len(request), stack.enter_context(open_socket(server))
    connection = send(peer, STREAM, request * 300, end=False)
    eventually(lambda: metric(server, "queue_depth") == 255)
    connection.receive_data(peer.recv(MIB))
    peer.sendall(connection.data_to_send())  # The server's window holds from this acknowledgement on.
    peer.sendall(b"".join(b"\0\0\1\0\0\0\0\0\1%c" % byte for byte in request * (count - 300)))
    connection.end_stream(1)
    connection.ping(bytes(8))
    peer.sendall(connection.data_to_send())
    for kind in (h2.events.PingAckReceived, h2.events.TrailersReceived):
        events = []
        while not any(isinstance(event, kind) for event in events):
            events = connection.receive_data(peer.recv(MIB) or pytest.fail("the server hung up"))
        gate.opened.set()
    assert len(gate.seen) == count


def test_what_all_connections_send_ahead_is_bounded(serve, stack):
    server = serve(gate := Gate(lambda inputs: {"y": 1}), {"max_inflight_bytes": 64 * MIB})
    stack.callback(gate.opened.set)
    large, all_sent = tw.kserve.encode_request({"x": np.zeros(MIB, np.uint8)}, model="m"), threading.Semaphore(0)

    def requests():
        yield from [REQUEST] * 256 + [large] * 15
        all_sent.release()

    def outcome(_):
        with grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            replies = channel.stream_stream(STREAM)(requests(), timeout=60)
            with contextlib.suppress(grpc.RpcError):
                list(replies)
            return replies.code().name, replies.details()

    with ThreadPoolExecutor(5) as pool:
        outcomes = pool.map(outcome, range(5))
        assert all(all_sent.acquire(timeout=60) for _ in range(5))
        gate.opened.set()
        refusals = [(code, "the connections' buffers" in text) for code, text in outcomes if code != "OK"]
    assert 0 < len(refusals) < 5 and set(refusals) == {("UNAVAILABLE", True)}


def test_headers_are_limited_by_their_size_and_not_to_a_hundred(serve, connect):
    server, many = serve(lambda inputs, call: {"n": len(call.metadata)}), {f"h{n}": "v" for n in range(1000)}
    assert fetch(server, "/v1/models/m:predict", {"inputs": 1}, many).json["outputs"] > 1000
    assert connect(server).predict({"x": X}, metadata=many)["n"] >= 1000
    assert fetch(server, "/v2/health/live", headers={"x": "a" * 70_000}).status == 431


def test_plain_http_works_over_http2(serve):
    with open_socket(serve(double)) as peer:
        connection = h2.connection.H2Connection()
        connection.initiate_connection()
        body, replies, ended = b'{"inputs": {"x": 2}}', {1: b"", 3: b""}, 0
        common = [(":scheme", "http"), (":authority", "localhost")]
        post = [(":method", "POST"), (":path", "/v1/models/m:predict"), *common, ("content-length", str(len(body)))]
        connection.send_headers(1, post)
        connection.send_data(1, body, end_stream=True)
        connection.send_headers(3, [(":method", "HEAD"), (":path", "/v2"), *common], end_stream=True)
        peer.sendall(connection.data_to_send())
        while ended < 2:
            for event in connection.receive_data(peer.recv(MIB) or pytest.fail("the server hung up")):
                if isinstance(event, h2.events.DataReceived):
                    replies[event.stream_id] += event.data
                ended += isinstance(event, h2.events.StreamEnded)
    assert b"".join(replies[1].split()) == b'{"outputs":4}' and replies[3] == b""


def test_a_stop_loses_no_call_on_busy_connections(serve):
    server, answered = serve(double), []
    address = server.address

    def call_until_told(_):
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            while True:
                connection.request("POST", "/v1/models/m:predict", b'{"inputs": {"x": 1}}')
                with connection.getresponse() as reply:
                    assert reply.status == 200 and reply.read()
                    answered.append(connection)
                    if reply.will_close:
                        return True

    with ThreadPoolExecutor(4) as pool:
        ends = pool.map(call_until_told, range(4))
        eventually(lambda: len(set(answered)) == 4)
        server.stop(60)
        assert all(ends)


def test_failed_connections_reach_the_logger_at_a_limited_rate(tmp_path):
    """In a new process, since the rate limit is the process's."""
    (tmp_path / "pem").write_bytes(SERVER.cert + SERVER.key)
    program = """
import contextlib, logging, socket, sys, threading, tensorwire as tw
logging.basicConfig(format="%(name)s %(levelname)s %(message)s", stream=sys.stdout, level=logging.INFO)
def offer(server, opening):
    with socket.create_connection(server.address.split(":")) as peer, contextlib.suppress(OSError):
        peer.sendall(opening)
        peer.shutdown(socket.SHUT_WR)
        while peer.recv(1000): pass
with tw.Server(port=0) as plain, tw.Server(port=0, tls=tw.Tls(cert=sys.argv[1], key=sys.argv[1])) as secure:
    for _ in range(100):
        offer(plain, b"")
        offer(plain, b"POST /score HTTP/1.1\\r\\n")
        offer(secure, b"")
        offer(secure, b"GET / HTTP/1.1\\r\\n\\r\\n")
    offer(plain, b"\\x1b[31m nonsense\\r\\n\\r\\n")
assert threading.active_count() == 1"""
    done = run_python("-c", program, tmp_path / "pem")
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    assert all(line.startswith("tensorwire WARNING ") and line.isprintable() for line in lines)
    handshakes = [line for line in lines if "TLS handshake with 127.0.0.1:" in line and "came without TLS" in line]
    assert 0 < len(handshakes) < 100
    assert ["the connection from 127.0.0.1:" in line for line in lines if line not in handshakes] == [True]
