"""One model, or one call, must not hurt another."""

import asyncio
import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorwire as tw
from server.support import Gate, X, double, eventually, fails, fetch, metric, run_python, steady_load

MIB = 1 << 20


@pytest.mark.parametrize("protocol", ["tfserving", "kserve", "http"])
@pytest.mark.parametrize("limit", [{"max_queued_calls": 4}, {"max_inflight_bytes": 8 * MIB}])
def test_a_flooded_model_leaves_room_for_an_idle_one(serve, connect, stack, protocol, limit):
    gate, x = Gate(lambda inputs: {"y": 1}), np.zeros(MIB, np.uint8)
    server, pool = serve(gate, limit), stack.enter_context(ThreadPoolExecutor(16))
    stack.callback(gate.opened.set)
    server.add_model("idle", lambda inputs: {"y": 1})
    client = connect(server, "kserve" if protocol == "http" else protocol)

    def is_answered(model):
        if protocol == "http":
            return fetch(server, f"/v1/models/{model}:predict", {"inputs": "a" * (MIB // 2)}).status == 200
        with contextlib.suppress(tw.RpcError):
            return client.predict({"x": x}, model=model)

    flood = [pool.submit(is_answered, "m") for _ in range(16)]
    eventually(lambda: gate.seen and sum(call.done() for call in flood) + metric(server, "queue_depth") == 15)
    assert any(call.done() for call in flood)
    assert all(is_answered("idle") for _ in range(5))


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_an_exit_in_an_async_handlers_task_fails_that_call_alone(serve, connect, error):
    async def library():
        raise error

    async def bad(inputs):
        await asyncio.gather(library())

    async def good(inputs):
        return double(inputs)

    server = serve(bad)
    server.add_model("good", good)
    with fails("INTERNAL"):
        connect(server).predict({}, model="m")
    assert connect(server).predict({"x": X}, model="good")


def test_a_full_batch_passes_another_shape_and_stop_runs_what_waits(serve, connect):
    server = serve(max_batch_size=4, max_batch_delay=600)
    client = connect(server)
    with ThreadPoolExecutor(1) as pool:
        lone = pool.submit(client.predict, {"x": X})
        eventually(lambda: metric(server, "queue_depth") == 1)
        assert client.predict({"x": np.ones((4, 1))})["x"].shape == (4, 1)
        server.stop(60)
        assert lone.result()["x"].shape == X.shape


def test_removed_models_leave_the_metrics(serve, connect):
    server = serve()
    before = fetch(server, "/metrics").body
    server.add_model("tenant", double)
    connect(server).predict({"x": X}, model="tenant")
    assert metric(server, "calls_total", model="tenant") == 1
    server.remove_model("tenant")
    assert fetch(server, "/metrics").body == before


def test_an_ordinary_model_needs_no_slow_import():
    program = """
import sys, tensorwire as tw
with tw.Server(port=0) as server:
    server.add_model("m", lambda inputs: inputs, inputs={"x": "float32"}, max_batch_size=2, pad={"x": 0})
    print(sorted({"ml_dtypes", "asyncio"} & set(sys.modules)))
    server.add_model("narrow", lambda inputs: inputs, inputs={"x": "bfloat16"})"""
    done = run_python("-c", program)
    assert (done.stdout.strip(), done.stderr) == ("[]", "")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_idle_server_gives_back_its_last_reply(kind):
    program = f"""
import subprocess, sys, time, numpy as np, tensorwire as tw
def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
{kind} large(inputs): return {{"y": np.ones(100 << 20, np.uint8)}}
with tw.Server(port=0) as server:
    server.add_model("m", large)
    before = resident()
    call = f"import tensorwire as tw; tw.Client('{{server.address}}', 'kserve').predict({{{{}}}})"
    subprocess.run([sys.executable, "-c", call], check=True)
    while resident() > before + 50:
        time.sleep(0.05)"""
    assert run_python("-c", program).returncode == 0


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_sees_that_its_caller_has_gone(serve, connect, is_async):
    seen, noticed = [], threading.Event()

    def wait(inputs, call):
        seen.append(call.cancelled())
        eventually(call.cancelled)
        noticed.set()
        return {}

    async def wait_async(inputs, call):
        return await asyncio.to_thread(wait, inputs, call)

    async def leave():
        async with tw.AsyncClient(server.address) as client:
            call = asyncio.ensure_future(client.predict({}))
            await asyncio.to_thread(eventually, lambda: seen)
            call.cancel()
            return await asyncio.to_thread(noticed.wait, 60)

    server = serve(wait_async if is_async else wait)
    assert asyncio.run(leave())
    assert seen == [False]


def test_a_model_is_replaced_without_a_failed_call(serve, connect):
    server = serve(lambda inputs: {"build": 0}, labels="stable")
    client = connect(server)
    with steady_load(*[lambda: int(client.predict({}, model="m", label="stable")["build"])] * 3) as seen:
        for build in range(1, 10):
            server.add_model("m", lambda inputs, build=build: {"build": build}, replace=True)
            eventually(lambda build=build: build in seen)


def test_readiness_is_held_while_models_load(serve, connect):
    server = serve()
    server.ready = False
    assert fetch(server, "/v2/health/ready").status == 503
    assert connect(server).predict({"x": X}, model="m")
    with fails("UNAVAILABLE", "still loading"):
        connect(server).predict({"x": X}, model="next")
    server.ready = True
    assert fetch(server, "/v2/health/ready").status == 200
    with fails("NOT_FOUND"):
        connect(server).predict({"x": X}, model="next")


def test_a_model_whose_workers_are_stuck_is_not_ready(serve, connect):
    server = serve(gate := Gate(), {"stuck_timeout": 0.2})
    time.sleep(0.3)
    with ThreadPoolExecutor(1) as pool:
        assert fetch(server, "/v2/models/m/ready").status == 200
        pool.submit(connect(server).predict, {"x": X})
        eventually(lambda: fetch(server, "/v2/models/m/ready").status == 503)
        assert fetch(server, "/v2/health/ready").status == 503
        server.add_model("other", double)
        assert fetch(server, "/v2/health/ready").status == 200
        gate.opened.set()
    assert fetch(server, "/v2/models/m/ready").status == 200
