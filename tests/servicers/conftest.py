import importlib.util
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
import tensorwire as tw
from server.support import UNLIMITED
from servicers.support import add
from tensorwire._cli import main

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """`generated(messages, services)` gives the interop modules. Each is "protoc" or "ours"."""
    out = tmp_path_factory.mktemp("generated")
    (out / "protoc").mkdir()
    targets = [f"--{plugin}_out={out / 'protoc'}" for plugin in ("python", "grpc_python")]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{HERE}", *targets, "interop.proto"], check=True)
    assert main(["generate", "-I", str(HERE), "-o", str(out / "ours"), str(HERE / "interop.proto")]) == 0

    def load(maker, name):
        spec = importlib.util.spec_from_file_location(name, out / maker / f"{name}.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    def modules(messages, services):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "interop_pb2", pb2 := load(messages, "interop_pb2"))
            return SimpleNamespace(pb2=pb2, grpc=load(services, "interop_pb2_grpc"), folder=out / messages)

    return modules


@pytest.fixture
def host(stack):
    """Start a server with these methods of "test.Service", and return it with a channel to it."""

    def start(*methods, **options):
        server = tw.Server(**{"port": 0, **options})
        if methods:
            add(server, methods)
        server.start()
        stack.callback(server.stop, 0)
        return server, stack.enter_context(grpc.insecure_channel(server.address, options=UNLIMITED))

    return start
