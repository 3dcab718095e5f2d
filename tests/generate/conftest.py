import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest
from tensorwire._cli import main


class Project:
    """A folder with schemas in `protos`, and modules in `out`. It is the current folder."""

    samples = Path(__file__).parent / "protos"

    def __init__(self, folder, capsys):
        self.protos, self.out, self._capsys = folder / "protos", folder / "out", capsys
        self.protos.mkdir()

    def write(self, files):
        for name, text in files.items():
            (self.protos / name).parent.mkdir(parents=True, exist_ok=True)
            (self.protos / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def run(self, *arguments, status=0):
        """Run the command, and return what it says."""
        actual = main(["generate", "-o", "out", *map(str, arguments)])
        said = self._capsys.readouterr().err
        assert actual == status, said
        return said

    def generate(self, files, status=0):
        self.write(files)
        return self.run("-I", "protos", *(f"protos/{name}" for name in files), status=status)

    def generate_samples(self):
        assert self.run("-I", self.samples, self.samples) == ""

    def describe(self, *arguments):
        """Have protoc write `set.binpb`."""
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-Iprotos", "-oset.binpb", *arguments], check=True)

    def written(self):
        return {path.relative_to(self.out).as_posix(): path.read_bytes() for path in self.out.rglob("*.py*")}

    def load(self, module):
        invalidate_caches()
        return import_module(module)


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "out")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)
    yield Project(tmp_path, capsys)
    for name in sorted(set(sys.modules) - before, reverse=True):
        module = vars(sys.modules[name]) if sys.modules[name] else {}
        if str(tmp_path) in f"{module.get('__file__')}{module.get('__path__')}":
            del sys.modules[name]
