"""The threads of onnxruntime stay within the cores that the process may use."""

import os
from pathlib import Path

import pytest
from hosting.support import factor, workers, write
from server.support import serving

CORES = sorted(os.sched_getaffinity(0))[:2]


def count_threads(model, cores, *flags):
    with serving(model, "--port=0", *flags, preexec_fn=lambda: os.sched_setaffinity(0, cores)) as server:
        assert factor(server, "m") == 2
        return sum(len(list(Path(f"/proc/{pid}/task").iterdir())) for pid in workers(server))


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
@pytest.mark.parametrize("processes", [1, 2])
def test_a_process_with_one_core_to_itself_starts_no_pool(tmp_path, processes):
    arguments = write(tmp_path / "m.onnx", 2), CORES[:processes], f"--processes={processes}"
    assert count_threads(*arguments) == count_threads(*arguments, "--threads=2") - processes
