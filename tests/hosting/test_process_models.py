"""`add_model(processes=)`: classes, scripts, shared memory, and calls back to the parent."""

import gc
import itertools
import os
import re
import socket
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorwire as tw
from hosting import process_handlers as handlers
from hosting.support import is_running, write
from server.support import X, assert_arrays, eventually, fails, megabytes, run_python, steady_load
from tensorwire._native.rpc import Pipe

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere arrays go through the socket")


def states(folder):
    return [file.read_text() for file in sorted(folder.iterdir())]


@pytest.mark.parametrize("kind", [handlers.Logged, handlers.AsyncLogged])
def test_a_class_is_built_and_closed_in_each_process(tmp_path, connect, kind):
    server, (old, new, broken) = tw.Server(port=0), [tmp_path / name for name in "abc"]
    for folder in (old, new, broken):
        folder.mkdir()
    server.add_model("m", partial(kind, old), processes=2)
    assert states(old) == ["built"] * 2
    with server:
        client = connect(server)
        with pytest.raises(OSError, match="no weights") as failure:
            server.add_model("m", partial(kind, broken, fails=True), processes=2, replace=True)
        *_, place, source, last = "".join(traceback.format_exception(failure.value)).splitlines()
        assert "process_handlers.py" in place and "raise OSError" in source and last == "OSError: no weights"
        assert states(broken) == ["closed"]
        replies = [client.predict({"x": X}) for _ in range(2)]
        assert {(int(reply["worker"]), reply["worker"].dtype.name) for reply in replies} == {(0, "int8"), (1, "int8")}
        with steady_load(lambda: client.predict({"x": X})):
            server.add_model("m", partial(kind, new), processes=1, replace=True)
            eventually(lambda: states(old) == ["closed"] * 2)
        eventually(lambda: not any(is_running(reply["pid"]) for reply in replies))
        pid = client.predict({"x": X})["pid"]
    assert states(new) == ["closed"] and not is_running(pid)
    with server:
        assert states(new) == ["built"] and connect(server).predict({"x": X})["pid"] != pid


def test_a_stop_kills_a_worker_that_outlasts_the_grace(tmp_path, serve, connect):
    server = serve(partial(handlers.stuck, folder=tmp_path), processes=1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(connect(server).predict, {"x": X})
        (pid,) = eventually(lambda: [text for text in states(tmp_path) if text])
        server.stop(0)
    assert not is_running(pid)


def test_a_loaded_model_is_loaded_again_in_each_process(tmp_path, serve, connect):
    client = connect(serve(tw.load_model(write(tmp_path / "m.onnx", 3)), processes=1, max_batch_size=4))
    assert_arrays(client.predict({"x": X}), {"y": X * 3})
    assert client.describe().inputs == {"x": ("float32", [None, 3])}


def test_the_calls_of_an_async_handler_overlap_in_one_process(serve, connect):
    client = connect(serve(handlers.Meeting, processes=1))
    with ThreadPoolExecutor(5) as pool:
        assert [reply["y"][0] for reply in pool.map(client.predict, [{"x": [n]} for n in range(5)])] == [*range(5)]


@pytest.mark.parametrize("handler", [handlers.dying_stream, handlers.dying_async, handlers.dying_async_stream])
def test_a_death_fails_a_stream_or_an_async_call_and_the_next_waits_for_the_restart(serve, handler):
    server = serve(handler, processes=1)
    *_, before = server.stream({"x": X})
    with fails("INTERNAL"):
        list(server.stream({"die": 1}))
    *_, after = server.stream({"x": X})
    assert after["pid"] != before["pid"]


def test_a_worker_that_keeps_dying_by_itself_is_restarted_ever_more_slowly(tmp_path, serve):
    serve(partial(handlers.ShortLived, file := tmp_path / "starts"), processes=1)
    (tmp_path / "go").touch()
    eventually(lambda: file.read_text().count("\n") >= 3)
    first, second, third = map(float, file.read_text().split()[:3])
    assert second - first >= 0.5 + 0.5 and third - second >= 0.5 + 1.5


@pytest.mark.parametrize("handler", [handlers.remembering, handlers.remembering_stream])
@pytest.mark.parametrize("workers", [{"workers": 1}, {"processes": 1}], ids=str)
def test_a_context_variable_lasts_for_one_call(serve, handler, workers):
    server = serve(handler, **workers)
    for inputs, expected in ({"user": "ann"}, b"ann"), ({"x": 1}, b"nobody"):
        assert {reply["user"].item() for reply in server.stream(inputs, model="m")} == {expected}


def test_strings_and_numbers_keep_to_their_declarations(serve, connect):
    server = serve(handlers.kinds, processes=1, inputs={"a": str, "b": bytes}, outputs={"kinds": str, "scores": "f4"})
    expected = {"kinds": np.array([b"str", b"bytes"], object), "scores": np.float32([0.5, 1])}
    assert_arrays(connect(server).predict({"a": ["é"], "b": [b"\xff" * 100_000]}), expected)


def test_any_exception_fails_its_call_alone_and_is_logged_with_its_traceback(serve, connect, caplog):
    client = connect(serve(handlers.failing, processes=1))
    with fails("OUT_OF_RANGE", "too far"):
        client.predict({"which": 0})
    for which, text in enumerate(["Own: our own", "SystemExit: 4", "KeyError: <unlocked", "Mute: <exception"], start=1):
        with fails("INTERNAL"):
            client.predict({"which": which})
        eventually(lambda: text in caplog.text)  # noqa: B023
    assert "raise errors[" in caplog.text and "starting another" not in caplog.text
    assert set(re.findall(r'File "(.+)", line', caplog.text)) == {handlers.__file__}


def test_names_and_strings_may_be_of_classes_that_only_the_worker_has(serve):
    expected = {"label": np.array([b"cat"], object), "raw": np.array([[b"a", b"b"]], object)}
    assert_arrays(serve(handlers.own_strings, processes=1).predict({"x": X}), expected)


def test_kept_inputs_and_outputs_are_never_overwritten(serve):
    """There are more of them than the shared memory takes."""
    server = serve(handlers.Keeper, processes=1)
    replies = [server.predict({"x": np.full(5000, index, np.int32)}, model="m") for index in range(300)]
    assert all(reply["intact"] and (reply["y"] == index + 1).all() for index, reply in enumerate(replies))


@on_linux
def test_a_child_that_a_worker_forks_has_its_own_copy_of_the_inputs(serve):
    server = serve(handlers.Forker, processes=1)
    for value in range(4):
        assert server.predict({"x": np.full(50_000, value)}, model="m")["values"].tolist() == [value]
    assert server.predict({"x": np.full(50_000, 4), "last": True}, model="m")["values"].tolist() == [100]


def shared_memory():
    maps = Path("/proc/self/smaps").read_text()
    return [int(size) / 1024 for size in re.findall(r"memfd:tensorwire.*?\nRss:\s*(\d+)", maps, re.DOTALL)]


@on_linux
def test_arrays_arrive_in_memory_that_is_reused_and_is_not_in_dev_shm(serve):
    server = serve(handlers.place, processes=1)
    replies = [server.predict({"x": np.ones(1 << 18)}, model="m") for _ in range(10)]
    # A worker lets go of its inputs just after it has replied, so the next call may take a second block.
    assert len({int(reply["address"]) for reply in replies}) <= 2
    assert b"memfd:tensorwire" in replies[0]["mapping"].item()


@on_linux
def test_shared_memory_is_given_back_when_idle_and_when_a_worker_dies(serve, connect, stack):
    gc.collect(), gc.disable(), stack.callback(gc.enable)
    eventually(lambda: not shared_memory())
    server, x = serve(handlers.pid, processes=1), np.ones(80 << 20, np.uint8)
    client = connect(server, "kserve")

    def reply_that_fills_the_memory():
        reply = client.predict({"x": x})
        assert reply["x"].all()
        return sum(shared_memory()) > 150 and reply

    # During a slow call, the memory of its request may be given back before its reply is here.
    reply = eventually(reply_that_fills_the_memory)
    eventually(lambda: sum(shared_memory()) < 1 and megabytes(reply["pid"], "RssShmem") < 1)
    for _ in range(2):
        with fails("INTERNAL"):
            client.predict({"x": x[: 1 << 20], "die": 1})
    assert client.predict({"x": X})["pid"] != reply["pid"]
    assert len(shared_memory()) == 4
    server.stop()
    assert not shared_memory()


def random_value(rng, depth=0):
    size = int(rng.choice([0, 1, 6, 30_000]))
    match rng.integers(7 if depth < 3 else 5):
        case 0:
            return [None, True, -(2**63), 2**80, 0.25, "\udcff", Path("a"), {1}][rng.integers(8)]
        case 1:
            return "é" * size if rng.integers(2) else rng.bytes(size)
        case 2:
            return np.array([b"\0" * size, "text"] * 2, object).reshape(2, 2).T
        case 3:
            dtype = ["?", "u1", "f2", "i8", "c16", "M8[s]", ml_dtypes.bfloat16][rng.integers(7)]
            return rng.integers(2, size=(size, 4)).astype(dtype)[:: rng.choice([1, -2]), :: rng.choice([1, 2])]
        case 4:
            return np.array(rng.random())
        case 5:
            return [list, tuple][rng.integers(2)](random_value(rng, depth + 1) for _ in range(rng.integers(4)))
        case _:
            return {str(key): random_value(rng, depth + 1) for key in range(rng.integers(4))}


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.writeable and found.flags.aligned
    elif isinstance(expected, list | tuple | dict):
        pairs = (value.items() if isinstance(value, dict) else value for value in (found, expected))
        for pair in zip(*pairs, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


@pytest.mark.parametrize("shared_bytes", [0, pytest.param(1 << 20, marks=on_linux)])
def test_random_values_pass_through_a_pipe_while_earlier_ones_are_kept(stack, shared_bytes):
    memory = Pipe.new_memory(shared_bytes) if shared_bytes else None
    if memory:
        stack.callback(os.close, memory)
    writer, reader = (Pipe(end, memory) for end in socket.socketpair())
    rng, kept, pool = np.random.default_rng(0), {}, stack.enter_context(ThreadPoolExecutor(1))
    stack.callback(writer.cut)
    for _ in range(400):
        with pytest.raises(TypeError, match="pickle"):
            writer.send([np.ones(10_000), threading.Lock()])
        received = pool.submit(reader.receive)
        writer.send(value := random_value(rng))
        assert_same(*kept.pop(slot := rng.integers(8), (None, None)))
        kept[slot] = received.result(60), value
    writer.cut()
    with pytest.raises(EOFError):
        reader.receive()


@pytest.mark.parametrize("relay", [handlers.relay, handlers.relay_async])
def test_a_worker_calls_its_parents_models_within_the_outer_call(serve, connect, relay, caplog):
    server, cancelled = serve(None), threading.Event()

    def inner(inputs, call):
        if "wait" in inputs:
            eventually(call.cancelled), cancelled.set()
        return {"y": inputs["x"] * 2, "left": call.time_remaining() or -1.0, "tenant": call.metadata.get("tenant", "")}

    server.add_model("inner", inner)
    server.add_model("m", partial(relay, server=server), processes=1)
    call = partial(connect(server, "kserve").predict, model="m", timeout=50)
    x = np.arange(100_000)
    reply = call({"x": x, "model": "inner"})
    assert (reply["y"] == x * 2).all() and 0 < reply["left"] < 50
    assert (reply["tenant"].item(), reply["model"].item()) == (b"a", b"inner")
    with fails("INTERNAL", "NOT_FOUND"):
        call({"x": X, "model": "missing"})
    with fails("DEADLINE_EXCEEDED"):
        call({"x": X, "model": "inner", "wait": 1}, timeout=2)
    assert cancelled.wait(60)
    if relay is handlers.relay:
        assert call({"x": x, "model": "inner", "on_thread": 1})["left"] == -1
        with fails("INTERNAL", "deadlock"):
            call({"x": X, "model": "m"})
    else:
        with fails("INTERNAL"):
            call({"x": X, "model": "inner", "blocking": 1})
        eventually(lambda: "use server.predict_async" in caplog.text)


@pytest.mark.parametrize("relay", [handlers.relay_stream, handlers.relay_stream_async])
def test_a_worker_streams_from_its_parents_models_and_leaving_cancels_them(serve, connect, relay):
    server, closed = serve(None), []

    def inner(inputs):
        try:
            yield from ({"n": n} for n in range(inputs["n"].item()))
        finally:
            closed.append(inputs["n"].item())

    server.add_model("inner", inner)
    server.add_model("m", partial(relay, server=server), processes=1)
    stream = partial(connect(server, "kserve").stream, model="m")
    with closing(stream({"n": 10**12})) as replies:
        assert [reply["n"] for reply in itertools.islice(replies, 3)] == [0, 1, 2]
    eventually(lambda: closed)
    assert [reply["n"] for reply in stream({"n": 2})] == [0, 1]


def test_a_workers_inner_call_is_part_of_the_outer_trace(serve):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    server = serve(handlers.echo, {"tracing": provider})
    server.add_model("outer", partial(handlers.relay, server=server), processes=1)
    server.predict({"x": X, "model": "m"}, model="outer")
    eventually(lambda: len(exporter.get_finished_spans()) == 6)
    spans = {span.name: span for span in exporter.get_finished_spans()}
    assert spans["call m"].parent.span_id == spans["handler outer"].context.span_id


def test_what_cannot_reach_a_process_is_refused_with_the_remedy():
    server = tw.Server(port=0)
    with pytest.raises(TypeError, match="not a lambda"):
        server.add_model("m", lambda inputs: inputs, processes=1)
    with pytest.raises(ValueError, match="workers cannot be given too"):
        server.add_model("m", handlers.echo, processes=1, workers=2)
    with pytest.raises(ValueError, match="processes"):
        server.add_model("m", handlers.echo, processes=0)


HANDLER = """
import tensorwire as tw

class Outer:
    def __call__(self, inputs):
        return server.predict(inputs, model="inner")
"""
ADD = """
server = tw.Server(port=0)
server.add_model("inner", lambda inputs: {"y": inputs["x"] * 2})
server.add_model("outer", Outer, processes=1)
"""
RUN = """
with server:
    print(server.predict({"x": [2]}, model="outer")["y"])
"""


def guarded(code):
    return 'if __name__ == "__main__":' + code.replace("\n", "\n    ")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (HANDLER + ADD + guarded(RUN), "[4]"),
        (HANDLER + guarded(ADD + RUN), "[4]"),
        ("import tensorwire as tw; Outer = dict" + ADD + RUN.replace('"x"', '"y"'), "[2]"),
        (HANDLER + ADD + RUN, "under `if __name__ == '__main__':`"),
        (guarded(HANDLER + ADD + RUN), "finds no Outer"),
    ],
    ids=["models at the top", "models under the guard", "imported handler", "no guard", "class under the guard"],
)
def test_a_script_works_or_says_what_to_change(tmp_path, script, expected):
    done = run_python(write(tmp_path / "app.py", script))
    assert done.stdout.strip() == expected if done.returncode == 0 else expected in done.stderr.splitlines()[-1]


def test_a_handler_from_a_prompt_is_refused():
    assert "move it to a file" in run_python("-c", HANDLER + ADD).stderr.splitlines()[-1]


def test_a_program_that_never_stops_its_server_closes_its_workers(tmp_path):
    script = f"""
import functools, sys, tensorwire as tw
sys.path.append({str(Path(__file__).parents[1])!r})
from hosting.process_handlers import Logged
started, unstarted = tw.Server(port=0), tw.Server()
started.add_model("m", functools.partial(Logged, "."), processes=1)
unstarted.add_model("m", functools.partial(Logged, ".", worker=1), processes=1)
started.start()
"""
    done = run_python("-c", script, cwd=tmp_path)
    assert (done.returncode, done.stderr, states(tmp_path)) == (0, "", ["closed"] * 2)


def test_a_table_from_a_worker_takes_the_dtypes_that_its_callee_declares(serve):
    server = serve(inputs={"x": "float32"})
    server.add_model("outer", partial(handlers.relay_as_table, server=server), processes=1)
    assert_arrays(server.predict({"x": np.float64([0.1])}, model="outer"), {"x": np.float32([0.1])})
