"""What a server prints when it starts, and `serve --reload`."""

import os
import signal
import sys

import pytest
from server.support import eventually, fetch, open_socket, serving
from tensorwire._cli import main

APP = r"""
import tensorwire as tw

server = tw.Server(port=0)
inputs = {
    "text": (str, ["rows"]),
    "k\x1b[2J": tw.TensorSpec("int64", [None, 1], default=5, description="How many\n  clässes"),
    "mask": tw.TensorSpec(optional=True),
    "image": (bytes, [None]),
    "exported": ("float32", ["s77", "2*s77 + 1", "unk__12", "bus2"]),
}
server.add_model("rank", print, version=2, inputs=inputs, outputs={"score": ("float32", [])})
server.add_model("rank", print)
server.add_model("any\n", print)
if __name__ == "__main__":
    server.run()
""".replace("print", "lambda inputs: inputs")


@pytest.mark.parametrize("program", [["app.py"], ["-m", "tensorwire", "serve", "app:server"]], ids=" ".join)
def test_the_address_and_each_models_tensors_are_printed(tmp_path, program):
    (tmp_path / "app.py").write_text(APP, encoding="utf-8")
    with serving(program=program, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}) as server:
        assert fetch(server, "/v2/health/ready").status == 200
        server.process.terminate()
        assert server.process.stdout.read().splitlines() == [
            rf"serving any\n on {server.address}",
            "model rank",
            "  input text: str[rows]",
            r"  input k\x1b[2J: int64[?, 1], default 5 (How many cl\xe4sses)",
            "  input mask: any[...], optional",
            "  input image: bytes[?]",
            "  input exported: float32[?, ?, ?, bus2]",
            "  output score: float32[]",
            r"model any\n",
            "  inputs are not declared",
            "  outputs are not declared",
            f"try it at http://{server.address}/docs",
        ]


def is_closed(server):
    try:
        open_socket(server).close()
    except ConnectionError:
        return True


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_reload_follows_edits_and_survives_a_syntax_error(tmp_path, connect, ending):
    for folder in ("code", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "code/app.py").write_text("from factor import N\ndef f(inputs): return {'y': [N]}")

    def edit(text):
        # The same size and time make Python take its cached bytecode.
        (tmp_path / "new").write_text(text)
        os.utime(tmp_path / "new", (1e9, 1e9))
        (tmp_path / "new").replace(tmp_path / "code/factor.py")

    def answer_after_restart():
        while not server.process.stdout.readline().startswith("serving f on"):
            assert server.process.poll() is None, server.log
        return connect(server).predict({"x": [1]})["y"].item()

    edit("N = 1")
    with serving("../code/app.py:f", "--reload", "--port=0", cwd=tmp_path / "elsewhere") as server:
        assert connect(server).predict({"x": [1]})["y"].item() == 1
        if ending == signal.SIGTERM:
            edit("N = 2")
            assert answer_after_restart() == 2
            edit("N = (")
            eventually(lambda: "starts again" in server.log)
            assert "SyntaxError" in server.log
            edit("N = 3")
            assert answer_after_restart() == 3
        server.process.send_signal(ending)
        assert server.process.wait(60) == (0 if ending == signal.SIGTERM else -ending)
        eventually(lambda: is_closed(server))


def test_reload_names_its_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "watchfiles", None)
    assert main(["serve", "app.py:f", "--reload"]) == 1
    assert "tensorwire[reload]" in capsys.readouterr().err
