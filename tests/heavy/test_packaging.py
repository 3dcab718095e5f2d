"""Each way to install, in a clean environment outside the checkout."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from codec.wire import tensor

ROOT = Path(__file__).parents[2]
MIL_UINT1 = 37
# Builds share the checkout's compiled dependencies.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {
    "CARGO_TARGET_DIR": str(ROOT / "target")
}
UNOPTIMIZED = "--config-settings=maturin.build-args=--profile=dev"

pytestmark = pytest.mark.timeout(1800)


def run(*command, cwd=ROOT):
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def install(folder, *requirements, python=sys.executable):
    """Return the new environment's Python."""
    run(python, "-m", "venv", folder / "env")
    run(folder / "env/bin/pip", "install", *requirements, cwd=folder)
    return folder / "env/bin/python"


def assert_the_demo_runs(folder, *python):
    shutil.copy(ROOT / "examples/demo.py", folder)
    assert run(*python, "demo.py", cwd=folder).count("green") == 7


@pytest.fixture(scope="module")
def wheel():
    """From `make wheel`. The builds here are not optimized, since that takes minutes, and each checks two things."""
    (built,) = (ROOT / "target/wheel").iterdir()
    return built


def test_the_wheel_is_small_abi3_and_typed(wheel):
    assert "-cp311-abi3-" in wheel.name
    assert wheel.stat().st_size < 8_000_000
    with zipfile.ZipFile(wheel) as archive:
        assert {"tensorwire/py.typed", "tensorwire/_native/rpc.pyi"} <= set(archive.namelist())
        assert sum(name.endswith(".so") for name in archive.namelist()) == 1


def test_the_wheel_needs_only_numpy_and_ml_dtypes_and_no_avx2(wheel, tmp_path):
    python = install(tmp_path, wheel)
    names = {
        line.split("==")[0].replace("-", "_") for line in run(python, "-m", "pip", "list", "--format=freeze").split()
    }
    assert names - {"pip", "setuptools"} == {"ml_dtypes", "numpy", "tensorwire"}
    assert_the_demo_runs(tmp_path, python)
    assert run(python.with_name("tensorwire"), "--version").startswith("tensorwire ")

    assert platform.machine() == "x86_64"
    # It has no AVX2. On one without AVX, numpy's import crashes wherever OPENBLAS_CORETYPE is pinned.
    old_cpu = ["qemu-x86_64", "-cpu", "IvyBridge", python]
    assert_the_demo_runs(tmp_path, *old_cpu)
    script = (
        "import numpy as np; from tensorwire import _native, tfserving as f; x = np.arange(-9000, 9000) ** 3;"
        "print(_native.VARINT_KERNEL, (f.decode_tensor(f.encode_tensor(x, typed=True)) == x).all())"
    )
    assert run(*old_cpu, "-c", script, cwd=tmp_path).split() == ["portable", "True"]

    without_numpy = (
        "from tensorwire.onnx.onnx_ml_pb2 import TensorProto as T; x = [n**3 for n in range(-9000, 9000)];"
        "print(list(T.FromString(T(int64_data=x).SerializeToString()).int64_data) == x)"
    )
    assert run("qemu-x86_64", "-cpu", "Nehalem", python, "-c", without_numpy, cwd=tmp_path).split() == ["True"]


def test_the_wheel_on_numpy_1_26(wheel, tmp_path):
    python = install(tmp_path, wheel, "numpy==1.26.*")
    assert_the_demo_runs(tmp_path, python)
    uint1 = tensor("coreml", MIL_UINT1, [3], b"\7")
    script = f"import tensorwire as tw\ntry: tw.coreml.decode_tensor({uint1!r})\nexcept tw.DecodeError as e: print(e)"
    assert run(python, "-c", script, cwd=tmp_path).startswith("uint1 needs a newer ml_dtypes")


def test_the_wheel_on_a_newer_python_and_the_newest_protobuf(wheel, tmp_path):
    peers = ["pytest", "pytest-timeout", "grpcio", "protobuf>=7", "prometheus_client"]
    python = install(tmp_path, wheel, *peers, python="python3.14")
    assert_the_demo_runs(tmp_path, python)
    # These lean on reference counts, which newer Pythons keep differently, and on upb's behaviour.
    tests = ["tests/server/test_handlers.py", "tests/pb2/test_against_upb.py"]
    run(python, "-m", "pytest", "-p", "no:cacheprovider", *tests)


def test_the_sdist_on_free_threaded_python_whose_threads_share_everything(tmp_path):
    run(sys.executable, "-m", "maturin", "sdist", "--out", tmp_path / "dist")
    (sdist,) = (tmp_path / "dist").iterdir()
    python = install(tmp_path, sdist, UNOPTIMIZED, "pytest", "pytest-timeout", python="python3.14t")
    assert_the_demo_runs(tmp_path, python)
    assert "cpython-314t" in run(python, "-c", "import tensorwire; print(tensorwire._native.__file__)", cwd=tmp_path)
    tests = ["tests/heavy/shared_by_threads.py", "tests/pb2/test_threads.py"]
    run(python, "-m", "pytest", "-p", "no:cacheprovider", *tests)
    service = shutil.copytree(ROOT / "tests/servicers/library", tmp_path / "library")
    run(python, "-m", "tensorwire", "generate", "library.proto", cwd=service)
    run(python, "-m", "unittest", "checks", cwd=service)


def test_from_git_without_the_server_feature(tmp_path):
    python = install(tmp_path, f"git+{ROOT.as_uri()}", f"{UNOPTIMIZED} --no-default-features --features=python")
    script = """
import tensorwire as tw
print(tw.onnx.decode_tensor(tw.onnx.encode_tensor([1, 2])))
for name in ("Server", "Client", "AsyncClient"):
    try:
        getattr(tw, name)
    except ImportError as error:
        print("feature 'server'" in str(error))
"""
    assert run(python, "-c", script, cwd=tmp_path).splitlines() == ["[1 2]", "True", "True", "True"]
