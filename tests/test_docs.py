"""The Python blocks of each page run, in order, as one program."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def program(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_snippets_run(page, tmp_path):
    (tmp_path / "snippets.py").write_text(program(page), encoding="utf-8")
    result = subprocess.run([sys.executable, "snippets.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_demo_runs():
    output = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    assert (output.count("without a copy"), output.count("green")) == (5, 7)
    assert [line.split()[-1] for line in output.splitlines()[-6:]] == ["green", "blue", "red"] * 2


@pytest.mark.parametrize("name", ["", ".tfserving", ".onnx", ".kserve", ".mmdeploy", ".coreml", ".pb2"])
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(f"tensorwire{name}")
    public = {name: getattr(module, name) for name in module.__all__ if name != "__version__"}
    for owner_name, owner in [item for item in public.items() if inspect.isclass(item[1])]:
        ours = [base for base in owner.__mro__ if base.__module__.startswith("tensorwire")]
        members = [(name, member) for base in ours for name, member in vars(base).items() if not name.startswith("_")]
        public |= {
            f"{owner_name}.{name}": member
            for name, member in members
            if inspect.isroutine(member) or inspect.isdatadescriptor(member)
        }
    assert not " ".join(name for name, value in public.items() if not value.__doc__)
