"""An app that calls the server's models."""

import asyncio
import contextlib
import threading

import tensorwire as tw
from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import StreamingResponse
from server.support import double, eventually, fetch, open_socket

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_models_answer_from_startup_to_shutdown():
    server, seen = tw.Server(port=0), []
    server.add_model("m", double)

    async def note(number, pause=0):
        await asyncio.sleep(pause)
        seen.append((await server.predict_async({"x": number}, model="m"))["y"].item())

    @contextlib.asynccontextmanager
    async def lifespan(app):
        await note(1)
        yield
        await note(4)

    server.mount("/api", app := FastAPI(lifespan=lifespan))

    @app.get("/x")
    def on_a_thread(tasks: BackgroundTasks):
        tasks.add_task(note, 3, pause=1.5)
        return server.predict({"x": 2}, model="m")["y"].item()

    with server:
        assert fetch(server, "/api/x").json == 4
    assert seen == [2, 6, 8]


def test_a_call_inherits_the_trace_and_the_cancellation(serve, caplog):
    seen = []

    async def handler(inputs, call):
        seen.append(call.metadata["traceparent"])
        while not call.cancelled():
            await asyncio.sleep(0.01)
        seen.append("cancelled")
        return inputs

    server, app = serve(handler), FastAPI()

    @app.get("/x")
    async def route():
        try:
            await server.predict_async({"x": 1}, model="m")
        except tw.RpcError as error:
            seen.append(error.code.name)
            raise

    server.mount("/api", app)
    with open_socket(server) as client:
        client.sendall(f"GET /api/x HTTP/1.1\r\ntraceparent: {TRACE}\r\n\r\n".encode())
        eventually(lambda: seen)
    eventually(lambda: len(seen) == 3)
    server.stop()
    assert (sorted(seen), caplog.records) == ([TRACE, "CANCELLED", "cancelled"], [])


def test_a_disconnect_does_not_cancel_a_task_that_other_requests_share(serve):
    seen, shared, release = [], [], threading.Event()

    def handler(inputs):
        seen.append("running")
        release.wait(60)
        return inputs

    server, app = serve(handler), FastAPI()

    @app.get("/x")
    async def route(request: Request):
        if not shared:
            shared.append(asyncio.create_task(server.predict_async({"x": 1}, model="m")))
            while (await request.receive())["type"] != "http.disconnect":
                pass
            await asyncio.sleep(0.05)
            release.set()
        return (await asyncio.shield(shared[0]))["x"].item()

    server.mount("/api", app)
    with open_socket(server) as client:
        client.sendall(b"GET /api/x HTTP/1.1\r\n\r\n")
        eventually(lambda: seen)
    reply = fetch(server, "/api/x")
    assert (reply.status, reply.json, seen) == (200, 1, ["running"])


def test_a_background_task_may_call_a_model_after_its_client_has_gone(serve):
    server, app, seen, is_streaming = serve(double), FastAPI(), [], threading.Event()

    async def later():
        seen.append((await server.predict_async({"x": 1}, model="m"))["y"].item())

    async def silent():
        is_streaming.set()
        yield await asyncio.sleep(3600)

    @app.get("/x")
    async def route(tasks: BackgroundTasks):
        tasks.add_task(later)
        return StreamingResponse(silent())

    server.mount("/api", app)
    with open_socket(server) as client:
        client.sendall(b"GET /api/x HTTP/1.1\r\n\r\n")
        assert is_streaming.wait(60)
    assert eventually(lambda: seen) == [2]
