"""The manual's examples run, and print what it shows."""

import importlib
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from snippets import blocks, needs_torch, run_page

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


# tests/pytorch runs the pages that need torch.
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p) and not needs_torch(p)], ids=lambda page: page.name)
def test_snippets_run(page, tmp_path):
    run_page(page, tmp_path)


def test_a_page_that_shows_another_output_fails(tmp_path):
    (page := tmp_path / "page.md").write_text("```python\nprint(1)\n```\n\n```text\n2\n```\n")
    with pytest.raises(AssertionError, match="printed:"):
        run_page(page, tmp_path)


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


def test_the_page_of_commands_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/document_commands.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/document_commands.py"
