"""Unmodified packages on our runtime, each in a process of its own."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorwire as tw
from pb2_support import protoc, run_python

WORK = """
    import hashlib, runpy, numpy as np, tensorwire as tw
    from google.protobuf.message import Message
    script, *packages = sys.argv[1:]
    if packages:
        tw.pb2.install(*packages)
    work = runpy.run_path(script)
    assert issubclass(work["MESSAGE_CLASS"], tw.pb2.Message) == bool(packages)
    for job in work["JOBS"]:
        for index, result in enumerate(job()):
            if isinstance(result, Message):
                assert isinstance(result, tw.pb2.Message) == bool(packages)
                result = result.SerializeToString(deterministic=True)
            data = result.encode() if isinstance(result, str) else bytes(memoryview(result))
            print("result", job.__name__, index, len(data), hashlib.sha256(data).hexdigest())
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("package", ["onnx", "coremltools"])
def test_results_equal_those_on_upb(package, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    script = Path(__file__).parent / "workloads" / f"{package}_work.py"

    def results(folder, packages):
        printed = run_python(WORK, script, *packages, without=["tensorflow", "torch"], cwd=folder)
        return [line for line in printed.splitlines() if line.startswith("result")]

    with ThreadPoolExecutor() as pool:
        ours, upbs = pool.map(results, [tmp_path_factory.mktemp(package) for _ in range(2)], [[package], []])
    assert ours == upbs and len(ours) > 15


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """A folder with generated modules, in `my_app.protos` and in a package whose name starts the same."""
    folder = tmp_path_factory.mktemp("app")
    sources = {
        "my_app/protos/unit.proto": "enum Unit { METRE = 0; SECOND = 1; } message Amount { Unit unit = 1; }",
        "my_app/protos/job.proto": """
            import "google/protobuf/timestamp.proto";
            import "my_app/protos/unit.proto";
            import "my_app/protos_too/note.proto";
            message Job {
                message Step { Amount amount = 1; }
                repeated Step steps = 1;
                google.protobuf.Timestamp due = 2;
                Note note = 3;
            }""",
        "my_app/protos_too/note.proto": "message Note { string text = 1; }",
    }
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'syntax = "proto3"; {text}')
    protoc(folder, folder)
    return folder


def test_only_the_named_package_changes(app):
    code = """
        import datetime, tensorwire as tw
        tw.pb2.install("my_app.protos")
        from google.protobuf import json_format, timestamp_pb2
        from my_app.protos import job_pb2, unit_pb2
        from my_app.protos_too import note_pb2
        tw.pb2.install("my_app.protos")
        classes = job_pb2.Job, job_pb2.Job.Step, unit_pb2.Amount, note_pb2.Note, timestamp_pb2.Timestamp
        print([issubclass(cls, tw.pb2.Message) for cls in classes])
        job = job_pb2.Job(note=note_pb2.Note(text="n"), due=timestamp_pb2.Timestamp(seconds=1))
        job.steps.add().amount.CopyFrom(unit_pb2.Amount(unit=unit_pb2.SECOND))
        job.due = datetime.datetime(2030, 1, 1)
        assert type(job.steps[0].amount) is unit_pb2.Amount and job.note == note_pb2.Note(text="n")
        print(json_format.MessageToDict(job))
    """
    assert run_python(code, cwd=app).splitlines() == [
        "[True, True, True, False, False]",
        "{'steps': [{'amount': {'unit': 'SECOND'}}], 'due': '2030-01-01T00:00:00Z', 'note': {'text': 'n'}}",
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_pickle_opens_on_the_other_runtime(app, order):
    prelude = "import pickle, tensorwire as tw; tw.pb2.install(*sys.argv[2:]); from my_app.protos.job_pb2 import Job\n"
    writer, reader = [["my_app.protos"], []][::order]
    dump = "print(pickle.dumps([Job(note={'text': 'n'}), Job.Step(amount={'unit': 1})]).hex())"
    pickled = run_python(prelude + dump, "", *writer, cwd=app)
    load = "job, step = pickle.loads(bytes.fromhex(sys.argv[1])); print(type(job) is Job, job.note.text, step.amount)"
    assert run_python(prelude + load, pickled, *reader, cwd=app) == "True n unit: SECOND\n\n"


@pytest.mark.parametrize(
    ("package", "error", "text"),
    [
        ("tensorflow", ValueError, "tensorflow cannot run"),
        ("tensorflow.core.framework", ValueError, "tensorflow cannot run"),
        ("google", ValueError, "google.protobuf cannot run"),
        ("pytest", RuntimeError, r"already imported; call install\('pytest'\) before"),
        ("no_such_package.protos", ModuleNotFoundError, "no_such_package"),
        (["onnx"], TypeError, "names of packages"),
    ],
)
def test_refusals(package, error, text):
    with pytest.raises(error, match=text):
        tw.pb2.install(package)


def test_a_refusal_installs_nothing():
    code = """
        import pytest, tensorwire as tw
        with pytest.raises(ValueError):
            tw.pb2.install("onnx", "tensorflow")
        import onnx
        with pytest.raises(RuntimeError, match="already imported"):
            tw.pb2.install("onnx")
        print(issubclass(onnx.ModelProto, tw.pb2.Message))
    """
    assert run_python(code) == "False\n"
