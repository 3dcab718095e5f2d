"""`tensorwire serve --processes`: deaths, signals, changed files and streams."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from hosting.support import factor, is_running, save, vector, workers, write
from onnx import helper
from server.support import X, eventually, fails, fetch, serving, steady_load

HANDLER = """
import asyncio, os, re, signal, subprocess, time
from pathlib import Path
import tensorwire as tw
from factors import FACTOR

OFFSET = int(Path("data/offset").read_text())

def run(inputs, call):
    if call.id == "fork and die":
        if (pid := os.fork()) == 0:
            time.sleep(100)
            os._exit(0)
        Path("forked").write_text(str(pid))
        os._exit(3)
    if call.id == "hold the GIL":
        Path("busy").touch()
        re.match("(a+)+b", "a" * 100)
    if call.id == "terminate":
        program = subprocess.Popen(["sleep", "100"])
        if (pid := os.fork()) == 0:
            time.sleep(100)
            os._exit(0)
        os.kill(pid, signal.SIGTERM), program.terminate()
        return {"statuses": [program.wait(), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]}
    if call.id == "await cancel":
        while not call.cancelled():
            time.sleep(0.01)
        Path("cancelled").touch()
    call.set_reply_metadata({"members": str(len(call.members))})
    return {"y": FACTOR + OFFSET, "pid": os.getpid()}

def tenant(inputs, call):
    return {"y": inputs["x"] * int(call.metadata["factor"]), "own": [member.id for member in call.members]}

def count(inputs):
    try:
        for number in range(inputs["n"].item()):
            yield {"number": number}
        raise tw.RpcError("OUT_OF_RANGE", "that was all")
    finally:
        Path(f"closed {inputs['n'].item()}").touch()

async def count_async(inputs):
    for outputs in count(inputs):
        await asyncio.sleep(0)
        yield outputs
"""


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "app.py", HANDLER), write(tmp_path / "factors.py", "FACTOR = 20")
    write(tmp_path / "data/offset", "1")


def test_a_workers_own_processes_neither_hide_its_death_nor_ignore_signals(connect, stack):
    with serving("app:run", "--port=0", "--processes=1") as server, ThreadPoolExecutor(1) as pool:
        client = connect(server, "kserve")
        assert client.predict({"x": X}, id="terminate")["statuses"].tolist() == [-signal.SIGTERM] * 2
        stack.callback(lambda: os.kill(int(Path("forked").read_text()), signal.SIGKILL))
        with fails("INTERNAL"):
            client.predict({"x": X}, id="fork and die")
        worker = int(client.predict({"x": X})["pid"])
        os.kill(worker, signal.SIGTERM)
        with fails("DEADLINE_EXCEEDED"):
            client.predict({"x": X}, id="await cancel", timeout=1)
        assert client.predict({"x": X})["pid"] == worker

        pool.submit(client.predict, {"x": X}, id="hold the GIL")
        eventually(Path("busy").exists)
        server.process.kill()
        eventually(lambda: not is_running(worker))


def kill(server, worker):
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: f"worker process {worker} ended" in server.log)


def answers(client, count):
    """Call until `count` workers have answered. Gives the answer of each, by its process id."""
    found = {}

    def have_answered():
        outputs = client.predict({"x": X})
        found[int(outputs["pid"])] = int(outputs["y"])
        return len(found) == count

    eventually(have_answered)
    return found


def test_a_dead_worker_is_replaced_alone_while_nothing_has_changed(tmp_path, connect):
    write(tmp_path / "server.log", "")
    with serving("app:run", "--port=0", "--processes=2") as server:
        dead, survivor = answers(client := connect(server, "kserve"), 2)
        write(tmp_path / "server.log", "busy"), write(tmp_path / "new", "")
        kill(server, dead)
        assert survivor in answers(client, 2) and is_running(survivor)


@pytest.mark.parametrize(("file", "text", "y"), [("factors.py", "FACTOR = 300", 301), ("data/offset", "4", 24)])
def test_all_workers_are_replaced_with_a_dead_one_if_the_users_files_have_changed(tmp_path, connect, file, text, y):
    with serving("app:run", "--port=0", "--processes=2") as server:
        dead, survivor = answers(client := connect(server, "kserve"), 2)
        write(tmp_path / file, text)
        kill(server, dead)
        with steady_load(lambda: int(client.predict({"x": X})["y"])) as replies:
            eventually(lambda: not is_running(survivor))
            assert set(answers(client, 2).values()) == {y}
        assert replies == sorted(replies)
        assert f"{file}' has changed, so all the model's worker processes are replaced" in server.log


def test_all_workers_are_replaced_with_a_dead_one_if_the_weights_have_changed(tmp_path, connect):
    graph = [helper.make_node("Add", ["x", "w"], ["y"])], [vector("x")], [vector("y")], {"w": np.full(999, 1, "f4")}
    save(tmp_path / "m.onnx", *graph, save_as_external_data=True, location="weights")
    with serving("m.onnx", "--port=0", "--processes=2", "--poll=0") as server:
        dead, survivor = workers(server)
        write(tmp_path / "weights", np.full(999, 2, "f4").tobytes())
        kill(server, dead)
        eventually(lambda: not is_running(survivor))
        assert {connect(server).predict({"x": np.float32([0])})["y"][0] for _ in range(4)} == {2}


@pytest.mark.parametrize("edit", ["1 / 0", "run.inputs = {'other': None}"])
def test_a_model_whose_workers_cannot_start_is_not_ready_and_its_calls_fail(tmp_path, connect, edit):
    def is_ready():
        return fetch(server, "/v2/models/run/ready").status == 200

    with serving("app:run", "--port=0", "--processes=1") as server:
        (worker,) = answers(client := connect(server, "kserve"), 1)
        write(tmp_path / "app.py", HANDLER + edit)
        kill(server, worker)
        with fails("UNAVAILABLE", "no worker process is running"):
            client.predict({"x": X}, timeout=30)
        assert not is_ready()
        write(tmp_path / "app.py", HANDLER)
        eventually(is_ready)
        assert client.predict({"x": X})["y"] == 21


def test_an_old_versions_workers_end_without_the_cycle_collector(tmp_path):
    write(tmp_path / "m/1/model.onnx", 1)
    program = ["-c", "import gc, sys; gc.disable(); from tensorwire._cli import main; sys.exit(main())", "serve"]
    with serving("m", "--port=0", "--processes=1", "--poll=0.05", program=program) as server:
        (old,) = workers(server)
        assert factor(server, "m") == 1
        write(tmp_path / "m/2/model.onnx", 2)
        eventually(lambda: not is_running(old))
        assert factor(server, "m") == 2


def test_a_batch_in_a_worker_has_its_callers_and_their_shared_headers(connect):
    flags = ["--processes=1", "--max-batch-size=2", "--max-batch-delay=600", "--batch-by=factor"]
    with serving("app:tenant", "--port=0", *flags) as server:

        def call(id, factor):
            return connect(server, "kserve").predict({"x": [1]}, id=id, metadata={"factor": factor, "user": id})

        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(call, "abcd", "2323"))
    assert [(reply["y"][0], reply["own"][0]) for reply in replies] == [(2, b"a"), (3, b"b"), (2, b"c"), (3, b"d")]


@pytest.mark.parametrize("flags", [[], ["--processes=1"]])
def test_handlers_that_yield_are_streamed(flags):
    def events(model, n):
        url = f"http://{server.address}/v2/models/{model}/generate_stream"
        with urlopen(url, b'{"n": %d}' % n, timeout=60) as lines:
            yield from (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))

    with serving("app:count", "app:count_async", "--port=0", *flags) as server:
        for endless, model in enumerate(("count", "count_async"), start=10**12):
            with closing(events(model, endless)) as replies:
                assert [next(replies)["number"] for _ in range(3)] == [0, 1, 2]
            eventually(Path(f"closed {endless}").exists)
            *replies, last = events(model, 2)
            assert ([reply["number"] for reply in replies], last) == ([0, 1], {"error": "that was all"})


WITH_CHILDREN = """
import atexit, multiprocessing, os, time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

fork = multiprocessing.get_context("fork")
executor = ProcessPoolExecutor(1, fork)

def run(inputs):
    atexit.register(Path("cleaned up").touch)
    ended, daemon = (fork.Process(target=time.sleep, args=[100], daemon=True) for _ in range(2))
    ended.start(), ended.terminate(), ended.join(), daemon.start()
    return {"status": ended.exitcode, "pids": [daemon.pid, executor.submit(os.getpid).result()]}
"""


@pytest.mark.parametrize("flags", [[], ["--processes=1"]])
def test_a_handlers_children_and_exit_hooks_fare_as_in_any_program(connect, flags):
    Path("parent.py").write_text(WITH_CHILDREN)
    with serving("parent:run", "--port=0", *flags) as server:
        outputs = connect(server).predict({"x": X})
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert outputs["status"] == -signal.SIGTERM
    assert Path("cleaned up").exists() and not any(map(is_running, outputs["pids"]))
