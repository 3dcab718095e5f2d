"""Dynamic batching."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorwire as tw
from server.support import PROTOCOLS, Gate, X, assert_arrays, double, eventually, fails, fetch, metric


@pytest.fixture
def queue_up(serve, connect, stack):
    """Queue `calls` in order behind a held one, then let all run. Each call is given the server."""

    def run(calls, handler=double, **model):
        gate = Gate(handler)
        server, pool = serve(gate, **{"max_batch_size": 8} | model), stack.enter_context(ThreadPoolExecutor(16))
        pool.submit(connect(server).predict, {"x": X[:1]})
        eventually(lambda: gate.seen)
        futures = []
        for call in calls:
            futures.append(pool.submit(call, server))
            eventually(lambda: metric(server, "queue_depth") == len(futures))
        gate.opened.set()
        pool.shutdown()
        return futures, gate.seen[1:], server

    return run


def sending(inputs, protocol="tfserving", **options):
    def call(server):
        with tw.Client(server.address, protocol) as client:
            return client.predict(inputs, **options)

    return call


def test_calls_merge_across_protocols_and_get_their_own_rows(queue_up):
    xs = [X[:rows] + 10 * index for index, rows in enumerate([1, 2, 0, 2])]
    calls = [sending({"x": x}, protocol) for x, protocol in zip(xs, PROTOCOLS, strict=True)]
    over_http = partial(
        fetch,
        path="/v2/models/m/infer",
        body={"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [0.5, 1, 2]}]},
    )
    (*futures, http), batches, server = queue_up([*calls, over_http])
    assert [len(batch["x"]) for batch in batches] == [6]
    for x, future in zip(xs, futures, strict=True):
        assert_arrays(future.result(), {"y": x * 2})
    assert http.result().json["outputs"][0]["data"] == [1, 2, 4]
    assert (metric(server, "batch_size_count"), metric(server, "batch_size_sum")) == (2, 7)


def test_only_like_calls_merge_and_never_past_the_limit(queue_up):
    unlike = [{"x": X.astype(np.float64)}, {"x": X[:, :2]}, {"x": X, "z": X}, {"x": X[:, None]}]
    inputs = [{"x": X}, *unlike, {"x": X + 1}, {"x": X + 2, "z": X}, {"x": X + 3}, {"z": X, "x": X}]
    futures, batches, _ = queue_up([sending(arrays, "kserve") for arrays in inputs], max_batch_size=5)
    assert [len(batch["x"]) for batch in batches] == [4, 2, 2, 4, 2, 2, 2]
    for arrays, future in zip(inputs, futures, strict=True):
        assert_arrays(future.result(), double(arrays))


def test_one_bad_call_fails_alone(queue_up, caplog):
    def picky(inputs):
        if (inputs["x"] < 0).any():
            raise ValueError("negative")
        return double(inputs) | {"z": inputs["x"]}

    calls = [sending({"x": X}, outputs=["z"]), sending({"x": -X}), sending({"x": X + 1}, outputs=["y"])]
    (first, bad, last), _, _ = queue_up(calls, picky)
    assert_arrays(first.result() | last.result(), {"z": X, "y": (X + 1) * 2})
    with fails("INTERNAL"):
        bad.result()
    eventually(lambda: caplog.text.count("ValueError: negative") == 1)


def test_an_unknown_output_fails_only_the_call_that_asks_for_it(queue_up):
    (good, bad), batches, _ = queue_up([sending({"x": X}), sending({"x": X}, outputs=["z"])])
    assert (len(batches), list(good.result())) == (1, ["y"])
    with fails("INVALID_ARGUMENT", 'no output "z"'):
        bad.result()


@pytest.mark.parametrize(
    ("inputs", "text"),
    [
        ({}, "needs an input"),
        ({"x": 1}, "scalar"),
        ({"x": X, "z": X.T}, "equal first"),
    ],
)
def test_calls_that_cannot_be_batched_are_refused(serve, connect, inputs, text):
    with fails("INVALID_ARGUMENT", text):
        connect(serve(max_batch_size=2)).predict(inputs)


def test_outputs_need_the_batchs_rows(serve, connect):
    with fails("FAILED_PRECONDITION", "first dimension of 2"):
        connect(serve(lambda inputs: {"y": inputs["x"].sum(axis=0)}, max_batch_size=4)).predict({"x": X})


def test_a_delay_gathers_calls_until_the_batch_is_full_or_due(serve, connect):
    server = serve(double, max_batch_size=6, max_batch_delay=600, workers=2)
    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(connect(server).predict, [{"x": X}] * 3))) == 3
    assert (metric(server, "batch_size_count"), metric(server, "batch_size_sum")) == (1, 6)
    assert connect(serve(double, max_batch_size=6, max_batch_delay=0.01)).predict({"x": X})


def test_a_batch_shows_what_its_calls_share(serve, connect):
    calls = []

    def note(inputs, call):
        calls.append(call)
        return inputs

    client = connect(serve(note, max_batch_size=4, max_batch_delay=600, batch_by=["team"]), "kserve")

    def predict(user, temperature):
        client.predict({"x": X}, metadata={"user": user, "team": "t"}, parameters={"temperature": temperature})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(predict, "abcd", [1, 2, 1, 2]))
    assert sorted(call.parameters["temperature"] for call in calls) == [1, 2]
    assert all(call.metadata == {"team": "t"} for call in calls)


@pytest.mark.parametrize("is_async", [False, True])
def test_every_caller_of_a_random_crowd_gets_its_own_rows(serve, is_async):
    async def echo(inputs):
        await asyncio.sleep(0.001)
        return inputs

    server = serve(echo if is_async else dict, max_batch_size=16, max_batch_delay=0.001, workers=2)
    random = np.random.default_rng(3)

    def request(rows):
        text = np.array([random.bytes(random.integers(4)) for _ in range(rows * 2)], object).reshape(rows, 2)
        return {"x": random.random((rows, random.choice([0, 1, 9000]))), "text": text}

    requests = [request(rows) for rows in random.integers(0, 6, 400)]

    async def main():
        async with tw.AsyncClient(server.address) as first, tw.AsyncClient(server.address, "kserve") as second:
            return await asyncio.gather(*((first, second)[i % 2].predict(inputs) for i, inputs in enumerate(requests)))

    for inputs, outputs in zip(requests, asyncio.run(main()), strict=True):
        assert_arrays(outputs, inputs)
    assert metric(server, "batch_size_count") < 400
