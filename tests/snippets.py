"""Runs the Python blocks of a page, in order, as one program. A `text` block right after one is what it prints."""

import doctest
import re
import subprocess
import sys

BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
END_OF_BLOCK = "\x1e"


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def needs_torch(page):
    return any(re.search(r"^(import|from) torch\b", code, re.MULTILINE) for code, _ in blocks(page))


def assert_shows(shown, printed):
    """`...` stands for whatever differs from run to run."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"shown:\n{shown}\nprinted:\n{printed}"


def run_page(page, folder):
    # Worker processes import the program again.
    separator = f"if __name__ == '__main__': print(end={END_OF_BLOCK!r}, flush=True)\n"
    program = "".join(code + separator for code, _ in blocks(page))
    (folder / "snippets.py").write_text(program, encoding="utf-8")
    result = subprocess.run([sys.executable, "snippets.py"], cwd=folder, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    for (_, shown), printed in zip(blocks(page), result.stdout.split(END_OF_BLOCK), strict=False):
        if shown:
            assert_shows(shown, printed)
