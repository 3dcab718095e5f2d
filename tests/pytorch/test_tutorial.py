"""Follows docs/tutorial.md: saves its files, types its commands, and compares what they print."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from snippets import assert_shows

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")


def without_figures(text):
    return re.sub(r"\d[\d.,]*(?<!\.)", "0", text)


@pytest.mark.timeout(600)
def test_the_tutorial(tmp_path, stack):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    page = PAGE.replace(":8500", f":{port}").replace(" tensorwire serve", f" tensorwire serve --port {port}")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = {"shell": True, "cwd": tmp_path, "env": environment, "text": True}
    for code, name in re.findall(r"^```py\n(# (\S+)\n.*?)^```", page, re.MULTILINE | re.DOTALL):
        (tmp_path / name).write_text(code)

    def wait_for(shown):
        last = without_figures(shown.splitlines()[-1]).split()
        while last not in map(str.split, without_figures(log.read_text()).splitlines()):
            assert server.poll() is None
            time.sleep(0.1)

    log = tmp_path / "server.log"
    steps = re.findall(r"^\$ ([^\n]*)\n((?:(?!\$ |```)[^\n]*\n)*)", page, re.MULTILINE)
    assert len(steps) == 10
    for command, shown in steps:
        if "tensorwire serve" in command:
            server = stack.enter_context(subprocess.Popen(f"exec env {command} > {log}", **shell))
            stack.callback(server.terminate)
            log.touch()
            wait_for(shown)
            assert_shows(shown, log.read_text())
        elif "tensorwire tune" in command:
            server.terminate()
            assert server.wait() == 0
            log.unlink()
            # What it picks depends on the machine.
            printed = subprocess.check_output(f"{command} --seconds 10", **shell).splitlines()
            assert printed[0].split() == shown.splitlines()[0].split()
            assert printed[-1].startswith("tensorwire serve sentiment=app.py:Sentiment")
        elif "tensorwire bench" in command or "/models/" in command:
            assert_shows(without_figures(shown), without_figures(subprocess.check_output(command, **shell)))
        else:
            assert_shows(shown, subprocess.check_output(command, **shell))
    wait_for(re.search(r"^```text\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1])
