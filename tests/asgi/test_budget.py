"""An app's replies count toward the budget for as long as their reader lags."""

import pytest
from asgi.support import http_only, piece, start
from server.support import eventually, metric, open_socket

SIZE = 32 << 20


def test_a_whole_reply(mount):
    @http_only
    async def app(scope, receive, send):
        await send({**start(), "headers": [(b"content-length", b"%d" % SIZE)]})
        await send(piece(bytes(SIZE), False))

    check_is_counted(mount(app), b"GET /x HTTP/1.1\r\n\r\n")


@pytest.mark.parametrize("end", [b"", b"0\r\n\r\n"], ids=["during the upload", "after it"])
def test_a_streamed_reply(mount, end):
    @http_only
    async def app(scope, receive, send):
        await receive()
        await send(start())
        await send(piece(bytes(SIZE), True))
        while (await receive())["type"] == "http.request":
            pass

    check_is_counted(mount(app), b"POST /x HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n" + end)


def check_is_counted(server, request):
    with open_socket(server) as client:
        client.sendall(request)
        received = b""
        while b"\0" not in received:
            more = client.recv(4096)
            assert more
            received += more
        assert metric(server, "inflight_bytes") >= SIZE
    eventually(lambda: metric(server, "inflight_bytes") == 0)
