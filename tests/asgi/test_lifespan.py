"""An app's startup and shutdown, and the server's."""

import asyncio
import contextlib
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorwire as tw
from asgi.support import answering, measure
from fastapi import BackgroundTasks, FastAPI
from server.support import eventually, fetch, free_port, serving


def app_with(lifespan):
    return FastAPI(lifespan=contextlib.asynccontextmanager(lifespan), openapi_url=None)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def noting(events):
    async def lifespan(app):
        events.append("up")
        yield
        await asyncio.sleep(0.01)
        events.append("down")

    return app_with(lifespan)


def test_startup_comes_before_the_port_opens_and_may_add_models():
    server, seen = tw.Server(port=(port := free_port())), []

    async def lifespan(app):
        server.add_model("m", lambda inputs: inputs)
        seen.append(is_listening(port))
        yield

    server.mount("/api", app_with(lifespan))
    with server:
        assert (seen, fetch(server, "/v2/models/m/ready").status) == ([False], 200)


def test_it_runs_once_for_each_start_whatever_the_prefixes():
    server, app = tw.Server(port=0), noting(events := [])
    server.mount("/a", app)
    server.mount("/b", app)
    for _ in range(2):
        with server:
            assert fetch(server, "/v2/health/ready").status == 200
    assert events == ["up", "down"] * 2


def test_a_failed_startup_fails_the_start_and_shuts_the_other_apps_down():
    async def lifespan(app):
        raise FileNotFoundError("weights")
        yield

    server = tw.Server(port=(port := free_port()))
    server.mount("/good", noting(events := []))
    server.mount("/bad", app_with(lifespan))
    with pytest.raises(RuntimeError, match=r"the app at '/bad' failed to start: .*weights") as caught:
        server.start()
    assert isinstance(caught.value.__cause__, FileNotFoundError)
    assert (events, is_listening(port)) == (["up", "down"], False)


def test_a_failed_mount_leaves_a_running_server_as_it_was(serve):
    async def app(scope, receive, send):
        await receive()
        await send({"type": "lifespan.startup.failed", "message": "no database"})

    server = serve()
    with pytest.raises(RuntimeError, match="no database"):
        server.mount("/api", app)
    server.mount("/api", answering("second"))
    assert fetch(server, "/api").json[0] == "second"


def test_an_app_need_not_know_of_lifespans(mount, caplog):
    async def raises_late(scope, receive, send):
        await receive()
        raise KeyError("late")

    assert fetch(mount(measure), "/x").json == fetch(mount(answering(0).__wrapped__), "/x").json[0] == 0
    assert not caplog.records
    mount(raises_late)
    assert "served without one" in caplog.text


def test_a_stop_waits_for_requests_then_background_tasks_then_shutdown(mount):
    app, may_end = noting(events := []), threading.Event()

    async def later():
        await asyncio.sleep(1.5)
        events.append("background")

    @app.get("/slow")
    def slow(tasks: BackgroundTasks):
        events.append("request")
        tasks.add_task(later)
        return may_end.wait(60)

    server = mount(app)
    address = server.address
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(fetch, address, "/slow")
        eventually(lambda: "request" in events)
        pool.submit(server.stop, 60)
        eventually(lambda: not is_listening(int(address.split(":")[1])))
        may_end.set()
    assert (answer.result().json, events) == (True, ["up", "request", "background", "down"])


def test_past_the_grace_requests_are_cancelled_and_shutdown_still_runs(mount):
    app = noting(events := [])

    @app.get("/endless")
    async def endless():
        events.append("request")
        try:
            await asyncio.sleep(3600)
        finally:
            events.append("cancelled")

    server = mount(app)
    with ThreadPoolExecutor() as pool:
        pool.submit(fetch, server.address, "/endless")
        eventually(lambda: "request" in events)
        server.stop(0)
    assert events == ["up", "request", "cancelled", "down"]


@pytest.mark.parametrize("cause", ["did not shut down in time", "failed to shut down: ValueError('disk')"])
def test_a_bad_shutdown_is_logged_and_the_server_stops(mount, caplog, monkeypatch, cause):
    async def lifespan(app):
        yield
        await asyncio.sleep(3600 * ("time" in cause))
        raise ValueError("disk")

    if "time" in cause:
        monkeypatch.setattr("tensorwire._server.asgi.running_apps._SHUTDOWN_SECONDS", 0.1)
    mount(app_with(lifespan)).stop(0)
    assert caplog.messages == [f"the app at '/' {cause}"]


def test_a_stop_ends_a_startup_that_hangs():
    server, events = tw.Server(port=0), []

    async def lifespan(app):
        events.append("starting")
        await asyncio.sleep(3600)
        yield

    server.mount("/", app_with(lifespan))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.run)
        eventually(lambda: events)
        server.stop(0)
        running.result(60)


def test_with_async_with():
    server = tw.Server(port=0)
    server.mount("/", noting(events := []))

    async def main():
        async with server:
            return await asyncio.to_thread(fetch, server, "/x")

    assert (asyncio.run(main()).json, events) == ({"detail": "Not Found"}, ["up", "down"])


PROGRAM = """
import sys
import tensorwire as tw

async def app(scope, receive, send):
    for _ in range(2):
        event = (await receive())["type"]
        print(event, file=sys.stderr)
        await send({"type": event + ".complete"})

server = tw.Server()
server.mount("/", app)
server.mount("/api", app)
"""


def test_the_command_runs_a_servers_apps_until_sigterm(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    with serving(f"{tmp_path}/app.py:server", "--port=0") as command:
        assert command.process.stdout.readline() == f"serving the app at /api on {command.address}\n"
        command.process.send_signal(signal.SIGTERM)
        assert command.process.wait(60) == 0
        assert [line for line in command.log.split() if "lifespan" in line] == ["lifespan.startup", "lifespan.shutdown"]
