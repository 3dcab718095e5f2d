"""One FastAPI app gives the same replies here, over both versions of HTTP, as on uvicorn."""

import contextlib
import hashlib
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest
import tensorwire as tw
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel
from server.support import eventually

LARGE = bytes(range(256)) * 12_000


@contextlib.asynccontextmanager
async def lifespan(app):
    yield {"greeting": "hello"}


app = FastAPI(lifespan=lifespan)
app.add_middleware(GZipMiddleware, minimum_size=50_000)


@app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-stamp"] = request.method
    return response


class Item(BaseModel):
    name: str
    count: int = 1


@app.post("/items")
def create(item: Item) -> Item:
    return item


@app.api_route("/echo/{rest:path}", methods=["GET", "PUT", "DELETE", "OPTIONS"], include_in_schema=False)
async def echo(rest: str, request: Request):
    request.state.count = getattr(request.state, "count", 0) + 1
    return {
        "rest": rest,
        "url": str(request.url).replace(str(request.scope["server"][1]), "PORT"),
        "raw": [request.scope["raw_path"], request.scope["query_string"]],
        "repeated": request.headers.getlist("x-many"),
        "cookies": request.cookies,
        "hosts": [request.client.host, request.scope["server"][0]],
        "state": [request.state.greeting, request.state.count],
        "body": hashlib.sha256(await request.body()).hexdigest(),
    }


@app.get("/status/{code}")
async def status(code: int):
    if code >= 400:
        raise HTTPException(code, "no", {"x-why": "because"})
    response = Response(status_code=code)
    response.set_cookie("a", "1")
    response.set_cookie("b", "2")
    return response


@app.get("/fail")
async def fail():
    raise ZeroDivisionError


@app.api_route("/stream", methods=["GET", "HEAD"], include_in_schema=False)
async def stream():
    return StreamingResponse((b"%d\n" % number if number % 7 else b"" for number in range(30)), media_type="text/plain")


@app.get("/")
@app.get("/large")
async def large():
    return Response(LARGE)


@app.api_route("/file", methods=["GET", "HEAD"], include_in_schema=False)
async def file():
    return FileResponse(httpx._client.__file__)


@pytest.fixture(scope="module")
def servers():
    outer = FastAPI(lifespan=lifespan)
    outer.mount("/api", app)
    theirs = uvicorn.Server(uvicorn.Config(outer, log_config=None, server_header=False, loop="asyncio", ws="none"))
    ours = tw.Server(port=0)
    ours.mount("/api", app)
    with socket.create_server(("127.0.0.1", 0)) as listener, ours:
        thread = threading.Thread(target=theirs.run, args=[[listener]])
        thread.start()
        eventually(lambda: theirs.started)
        yield ours, SimpleNamespace(address=f"127.0.0.1:{listener.getsockname()[1]}")
        theirs.should_exit = True
        thread.join()


PLAIN = {"accept-encoding": "identity"}
REQUESTS = [
    ("POST", "/items", {"json": {"name": "Zürich"}}),
    ("POST", "/items", {"json": {"count": "x"}}),
    ("POST", "/items", {}),
    ("POST", "/items/", {}),
    ("GET", "/items", {}),
    ("GET", "/none", {}),
    ("GET", "/", {}),
    ("GET", "/docs", {}),
    ("GET", "/openapi.json", {}),
    ("GET", "/echo/a%20b/%C3%BC%2F%FF+?q=%20&q=2", {"headers": [("x-many", "2"), ("x-many", "1"), ("cookie", "a=1")]}),
    ("PUT", "/echo/", {"content": LARGE}),
    ("PUT", "/echo/chunked", {"content": [b"a", b"bc", LARGE, b"d"]}),
    ("DELETE", "/echo/x", {}),
    ("OPTIONS", "/echo/x", {}),
    *(("GET", f"/status/{code}", {}) for code in (200, 204, 304, 418, 500)),
    ("GET", "/fail", {}),
    ("GET", "/large", {}),
    ("GET", "/large", {"headers": PLAIN}),
    ("GET", "/file", {"headers": {"range": "bytes=10-99"}}),
    *((verb, path, {"headers": PLAIN}) for verb in ("GET", "HEAD") for path in ("/stream", "/file")),
]


@pytest.mark.parametrize(("verb", "path", "options"), REQUESTS, ids=[" ".join(each[:2]) for each in REQUESTS])
def test_the_same_reply(servers, client_of, verb, path, options):
    def described(reply, server):
        headers = [(name, value.replace(server.address, "HOST")) for name, value in reply.headers.multi_items()]
        headers = [header for header in headers if header[0] not in ("date", "transfer-encoding", "x-request-id")]
        return reply.status_code, sorted(headers, key=lambda header: header[0]), reply.content

    ours, theirs = servers
    expected = httpx.request(verb, f"http://{theirs.address}/api{path}", trust_env=False, timeout=60, **options)
    assert described(client_of(ours).request(verb, "/api" + path, **options), ours) == described(expected, theirs)
