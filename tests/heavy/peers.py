"""Installs the real Triton, KServe, MLServer, mosec and perf_analyzer, and runs Python functions on them on loopback.

Each is installed on first use into a folder of its own under `$TENSORWIRE_PEERS`, or else `.peers`. The benchmarks
use this module too, so each server is set up for its best speed.
"""

import fcntl
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(os.environ.get("TENSORWIRE_PEERS") or Path(__file__).parents[2] / ".peers").absolute()
ADAPTERS = Path(__file__).with_name("peer_adapters")
SITE = f"lib/python{sysconfig.get_python_version()}/site-packages"
UV = [sys.executable, "-m", "uv", "--quiet"]
LOOPBACK = "127.0.0.1"
LARGEST_MESSAGE = 2**31 - 1
VERSIONS = {
    "Triton": "2.51",
    "KServe": "0.21.0",
    "MLServer": "1.7.1",
    "mosec": "0.9.8",
    "LitServe": "0.2.19",
    "onnxruntime": "1.32.0",
}
# glibc then keeps large buffers between calls, where it would fault fresh pages in for each.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
NO_TELEMETRY = {"OTEL_SDK_DISABLED": "true", "ORT_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True)
class Model:
    """`source` is a module that defines `predict`, from a dict of arrays to a dict of arrays.

    `inputs` and `outputs` map a name to KServe's datatype and a shape. With a `max_batch_size`, which KServe ignores,
    the first dimension holds the rows. On Triton, `predict` may yield if the model `streams`, and `config` is
    added to its config.pbtxt.
    """

    name: str
    source: str
    inputs: Mapping[str, tuple[str, Sequence[int]]]
    outputs: Mapping[str, tuple[str, Sequence[int]]]
    max_batch_size: int = 0
    instances: int = 1
    streams: bool = False
    config: str = ""


DOUBLE = Model(
    "m", "def predict(inputs): return {'y': inputs['x'] * 2}", {"x": ("FP32", [-1, -1])}, {"y": ("FP32", [-1, -1])}
)


@dataclass(frozen=True)
class Peer:
    """A server whose models are ready. `grpc` and `http` are addresses; `pid` leads its group of processes."""

    grpc: str
    http: str
    pid: int
    seconds_to_ready: float

    def processes(self) -> list[Path]:
        """The folder in /proc of each of its processes."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found += [folder] * (os.getpgid(int(folder.name)) == self.pid)
        return found

    def cpu_seconds(self) -> float:
        """The CPU time so far of all its threads that are still running."""
        nanoseconds = 0
        for file in (file for process in self.processes() for file in process.glob("task/*/schedstat")):
            with suppress(OSError):
                nanoseconds += int(file.read_text().split()[0])
        return nanoseconds / 1e9


@contextmanager
def triton(
    *models: Model, ensembles: Mapping[str, str] | None = None, environment: Mapping[str, str] | None = None
) -> Iterator[Peer]:
    """`ensembles` has the config of each."""
    with tempfile.TemporaryDirectory() as folder:
        for name, config in (ensembles or {}).items():
            Path(folder, name, "1").mkdir(parents=True)
            Path(folder, name, "config.pbtxt").write_text(config)
        for model in models:
            version = Path(folder, model.name, "1")
            _write_source(version, model)
            shutil.copy(ADAPTERS / "for_triton.py", version / "model.py")
            (version.parent / "config.pbtxt").write_text(_triton_config(model))
        with triton_repository(Path(folder), "--disable-auto-complete-config", environment=environment) as peer:
            yield peer


@contextmanager
def triton_repository(folder: Path, *flags: str, environment: Mapping[str, str] | None = None) -> Iterator[Peer]:
    """Triton on a model repository. It has the Python back end and ensembles. Its own search paths come first."""
    home = _installed("triton", _install_triton)
    server = home / SITE / "pytriton/tritonserver"
    grpc_port, http_port = free_ports(2)
    prefix = f"tensorwire-triton-{uuid.uuid4().hex}"
    command = [
        server / "bin/tritonserver",
        f"--model-repository={folder}",
        f"--backend-directory={server / 'backends'}",
        *(f"--grpc-address={LOOPBACK}", f"--grpc-port={grpc_port}"),
        *(f"--http-address={LOOPBACK}", f"--http-port={http_port}"),
        *(f"--allow-{service}=false" for service in ("metrics", "sagemaker", "vertex-ai")),
        f"--backend-config=python,shm-region-prefix-name={prefix}",
        *("--log-info=false", "--exit-timeout-secs=0", *flags),
    ]
    variables = {
        "PATH": f"{home / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(home / SITE),
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    for name, value in (environment or {}).items():
        variables[name] = f"{variables[name]}:{value}" if name in variables else value
    try:
        with started(command, grpc_port, http_port, _model_names(folder), variables) as peer:
            yield peer
    finally:
        # Unless it is given seconds to unload its models, it leaves their shared memory behind.
        for path in Path("/dev/shm").glob(f"{prefix}*"):
            path.unlink(missing_ok=True)


@contextmanager
def tensorwire_repository(folder: Path, *flags: str) -> Iterator[Peer]:
    """Our own command on a model repository, with Triton's flags."""
    grpc_port, http_port = free_ports(2)
    command = [
        *(sys.executable, "-m", "tensorwire", "serve", f"--model-repository={folder}", f"--host={LOOPBACK}"),
        *(f"--grpc-port={grpc_port}", f"--http-port={http_port}", *flags),
    ]
    with started(command, grpc_port, http_port, _model_names(folder)) as peer:
        yield peer


def _model_names(repository: Path) -> list[str]:
    return sorted(folder.name for folder in repository.iterdir() if folder.is_dir())


@contextmanager
def kserve(*models: Model) -> Iterator[Peer]:
    home = _installed("kserve", _install_kserve)
    grpc_port, http_port = free_ports(2)
    with tempfile.TemporaryDirectory() as folder:
        for model in models:
            _write_source(Path(folder, model.name), model)
        command = [
            *(home / "bin/python", ADAPTERS / "for_kserve.py", folder),
            *(f"--grpc_port={grpc_port}", f"--http_port={http_port}", "--enable_latency_logging=false"),
            *(f"--grpc_max_{way}_message_length={LARGEST_MESSAGE}" for way in ("send", "receive")),
        ]
        with started(command, grpc_port, http_port, [model.name for model in models]) as peer:
            yield peer


@contextmanager
def mlserver(*models: Model) -> Iterator[Peer]:
    home = _installed("mlserver", lambda home: _environment(home, f"mlserver=={VERSIONS['MLServer']}"))
    grpc_port, http_port = free_ports(2)
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "host": LOOPBACK,
            "grpc_port": grpc_port,
            "http_port": http_port,
            "parallel_workers": 0,
            "debug": False,
            "metrics_endpoint": None,
            "metrics_dir": folder,
            "environments_dir": folder,
            "grpc_max_message_length": LARGEST_MESSAGE,
        }
        Path(folder, "settings.json").write_text(json.dumps(settings))
        for model in models:
            source = _write_source(Path(folder, model.name), model)
            described = {
                "name": model.name,
                "implementation": "for_mlserver.Function",
                "parameters": {"uri": str(source), "version": "1"},
                "max_batch_size": model.max_batch_size,
                "max_batch_time": 0.001 if model.max_batch_size else 0,
                "inputs": _described(model.inputs),
                "outputs": _described(model.outputs),
            }
            source.with_name("model-settings.json").write_text(json.dumps(described))
        command = [home / "bin/mlserver", "start", folder]
        names = [model.name for model in models]
        with started(command, grpc_port, http_port, names, {"PYTHONPATH": str(ADAPTERS)}) as peer:
            yield peer


@contextmanager
def mosec(model: Model, *flags: str) -> Iterator[Peer]:
    """It speaks only HTTP, and has its one model at /inference. Only the benchmarks use it."""
    home = _installed("mosec", lambda home: _environment(home, f"mosec=={VERSIONS['mosec']}", "msgpack"))
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        source = _write_source(Path(folder, model.name), model)
        command = [
            *(home / "bin/python", ADAPTERS / "for_mosec.py", source, str(model.instances)),
            *(f"--address={LOOPBACK}", f"--port={port}", f"--path={folder}/sockets", "--log-level=error", *flags),
        ]
        with started(command, port, port, [model.name], {"PATH": f"{home / 'bin'}:{os.environ['PATH']}"}, "/") as peer:
            yield peer


def perf_analyzer() -> list[str]:
    """The command that runs NVIDIA's load generator."""
    home = _installed("perf_analyzer", _install_perf_analyzer)
    glibc = home / "conda/x86_64-conda-linux-gnu/sysroot/lib64"
    search = f"{glibc}:{home / 'conda/lib'}:{home / 'nvidia/cuda_runtime/lib'}"
    return [
        str(glibc / "ld-linux-x86-64.so.2"),
        "--library-path",
        search,
        str(home / "perf_analyzer/bin/perf_analyzer"),
    ]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def started(
    command: Sequence[str | Path],
    grpc_port: int,
    http_port: int,
    names: Sequence[str],
    environment: Mapping[str, str] | None = None,
    probe: str = "/v2/models/{}/ready",
) -> Iterator[Peer]:
    """Run a server, and wait until the `probe` of each of these model names answers."""
    variables = {**os.environ, **KEEP_MEMORY, **NO_TELEMETRY, **(environment or {})}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each start would compile every module anew.
    with tempfile.TemporaryFile("w+") as log:
        start = time.monotonic()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables, process_group=0)
        try:
            while not _is_ready(grpc_port, http_port, [probe.format(name) for name in names]):
                if process.poll() is not None or time.monotonic() > start + 180:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not become ready:\n{log.read()}")
                time.sleep(0.01)
            yield Peer(f"{LOOPBACK}:{grpc_port}", f"{LOOPBACK}:{http_port}", process.pid, time.monotonic() - start)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_ready(grpc_port: int, http_port: int, probes: Sequence[str]) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(LOOPBACK, http_port, timeout=60)) as connection:
        for probe in probes:
            connection.request("GET", probe)
            with connection.getresponse() as reply:
                reply.read()
                if reply.status != 200:
                    return False
        socket.create_connection((LOOPBACK, grpc_port)).close()
        return True
    return False


def _write_source(folder: Path, model: Model) -> Path:
    folder.mkdir(parents=True)
    (folder / "function.py").write_text(model.source)
    return folder / "function.py"


def _described(tensors: Mapping[str, tuple[str, Sequence[int]]]) -> list[dict[str, object]]:
    return [{"name": name, "datatype": datatype, "shape": shape} for name, (datatype, shape) in tensors.items()]


def _triton_config(model: Model) -> str:
    lines = [
        f'backend: "python" max_batch_size: {model.max_batch_size}',
        f"instance_group {{ kind: KIND_CPU count: {model.instances} }}",
        f"model_transaction_policy {{ decoupled: {str(model.streams).lower()} }}",
        "dynamic_batching {}" if model.max_batch_size else "",
        model.config,
    ]
    for field, tensors in (("input", model.inputs), ("output", model.outputs)):
        for name, (datatype, shape) in tensors.items():
            dims = list(shape[1:] if model.max_batch_size else shape)
            lines.append(
                f'{field} {{ name: "{name}" data_type: TYPE_{datatype.replace("BYTES", "STRING")} dims: {dims} }}'
            )
    return "\n".join(lines)


def python_with(base: Path, name: str, *packages: str) -> Path:
    """An interpreter that has these packages besides those of `base`, whose own environment stays as it is."""

    def install(home: Path) -> None:
        subprocess.run([*UV, "venv", "--no-project", "--system-site-packages", "--python", base, home], check=True)
        subprocess.run([*UV, "pip", "install", "--python", home, *packages], check=True)

    return _installed(name, install) / "bin/python"


def _installed(name: str, install: Callable[[Path], None]) -> Path:
    """The folder of a peer. The lock lets several test runs share it, and the stamp marks a whole installation."""
    home = ROOT / name
    ROOT.mkdir(parents=True, exist_ok=True)
    with (ROOT / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp, wanted = home / "installed", json.dumps([VERSIONS, SITE])
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(home, ignore_errors=True)
            install(home)
            stamp.write_text(wanted)
    return home


def _environment(home: Path, *packages: str) -> None:
    subprocess.run([*UV, "venv", "--no-project", "--python", sys.executable, home], check=True)
    runtime = f"onnxruntime=={VERSIONS['onnxruntime']}"
    subprocess.run([*UV, "pip", "install", "--python", home, *packages, runtime], check=True)


def _install_triton(home: Path) -> None:
    _environment(home, "nvidia-pytriton==0.7.0")
    server = home / SITE / "pytriton/tritonserver"
    for stub in (server / "python_backend_stubs" / sysconfig.get_python_version()).iterdir():
        shutil.copy(stub, server / "backends/python")


def _install_kserve(home: Path) -> None:
    _environment(home, f"kserve=={VERSIONS['KServe']}", "uvloop")
    # It has no option for the address on which it listens.
    for file, everywhere in (("grpc/server.py", "[::]"), ("rest/server.py", "0.0.0.0")):
        path = home / SITE / "kserve/protocol" / file
        text = path.read_text()
        assert everywhere in text, f"{path} no longer names {everywhere}"
        path.unlink()  # It may be a hard link into uv's cache.
        path.write_text(text.replace(everywhere, LOOPBACK))


def _install_perf_analyzer(home: Path) -> None:
    """It needs a newer glibc than Debian 12 has, and opens CUDA's runtime even for system shared memory."""
    wheels = ["perf-analyzer==2.60.*", "nvidia-cuda-runtime-cu12"]
    place = ["--no-deps", "--python-platform=x86_64-manylinux_2_38", "--python", sys.executable, "--target", home]
    subprocess.run([*UV, "pip", "install", *place, *wheels], check=True)
    (home / "nvidia/cuda_runtime/lib/libcudart.so").symlink_to("libcudart.so.12")
    packages = ["sysroot_linux-64=2.39", "libstdcxx", "libzlib", "openssl"]
    subprocess.run(["micromamba", "create", "-qy", "-p", home / "conda", "-c", "conda-forge", *packages], check=True)
