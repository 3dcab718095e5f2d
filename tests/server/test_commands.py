"""`tensorwire serve` and `tensorwire predict`."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hosting.support import is_running
from onnx import TensorProto, helper
from server.support import (
    X,
    assert_arrays,
    eventually,
    fails,
    fetch,
    free_port,
    metric,
    onnx_graph,
    onnx_model,
    run_python,
    serving,
)
from tensorwire._cli import main


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.onnx").write_bytes(onnx_model(2))
    np.save("x.npy", X)


def test_an_onnx_model_is_served_with_its_signature(connect, capsys):
    with serving("twice.onnx", "--port=0") as server:
        assert fetch(server, "/v2/models/twice").json["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
        with fails("INVALID_ARGUMENT", "expected float32"):
            connect(server).predict({"x": X.astype(np.float64)})
        np.savez("all.npz", x=X)
        np.save("a=b.npy", X.astype(">f4"))
        for protocol, input in {
            "tfserving": "x.npy",
            "onnx": "all.npz",
            "mmdeploy": "x=a=b.npy",
            "kserve": "x.npy",
        }.items():
            assert main(["predict", server.address, input, "--protocol", protocol, "-o", "out.npz"]) == 0
            assert_arrays(dict(np.load("out.npz")), {"y": X * 2})
        capsys.readouterr()
        main(["predict", server.address, "x.npy", "--model=twice", "--version=1"])
        assert capsys.readouterr().out == f"y: float32[2, 3]\n{X * 2}\n"
        with pytest.raises(SystemExit, match=r"NOT_FOUND.*\\x1b"):
            main(["predict", server.address, "x.npy", "--model=\x1b[2J"])


def test_onnxruntime_gets_strings_as_text(connect, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.STRING, None) for name in "xy")
    (tmp_path / "text.onnx").write_bytes(onnx_graph([helper.make_node("Identity", ["x"], ["y"])], [x], [y]))
    with serving("text.onnx", "--port=0") as server:
        assert connect(server).predict({"x": [["é", ""]]})["y"].tolist() == [["é".encode(), b""]]
        with fails("INVALID_ARGUMENT", "UTF-8"):
            connect(server).predict({"x": [b"\xff"]})


@pytest.mark.parametrize("target", ["app.models:Scale.run", "app/models.py:Scale.run"])
def test_a_function_is_served(tmp_path, target):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/models.py").write_text(
        "class Scale:\n async def run(inputs): return {'y': inputs['x'] * 3}\n run.inputs = {'x': 'int8'}"
    )
    with serving(target, "--port=0") as server:
        assert fetch(server, "/v1/models/run:predict", {"instances": [50]}).json == {"predictions": [-106]}


def test_tensorflow_servings_flags(tmp_path, connect):
    (tmp_path / "base/7").mkdir(parents=True)
    (tmp_path / "twice.onnx").rename("base/7/model.onnx")
    rest = free_port()
    flags = ["--model_name=m", "--model_base_path=base", "--enable_batching=true", "--enable_model_warmup=false"]
    with serving("--port=0", f"--rest_api_port={rest}", *flags) as server:
        assert server.http_address == f"127.0.0.1:{rest}"
        assert fetch(server, "/v1/models/m/versions/7:predict", {"instances": X.tolist()}).status == 200
        assert metric(server, "batch_size_sum") == 2


def test_onnx_runtime_servers_flags(connect):
    flags = ["--grpc_port", "0", "--http_port", "0", "--log_level", "error", "--address", "127.0.0.1"]
    with serving("--enable_batching", "--model_path", "twice.onnx", "--model_version", "4", *flags) as server:
        assert fetch(server, "/v2/models/default").json["versions"] == ["4"]
        assert_arrays(connect(server, "onnx").predict({"x": X}), {"y": X * 2})


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("serve twice.onnx --platform_config_file=a", "--platform_config_file is not supported"),
        ("serve twice.onnx --allow-sagemaker on", "--allow-sagemaker=true is not supported"),
        ("serve twice.onnx --grpc_socket_path s", "--grpc_socket_path is not supported; use --host"),
        ("serve twice.onnx --no_such_flag", "--no_such_flag"),
        ("serve", "name one thing"),
        ("serve missing.onnx", "missing.onnx is neither"),
        ("serve x.npy", "no back end takes x.npy"),
        ("serve missing:function", "No module named 'missing'"),
        ("serve os:missing", "no attribute 'missing'"),
        ("serve os:missing --processes 2", "no attribute 'missing'"),
        ("serve twice.onnx --port 99999", "65535"),
        ("predict 127.0.0.1:1 twice.onnx", "not a .npy or .npz"),
        ("predict 127.0.0.1:1 x.npy x.npy", "given twice"),
    ],
)
def test_a_mistake_gets_one_clear_message(arguments, text):
    result = run_python("-m", "tensorwire", *arguments.replace("serve", "serve --port 0", 1).split())
    assert result.returncode in (1, 2)
    assert text in result.stderr
    assert "Traceback" not in result.stderr


WORKER = """
import os, time
import tensorwire as tw

def run(inputs, call):
    if call.id == "die":
        os._exit(3)
    if call.id == "raise":
        raise KeyError("in the child")
    if call.id == "refuse":
        raise tw.RpcError("NOT_FOUND", "no")
    if call.id.startswith("meet"):
        open(f"{call.id}-{os.getpid()}", "w").close()
        while sum(name.startswith(call.id) for name in os.listdir()) < 2:
            time.sleep(0.01)
    inputs["x"] *= 2
    return {"pid": os.getpid(), "y": inputs["x"]}
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_processes_share_the_work_are_restarted_and_keep_the_metrics_right(tmp_path, connect, ending):
    (tmp_path / "worker.py").write_text(WORKER)
    with serving("worker:run", "--port=0", "--processes=2") as server, ThreadPoolExecutor(2) as pool:
        client = connect(server, "kserve")

        def pids(meeting):
            replies = list(pool.map(lambda _: client.predict({"x": X}, id=meeting), range(2)))
            assert all(np.array_equal(reply["y"], X * 2) for reply in replies)
            return {int(reply["pid"]) for reply in replies}

        first = pids("meet1")
        assert len(first - {server.process.pid}) == 2
        for id, code in {"raise": "INTERNAL", "refuse": "NOT_FOUND", "die": "INTERNAL"}.items():
            with fails(code):
                client.predict({"x": X}, id=id)
        second = pids("meet2")
        (survivor,) = first & second
        os.kill(survivor, signal.SIGKILL)
        eventually(lambda: server.log.count("starting another") == 2)
        third = pids("meet3")
        assert survivor not in third
        assert "KeyError: 'in the child'" in server.log
        assert [metric(server, "calls_total", code=code) for code in ("OK", "INTERNAL", "NOT_FOUND")] == [6, 2, 1]
        server.process.send_signal(ending)
        assert server.process.wait(60) == (0 if ending == signal.SIGTERM else -ending)
        eventually(lambda: not any(map(is_running, third)))
