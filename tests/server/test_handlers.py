"""What a handler gets, and what becomes of what it returns."""

import asyncio
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import pytest
import tensorwire as tw
from server.support import Gate, X, assert_arrays, double, eventually, every_protocol, fails, metric, steady_load


@every_protocol
def test_random_arrays_arrive_aligned_and_come_back_unchanged(serve, connect, protocol):
    def echo(inputs):
        assert all(array.flags.aligned and array.flags.writeable for array in inputs.values())
        return inputs

    client, random = connect(serve(echo), protocol), np.random.default_rng(7)
    dtypes = [*"?bhilBHILefd", ml_dtypes.bfloat16] + ([] if protocol == "kserve" else ["F", "D", ml_dtypes.int4])
    for _ in range(60):
        arrays = {}
        for index in range(random.integers(0, 4)):
            shape = random.choice([0, 1, 2, 3, 41], random.integers(0, 4), p=[0.05, 0.15, 0.15, 0.15, 0.5])
            array = random.integers(0, 8, shape).astype(dtypes[random.integers(len(dtypes))])
            arrays["n" * (index + 1)] = np.asarray(array.T if random.random() < 0.3 else array)
        if protocol != "mmdeploy" and random.random() < 0.3:
            arrays["text"] = np.array([[random.bytes(random.integers(0, 5)) + b"\0"] * 2] * 3, object)
        outputs = client.predict(arrays, model="m", typed=protocol != "kserve" and random.random() < 0.5)
        assert_arrays(outputs, arrays)
        assert all(array.flags.aligned for array in outputs.values())


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_can_see_the_call(serve, connect, is_async):
    calls = []

    def note(inputs, call):
        calls.append(call)
        return {"y": 1, "z": 2}

    async def note_async(inputs, call):
        return note(inputs, call)

    client = connect(serve(note_async if is_async else note, version=5), "kserve", timeout=None)
    metadata = [("User", "ann"), ("tag", "a"), ("tag", "b"), ("key-bin", b"\0\xff")]
    parameters = {"top": 2**63, "warm": 0.5, "on": True, "name": "é"}
    outputs = client.predict({}, model="m", metadata=metadata, parameters=parameters, id="7", outputs=["z"], timeout=50)
    client.predict({}, model="m")
    full, bare = calls
    assert list(outputs) == ["z"]
    assert (full.model, full.version, full.protocol, full.id, full.outputs) == ("m", 5, "kserve", "7", ("z",))
    assert full.parameters == parameters
    assert full.metadata.items() >= {"user": "ann", "tag": "a,b", "key-bin": b"\0\xff"}.items()
    assert 0 < full.time_remaining() < 50.1
    assert (bare.deadline, bare.time_remaining(), bare.parameters) == (None, None, {})


def test_async_handlers_overlap(serve, connect):
    barrier = asyncio.Barrier(8)

    async def meet(inputs):
        await barrier.wait()
        return double(inputs)

    client = connect(serve(meet))
    with ThreadPoolExecutor(8) as pool:
        for index, outputs in enumerate(pool.map(lambda index: client.predict({"x": X + index}), range(8))):
            assert_arrays(outputs, {"y": (X + index) * 2})


@pytest.mark.parametrize("workers", [None, 3])
def test_workers_is_how_many_calls_run_at_once(serve, connect, workers):
    gate = Gate()
    server = serve(gate, workers=workers)
    client = connect(server)
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(client.predict, {"x": X}) for _ in range(5)]
        eventually(lambda: len(gate.seen) == (workers or 1) and metric(server, "queue_depth") == 5 - (workers or 1))
        gate.opened.set()
    assert all(call.result() for call in calls)


def crash(inputs):
    raise KeyError("a secret")


async def cancel_itself(inputs):
    raise asyncio.CancelledError("a secret")


@every_protocol
@pytest.mark.parametrize(
    ("faulty", "logged"),
    [
        (crash, "KeyError: 'a secret'"),
        (lambda inputs: exit("a secret"), "SystemExit"),
        (lambda inputs: None, "must be a dict"),
        (lambda inputs: {"y": [[1], [2, 3]]}, 'output "y"'),
        (lambda inputs: {"y": np.zeros(1, "M8[s]")}, "datetime64"),
        (lambda inputs: {"y": np.broadcast_to(np.float32(0), 2**40)}, "2 GiB"),
        (lambda inputs: {1: X}, "names must be"),
    ],
)
def test_a_faulty_handler_fails_that_call_alone(serve, connect, caplog, protocol, faulty, logged):
    client = connect(serve(lambda inputs: double(inputs) if inputs else faulty(inputs)), protocol)
    with fails("INTERNAL") as caught:
        client.predict({})
    assert "secret" not in caught.value.message
    assert "Traceback" not in caught.value.message
    eventually(lambda: logged in caplog.text)
    assert "Traceback" in caplog.text
    assert_arrays(client.predict({"x": X}), {"y": X * 2})


@pytest.mark.parametrize(
    ("handler", "model", "text"),
    [
        (cancel_itself, {}, "the handler failed"),
        (lambda inputs: {"y": X.astype(np.complex64)}, {}, "kserve cannot carry complex64"),
        (double, {"outputs": {"y": ("float32", [3])}}, r'output "y": expected float32\[3\], got float32\[2,3\]'),
        (double, {"outputs": ["y", "z"]}, 'output "z" .* is missing'),
    ],
)
def test_other_faults_are_internal_and_logged(serve, connect, caplog, handler, model, text):
    with fails("INTERNAL", text):
        connect(serve(handler, **model), "kserve").predict({"x": X})
    eventually(lambda: "Traceback" in caplog.text)


@every_protocol
@pytest.mark.parametrize("code", ["permission_denied", 7, tw.StatusCode(7), grpc.StatusCode.PERMISSION_DENIED])
def test_a_handler_chooses_its_status(serve, connect, caplog, protocol, code):
    def refuse(inputs):
        raise tw.RpcError(code, "100% é\r\nx: y")

    with fails("PERMISSION_DENIED", "^100% é\r\nx: y$"):
        connect(serve(refuse), protocol).predict({})
    assert not caplog.records


class Reuser:
    """Returns the same memory each time, in ways that hide that it is shared."""

    def __init__(self, way, size):
        self.way, self.array, self.outputs = way, np.zeros(size, np.int32), {}
        self.weak = lambda: None

    def __call__(self, inputs):
        if self.way == "weak":
            if (previous := self.weak()) is not None:
                previous[:] = -1
            fresh = np.full_like(self.array, inputs["x"])
            self.weak = weakref.ref(fresh)
            return {"y": fresh}
        self.array[:] = inputs["x"]
        if self.way == "dict":
            self.outputs.setdefault("y", np.empty_like(self.array))[:] = self.array
            return self.outputs
        forms = {"same": lambda a: a, "view": lambda a: a[:], "buffer": memoryview, "exported": np.from_dlpack}
        return {"y": forms[self.way](self.array)}


@pytest.mark.parametrize("size", [4, 500_000])
@pytest.mark.parametrize("way", ["same", "view", "buffer", "exported", "dict", "weak"])
def test_a_reused_output_corrupts_no_reply(serve, connect, way, size):
    client = connect(serve(Reuser(way, size)), "kserve")
    with ThreadPoolExecutor(8) as pool:
        for value, outputs in enumerate(pool.map(lambda value: client.predict({"x": np.int32(value)}), range(32))):
            assert outputs["y"].min() == outputs["y"].max() == value


def test_kept_inputs_stay_intact_and_use_up_no_budget(serve, connect):
    kept = []

    def keep(inputs):
        kept.append(inputs["x"])
        return inputs

    client = connect(serve(keep, {"max_inflight_bytes": 4 << 20}), "kserve")
    replies = [client.predict({"x": np.full(200_000, value, np.int32)})["x"] for value in range(20)]
    for value, (held, reply) in enumerate(zip(kept, replies, strict=True)):
        assert held.min() == held.max() == reply.min() == reply.max() == value


def test_models_come_and_go_while_serving(serve, connect):
    server = serve(lambda inputs: {"version": 1})
    client, threads = connect(server), threading.active_count()
    with steady_load(*[lambda: int(client.predict({}, model="m")["version"])] * 3) as seen:
        for version in range(2, 20):
            server.add_model("m", lambda inputs, version=version: {"version": version}, version=version)
            server.remove_model("m", version=version - 1)
            eventually(lambda version=version: version in seen)
    eventually(lambda: threading.active_count() <= threads)
    server.remove_model("m")
    with fails("NOT_FOUND"):
        client.predict({}, model="m")
    with pytest.raises(KeyError, match="no model 'm'"):
        server.remove_model("m")


def test_a_removed_model_finishes_its_calls_and_is_then_freed(serve, connect):
    gate = Gate()
    server, freed = serve(gate), weakref.ref(gate)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(connect(server).predict, {"x": X}) for _ in range(2)]
        eventually(lambda: freed().seen and metric(server, "queue_depth") == 1)
        server.remove_model("m")
        time.sleep(0.05)
        gate.opened.set()
    assert all(call.result() for call in calls)
    del gate
    eventually(lambda: freed() is None)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"name": ""}, "name"),
        ({"name": "taken"}, "already"),
        ({"handler": 3}, "callable"),
        ({"handler": lambda: 0}, r"takes \(inputs\)"),
        ({"version": -1}, "version"),
        ({"version": "1"}, "version must be an integer"),
        ({"workers": 0}, "workers"),
        ({"max_batch_delay": 1}, "needs max_batch_size"),
        ({"inputs": "x"}, "single name"),
        ({"inputs": {"x": "floaty"}}, r"inputs\['x'\]"),
        ({"inputs": {"x": (1, 3)}}, r"\(dtype, shape\)"),
        ({"outputs": {"y": ("float32", [-2])}}, "-2"),
    ],
)
def test_a_bad_model_is_refused_by_cause(options, text):
    server = tw.Server()
    server.add_model("taken", double)
    with pytest.raises((TypeError, ValueError), match=text):
        server.add_model(**{"name": "m", "handler": double} | options)
