"""Hot reload: a served version whose files change."""

import numpy as np
import pytest
from hosting.support import factor, save, vector, versions, write
from onnx import helper
from server.support import eventually, serving, steady_load


@pytest.mark.parametrize("flags", [[], ["--processes=1"]])
def test_a_version_whose_download_paused_is_loaded_again(tmp_path, connect, flags):
    graph = [helper.make_node("Add", ["x", "w"], ["y"])], [vector("x")], [vector("y")], {"w": np.full(999, 7, "f4")}
    save(tmp_path / "1/model.onnx", *graph, save_as_external_data=True, location="weights")
    weights = (tmp_path / "1/weights").read_bytes()
    write(tmp_path / "1/weights", bytes(len(weights)))  # A downloader makes the file at its full size first.
    with serving(tmp_path, "--port=0", "--poll=0.05", *flags) as server:
        client = connect(server)
        with steady_load(lambda: client.predict({"x": np.float32([0])})["y"][0]) as answers:
            eventually(lambda: answers)
            with open(tmp_path / "1/weights", "r+b") as file:
                file.write(weights)
            eventually(lambda: answers[-1] == 7)
        assert set(answers) == {0, 7}
        eventually(lambda: "loaded version 1 again, since its files have changed" in server.log)


@pytest.mark.parametrize("source", ["m", "m/model.onnx"])
def test_only_the_models_own_files_count_and_a_broken_copy_changes_nothing(tmp_path, source):
    model = write(tmp_path / "m/model.onnx", 2)
    with serving(f"m={tmp_path / source}", "--port=0", "--poll=0.05") as server:
        log = tmp_path / "m/server.log"
        with steady_load(lambda: factor(server, "m"), lambda: write(log, "busy") and 2) as factors:
            write(model, model.read_bytes()[:40])
            eventually(lambda: "version 1 stays as it is" in server.log)
            write(model, 3)
            eventually(lambda: 3 in factors)
        assert set(factors) == {2, 3}
        eventually(lambda: server.log.count("loaded version 1 again") == 1)


@pytest.mark.parametrize("folder_seconds", [0, 3600])
def test_the_model_config_file_is_read_at_its_own_interval(tmp_path, folder_seconds):
    def pin(version):
        policy = f"model_version_policy {{ specific {{ versions: {version} }} }}"
        return write(tmp_path / "config", f"model_config_list {{ config {{ name: 'm' base_path: 'm' {policy} }} }}")

    write(tmp_path / "m/1/model.onnx", 1), write(tmp_path / "m/2/model.onnx", 2)
    intervals = ["--model_config_file_poll_wait_seconds=0.05", f"--file_system_poll_wait_seconds={folder_seconds}"]
    with serving(f"--model_config_file={pin(2)}", *intervals, "--port=0") as server:
        assert versions(server, "m") == [2]
        pin(1)
        eventually(lambda: versions(server, "m") == [1])
