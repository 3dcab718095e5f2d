"""A service, its client and its tests, in a process in which neither `grpc` nor `google` can be imported."""

import shutil
from pathlib import Path

from server.support import run_python
from tensorwire._cli import main

HERE = Path(__file__).parent
WITHOUT = "import sys; sys.modules.update(grpc=None, google=None); sys.path.insert(0, sys.argv[1])\n"


def test_a_whole_service_needs_neither(tmp_path):
    folder = shutil.copytree(HERE / "library", tmp_path / "library")
    assert main(["generate", "-I", str(folder), "-o", str(folder), str(folder / "library.proto")]) == 0
    result = run_python("-c", WITHOUT + "import unittest; unittest.main('checks', argv=['checks'])", str(folder))
    assert result.returncode == 0, result.stderr
    assert "Ran 8 tests" in result.stderr


def test_stored_and_bundled_modules_need_neither():
    modules = "shop.order_pb2_grpc, tensorwire.kserve.grpc_service_pb2_grpc"
    result = run_python(
        "-c", f"{WITHOUT}import {modules}; print('numpy' in sys.modules)", str(HERE.parent / "generate" / "stored_v1")
    )
    assert result.stdout == "False\n", result.stderr
