"""`tensorwire tune`. Its handlers sleep, so that the best setting is the same on any machine."""

import os
import shlex
import sys

import numpy as np
import pytest
from server.support import X, onnx_model, serving
from tensorwire._cli import main
from tensorwire._cli.load import Result
from tensorwire._cli.requests import Prepared
from tensorwire._cli.tune import search
from tensorwire._cli.tune.probes import Probes
from tensorwire._cli.tune.progress import Progress
from tensorwire._cli.tune.trials import Served, Setting, Trial

APP = """
import random, threading, time
import tensorwire as tw

device = threading.Lock()

def double(inputs):
    with device:
        time.sleep(0.03)
    return {"y": inputs["x"] * 2}

def center(inputs):
    return {"y": double(inputs)["y"] - inputs["x"].mean(axis=0)}

def noisy(inputs):
    return {"y": [random.random()]}

server = tw.Server()
server.add_model("m", double)
"""


@pytest.fixture
def tune(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "usable_cores", lambda: 1)
    (tmp_path / "my app").mkdir()
    (tmp_path / "my app/app.py").write_text(APP)
    (tmp_path / "request.json").write_text('{"x": [[1.5, 2, 3]]}')

    def run(source, *flags, status=0):
        assert main(["tune", source, "request.json", "--seconds=3", *flags]) == status
        out, err = capsys.readouterr()
        assert status or not err
        return out + err, [] if status else shlex.split(out.splitlines()[-1])

    return run


def test_the_last_line_serves_a_model_that_gains_by_batching(tune, connect):
    _, command = tune("my app/app.py:double", "--model=twice")
    assert command[:5] == ["tensorwire", "serve", "my app/app.py:double", "--model", "twice"]
    assert "--max-batch-size" in command
    with serving(*command[2:], "--port=0") as server:
        assert connect(server).predict({"x": X}, model="twice")["y"].tolist() == (X * 2).tolist()


def test_a_model_that_mixes_rows_is_not_batched(tune):
    out, command = tune("my app/app.py:center")
    assert "wrong answers: output 'y' differs" in out
    assert "--max-batch-size" not in command


def test_a_model_file_is_tried_with_threads(tune, tmp_path):
    (tmp_path / "twice.onnx").write_bytes(onnx_model(2))
    out, command = tune("twice.onnx", "--p99=60000")
    assert "--workers 1 --threads 1" in out and "--max-batch-size 8" in out and "wrong" not in out
    assert command[:3] == ["tensorwire", "serve", "twice.onnx"]


@pytest.mark.parametrize(("name", "text"), [("noisy", "cannot be checked"), ("server", "settings in Python")])
def test_what_cannot_be_tuned_is_served_as_it_is(tune, name, text):
    out, command = tune(f"my app/app.py:{name}")
    assert text in out
    assert command == ["tensorwire", "serve", f"my app/app.py:{name}"]


def test_mistakes_and_an_impossible_latency_end_it(tune, tmp_path):
    assert "missing.onnx is neither" in tune("missing.onnx", status=1)[0]
    assert "no setting has a p99 of 1e-06 ms" in tune("my app/app.py:noisy", "--p99=0.000001", status=1)[0]
    (tmp_path / "request.json").write_text('{"other": [1]}')
    assert "the request fails: INTERNAL" in tune("my app/app.py:double", status=1)[0]


def loaded(answers, failures=None):
    return Result(1, 1, 1, 1, 1, failures or {}, 0, answers)


def probes_of(model, *examples):
    def ask(request):
        try:
            return loaded([(0, [{"y": model(**request.inputs)}])])
        except (KeyError, AssertionError):
            return loaded([], {"INTERNAL": (1, "")})

    return Probes([Prepared(inputs, {}) for inputs in examples], (), ask)


def batched(probes, model):
    names = probes.requests[0].inputs
    outputs = model(**{name: np.concatenate([each.inputs[name] for each in probes.requests]) for name in names})
    return probes.difference(loaded([(index, [{"y": row[None]}]) for index, row in enumerate(outputs)]))


@pytest.mark.parametrize("x", [[[0, 0]], [[1, 1]], [[5, -3]], [[0.0, 0.0]], [[0.5, np.nan]], [[-2.0, 1e6]]], ids=str)
@pytest.mark.parametrize(
    ("model", "mixes"),
    [
        (lambda x: np.tanh(x / 7).astype(np.float32), False),
        (lambda x: x - x.mean(axis=0), True),
        (lambda x: x / (1 + np.nanmax(np.abs(x))), True),
        (lambda x: x + x[0], True),
        (lambda x: x[::-1], True),
    ],
)
def test_probes_show_whether_a_model_mixes_rows(x, model, mixes):
    assert bool(batched(probes_of(model, {"x": np.array(x)}), model)) == mixes


def test_probes_see_mixing_beside_a_huge_column_and_in_a_text_of_one_word():
    def priced(x):
        return np.c_[np.full(len(x), 1e6), x / x.max()]

    def padded(x):
        return np.full(len(x), max(len(text.split()) for text in x))

    assert batched(probes_of(priced, {"x": np.array([[1.0, 2.0]])}), priced)
    assert batched(probes_of(padded, {"x": np.array([b"hello"], object)}), padded)


def test_text_is_varied_and_a_file_needs_a_second_example():
    def longest(x):
        return np.full(len(x), max(map(len, x)))

    assert batched(probes_of(longest, {"x": np.array([b"a few words"], object)}), longest)
    cat, dog = ({"x": np.array([image], object)} for image in (b"\xff1", b"\xff22"))
    assert probes_of(longest, cat).unvaried == ["x"]
    assert not (probes := probes_of(longest, cat, dog)).unvaried and batched(probes, longest)


class Simulated:
    """Trials whose rates come from a formula."""

    rows = model_count = 1

    def __init__(self, rate, is_python):
        self.rate, self.done, self.default = rate, [], Served(1, 0, is_python, False)
        self.probes = probes_of(lambda x: x, {"x": X})

    def run(self, setting):
        self.done.append(Trial(setting, rate=self.rate(setting), is_late=self.rate(setting) < 0))
        return self.done[-1]


@pytest.mark.parametrize(
    ("rate", "is_python", "best"),
    [
        (lambda setting: 100 + len(setting.flags()) / 10, False, Setting()),
        (lambda setting: min(setting.workers or 1, 32) / (1 + setting.max_batch_size), True, Setting(workers=32)),
        (lambda setting: (setting.processes or 1) / (1 + setting.max_batch_size), True, Setting(processes=8)),
        (lambda setting: 1 + min(setting.max_batch_size, 128), False, Setting(max_batch_size=128)),
        (lambda s: (s.workers or 1) * {0: 1, 2: 3, 8: 2}.get(s.max_batch_size, -1), False, Setting(8, 0, 1, 2)),
    ],
)
def test_the_search_finds_the_best_setting(monkeypatch, rate, is_python, best):
    monkeypatch.setattr(search, "usable_cores", lambda: 8)
    assert search.Search(trials := Simulated(rate, is_python), 60).run() == best
    assert len(trials.done) <= 13


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_the_progress_bar_shows_in_a_terminal(monkeypatch):
    reader, writer = os.openpty()
    with open(reader, "rb", buffering=0) as screen, open(writer, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        with Progress(60) as progress:
            progress.set_label("--workers 2")
            shown = b""
            while b"--workers 2" not in shown:
                shown += screen.read(100)
    assert b"....] " in shown
