"""Bodies that are streamed either way, and clients that go."""

import asyncio
import gc
import random
import threading
import time

import h2.connection
import pytest
from asgi.support import http_only, measure, piece, read_all, reply, start
from server.support import eventually, fetch, metric, open_socket
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

MEGABYTE = bytes(1 << 20)


@http_only
async def echo(scope, receive, send):
    await send(start())
    while (message := await receive())["type"] == "http.request":
        await send(piece(message["body"], message["more_body"]))


def read_until(client, end):
    received = b""
    while end not in received:
        more = client.recv(4096)
        assert more
        received += more


def settled(count):
    """The value of `count()` once it has stopped growing."""
    last = eventually(count)
    while time.sleep(0.3) or last != (last := count()):
        pass
    return last


def test_each_piece_goes_through_before_the_next_is_sent(mount):
    with open_socket(mount(echo)) as client:
        client.sendall(b"POST /x HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n")
        read_until(client, b"\r\n\r\n")
        for chunk in (b"3\r\none\r\n", b"3\r\ntwo\r\n", b"0\r\n\r\n"):
            client.sendall(chunk)
            read_until(client, chunk)


def test_a_hang_up_while_both_sides_stream_is_not_logged(mount, caplog):
    server = mount(echo)
    for _ in range(10):
        with open_socket(server) as client:
            client.sendall(b"POST /x HTTP/1.1\r\ncontent-length: 100\r\n\r\nabc")
            assert client.recv(12) == b"HTTP/1.1 200"
    server.stop()
    assert not caplog.records


def test_bodies_in_any_pieces_arrive_whole(mount, client_of):
    @http_only
    async def app(scope, receive, send):
        body, sizes = await read_all(receive), random.Random(scope["path"])
        await send(start(headers=[(b"content-length", b"%d" % len(body))] * sizes.randrange(2)))
        while body:
            size = sizes.randrange(1 << sizes.randrange(21))
            await send(piece(body[:size]))
            body = body[size:]
        await send(piece(more=False))

    client = client_of(mount(app))
    for seed in range(25):
        sizes = random.Random(seed)
        pieces = [sizes.randbytes(sizes.randrange(1 << sizes.randrange(20))) for _ in range(sizes.randrange(12))]
        body = b"".join(pieces)
        assert client.post(f"/{seed}", content=pieces if seed % 2 else body).content == body


def test_an_app_waits_for_a_slow_reader(mount, client_of):
    sent = []

    @http_only
    async def app(scope, receive, send):
        await send(start())
        for number in range(100):
            await send(piece(MEGABYTE, number < 99))
            sent.append(number)

    with client_of(mount(app)).stream("GET", "/x") as answer:
        assert settled(lambda: len(sent)) < 50
        assert sum(map(len, answer.iter_raw())) == 100 << 20


def test_a_client_waits_for_a_slow_app_and_is_not_blamed(mount, client_of):
    sent, answers, may_read = [], [], threading.Event()

    @http_only
    async def app(scope, receive, send):
        await asyncio.to_thread(may_read.wait, 60)
        await measure(scope, receive, send)

    client, body = client_of(mount(app, stall_timeout=2)), (sent.append(1) or MEGABYTE for _ in range(60))
    thread = threading.Thread(target=lambda: answers.append(client.post("/x", content=body).json()))
    thread.start()
    assert settled(lambda: len(sent)) < 40
    time.sleep(2)
    may_read.set()
    thread.join()
    assert answers == [60 << 20]


def test_an_app_may_answer_without_reading_the_body(mount, client_of):
    server = mount(http_only(lambda scope, receive, send: reply(send, "early")))
    client = client_of(server)
    assert [client.post("/x", content=MEGABYTE * 8).json() for _ in range(2)] == ["early"] * 2
    eventually(lambda: metric(server, "inflight_bytes") == 0)


@pytest.mark.parametrize("length", [3, 100], ids=["after its body", "within its body"])
def test_an_app_hears_that_its_client_has_gone(mount, caplog, length):
    heard = []

    @http_only
    async def app(scope, receive, send):
        for _ in range(3):
            heard.append(await receive())
        await reply(send, "to nobody")
        heard.append("end")

    with open_socket(mount(app)) as client:
        client.sendall(b"POST /x HTTP/1.1\r\ncontent-length: %d\r\n\r\nabc" % length)
        eventually(lambda: heard)
    eventually(lambda: "end" in heard)
    first = {"type": "http.request", "body": b"abc", "more_body": length > 3}
    assert heard == [first, {"type": "http.disconnect"}, {"type": "http.disconnect"}, "end"]
    assert not caplog.records


@pytest.mark.parametrize("pause", [None, 3600], ids=["busy", "silent"])
@pytest.mark.parametrize("leaving", ["close", "reset", "HEAD"])
def test_an_endless_stream_is_ended(mount, caplog, pause, leaving):
    events = []

    async def endless():
        try:
            while True:
                yield b"tick"
                if pause:
                    await asyncio.sleep(pause)
        finally:
            events.append("closed")

    @http_only
    async def app(scope, receive, send):
        await StreamingResponse(endless(), background=BackgroundTask(events.append, "after"))(scope, receive, send)

    with open_socket(mount(app)) as client:
        if leaving == "reset":
            peer = h2.connection.H2Connection()
            peer.initiate_connection()
            peer.send_headers(1, [(":method", "GET"), (":scheme", "http"), (":authority", "a"), (":path", "/x")], True)
            client.sendall(peer.data_to_send())
            read_until(client, b"tick")
            peer.reset_stream(1)
            client.sendall(peer.data_to_send())
        elif leaving == "close":
            client.sendall(b"GET /x HTTP/1.1\r\n\r\n")
            read_until(client, b"tick")
            client.close()
        else:
            client.sendall(b"HEAD /x HTTP/1.1\r\n\r\n")
            read_until(client, b"200 OK")
        eventually(lambda: "after" in events)
    # Starlette leaves a generator that is not running to the garbage collector.
    eventually(lambda: gc.collect() >= 0 and "closed" in events)
    assert not caplog.records


def test_a_stream_of_a_stated_length_runs_to_its_end(mount):
    events = []

    async def pieces():
        yield b"abc"
        await asyncio.sleep(0.1)
        events.append("end")

    respond = lambda *arguments: StreamingResponse(pieces(), headers={"content-length": "3"})(*arguments)  # noqa: E731
    assert fetch(mount(http_only(respond)), "/x").body == b"abc"
    eventually(lambda: events)


def test_the_reply_does_not_wait_for_a_background_task(mount):
    may_end, ended = threading.Event(), []
    response = Response(b"now", background=BackgroundTask(lambda: ended.append(may_end.wait(60))))
    assert (fetch(mount(http_only(response.__call__)), "/x").body, ended) == (b"now", [])
    may_end.set()
    assert eventually(lambda: ended) == [True]
