"""`Server.predict` and its kin: calls to a model from within the process."""

import asyncio
import contextvars
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
import tensorwire as tw
from server.support import X, assert_arrays, double, eventually, fails, fetch

KINDS = ["sync", "async", "stream", "async stream", "batched"]
FULL_BATCHES_OF_4 = {"max_batch_size": 4, "max_batch_delay": 60}


@pytest.fixture
def server(serve):
    return serve(None)


def add_forwarder(server, name, callee, kind="sync", **options):
    """A model whose handler takes no `call`, and passes its inputs on."""

    async def awaiting(inputs):
        return await server.predict_async(inputs, model=callee)

    def streaming(inputs):
        yield server.predict(inputs, model=callee)

    async def both(inputs):
        yield await server.predict_async(inputs, model=callee)

    handlers = {"async": awaiting, "stream": streaming, "async stream": both}
    if kind == "batched":
        options["max_batch_size"] = 8
    server.add_model(name, handlers.get(kind, lambda inputs: server.predict(inputs, model=callee)), **options)


def ask(client, model, **options):
    """The one reply of any kind of model."""
    (reply,) = client.stream({"x": X}, model=model, **options)
    return reply


def test_a_call_is_like_the_clients(server):
    def handler(inputs, call):
        seen.append((call.protocol, call.id, call.parameters, call.metadata, call.outputs))
        call.set_reply_metadata({"cost": "3"})
        return {"y": inputs["x"] * 2, "z": ["text"]}

    seen = []
    server.add_model("m", handler, version=3, labels=["stable"], inputs={"x": ("float32", [None, 3])})
    server.add_model("m", lambda inputs: {"y": [0]}, version=4)
    reply = server.predict(
        {"x": X}, model="m", label="stable", id="7", parameters={"k": 1}, metadata={"tenant": "a"}, outputs=["y"]
    )
    assert_arrays(reply, {"y": X * 2})
    assert isinstance(reply, tw.Outputs)
    assert (reply.model, reply.version, reply.id, reply.metadata) == ("m", 3, "7", {"cost": "3"})
    assert seen == [("local", "7", {"k": 1}, {"tenant": "a"}, ("y",))]
    assert server.predict({"x": X}).version == 4
    assert server.predict({"x": [[1, 2, 3]]}, version=3)["z"].tolist() == [b"text"]
    with fails("INVALID_ARGUMENT", r"expected float32\[\?,3\], got float32\[3,2\]"):
        server.predict({"x": X.T}, version=3)
    with fails("NOT_FOUND", "no model"):
        server.predict({"x": X}, model="absent")
    with pytest.raises(TypeError, match="no argument 'modle'"):
        server.predict({"x": X}, modle="m")
    metrics = fetch(server, "/metrics").body.decode()
    assert 'tensorwire_calls_total{model="m",code="OK"} 3' in metrics
    assert 'tensorwire_calls_total{model="m",code="INVALID_ARGUMENT"} 1' in metrics
    assert "tensorwire_inflight_bytes 0" in metrics


def test_a_server_that_is_not_running_is_unavailable():
    server = tw.Server(port=0)
    server.add_model("m", double)
    for _ in range(2):
        with fails("UNAVAILABLE", "not running"):
            server.predict({"x": X})
        with server:
            assert_arrays(server.predict({"x": X}), {"y": X * 2})


def test_any_event_loop_may_call(server):
    async def many():
        replies = await asyncio.gather(*[server.predict_async({"x": [n]}) for n in range(50)])
        return [reply["y"].item() for reply in replies]

    server.add_model("m", double)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: asyncio.run(many()), range(4))) == [list(range(0, 100, 2))] * 4


@pytest.mark.parametrize("inner", ["sync", "async", "batched"])
@pytest.mark.parametrize("outer", KINDS)
def test_every_kind_of_handler_calls_every_kind(server, connect, outer, inner):
    server.add_model("leaf", double)
    add_forwarder(server, "inner", "leaf", inner)
    add_forwarder(server, "outer", "inner", outer)
    assert_arrays(ask(connect(server, "kserve"), "outer"), {"y": X * 2})


def test_inner_calls_share_batches_and_are_split(server):
    async def outer(inputs):
        replies = await asyncio.gather(*[server.predict_async({"x": [n]}, model="inner") for n in range(4)])
        return {"y": [reply["y"].item() for reply in replies]}

    sizes = []
    server.add_model("inner", lambda inputs: sizes.append(len(inputs["x"])) or double(inputs), **FULL_BATCHES_OF_4)
    server.add_model("outer", outer)
    assert server.predict({}, model="outer")["y"].tolist() == [0, 2, 4, 6]
    assert server.predict({"x": np.arange(10)}, model="inner")["y"].tolist() == list(range(0, 20, 2))
    assert sizes == [4, 4, 4, 2]


def test_inner_calls_are_within_the_budget(serve):
    server = serve(double, {"max_inflight_bytes": 1 << 20})
    with fails("RESOURCE_EXHAUSTED", "max_inflight_bytes"):
        server.predict({"x": np.zeros(2 << 20, np.uint8)})


@pytest.mark.parametrize("size", [3, 1 << 18])
def test_caller_and_callee_share_no_memory(server, size):
    def scribble(inputs):
        inputs["x"] += 1
        return {"same": inputs["x"], "again": inputs["x"], "kept": kept}

    kept, x = np.zeros(size), np.zeros(size)
    server.add_model("m", scribble)
    for reply in server.predict({"x": x}), asyncio.run(server.predict_async({"x": x})):
        reply["same"] += 1
        reply["kept"] += 1
        assert not x.any() and not kept.any() and (reply["again"] == 1).all()


def test_the_members_of_a_batch_share_no_memory(server):
    server.add_model("m", lambda inputs: {"y": np.zeros((4, 1 << 15))}, **FULL_BATCHES_OF_4)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda n: server.predict({"x": [n]})["y"], range(4)))
    outputs[0] += 1
    assert [output.any() for output in outputs] == [True, False, False, False]


@pytest.mark.parametrize("kind", KINDS)
def test_the_deadline_and_the_trace_are_inherited_but_not_credentials(server, connect, kind):
    seen, parent = [], "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    server.add_model("inner", lambda inputs, call: seen.append((call.time_remaining(), call.metadata)) or inputs)
    add_forwarder(server, "outer", "inner", kind)
    ask(connect(server, "kserve", token="secret"), "outer", timeout=50, metadata={"traceparent": parent})
    assert 0 < seen[0][0] <= 50 and seen[0][1] == {"traceparent": parent}


def test_a_servicers_calls_inherit_its_deadline(server):
    def left(request, context):
        return b"%d" % server.predict({})["left"].item()

    server.add_model("m", lambda inputs, call: {"left": [call.time_remaining()]})
    server.add_registered_method_handlers("Clock", {"Left": grpc.unary_unary_rpc_method_handler(left)})
    with grpc.insecure_channel(server.address) as channel:
        assert 0 < int(channel.unary_unary("/Clock/Left")(b"", timeout=50)) <= 51


def test_the_earlier_of_two_deadlines_holds(server):
    server.add_model("inner", lambda inputs, call: {"left": [call.time_remaining()]})
    server.add_model("outer", lambda inputs: server.predict({}, model="inner", timeout=inputs["own"].item()))
    for own, outer in (30, 1000), (1000, 30):
        assert 0 < server.predict({"own": own}, model="outer", timeout=outer)["left"].item() <= 30


def test_a_batch_passes_on_its_latest_deadline(server):
    server.add_model("inner", lambda inputs, call: {"left": [call.time_remaining()] * 4})
    server.add_model("outer", lambda inputs: server.predict({}, model="inner"), **FULL_BATCHES_OF_4)
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(
            lambda timeout: server.predict({"x": [0]}, model="outer", timeout=timeout), [50, 500, 60, 70]
        )
        assert all(70 < reply["left"].item() <= 500 for reply in replies)


def test_a_timeout_ends_the_wait(server, stack):
    async def on_the_servers_loop(inputs):
        return await server.predict_async({}, model="slow", timeout=0.05)

    release = threading.Event()
    stack.callback(release.set)
    server.add_model("slow", lambda inputs: release.wait() and {}, workers=3)
    server.add_model("outer", on_the_servers_loop)
    with fails("DEADLINE_EXCEEDED"):
        server.predict({}, model="slow", timeout=0.05)
    with fails("DEADLINE_EXCEEDED"):
        asyncio.run(server.predict_async({}, model="slow", timeout=0.05))
    with fails("DEADLINE_EXCEEDED", "in the call to model 'slow'"):
        server.predict({}, model="outer")


@pytest.mark.parametrize("kind", KINDS)
def test_cancellation_reaches_every_depth(server, stack, kind):
    async def leave():
        async with tw.AsyncClient(server.address, "kserve") as client:
            task = asyncio.ensure_future(anext(client.stream({"x": X}, model="outer")))
            call = await asyncio.to_thread(calls.get, timeout=30)
            assert not call.cancelled()
            task.cancel()
            await asyncio.to_thread(eventually, call.cancelled)

    calls, release = SimpleQueue(), threading.Event()
    stack.callback(release.set)
    server.add_model("leaf", lambda inputs, call: calls.put(call) or (release.wait() and inputs))
    add_forwarder(server, "middle", "leaf")
    add_forwarder(server, "outer", "middle", kind)
    asyncio.run(leave())


def test_an_inner_call_goes_on_while_any_caller_of_its_batch_waits(server):
    async def one_leaves():
        tasks = [asyncio.create_task(server.predict_async({"x": [n]}, model="outer")) for n in range(4)]
        call = await asyncio.to_thread(calls.get, timeout=30)
        for task in tasks[:3]:
            task.cancel()
        await asyncio.sleep(0.05)
        assert not call.cancelled()
        release.set()
        return await tasks[3]

    calls, release = SimpleQueue(), threading.Event()
    server.add_model("inner", lambda inputs, call: calls.put(call) or (release.wait(30) and inputs))
    server.add_model("outer", lambda inputs: server.predict(inputs, model="inner"), **FULL_BATCHES_OF_4)
    assert asyncio.run(one_leaves())["x"].tolist() == [3]


def test_a_task_may_outlive_the_handler_that_started_it(server):
    async def outer(inputs):
        tasks.append(asyncio.create_task(server.predict_async({}, model="shadow")))
        await asyncio.sleep(0)
        return {}

    tasks, release = [], threading.Event()
    server.add_model("shadow", lambda inputs: release.wait(30) and {"y": [1]})
    server.add_model("outer", outer)
    server.predict({}, model="outer")
    release.set()
    eventually(tasks[0].done)
    assert tasks[0].result()["y"].tolist() == [1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_calls_itself_with_no_free_worker_fails_at_once(server, connect, kind):
    if "stream" in kind:
        add_forwarder(server, "outer", "m", kind)
    add_forwarder(server, "m", "m", "sync" if "stream" in kind else kind, workers=3)
    with fails("INTERNAL", r'deadlock: every worker of model "m" \(workers=3\) is waiting for this call'):
        ask(connect(server, "kserve"), "outer" if "stream" in kind else "m")


def test_a_cycle_names_its_models(server):
    add_forwarder(server, "a", "b")
    add_forwarder(server, "b", "c", "async")
    add_forwarder(server, "c", "a", workers=4)
    with fails("INTERNAL", r'every worker of model "a" .* through \["b", "c"\]'):
        server.predict({"x": X}, model="a")


def test_two_callers_that_close_a_cycle_between_them(server):
    def crossing(other):
        def handler(inputs):
            if "last" in inputs:
                return inputs
            both_hold_a_worker.wait(30)
            try:
                return server.predict({"last": [1]}, model=other)
            except tw.RpcError as error:
                return {"failure": [str(error)]}

        return handler

    both_hold_a_worker = threading.Barrier(2)
    server.add_model("a", crossing("b"))
    server.add_model("b", crossing("a"))
    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda model: server.predict({}, model=model, timeout=30), "ab"))
    failures = [reply["failure"].item() for reply in replies if "failure" in reply]
    assert failures and all(failure.startswith(b"FAILED_PRECONDITION: deadlock") for failure in failures)


def test_two_workers_that_each_wait_for_a_third(server):
    def handler(inputs):
        if not inputs:
            both_hold_a_worker.wait(30)
            server.predict({"last": [1]})
        return {}

    both_hold_a_worker = threading.Barrier(2)
    server.add_model("m", handler, workers=2)
    with ThreadPoolExecutor(2) as pool:
        failures = [reply.exception() for reply in [pool.submit(server.predict, {}, timeout=30) for _ in range(2)]]
    assert any(failures) and all("deadlock" in str(failure) for failure in filter(None, failures))


def test_a_thread_that_is_given_the_context_counts_as_its_handler(server):
    def handler(inputs):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, server.predict, inputs).result()

    server.add_model("m", handler)
    with fails("INTERNAL", "deadlock"):
        server.predict({})


def test_recursion_works_while_there_are_workers(server):
    def factorial(inputs):
        n = inputs["n"].item()
        return {"y": n * server.predict({"n": n - 1})["y"] if n > 1 else np.int64(1)}

    server.add_model("m", factorial, workers=5)
    assert server.predict({"n": 5})["y"] == 120
    with fails("INTERNAL", "deadlock"):
        server.predict({"n": 6})
    assert server.predict({"n": 5})["y"] == 120


@pytest.mark.parametrize("through", [None, "relay"])
def test_a_blocking_call_on_the_event_loop_fails_only_if_it_needs_the_loop(server, through):
    async def blocking(inputs):
        return server.predict({"x": X}, model=inputs["callee"].item().decode())

    server.add_model("leaf", double)
    add_forwarder(server, "on_loop", "leaf", "async")
    add_forwarder(server, "relay", "on_loop", workers=2)
    server.add_model("m", blocking)
    assert_arrays(server.predict({"callee": "leaf"}, model="m"), {"y": X * 2})
    with fails("INTERNAL", 'deadlock: model "on_loop" runs on the event loop.*predict_async'):
        server.predict({"callee": through or "on_loop"}, model="m", timeout=30)


@pytest.mark.parametrize("may_cycle", [False, True])
def test_random_calls_under_load_never_hang_and_only_cycles_fail(server, may_cycle):
    def handler(inputs):
        route = inputs["route"]
        return server.predict({"route": route[1:]}, model=f"m{route[0]}") if len(route) else {"y": [1]}

    async def awaiting(inputs):
        route = inputs["route"]
        return await server.predict_async({"route": route[1:]}, model=f"m{route[0]}") if len(route) else {"y": [1]}

    def run(seed):
        rng = random.Random(seed)
        first, *route = rng.choices(range(5), k=4) if may_cycle else sorted(rng.sample(range(5), 4))
        try:
            return server.predict({"route": route}, model=f"m{first}", timeout=60)["y"].item()
        except tw.RpcError as error:
            assert "deadlock" in error.message
            return 0

    for n in range(5):
        server.add_model(f"m{n}", awaiting if n == 2 else handler, workers=1 + n % 2)
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(run, range(300))) == ({0, 1} if may_cycle else {1})


@pytest.mark.parametrize("code", [code.name for code in tw.StatusCode if code])
def test_only_the_codes_that_are_true_of_the_outer_call_reach_its_caller(server, caplog, code):
    def inner(inputs):
        raise tw.RpcError(code, "why")

    server.add_model("inner", inner)
    add_forwarder(server, "middle", "inner")
    add_forwarder(server, "outer", "middle", "async")
    with fails(code, "^why$"):
        server.predict({}, model="inner")
    passes = "CANCELLED DEADLINE_EXCEEDED INTERNAL INVALID_ARGUMENT OUT_OF_RANGE RESOURCE_EXHAUSTED UNAVAILABLE"
    is_passed = code in passes.split()
    with fails(code if is_passed else "INTERNAL", f"^in the call to model 'inner': {'' if is_passed else code}.*why"):
        server.predict({}, model="outer")
    server.stop()
    assert len(caplog.records) == (not is_passed)


def test_a_missing_inner_model_is_not_a_missing_outer_one(server):
    async def grouped(inputs):
        async with asyncio.TaskGroup() as group:
            group.create_task(server.predict_async({}, model="absent"))

    def choosing(inputs):
        try:
            return server.predict({}, model="absent")
        except tw.RpcError as error:
            if "pickled" in inputs:
                raise pickle.loads(pickle.dumps(error)) from None
            raise tw.RpcError(error.code, "no such thing") from None

    add_forwarder(server, "m", "absent")
    server.add_model("grouped", grouped)
    server.add_model("choosing", choosing)
    assert fetch(server, "/v1/models/m:predict", {"instances": [1]}).status == 500
    for model, inputs in ("grouped", {}), ("choosing", {"pickled": [1]}):
        with fails("INTERNAL", "model 'absent': NOT_FOUND"):
            server.predict(inputs, model=model)
    with fails("NOT_FOUND", "no such thing"):
        server.predict({}, model="choosing")


def test_streams_are_read_and_left(server):
    def count(inputs):
        try:
            for n in range(inputs["n"].item()):
                yield {"n": n}
            raise tw.RpcError("ABORTED", "enough")
        finally:
            closed.put(True)

    async def collect(**options):
        return [reply["n"].item() async for reply in server.stream_async({"n": 200}, **options)]

    closed = SimpleQueue()
    server.add_model("count", count)
    server.add_model("once", lambda inputs: inputs)
    for reply in server.stream({"n": 1 << 60}, model="count"):
        if reply["n"] == 500:
            break
    assert closed.get(timeout=30)
    assert asyncio.run(collect(model="once")) == [200]
    with fails("ABORTED", "enough"):
        asyncio.run(collect(model="count"))
    with fails("FAILED_PRECONDITION", "server.stream"):
        server.predict({"n": 1}, model="count")


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_stop_lets_a_pipeline_finish(server, connect, is_remote):
    def outer(inputs):
        started.set()
        eventually(lambda: not probe.ready())
        time.sleep(0.05)
        return server.predict(inputs, model="inner")

    started, probe = threading.Event(), connect(server, "kserve")
    server.add_model("inner", double, **FULL_BATCHES_OF_4)
    server.add_model("outer", outer)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit((connect(server) if is_remote else server).predict, {"x": X}, model="outer")
        assert started.wait(30)
        server.stop(60)
        assert_arrays(reply.result(), {"y": X * 2})


def test_a_stop_without_grace_fails_the_calls_that_wait(server):
    async def forever(inputs):
        started.set()
        await asyncio.Event().wait()

    started = threading.Event()
    server.add_model("m", forever, workers=1)
    with ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(server.predict, {}) for _ in range(2)]
        assert started.wait(30)
        server.stop(0)
        for reply in replies:
            with fails("UNAVAILABLE"):
                reply.result(30)


@pytest.mark.parametrize(("streams", "workers"), [(2, 1), (5, 1), (5, 2)])
def test_a_handler_may_zip_more_streams_than_their_model_has_workers(server, streams, workers):
    def count(inputs):
        for number in range(1000):
            yield {"n": np.full(1000, number)}

    def zipping(inputs):
        rows = zip(*[server.stream(inputs, model="count") for _ in range(streams)], strict=True)
        return {"n": [[reply["n"][0] for reply in row] for row in rows]}

    server.add_model("count", count, workers=workers)
    server.add_model("zip", zipping)
    assert server.predict({"x": X}, model="zip", timeout=20)["n"].tolist() == [[n] * streams for n in range(1000)]
