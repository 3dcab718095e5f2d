"""Load shedding over real sockets. The policy itself is tested in Rust, on a paused clock."""

import asyncio
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tensorwire as tw
from server.support import eventually, fails, metric

RUN_SECONDS = 0.1


@pytest.fixture(params=["sync", "batched", "async", "stream", "servicer"])
def busy(request, serve, connect, stack):
    """A server whose one worker is held, and a function that calls it. A run has been seen to take 0.1 s."""
    is_free, entered = threading.Event(), threading.Semaphore(0)

    def run(inputs, *_):
        entered.release()
        time.sleep(RUN_SECONDS)
        is_free.wait(60)
        return inputs

    async def run_async(inputs):
        return await asyncio.to_thread(run, inputs)

    def stream(inputs):
        yield run(inputs)

    if request.param == "servicer":
        server = serve(None, {"servicer_workers": 1})
        server.add_registered_method_handlers("m", {"Run": grpc.unary_unary_rpc_method_handler(run)})
        method = stack.enter_context(grpc.insecure_channel(server.address)).unary_unary("/m/Run")

        def call(timeout):
            try:
                method(b"", timeout=timeout)
            except grpc.RpcError as error:
                raise tw.RpcError(error.code().name, error.details()) from None
    else:
        handler = {"async": run_async, "stream": stream}.get(request.param, run)
        server = serve(handler, workers=1, max_batch_size=1 if request.param == "batched" else None)
        client = connect(server, "kserve", timeout=None, retries=0)

        def call(timeout):
            list((client.stream if request.param == "stream" else client.predict)({"x": [1]}, timeout=timeout))

    is_free.set()
    for _ in range(3):
        call(None)
        entered.acquire()
    is_free.clear()
    pool = stack.enter_context(ThreadPoolExecutor(64))
    stack.callback(is_free.set)
    pool.submit(call, None)
    assert entered.acquire(timeout=60)
    return server, call, pool


def test_a_call_that_cannot_make_its_deadline_is_refused_and_a_patient_one_is_not(busy, stack):
    server, call, pool = busy
    stack.callback(server.stop, 0)
    patient = [pool.submit(call, None) for _ in range(60)]
    eventually(lambda: metric(server, "queue_depth") == len(patient))
    with fails("UNAVAILABLE", "overloaded: the call would take .* and its deadline is in"):
        call(50 * RUN_SECONDS)
    eventually(lambda: metric(server, "refused_calls_total") >= 1)
    assert not any(future.done() for future in patient)
    assert metric(server, "handler_duration_seconds_count") == metric(server, "queue_duration_seconds_count") == 3
    assert metric(server, "handler_duration_seconds_sum") >= 3 * RUN_SECONDS


def test_calls_stay_in_the_queue_while_an_async_handler_blocks_the_loop(serve, connect):
    permits, entered = threading.Semaphore(0), threading.Semaphore(0)

    async def blocking(inputs):
        entered.release()
        permits.acquire(timeout=60)
        return inputs

    server = serve(blocking)
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(connect(server).predict, {"x": [1]}) for _ in range(8)]
        for left in reversed(range(8)):
            assert entered.acquire(timeout=60)
            eventually(lambda left=left: metric(server, "queue_depth") == left)
            permits.release()
    assert all(call.result() for call in calls)


@pytest.mark.parametrize("kind", ["sync", "generator", "async", "async generator"])
@pytest.mark.parametrize("workers", [1, 3])
def test_a_replaced_handler_is_freed_without_the_cycle_collector(serve, connect, stack, kind, workers):
    class Handlers:
        def sync(self, inputs, call=None):
            return inputs

        def generator(self, inputs):
            yield inputs

        async def async_(self, inputs):
            return inputs

        async def async_generator(self, inputs):
            yield inputs

    gc.disable()
    stack.callback(gc.enable)
    owner = Handlers()
    server = serve(getattr(owner, {"async": "async_"}.get(kind, kind.replace(" ", "_"))), workers=workers)
    owner = weakref.ref(owner)
    assert len(list(connect(server, "kserve").stream({"x": [1]}))) == 1
    server.add_model("m", dict, replace=True)
    eventually(lambda: owner() is None)


def test_the_shorter_grace_of_two_stops_holds(serve, connect, stack):
    entered, release = threading.Event(), threading.Event()
    server = serve(lambda inputs: entered.set() or release.wait(600))
    client, pool = connect(server), stack.enter_context(ThreadPoolExecutor(2))
    stack.callback(release.set)
    call = pool.submit(client.predict, {})
    assert entered.wait(60)
    patient = pool.submit(server.stop, 600)
    eventually(lambda: server._lifecycle.running.stopping.locked())
    server.stop(0)
    patient.result(30)
    with fails("UNAVAILABLE"):
        call.result(30)
