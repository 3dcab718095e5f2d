"""Class handlers: an instance for each worker, built and closed on that worker's thread."""

import asyncio
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorwire as tw
from server.support import X, eventually, fails, fetch, serving, steady_load


class Recorder:
    def __init__(self, events, worker, factor=1):
        if factor is None and worker == 1:
            raise OSError("no weights")
        self.events, self.worker, self.factor, self.thread = events, worker, factor, threading.get_ident()
        events.append(("built", worker, factor))

    def answer(self, inputs):
        assert threading.get_ident() == self.thread
        return {"y": inputs["x"] * self.factor, "worker": [self.worker] * len(inputs["x"])}

    def close(self):
        assert threading.get_ident() == self.thread
        self.events.append(("closed", self.worker, self.factor))


class Plain(Recorder):
    def __call__(self, inputs):
        if "meet" in inputs:
            self.events.barrier.wait(60)
        return self.answer(inputs)


class Streaming(Plain):
    def __call__(self, inputs):
        yield super().__call__(inputs)


class Async(Plain):
    def __init__(self, events, worker, factor=1):
        self.loop = asyncio.get_running_loop()
        super().__init__(events, worker, factor)

    async def __call__(self, inputs):
        assert asyncio.get_running_loop() is self.loop
        return super().__call__(inputs)

    async def close(self):
        await asyncio.sleep(0)
        super().close()


class AsyncStreaming(Async):
    async def __call__(self, inputs):
        yield await super().__call__(inputs)


class Events(list):
    def __init__(self):
        self.barrier = threading.Barrier(2)

    def of(self, kind):
        return sorted(event[1:] for event in self if event[0] == kind)


every_kind = pytest.mark.parametrize("kind", [Plain, Streaming, Async, AsyncStreaming])


def call(client, kind, **inputs):
    if kind in (Streaming, AsyncStreaming):
        (outputs,) = client.stream({"x": X, **inputs})
        return outputs
    return client.predict({"x": X, **inputs})


@every_kind
def test_each_worker_builds_runs_and_closes_its_own_instance_at_each_start(connect, kind):
    server, events = tw.Server(port=0), Events()
    server.add_model("m", functools.partial(kind, events), workers=2)
    assert events == [("built", 0, 1), ("built", 1, 1)]
    for _ in range(2):
        with server, ThreadPoolExecutor(2) as pool:
            calls = [pool.submit(call, connect(server, "kserve"), kind, meet=[1]) for _ in range(2)]
            assert {int(each.result()["worker"][0]) for each in calls} == {0, 1}
            assert not events.of("closed")
        assert events.of("built") == events.of("closed") == [(0, 1), (1, 1)]
        events.clear()


@every_kind
def test_a_replaced_or_removed_model_closes_its_instances_and_fails_no_call(serve, connect, kind):
    events = Events()
    server = serve(functools.partial(kind, events), workers=2)
    client = connect(server, "kserve")
    with steady_load(lambda: call(client, kind)):
        server.add_model("m", functools.partial(kind, events, factor=2), replace=True)
        eventually(lambda: events.of("closed") == [(0, 1), (1, 1)])
    assert call(client, kind)["y"].tolist() == (X * 2).tolist()
    server.remove_model("m")
    eventually(lambda: events.of("closed") == [(0, 1), (0, 2), (1, 1)])


@every_kind
def test_a_constructor_that_fails_fails_the_load_and_keeps_the_old_model(serve, connect, kind):
    server, events = serve(lambda inputs: {"old": [1]}), Events()
    with pytest.raises(OSError, match="no weights"):
        server.add_model("m", functools.partial(kind, events, factor=None), workers=3, replace=True)
    assert events == [("built", 0, None), ("closed", 0, None)]
    assert list(connect(server).predict({"x": X})) == ["old"]


def test_instances_that_are_never_served_are_closed():
    server, events = tw.Server(port=0), Events()
    with pytest.raises(ValueError, match="cannot be batched"):
        server.add_model("m", functools.partial(Streaming, events), max_batch_size=2)
    server.add_model("m", functools.partial(Plain, events, factor=2))
    with pytest.raises(ValueError, match="already"):
        server.add_model("m", functools.partial(Plain, events, factor=3))
    server.add_model("m", functools.partial(Plain, events, factor=4), replace=True)
    server.remove_model("m")
    assert events.of("built") == events.of("closed") == [(0, 1), (0, 2), (0, 4)]


def test_an_instance_is_closed_after_its_last_call_and_a_stop_waits_for_that(serve, connect):
    entered, release, events = threading.Event(), threading.Event(), []

    class Slow:
        def __call__(self, inputs):
            entered.set()
            assert release.wait(60)
            events.append("answered")
            return inputs

        def close(self):
            time.sleep(0.3)
            events.append("closed")

    server = serve(Slow)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(connect(server).predict, {"x": X})
        assert entered.wait(60)
        server.remove_model("m")
        release.set()
        reply.result()
    server.stop(0)
    assert events == ["answered", "closed"]


def test_a_model_is_not_ready_before_its_instances_are(serve):
    server, seen = serve(None), []

    class Model:
        def __init__(self):
            seen.append(fetch(server, "/v2/models/m/ready").status)

        def __call__(self, inputs):
            return inputs

    server.add_model("m", Model, workers=2)
    assert 200 not in seen and len(seen) == 2
    assert fetch(server, "/v2/models/m/ready").status == 200


def test_an_async_class_has_one_instance_whose_calls_overlap(serve, connect):
    class Meeting:
        def __init__(self):
            self.barrier = asyncio.Barrier(3)

        async def __call__(self, inputs):
            return {"place": await self.barrier.wait()}

    client = connect(serve(Meeting))
    with ThreadPoolExecutor(3) as pool:
        assert sorted(int(reply["place"]) for reply in pool.map(client.predict, [{"x": X}] * 3)) == [0, 1, 2]


def test_a_class_or_its_instance_declares_tensors_and_takes_batches(serve, connect):
    class Rows:
        inputs = {"x": ("float32", [None, 3])}  # noqa: RUF012

        def __init__(self):
            self.outputs = {"rows": ("int32", [None])}

        def __call__(self, inputs, *, call):
            return {"rows": [len(call.members)] * len(inputs["x"])}

    client = connect(serve(Rows, max_batch_size=4, max_batch_delay=600))
    with fails("INVALID_ARGUMENT"):
        client.predict({"z": X})
    with ThreadPoolExecutor(2) as pool:
        for reply in pool.map(client.predict, [{"x": X}] * 2):
            np.testing.assert_array_equal(reply["rows"], np.int32([2, 2]), strict=True)


def test_what_cannot_be_built_or_called_is_refused_with_the_cause(serve, connect):
    server = serve(dict)
    assert connect(server).predict({"x": X})["x"].tolist() == X.tolist()
    with pytest.raises(TypeError, match="Recorder needs a method __call__"):
        server.add_model("other", Recorder)
    with pytest.raises(TypeError, match=r"'events'.*functools\.partial"):
        server.add_model("other", Plain)
    server.add_model("other", functools.partial(Plain, events := Events(), worker=7))
    assert events == [("built", 7, 1)]


def test_a_close_that_fails_is_logged_and_an_instance_of_the_users_is_left_open(caplog):
    class Broken:
        def __call__(self, inputs):
            return inputs

        def close(self):
            raise OSError("disk full")

    with tw.Server(port=0) as server:
        server.add_model("class", Broken)
        server.add_model("instance", Broken())
    assert caplog.text.count("OSError: disk full") == 1


APP = """
from pathlib import Path

class Ranker:
    def __init__(self, worker):
        self.file = Path(f"worker {worker}")
        self.file.write_text("built")

    def __call__(self, inputs):
        return inputs

    def close(self):
        self.file.write_text("closed")
"""


@pytest.mark.parametrize("flag", ["--workers=2", "--processes=2"])
def test_the_command_serves_a_class(tmp_path, connect, flag):
    (tmp_path / "app.py").write_text(APP)
    with serving("app.py:Ranker", "--port=0", flag, cwd=tmp_path) as server:
        assert [file.read_text() for file in tmp_path.glob("worker *")] == ["built"] * 2
        assert connect(server).predict({"x": X})["x"].tolist() == X.tolist()
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert [file.read_text() for file in tmp_path.glob("worker *")] == ["closed"] * 2
