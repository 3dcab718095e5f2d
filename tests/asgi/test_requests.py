"""Which requests an app gets, and what the server does around it."""

import asyncio
import contextvars
import json
import threading
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import tensorwire as tw
from asgi.support import answering, http_only, measure, piece, read_all, reply, start
from fastapi import FastAPI
from server.support import eventually, fetch, metric, open_socket


def test_the_longest_prefix_wins_and_ends_at_a_slash(mount):
    server = mount(answering("a"), "/a/")
    assert fetch(server, "/ab").json["error"] == "there is no route /ab"
    for prefix in ("/", "/a/b", "/ü"):
        server.mount(prefix, answering(prefix))
    assert [fetch(server, path).json for path in ("/a", "/a/bc", "/a/b/c?d", "/ab", "/%C3%BC/x")] == [
        ["a", "/a", "/a"],
        ["a", "/a", "/a/bc"],
        ["/a/b", "/a/b", "/a/b/c"],
        ["/", "", "/ab"],
        ["/ü", "/ü", "/ü/x"],
    ]


@pytest.mark.parametrize("prefix", ["/", "/v1"])
def test_built_in_routes_come_first(mount, connect, prefix):
    server = mount(answering("app"), prefix)
    assert fetch(server, "/v1/models/m:predict", {"instances": [1]}).json == {"predictions": [1]}
    assert "model_version_status" in fetch(server, "/v1/models/m").json
    assert fetch(server, "/v2/health/ready").status == 200
    assert connect(server).predict({"x": np.ones(1)}, model="m")["x"] == 1
    for verb, path in [("GET", "/v1/models"), ("POST", "/v1/embeddings"), ("DELETE", "/v1/models/m")]:
        assert fetch(server, path, method=verb).json[0] == "app"


def test_routes_that_an_app_cannot_get_are_named(mount, caplog):
    app = FastAPI(openapi_url=None)
    for add, path in [(app.get, "/metrics"), (app.post, "/"), (app.get, "/v1/models/{id}"), (app.get, "/v1/models")]:
        add(path)(lambda: "app")
    assert fetch(mount(app), "/", b"").json == "app"
    assert caplog.messages == [
        "built-in routes take GET /metrics, GET /v1/models/{id}, so the app at '/' never gets them"
    ]


def test_the_scope(mount, client_of):
    scopes = []
    server = mount(http_only(lambda scope, receive, send: scopes.append(scope) or reply(send, 0)), "/app")
    client_of(server).get("/app/%41?b=%42", headers=[("Cookie", "a=1"), ("Cookie", "b=2")])
    headers, client = scopes[0].pop("headers"), scopes[0].pop("client")
    assert scopes[0] == {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": client_of.version,
        "method": "GET",
        "scheme": "http",
        "root_path": "/app",
        "path": "/app/A",
        "raw_path": b"/app/%41",
        "query_string": b"b=%42",
        "server": ("127.0.0.1", int(server.address.split(":")[1])),
        "state": {},
    }
    assert (headers[0], client[0]) == ((b"host", server.address.encode()), "127.0.0.1")
    cookies = [value for name, value in headers if name == b"cookie"]
    assert cookies == ([b"a=1; b=2"] if client_of.version == "2" else [b"a=1", b"b=2"])


def test_it_shares_the_loop_of_async_handlers_and_no_context(serve):
    loops, variable = [], contextvars.ContextVar("variable", default="unset")

    async def handler(inputs):
        loops.append(asyncio.get_running_loop())
        return inputs

    async def app(scope, receive, send):
        await handler(None)
        found = variable.get()
        variable.set("set")
        await reply(send, found)

    server = serve(handler)
    server.mount("/", app)
    fetch(server, "/v1/models/m:predict", {"instances": [1]})
    assert [fetch(server, "/x").json for _ in range(3)] == ["unset"] * 3
    assert (len(loops), len(set(loops))) == (5, 1)


def test_sync_routes_reuse_their_threads(mount):
    app, threads = FastAPI(), set()
    app.get("/x")(lambda: threads.add(threading.current_thread()))
    server = mount(app, "/api")
    assert ([fetch(server, "/api/x").status for _ in range(5)], len(threads)) == ([200] * 5, 1)


def test_the_loop_outlives_an_app_that_cancels_all_tasks(mount):
    @http_only
    async def app(scope, receive, send):
        await reply(send, [task.cancel() for task in asyncio.all_tasks()])

    server = mount(app)
    assert [fetch(server, "/x").status for _ in range(3)] == [200] * 3


def test_the_token_guards_it(mount):
    server = mount(answering("app"), token="secret")
    assert fetch(server, "/x").status == fetch(server, "/v1/x", b"x", {"authorization": "Bearer no"}).status == 401
    assert fetch(server, "/x", None, {"authorization": "Bearer secret"}).status == 200
    with pytest.raises(ValueError, match="a mounted app would answer past them"):
        tw.Server(interceptors=[SimpleNamespace(intercept_service=print)]).mount("/", measure)


def test_websockets_are_refused_by_name(mount):
    refusal = fetch(mount(measure), "/ws", None, {"connection": "Upgrade", "upgrade": "WebSocket"})
    assert (refusal.status, "WebSockets" in refusal.json["error"]) == (501, True)


def test_max_request_bytes(mount, client_of):
    client = client_of(mount(measure, max_request_bytes=100_000))
    assert client.post("/x", content=[b"x" * 50_000] * 2).json() == 100_000
    for body in (b"x" * 100_001, [b"x" * 50_001] * 2):
        refusal = client.post("/x", content=body)
        assert (refusal.status_code, "max_request_bytes" in refusal.text) == (413, True)


def test_a_body_counts_toward_the_budget_until_the_reply(mount):
    bodies = []

    @http_only
    async def keep(scope, receive, send):
        bodies.append(await read_all(receive))
        await receive()

    server = mount(keep, max_inflight_bytes=1_000_000)
    with open_socket(server) as first:
        first.sendall(b"POST /x HTTP/1.1\r\ncontent-length: 700000\r\n\r\n" + bytes(700_000))
        eventually(lambda: bodies)
        assert metric(server, "inflight_bytes") == 700_000
        refusal = fetch(server, "/x", bytes(700_000))
        assert (refusal.status, refusal.headers["retry-after"], len(bodies)) == (503, "1", 1)
    eventually(lambda: metric(server, "inflight_bytes") == 0)


def test_a_stalled_upload_is_ended(mount):
    with open_socket(mount(measure, stall_timeout=0.2)) as client:
        client.sendall(b"POST /x HTTP/1.1\r\ncontent-length: 10\r\n\r\nabc")
        assert client.recv(4096).startswith(b"HTTP/1.1 408")


def test_a_client_that_expects_100_continue(mount):
    with open_socket(mount(measure)) as client, client.makefile("rb") as lines:
        client.sendall(b"POST /x HTTP/1.1\r\nexpect: 100-continue\r\nconnection: close\r\ncontent-length: 3\r\n\r\n")
        assert lines.readline() == b"HTTP/1.1 100 Continue\r\n"
        client.sendall(b"abc")
        assert lines.read().endswith(b"\r\n\r\n3")


def test_the_access_log_and_the_metrics_have_each_request(mount, capfd):
    @http_only
    async def app(scope, receive, send):
        await send(start(int(scope["path"][5:]), [(b"content-length", b"2")] if scope["query_string"] else []))
        for message in (piece(b"a"), piece(b"b"), piece(more=False)):
            await send(message)

    server = mount(app, "/app", access_log="json")
    for path in ("/app/200", "/app/201?secret", "/app/404", "/app/422?secret", "/app/500"):
        assert fetch(server, path).body == b"ab"
    eventually(lambda: metric(server, "calls_total", model="/app") == 5)
    server.stop()
    lines = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    assert {(line["model"], line["protocol"]) for line in lines} == {("/app", "asgi")}
    assert sorted((line["request"], line["http_status"], line["status"]) for line in lines) == [
        ("GET /app/200", 200, "OK"),
        ("GET /app/201", 201, "OK"),
        ("GET /app/404", 404, "NOT_FOUND"),
        ("GET /app/422", 422, "INVALID_ARGUMENT"),
        ("GET /app/500", 500, "INTERNAL"),
    ]


def sized(length):
    return start(headers=[(b"content-length", length)])


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "without starting its reply"),
        ([sized(b"1")], "without completing its reply"),
        ([piece()], 'expected "http.response.start"'),
        ([sized(b"1"), start()], 'expected "http.response.body"'),
        ([start(101)], "101 is no status"),
        ([start(headers=[(b"x", b"a\r\nset-cookie: b")])], "invalid value"),
        ([start(headers=[("x", "a")])], "bytes-like"),
        ([sized(b"-1")], "invalid content-length"),
        ([sized(b"1"), piece("a")], "bytes-like"),
        ([sized(b"1"), piece(b"ab")], "longer than its content-length"),
        ([sized(b"3"), piece(b"ab", more=False)], "shorter than its content-length"),
        ([SystemExit("secret")], "secret"),
        ([asyncio.CancelledError("secret")], "secret"),
    ],
)
def test_an_apps_fault_is_logged_and_the_caller_gets_a_500(mount, caplog, messages, cause):
    @http_only
    async def app(scope, receive, send):
        for message in messages:
            if isinstance(message, BaseException):
                raise message
            await send(message)

    answer = fetch(mount(app), "/x")
    assert (answer.status, "secret" in answer.json["error"]) == (500, False)
    eventually(lambda: cause in caplog.text)


def test_an_rpc_error_gives_its_status_while_it_can(mount, caplog):
    @http_only
    async def app(scope, receive, send):
        if scope["path"] == "/late":
            await reply(send, 0)
        raise tw.RpcError(tw.StatusCode.NOT_FOUND, f"no {scope['path']}")

    server = mount(app)
    assert (fetch(server, "/early").status, fetch(server, "/late").status) == (404, 200)
    eventually(lambda: "no /late" in caplog.text)
    assert "no /early" not in caplog.text


def test_a_reply_that_fails_midway_does_not_look_complete(mount, client_of):
    @http_only
    async def app(scope, receive, send):
        await send(start())
        await send(piece(b"half"))
        raise ValueError

    with pytest.raises(httpx.TransportError):
        client_of(mount(app)).get("/x")


def test_what_the_specification_allows_in_a_reply(mount, client_of):
    @http_only
    async def app(scope, receive, send):
        await send(start(headers=iter([[b"Transfer-Encoding", b"gzip"], (b"x-a", bytearray(b"1"))])))
        await send(piece(memoryview(b"abcd")[::2]))
        await send({"type": "http.response.body"})
        await send(piece(b"ignored"))

    answer = client_of(mount(app)).get("/x")
    assert (answer.content, answer.headers["x-a"]) == (b"ac", "1")


@pytest.mark.parametrize(
    ("prefix", "app", "cause"),
    [
        ("api", measure, "starts with a slash"),
        ("/{user}", measure, "plain path"),
        ("/a%22%0A", measure, "plain path"),
        (measure, "/api", "and then the app"),
        ("/api", lambda environ, start_response: [], "WSGI"),
        ("/api", "app:app", "no ASGI app"),
        ("/taken/", measure, "already"),
    ],
)
def test_mistakes_in_a_mount(prefix, app, cause):
    server = tw.Server()
    server.mount("/taken", measure)
    with pytest.raises((TypeError, ValueError), match=cause):
        server.mount(prefix, app)


def test_a_reply_whose_only_header_is_for_http1(mount, client_of):
    @http_only
    async def app(scope, receive, send):
        await send(start(headers=[(b"connection", b"close")]))
        await send(piece(b"one"))
        await send(piece(b"two", False))

    assert client_of(mount(app)).get("/x").text == "onetwo"
