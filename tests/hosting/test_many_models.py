"""Several sources, repositories, a user's own server, and a port that opens before the models are loaded."""

import argparse
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
import tensorwire as tw
import tritonclient.grpc as triton
from hosting.support import factor, save, versions, write
from onnx import TensorProto, helper
from server.support import assert_arrays, eventually, fetch, free_port, metric, run_python, serving
from tensorwire._cli import main
from tritonclient.utils import InferenceServerException


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_several_sources_of_which_some_are_broken(tmp_path):
    write(tmp_path / "a/model.onnx", 2), write(tmp_path / "b/model.onnx", 3), write(tmp_path / "bad.onnx", "?")
    write(tmp_path / "app.py", "def four(inputs): return {'y': inputs['input'] * 4}")
    write(tmp_path / "crash.py", "1 / 0")
    sources = ["bad.onnx", "a", "crash:run", "other=b/model.onnx", "app.py:four"]
    with serving(*sources, "--port=0", "--poll=0.05") as server:
        assert [server.process.stdout.readline().split()[1] for _ in range(2)] == ["other", "four"]
        assert [factor(server, name) for name in ("a", "other", "four", "bad")] == [2, 3, 4, None]
        assert fetch(server, "/v2/health/ready").status == 200
        write(tmp_path / "bad.onnx", 5)
        eventually(lambda: factor(server, "bad") == 5)
        assert server.log.count("ZeroDivisionError") == 1


def test_a_repository_is_followed_as_models_come_and_go(tmp_path):
    write(tmp_path / "a/1/model.onnx", 1), write(tmp_path / "2024/model.onnx/.keep", ""), write(tmp_path / "README", "")
    write(tmp_path / "broken/1/model.onnx", "?"), write(tmp_path / ".git/1/model.onnx", 9)
    with serving(tmp_path, "--port=0", "--poll=0.05") as server:
        assert (factor(server, "a"), factor(server, ".git")) == (1, None)
        write(tmp_path / "a/2/model.onnx", 2), write(tmp_path / "b/net.onnx", 3), write(tmp_path / "2024/7/m.onnx", 4)
        eventually(lambda: [factor(server, name) for name in ("a", "b", "2024")] == [2, 3, 4])
        shutil.rmtree(tmp_path / "a")
        eventually(lambda: factor(server, "a") is None)
        assert factor(server, "b") == 3
        assert server.log.count("'broken': version 1 is not served") == 1


@pytest.mark.parametrize("stray", ["new.onnx", "2/model.onnx", "config.pbtxt"])
def test_a_stray_file_does_not_make_a_repository_one_model(tmp_path, stray):
    write(tmp_path / "a/1/model.onnx", 1)
    with serving(tmp_path, "--port=0", "--poll=0.05") as server:
        write(tmp_path / stray, 5), write(tmp_path / "b/1/model.onnx", 3)
        eventually(lambda: factor(server, "b") == 3)
        assert (factor(server, "a"), server.log.count("needs a folder with its name")) == (1, 1)


def test_a_first_export_may_be_renamed_to_a_version(tmp_path):
    export = write(tmp_path / "m/temp-7/model.onnx", 2).parent
    with serving(export.parent, "--port=0", "--poll=0.05") as server:
        export.rename(export.with_name("7"))
        eventually(lambda: factor(server, "m/versions/7") == 2)


def test_clients_load_and_unload_only_what_the_repository_holds(tmp_path):
    for name, contents in {"models/a": 2, "models/b": 3, "models/broken": "?", "outside": 4}.items():
        write(tmp_path / name / "1/model.onnx", contents)
    flags = ["--model-repository=models", "--model-control-mode=explicit", "--load-model=a", "--port=0"]
    with serving(*flags) as server, triton.InferenceServerClient(server.address) as client:
        assert (factor(server, "a"), factor(server, "b")) == (2, None)
        client.load_model("b")
        client.unload_model("a")
        assert (factor(server, "a"), factor(server, "b")) == (None, 3)
        write(tmp_path / "models/b/1/model.onnx", 5)
        client.load_model("b")
        assert factor(server, "b") == 5
        for name, reason in {"../outside": "no model", str(tmp_path / "outside"): "no model", "broken": "onnx"}.items():
            with pytest.raises(InferenceServerException, match=reason):
                client.load_model(name)
        index = {model.name: model for model in client.get_model_repository_index().models}
        assert {name for name, model in index.items() if model.state == "READY"} == {"b"}
        assert (index["a"].reason, "cannot load" in index["broken"].reason) == ("unloaded", True)
        assert versions(server, "b") == [1]


SLOW = """
import logging, sys
logging.getLogger("mine").info("loading")
logging.getLogger("mine").debug("details")
sys.stdin.readline()
def run(inputs): return {"y": inputs["input"] * 2}
"""


def test_the_port_opens_at_once_and_calls_wait_for_the_model(tmp_path, stack, connect):
    write(tmp_path / "slow.py", SLOW)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    address = f"127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "tensorwire", "serve", "slow:run", f"--port={port}"]
    process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
    stack.callback(process.kill)
    assert process.stderr.readline().endswith("INFO mine: loading\n")
    assert [fetch(address, f"/v2/health/{probe}").status for probe in ("live", "ready")] == [200, 503]
    with ThreadPoolExecutor(2) as pool:
        over_http = pool.submit(factor, address, "run")
        over_grpc = pool.submit(connect(address).predict, {"input": 1.0}, model="run")
        with pytest.raises(tw.RpcError, match="DEADLINE_EXCEEDED"):
            connect(address).predict({"input": 1.0}, model="run", timeout=0.2)
        print(file=process.stdin, flush=True)
        assert (over_http.result(), over_grpc.result()["y"]) == (2, 2)
    assert process.stdout.readline() == f"serving run on {address}\n"
    assert (fetch(address, "/v2/health/ready").status, factor(address, "run")) == (200, 2)
    process.terminate()
    assert "details" not in process.stderr.read()


def test_sigterm_during_a_load_is_a_clean_stop(tmp_path):
    write(tmp_path / "stuck.py", "import os, time\nos.kill(os.getpid(), 15)\ntime.sleep(100)")
    result = run_python("-m", "tensorwire", "serve", "stuck:run", "--port=0", "--log-level=error")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_stuck_model_is_not_ready_and_calls_are_logged(tmp_path):
    write(tmp_path / "gate.py", "import sys\ndef run(inputs): return {'line': sys.stdin.readline()}")
    flags = ["--port=0", "--stuck-timeout=0.05", "--access-log=json", "--log-level=error"]
    with ThreadPoolExecutor(1) as pool, serving("gate:run", *flags, stdin=subprocess.PIPE) as server:
        reply = pool.submit(fetch, server, "/v1/models/run:predict", {"inputs": 1})
        eventually(lambda: fetch(server, "/v2/models/run/ready").status != 200)
        print("go", file=server.process.stdin, flush=True)
        assert reply.result().json == {"outputs": "go\n"}
        eventually(lambda: fetch(server, "/v2/models/run/ready").status == 200)
        eventually(lambda: '"model":"run"' in server.log.replace(" ", ""))


APP = """
import tensorwire as tw
server = tw.Server(port={port})
for name, k in (("two", 2), ("three", 3)):
    server.add_model(name, lambda inputs, k=k: dict(y=inputs["input"] * k))
"""


def test_a_users_own_server(tmp_path):
    write(tmp_path / "started.py", APP.format(port=0) + "server.start()")
    with serving("started:server", f"--host=unix:{tmp_path}/s") as server:
        assert server.address == f"unix:{tmp_path}/s"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        write(tmp_path / "app.py", APP.format(port=taken.getsockname()[1]))
        with serving("app:server", "--port=0") as server:
            assert (factor(server, "two"), factor(server, "three")) == (2, 3)
            server.process.terminate()
            assert server.process.wait(60) == 0


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("own.py", "as in: tensorwire serve own.py:predict"),
        ("own", "as in: tensorwire serve own:predict"),
        ("own:server --max-batch-size 4", "--max-batch-size does not apply to own:server"),
        ("own:server --token-file own.py", "token"),
        ("gs://bucket/model", "mount it"),
        ("m.onnx a/m.onnx", "both named 'm'; write NAME=SOURCE"),
        ("m.onnx a --model x", "--model names one model"),
        ("m.onnx --pad x", "as in --pad x=0"),
        ("m.onnx --pad x=0", "--pad needs --max-batch-size"),
        ("m.onnx --batch-by tenant", "--batch-by needs --max-batch-size"),
        ("m.onnx --pad z=0 --max-batch-size 4", "'z', which is not an input"),
        ("m.onnx --pad x=none --max-batch-size 4", "not a float32"),
        ("m.onnx --provider abacus", "no provider 'abacus'"),
        ("m.onnx --load-model m", "needs --model-control-mode explicit"),
        ("--model-repository . --model-control-mode explicit --load-model b", "no model 'b'; it has ['a']"),
    ],
)
def test_a_first_mistake_is_answered_with_the_right_form(tmp_path, capsys, monkeypatch, arguments, text):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "own", raising=False)
    write(tmp_path / "m.onnx", 2), write(tmp_path / "a/m.onnx", 2), write(tmp_path / "own.py", APP.format(port=0))
    assert main(["serve", *arguments.split(), "--port=0"]) == 1
    assert text in capsys.readouterr().err


@pytest.mark.parametrize("command", ["serve", "predict", "describe", "inspect", "generate"])
def test_every_flag_has_help(command):
    parser = argparse.ArgumentParser()
    import_module(f"tensorwire._cli.{command}").add_arguments(parser)
    assert [action.dest for action in parser._actions if not action.help] == []
    assert parser.format_help()


def test_padded_calls_share_a_batch_and_get_their_own_lengths_back(tmp_path, connect):
    ids, y = (helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "length"]) for name in ("ids", "y"))
    least = helper.make_tensor_value_info("least", TensorProto.INT64, ["rows", 1])
    nodes = [helper.make_node("Neg", ["ids"], ["y"]), helper.make_node("ReduceMin", ["ids", "axes"], ["least"])]
    save(tmp_path / "m.onnx", nodes, [ids], [y, least], {"axes": np.int64([1])})
    calls = [np.arange(length, 2 * length)[None] for length in (8, 9)]
    with serving("m.onnx", "--port=0", "--max-batch-size=2", "--max-batch-delay=50", "--pad=ids=99") as server:
        with ThreadPoolExecutor(2) as pool:
            replies = list(pool.map(lambda ids: connect(server).predict({"ids": ids}), calls))
        assert metric(server, "batch_size_count") == 1
    for ids, reply in zip(calls, replies, strict=True):
        assert_arrays(reply, {"y": -ids, "least": ids[:, :1]})
