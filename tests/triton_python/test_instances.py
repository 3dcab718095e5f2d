"""What a model.py meets here that cannot be compared with Triton: loads, deaths, cancellations, logs and metrics."""

import importlib.util
import json
import os
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import tensorwire as tw
import tritonclient.grpc
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from server.support import eventually, fails, fetch
from triton_python.cases import Call, serve, strings

TENSORS = """
backend: "python"
input { name: "code" data_type: TYPE_STRING dims: 1 }
output { name: "y" data_type: TYPE_STRING dims: 1 }
"""
DECOUPLED = "model_transaction_policy { decoupled: true }"
# It runs the code that a test sends, and answers with `y` as JSON if that is set.
MODEL = """
import asyncio, json, os, threading, time
from pathlib import Path
import numpy as np
import triton_python_backend_utils as pb_utils

HERE = Path(pb_utils.get_model_dir())

def response(y):
    return pb_utils.InferenceResponse([pb_utils.Tensor("y", np.array([json.dumps(y)], dtype=object))])

def inner(model, code):
    inputs = [pb_utils.Tensor("code", np.array([code], dtype=object))]
    return pb_utils.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=["y"])

def until(condition):
    while not condition():
        time.sleep(0.01)

class TritonPythonModel:
    def initialize(self, args):
        self.args = args

    def execute(self, requests):
        names = dict(globals(), self=self, requests=requests, sender=requests[0].get_response_sender())
        try:
            exec(requests[0].inputs()[0].as_numpy().item(), names)
            return names["sender"].send(response(names["y"]), 1) if "y" in names else names.get("result")
        finally:
            del names["requests"]
            if not names.get("keep"):
                del names["sender"]

    def finalize(self):
        (HERE / f"finalized {os.getpid()}").touch()
"""


def write(repository, name, config="", source=MODEL):
    (folder := repository / name / "1").mkdir(parents=True)
    (folder / "model.py").write_text(source)
    (folder.parent / "config.pbtxt").write_text(TENSORS + config)
    return folder


def code(text):
    return {"code": [textwrap.dedent(text)]}


class Served:
    def __init__(self, command, client, repository):
        self.command, self.client, self.repository = command, client, repository

    def run(self, text, model="m", **options):
        return json.loads(self.client.predict(code(text), model=model, **options)["y"].item())

    def stream(self, text, model="stream"):
        with closing(self.client.stream(code(text), model=model)) as replies:
            yield from (json.loads(reply["y"].item()) for reply in replies)

    def has_written(self, model, name):
        return (self.repository / model / "1" / name).exists()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    write(repository, "m", 'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "env.tar.gz" } }')
    write(repository, "two", "instance_group { kind: KIND_GPU gpus: [0, 1] }")
    write(repository, "stream", DECOUPLED)
    with (
        serve(repository) as command,
        tw.Client(command.address, "kserve", timeout=60) as client,
    ):
        yield Served(command, client, repository)


def test_only_a_worker_can_import_the_module():
    assert importlib.util.find_spec("triton_python_backend_utils") is None


def test_each_instance_has_its_own_process_and_device(served):
    meet = """
        (HERE / f"pid {os.getpid()}").touch()
        until(lambda: len(list(HERE.glob("pid *"))) == 2)
        y = [self.args["model_instance_kind"], self.args["model_instance_device_id"]]
    """
    with ThreadPoolExecutor() as threads:
        assert sorted(threads.map(served.run, [meet] * 2, ["two"] * 2)) == [["GPU", "0"], ["GPU", "1"]]


@pytest.mark.parametrize(
    "use",
    [
        "pb_utils.no_such_name",
        "pb_utils.load_model('two')",
        "pb_utils.unload_model('two')",
        "requests[0].set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)",
        "pb_utils.InferenceResponse([], parameters={'k': 1})",
    ],
)
def test_what_is_not_offered_says_so(served, use):
    with fails("INTERNAL", "triton_python_backend_utils does not offer"):
        served.run(use)


def test_the_traceback_goes_to_the_log_and_not_to_the_caller(served):
    with pytest.raises(tw.RpcError, match=r"ZeroDivisionError: division by zero$"):
        served.run("1 / 0")
    assert 'model.py", line' in served.command.log


def test_the_log_has_what_a_model_logs_and_prints(served):
    served.run("print('printed'); pb_utils.Logger.log_warn('one\\nline'); pb_utils.Logger.log_verbose('hidden'); y = 0")
    log = served.command.log
    assert "printed\n" in log and "WARNING tensorwire.m: 'one\\nline'\n" in log and "hidden" not in log
    assert "EXECUTION_ENV_PATH is ignored" in log


def test_a_model_does_not_see_the_flags_of_the_server(served):
    program = "import argparse; p = argparse.ArgumentParser(); p.add_argument('--k', default=3); y = p.parse_args().k"
    assert served.run(program) == 3


def test_a_model_can_set_up_its_own_logging(served):
    program = """
        import logging
        logging.basicConfig(filename=HERE / "own.log", level=logging.DEBUG, format="%(message)s")
        logging.debug("for the file")
        pb_utils.Logger.log_info("for the server")
        y = (HERE / "own.log").read_text()
    """
    assert served.run(program) == "for the file\n"
    assert "for the server" in served.command.log


@pytest.mark.parametrize(
    "given", ["x", "x.__dlpack__()", "pb_utils.Tensor('x', x)", "pb_utils.Tensor('x', x).to_dlpack()"]
)
def test_dlpack(served, given):
    program = f"""
        x = np.arange(6, dtype=np.int16).reshape(2, 3)
        tensor = pb_utils.Tensor.from_dlpack("y", {given})
        tensor.as_numpy()[0, 0] = 9
        y = [np.from_dlpack(tensor).tolist(), tensor.triton_dtype()]
    """
    assert served.run(program) == [[[9, 1, 2], [3, 4, 5]], 7]


def test_a_model_sees_that_its_request_is_cancelled(served):
    program = "(HERE / 'began').touch(); until(requests[0].is_cancelled); (HERE / 'saw').touch()"
    with tritonclient.grpc.InferenceServerClient(served.command.address) as client:
        arguments = Call("m", {"code": strings(program)}).arguments(tritonclient.grpc)
        pending = client.async_infer(**arguments, callback=lambda result, error: None)
        eventually(lambda: served.has_written("m", "began"))
        assert not served.has_written("m", "saw")
        pending.cancel()
        eventually(lambda: served.has_written("m", "saw"))


def test_a_thread_sees_that_its_stream_is_cancelled(served):
    program = """
        keep = sender.send(response(1)) or True
        threading.Thread(target=lambda: (until(sender.is_cancelled), (HERE / "left").touch())).start()
    """
    with closing(served.stream(program)) as replies:
        assert next(replies) == 1
        assert list(served.stream("y = 2")) == [2]
    eventually(lambda: served.has_written("stream", "left"))


def test_the_calls_of_an_async_decoupled_model_overlap(served):
    waiting = """
        keep, self.event = True, asyncio.Event()
        async def run():
            sender.send(response("waits"))
            await self.event.wait()
            raise KeyError("woken")
        result = run()
    """
    waking = """
        keep = True
        async def run():
            self.event.set()
            answer = await inner("stream", "y = 5").async_exec(decoupled=True)
            sender.send(next(answer), 1)
        result = run()
    """
    with closing(served.stream(waiting)) as replies:
        assert next(replies) == "waits"
        assert list(served.stream(waking)) == [5]
        with fails("INTERNAL", "KeyError: 'woken'"):
            next(replies)


def test_an_exit_in_an_async_execute_fails_only_its_request(served):
    with fails("INTERNAL", "SystemExit"):
        served.run("async def run(): raise SystemExit\nresult = run()\nkeep = True")
    assert served.run("async def run(): return [response(1)]\nresult = run()\nkeep = True") == 1


def test_a_request_that_is_dropped_fails(served):
    with fails("INTERNAL", "dropped the request"):
        served.run("pass")
    with fails("INTERNAL", "dropped the request"):
        list(served.stream("sender.send(response(1))"))


def test_a_fast_sender_waits_for_its_reader(served):
    program = """
        def send():
            for self.sent in range(100):
                sender.send(response("x" * 2**20))
            sender.send(flags=1)
        keep = threading.Thread(target=send)
        keep.start()
    """
    with closing(served.stream(program)) as replies:
        next(replies)
        counts = [-1]
        eventually(lambda: counts.extend(served.stream("time.sleep(0.3); y = self.sent")) or counts[-1] == counts[-2])
        assert counts[-1] < 80
        assert sum(1 for _ in replies) == 99


def test_a_call_that_could_only_deadlock_fails(served):
    assert "deadlock" in served.run("y = inner('m', 'y = 1').exec().error().message()")
    assert served.run("y = inner('two', 'y = 1').exec().has_error()", "two") is False


def test_an_error_ends_a_stream_that_a_model_reads(served):
    failing = "sender.send(response(1)); raise KeyError"
    assert served.run(f"y = [each.has_error() for each in inner('stream', {failing!r}).exec(True)]") == [False, True]


@pytest.mark.parametrize("ending", ["cancel", "drop"])
def test_a_model_can_leave_a_stream_that_it_reads(served, ending):
    endless = f"sender.send(response(1)); until(sender.is_cancelled); (HERE / {ending!r}).touch()"
    program = f"""
        responses = inner("stream", {endless!r}).exec(decoupled=True)
        next(responses)
        responses = {"responses.cancel() or list(responses)" if ending == "cancel" else "[]"}
        y = responses
    """
    assert served.run(program) == []
    eventually(lambda: served.has_written("stream", ending))


def test_a_death_fails_the_open_requests_and_the_instance_starts_again(served):
    with closing(served.stream("self.kept = sender; sender.send(response(os.getpid()))")) as replies:
        os.kill(pid := next(replies), signal.SIGKILL)
        with fails("INTERNAL"):
            next(replies)
    with fails("INTERNAL"):
        list(served.stream("os._exit(1)"))
    assert list(served.stream("y = os.getpid()")) not in ([], [pid])


def samples(served, prefix):
    families = text_string_to_metric_families(fetch(served.command, "/metrics").body.decode())
    found = [sample for family in families for sample in family.samples if sample.name.startswith(prefix)]
    return {(sample.name, *sample.labels.values()): sample.value for sample in found}


def test_models_add_to_the_same_metrics(served):
    program = r"""
        Family = pb_utils.MetricFamily
        self.metrics = [
            Family("own_ns", 'a "\\ \n', Family.COUNTER).Metric({"path": '"\\\n'}),
            Family("own_total", "", Family.COUNTER).Metric(),
            Family("own_size", "", Family.HISTOGRAM).Metric(buckets=[1, 2.5]),
        ]
        self.metrics[0].increment(2), self.metrics[1].increment(0.5), self.metrics[2].observe(2.5)
        y = self.metrics[0].value()
    """
    assert [served.run(program), *served.stream(program)] == [2, 4]
    assert samples(served, "own") == {
        ("own_ns", '"\\\n'): 4,
        ("own_total",): 1,
        **{("own_size_bucket", bound): count for bound, count in [("1.0", 0), ("2.5", 2), ("+Inf", 2)]},
        ("own_size_count",): 2,
        ("own_size_sum",): 5,
    }
    with fails("INTERNAL", "is a counter already"):
        served.run("pb_utils.MetricFamily('own_ns', '', pb_utils.MetricFamily.GAUGE).Metric()")
    assert [served.run("y = self.metrics = 0"), *served.stream("y = self.metrics = 0")] == [0, 0]
    eventually(lambda: not samples(served, "own"))


@pytest.mark.parametrize("name, labels", [("a b", {}), ("tensorwire_calls", {}), ("fine", {"a\nb": ""})])
def test_a_name_cannot_break_the_scrape(served, name, labels):
    with fails("INTERNAL", "cannot be the name"):
        served.run(f"pb_utils.MetricFamily({name!r}, '', pb_utils.MetricFamily.GAUGE).Metric({labels!r})")


@pytest.mark.parametrize(
    "kind, use",
    [
        ("COUNTER", "Metric().set(1)"),
        ("COUNTER", "Metric().increment(-1)"),
        ("GAUGE", "Metric().observe(1)"),
        ("HISTOGRAM", "Metric()"),
        ("HISTOGRAM", "Metric(buckets=[2, 1])"),
    ],
)
def test_a_metric_does_only_what_its_kind_can(served, kind, use):
    with fails("INTERNAL", "TritonModelException"):
        served.run(f"pb_utils.MetricFamily('a_{kind}', '', pb_utils.MetricFamily.{kind}).{use}")


def test_finalize_runs_at_a_reload_and_at_the_end(tmp_path):
    folder = write(tmp_path, "m")
    flags = ["--model-control-mode=explicit", "--load-model=m"]
    with serve(tmp_path, *flags) as command, tw.Client(command.address, "kserve") as client:
        served = Served(command, client, tmp_path)
        first = served.run("y = os.getpid()")
        (folder / "model.py").write_text(f"{MODEL}\nNEW = True")
        assert fetch(command, "/v2/repository/models/m/load", {}).status == 200
        second = served.run("y = NEW and os.getpid()")
        eventually(lambda: served.has_written("m", f"finalized {first}"))
        command.process.terminate()
        assert command.process.wait(60) == 0
    assert served.has_written("m", f"finalized {second}")


def test_a_request_to_load_sees_new_weights_but_not_what_initialize_wrote(tmp_path):
    reading = "self.weights = (HERE / 'weights').read_text(); (HERE / 'cache').write_text(str(os.getpid()))"
    folder = write(tmp_path, "m", source=MODEL.replace("self.args = args", reading))
    (folder / "weights").write_text("old")
    with serve(tmp_path, "--model-control-mode=explicit") as command, tw.Client(command.address, "kserve") as client:

        def load():
            assert fetch(command, "/v2/repository/models/m/load", {}).status == 200
            return Served(command, client, tmp_path).run("y = [self.weights, os.getpid()]")

        assert load() == load()
        (folder / "weights").write_text("newer")
        assert load()[0] == "newer"
        assert "since its files have changed" in command.log


def test_the_working_directory_hides_no_module_of_a_model(tmp_path):
    (write(tmp_path / "models", "m", source=f"{MODEL}\nimport utils") / "utils.py").write_text("OWNER = 'model'")
    (tmp_path / "utils.py").write_text("OWNER = 'directory'")
    with serve("models", cwd=tmp_path) as command, tw.Client(command.address, "kserve") as client:
        assert Served(command, client, tmp_path).run("y = utils.OWNER") == "model"


def completing(*lines):
    return (
        MODEL
        + "\n    @staticmethod\n    def auto_complete_config(config):"
        + "".join(f"\n        {line}" for line in lines)
    )


BROKEN = {
    "syntax": ("\ndef (", "model.py:2: SyntaxError"),
    "no_class": ("", "has no class TritonPythonModel"),
    "no_execute": ("class TritonPythonModel: pass", "has no method execute"),
    "import": ("import no_such_package", "model.py:1: ModuleNotFoundError: No module named 'no_such_package'"),
    "library": ("import json\ndef read():\n    json.loads('')\nread()", "model.py:3: JSONDecodeError"),
    "exit": ("raise SystemExit(2)", "model.py:1: SystemExit: 2"),
    "initialize": (
        MODEL.replace("self.args = args", "raise pb_utils.TritonModelException('no weights')"),
        "no weights",
    ),
    "no_return": (completing("pass"), "must return the config"),
    "other_dims": (
        completing("config.add_output({'name': 'y', 'data_type': 'TYPE_STRING', 'dims': [2]})"),
        "the output 'y' has dims [1] in the config, but [2] in the model",
    ),
    "bad_dtype": (
        completing("config.add_output({'name': 'z', 'data_type': 'FLOAT', 'dims': [2]})", "return config"),
        "FLOAT",
    ),
}


def test_a_model_that_cannot_load_says_why(tmp_path):
    for name, (source, _) in BROKEN.items():
        write(tmp_path, name, source=source)
    with serve(".", "--exit-on-error=false", cwd=tmp_path) as command:
        reasons = {entry["name"]: entry["reason"] for entry in fetch(command, "/v2/repository/index", {}).json}
        assert 'model.py", line 4, in <module>' in command.log and "importlib" not in command.log
    assert {name: reasons[name] for name, (_, words) in BROKEN.items() if words not in reasons[name]} == {}


def test_auto_complete_can_be_switched_off(tmp_path):
    write(tmp_path, "m", source=completing("raise ValueError"))
    with serve(tmp_path, "--disable-auto-complete-config") as command:
        assert fetch(command, "/v2/models/m/ready").status == 200
