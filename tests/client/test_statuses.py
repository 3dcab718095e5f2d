"""What the client makes of each way in which a reply can go wrong, be it small or large."""

import asyncio
import gzip
import itertools
import time

import numpy as np
import pytest
import tensorwire as tw
from client.mocks import DATA, HEADERS, PING, RESET, Listener, data, goaway, grpcio, headers, http2, reset
from server.support import X, assert_arrays, fails

BODY = tw.tfserving.encode_response({"y": X})
MESSAGE = b"\0" + len(BODY).to_bytes(4) + BODY
LARGE = np.arange(300_000, dtype=np.float32)
GRPC = {":status": "200", "content-type": "application/grpc", "early": "1"}
HEAD, OK = headers(GRPC), headers({"grpc-status": "0", "late": "2"}, True)
FAILURE = {"grpc-status": "9", "grpc-message": "caf%C3%A9", "late": "2", "grpc-status-details-bin": "AQI"}
RESETS = dict.fromkeys([0, 1, 2, 3, 6, 9, 10], "INTERNAL")
RESETS |= {8: "CANCELLED", 11: "RESOURCE_EXHAUSTED", 12: "PERMISSION_DENIED"}
PAGES = {400: "INTERNAL", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "UNIMPLEMENTED", 500: "UNKNOWN"}
PAGES |= {200: "UNKNOWN", **dict.fromkeys([429, 502, 503, 504], "UNAVAILABLE")}


def cases(y):
    body = tw.tfserving.encode_response({"y": y}, typed=False)
    message = b"\0" + len(body).to_bytes(4) + body
    packed = b"\1" + len(gzip.compress(body)).to_bytes(4) + gzip.compress(body)
    return {
        "plain": ("OK", [HEAD, data(message), OK]),
        "split": ("OK", [HEAD, data(message[:2]), data(message[2:9]), data(message[9:]), OK]),
        "compressed": ("OK", [headers(GRPC | {"grpc-encoding": "gzip"}), data(packed), OK]),
        "trailers only": ("FAILED_PRECONDITION", [headers(GRPC | FAILURE, True)]),
        "failure after headers": ("FAILED_PRECONDITION", [HEAD, headers(FAILURE, True)]),
        "failure after a message": ("FAILED_PRECONDITION", [HEAD, data(message), headers(FAILURE, True)]),
        "no message": ("INTERNAL", [HEAD, OK]),
        "OK alone": ("INTERNAL", [headers(GRPC | {"grpc-status": "0"}, True)]),
        "two messages": ("INTERNAL", [HEAD, data(message * 2), OK]),
        "half a message": ("INTERNAL", [HEAD, data(message[:-1]), OK]),
        "half a prefix": ("INTERNAL", [HEAD, data(message[:3]), OK]),
        "no trailers": ("UNKNOWN", [HEAD, data(message, True)]),
        "unknown code": ("UNKNOWN", [HEAD, data(message), headers({"grpc-status": "99"}, True)]),
        "damaged details": ("ABORTED", [HEAD, headers({"grpc-status": "10", "grpc-status-details-bin": "!"}, True)]),
        "unknown encoding": ("INTERNAL", [headers(GRPC | {"grpc-encoding": "snappy"}), data(packed), OK]),
        "no encoding": ("INTERNAL", [HEAD, data(packed), OK]),
        "damaged gzip": ("INTERNAL", [headers(GRPC | {"grpc-encoding": "gzip"}), data(b"\1" + message[1:]), OK]),
        "too large": ("RESOURCE_EXHAUSTED", [HEAD, data(b"\0\xff\xff\xff\xff")]),
        **{f"reset {number}": (code, [reset(number)]) for number, code in RESETS.items()},
        **{f"late reset {number}": (code, [HEAD, data(message[:9]), reset(number)]) for number, code in RESETS.items()},
        **{
            f"HTTP {number}": (
                code,
                [headers({":status": str(number), "content-type": "text/html"}), data(b"<html>", True)],
            )
            for number, code in PAGES.items()
        },
    }


def outcome(server, x=X, y=X):
    with tw.Client(server.address, timeout=60) as client:
        try:
            outputs = client.predict({"x": x})
        except tw.RpcError as error:
            return (
                error.code.name,
                error.message if error.code.name == "FAILED_PRECONDITION" else "",
                dict(error.metadata),
            )
    assert_arrays(outputs, {"y": y})
    return "OK", "", dict(outputs.metadata)


@pytest.mark.parametrize("case", cases(X))
def test_small_and_large_replies_give_the_status_of_the_specification_and_the_same_trailers(stack, case):
    code = cases(X)[case][0]
    small, large = (outcome(http2(stack, lambda y=y: cases(y)[case][1]), y=y) for y in (X, LARGE))
    # A reset may overtake the headers before it.
    assert small[:2] == large[:2] if "reset" in case else small == large
    assert small[0] == code
    if code == "OK":
        assert small[2] == {"early": "1", "late": "2"}
    if code == "FAILED_PRECONDITION":
        assert small[1:] == ("café", {"early": "1", "late": "2", "grpc-status-details-bin": b"\1\2"})


def test_small_and_large_requests_have_the_same_headers(stack):
    seen = []

    def predict(request, context):
        seen.append((request, dict(context.invocation_metadata())))
        return BODY

    server = grpcio(stack, predict)
    assert outcome(server, X) == outcome(server, LARGE)
    assert_arrays(tw.tfserving.decode_request(seen[1][0]).inputs, {"x": LARGE})
    assert seen[0][1] == seen[1][1]
    assert seen[0][1]["user-agent"] == f"tensorwire/{tw.__version__}"


@pytest.mark.parametrize(("refusal", "connections"), [(reset(7), 1), (goaway(0), 9)], ids=["refused", "goaway"])
def test_what_was_not_processed_is_sent_again_however_often(stack, either, refusal, connections):
    answers = itertools.chain([[refusal]] * 8, [[HEAD, data(MESSAGE), OK]], itertools.repeat([refusal]))
    client = either(server := http2(stack, lambda: next(answers)))
    assert_arrays(client.predict({"x": X}), {"y": X})
    assert len(server.connections) == connections
    with fails("DEADLINE_EXCEEDED"):
        client.predict({"x": X}, timeout=0.1)


@pytest.mark.parametrize("code", [1, 2, 11])
def test_a_call_that_a_goaway_with_an_error_leaves_out_is_sent_again_but_not_for_ever(stack, either, code):
    answers = itertools.chain([[goaway(code)], [HEAD, data(MESSAGE), OK]], itertools.repeat([goaway(code)]))
    client = either(server := http2(stack, lambda: next(answers)))
    assert_arrays(client.predict({"x": X}), {"y": X})
    with fails("UNAVAILABLE", "the connection to 127.0.0.1"):
        client.predict({"x": X})
    assert len(server.connections) < 10


def test_a_call_that_a_goaway_includes_is_not_sent_again(stack, connect):
    def goaway_and_hang_up():
        server.connections[-1].sendall(goaway(2)(3))
        raise OSError

    with fails("UNAVAILABLE"):
        connect(server := http2(stack, goaway_and_hang_up)).predict({"x": X})
    assert len(server.connections) == 1


@pytest.mark.parametrize("framing", [b"content-length: 26\r\n", b""])
def test_an_answer_that_comes_before_the_body_is_sent_is_reported(stack, either, framing):
    def refuse(connection):
        connection.recv(4096)
        connection.sendall(b'HTTP/1.1 401 Unauthorized\r\n%s\r\n{"error": "sign in again"}' % framing)

    client = either(Listener(stack, refuse), "onnx", transport="http")
    for _ in range(20):
        with fails("UNAUTHENTICATED", "sign in again" if framing else ""):
            client.predict({"x": np.zeros(1 << 20)})


def test_a_call_that_may_have_run_is_not_sent_again(stack, connect):
    requests = []

    def hang_up():
        requests.append(1)
        raise OSError

    with fails("UNAVAILABLE", "the connection to 127.0.0.1"):
        connect(http2(stack, hang_up)).predict({"x": X})
    assert requests == [1]


def test_keepalive_finds_a_peer_that_no_longer_answers(stack, either):
    with fails("UNAVAILABLE", "keep-alive"):
        either(http2(stack, list), keepalive=0.1).predict({"x": X})


def test_keepalive_pings_only_during_a_call_and_lets_a_slow_one_end(stack, either):
    answers = iter([b"", HEAD(1) + data(MESSAGE)(1) + OK(1)])
    server = http2(stack, list, on_ping=lambda: next(answers))
    client = either(server, keepalive=0.5)
    assert_arrays(client.predict({"x": X}), {"y": X})
    time.sleep(1.2)
    assert server.frames.count((PING, 0)) == 2


def test_calls_that_give_up_waiting_for_the_servers_limit_are_not_sent(stack):
    answers = itertools.chain([[]], itertools.repeat([HEAD, data(MESSAGE), OK]))
    server = http2(stack, lambda: next(answers), max_streams=1)

    async def call():
        async with tw.AsyncClient(server.address) as client:
            stuck = asyncio.create_task(client.predict({"x": X}))
            while (DATA, 1) not in server.frames:
                await asyncio.sleep(0.01)
            for _ in range(20):
                with fails("DEADLINE_EXCEEDED"):
                    await client.predict({"x": X}, timeout=0.05)
            stuck.cancel()
            return await client.predict({"x": X}, timeout=60)

    assert_arrays(asyncio.run(call()), {"y": X})
    sent = [frame for frame in server.frames if frame[1]]
    assert sent == [(HEADERS, 1), (DATA, 1), (RESET, 1), (HEADERS, 3), (RESET, 3), (HEADERS, 5), (DATA, 5)]


def test_a_refusal_without_a_reset_ends_the_upload(stack, either):
    answers = iter([[headers(GRPC | FAILURE, True)], [HEAD, data(MESSAGE), OK]])
    client = either(http2(stack, lambda: next(answers), max_streams=1, is_hasty=True), timeout=10)
    with fails("FAILED_PRECONDITION"):
        client.predict({"x": np.zeros(1 << 20)})
    assert_arrays(client.predict({"x": X}), {"y": X})


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_a_connection_that_dies_within_a_reply_is_named(stack, size):
    server = http2(stack, lambda: [HEAD, data(b"\0" + size.to_bytes(4) + b"some")])
    with (
        tw.Client(server.address, keepalive=0.1) as client,
        fails("UNAVAILABLE", f"connection to {server.address} failed"),
    ):
        client.predict({"x": X})


def test_a_connection_that_dies_within_a_stream_is_named(stack, connect):
    reply = tw.kserve.encode_response({"y": X})
    server = http2(stack, lambda: [HEAD, data(b"\0" + (len(reply) + 2).to_bytes(4) + bytes([18, len(reply)]) + reply)])
    replies = connect(server, "kserve", keepalive=0.5).stream({"x": X})
    assert_arrays(next(replies), {"y": X})
    with fails("UNAVAILABLE", f"connection to {server.address} failed: .*keep-alive"):
        next(replies)


@pytest.mark.parametrize(
    ("greeting", "text"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", 'transport="http"'),
        (b"\x15\3\3\0\2\2\x32", "speaks TLS"),
        (b"", "hung up"),
    ],
)
def test_a_server_that_speaks_something_else_is_named(stack, connect, greeting, text):
    def talk(connection):
        connection.recv(24)
        connection.sendall(greeting)
        while greeting and connection.recv(4096):
            pass

    with fails("UNAVAILABLE", text):
        connect(Listener(stack, talk)).predict({"x": X})


def test_the_wrong_protocol_says_what_to_try(stack, connect):
    server = grpcio(stack, lambda *_: BODY)
    with fails("UNIMPLEMENTED", 'speaks kserve.*try protocol="tfserving"'):
        connect(server, "kserve").predict({"x": X})
    with fails("UNIMPLEMENTED", "needs Triton's ModelStreamInfer"):
        next(connect(server).stream({"x": X}))
    assert connect(server).ready()
