"""`tensorwire serve DIR`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from codec.wire import field
from server.support import X, eventually, fetch, onnx_model, run_python, serving, steady_load
from tensorwire import tfserving
from weights.models import record


def put(folder, version, model=None, warmup=None):
    """Version n multiplies by n."""
    path = folder / str(version)
    path.mkdir(exist_ok=True)
    if warmup:
        (path / "assets.extra").mkdir(exist_ok=True)
        log = field(6, field(1, tfserving.encode_request(warmup, model="any")))
        (path / "assets.extra/tf_serving_warmup_requests").write_bytes(record(log))
    (path / "net.onnx").write_bytes(onnx_model(int(version)) if model is None else model)


def versions(server):
    statuses = fetch(server, "/v1/models/m").json.get("model_version_status", [])
    return [int(entry["version"]) for entry in statuses if entry["state"] == "AVAILABLE"]


@pytest.mark.parametrize("flags", [[], ["--processes=1"]])
def test_a_new_version_takes_over_and_a_bad_one_does_not(tmp_path, connect, flags):
    put(tmp_path, "001")
    (tmp_path / "notes").mkdir()
    with serving(tmp_path, "--model=m", "--port=0", "--poll=0.05", *flags) as server:
        clients = [connect(server, protocol) for protocol in ("tfserving", "onnx", "kserve")]
        with steady_load(*[lambda c=c: c.predict({"x": X}, model="m")["y"][0, 0] for c in clients]) as factors:
            put(tmp_path, 2, warmup={"x": X})
            eventually(lambda: 2 in factors and versions(server) == [2])

            put(tmp_path, 3, model=onnx_model(3)[:40])
            put(tmp_path, 4, warmup={"x": X.astype(np.int32)})
            (tmp_path / "5").mkdir()
            eventually(lambda: "version 3 is not served" in server.log and "record 1 of" in server.log)
            assert versions(server) == [2]

            put(tmp_path, 3)
            eventually(lambda: 3 in factors and versions(server) == [3])
            shutil.rmtree(tmp_path / "3")
            eventually(lambda: versions(server) == [2])
        assert set(factors) <= {1, 2, 3}
        assert server.log.count("version 4 is not served") == 1
        if flags:
            tasks = Path(f"/proc/{server.process.pid}/task")
            # One worker, and multiprocessing's own helper.
            eventually(lambda: sum(len(file.read_text().split()) for file in tasks.glob("*/children")) <= 2)


def test_an_empty_folder_is_waited_on_and_several_versions_can_be_kept(tmp_path):
    with serving(tmp_path, "--model=m", "--port=0", "--poll=0.05", "--keep-versions=2") as server:
        assert fetch(server, "/v2/health/ready").status == 503
        for version in (9, 10, 11):
            put(tmp_path, version)
        eventually(lambda: versions(server) == [11, 10])
        assert fetch(server, "/v2/health/ready").status == 200


def test_a_folder_of_broken_versions_fails_at_the_start(tmp_path):
    put(tmp_path, 1, model=b"broken")
    result = run_python("-m", "tensorwire", "serve", tmp_path, "--port=0")
    assert (result.returncode, "no version" in result.stderr, "net.onnx" in result.stderr) == (1, True, True)
