"""Runs this program's build of tensorwire in the environment that has torch."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import tensorwire as tw

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from heavy import peers

TORCH = Path(os.environ.get("TENSORWIRE_TORCH") or Path(__file__).parents[1] / ".tools/torch")
PYTHON = TORCH / "bin/python"


@contextmanager
def serving_torch(
    arguments: Sequence[str], model: str, imports: Path, environment: Mapping[str, str] | None = None
) -> Iterator[peers.Peer]:
    """`tensorwire serve`, once `model` is ready. It finds modules in the folder `imports`."""
    (port,) = peers.free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tensorwire").symlink_to(Path(tw.__file__).parent)
        command = [PYTHON, "-m", "tensorwire", "serve", *arguments, f"--port={port}"]
        variables = {**(environment or {}), "PYTHONPATH": f"{folder}:{imports}"}
        with peers.started(command, port, port, [model], variables) as running:
            yield running
