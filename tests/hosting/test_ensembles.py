"""Triton's ensembles. tests/heavy compares them with Triton's own."""

import argparse
import asyncio
import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorwire as tw
import tritonclient.grpc as triton
from hosting.support import factor, write
from server.support import X, assert_arrays, eventually, fails, fetch, serving
from tensorwire._cli import serve as command
from tensorwire._cli import serve_sources, upstream_flags
from tensorwire._server.admin import Admin
from tensorwire._server.handlers import LastReply


def tensor(role, name, dims="[-1]", dtype="FP32", more=""):
    return f'{role} [{{ name: "{name}" data_type: TYPE_{dtype} dims: {dims} {more} }}]'


def step(model, inputs, outputs, version=-1):
    """Each mapping is `name:tensor`. The model and each mapping have a line of their own."""
    maps = [("input_map", pair) for pair in inputs.split()] + [("output_map", pair) for pair in outputs.split()]
    lines = ['{} {{ key: "{}" value: "{}" }}'.format(field, *pair.split(":")) for field, pair in maps]
    return "\n".join([f'step {{ model_name: "{model}" model_version: {version}', *lines, "}"])


def ensemble(*steps, tensors=None, rows=0):
    tensors = tensors or [tensor("input", "in"), tensor("output", "out")]
    return "\n".join([f'platform: "ensemble" max_batch_size: {rows}', *tensors, "ensemble_scheduling {", *steps, "}"])


@pytest.fixture
def server(serve):
    """The steps' models are functions, which loads far quicker than the command does."""
    server = serve(None)
    for name, handler in {"double": lambda x: x * 2, "inc": lambda x: x + 1}.items():
        server.add_model(name, lambda inputs, handler=handler: {"y": handler(inputs["x"])}, **declared([None]))
    server.add_model("sub", lambda inputs: {"y": inputs["a"] - inputs["b"]}, inputs=["a", "b"], outputs=["y"])
    return server


def declared(shape, dtype="float32"):
    return {"inputs": {"x": (dtype, shape)}, "outputs": {"y": (dtype, shape)}}


@pytest.fixture
def load(server, tmp_path):
    def load(config, **others):
        for name, text in {"e": config, **others}.items():
            write(tmp_path / name / "config.pbtxt", text)
        command.add_arguments(parser := argparse.ArgumentParser())
        upstream_flags.translate(options := parser.parse_args([f"--model-repository={tmp_path}"]))
        catalog = serve_sources.catalog(Admin(server), options)
        catalog.load_first()
        return lambda inputs, **options: server.predict(inputs, model="e", **options)

    return load


V = np.array([1, 2, 3], np.float32)


def test_steps_run_in_the_order_of_their_tensors_and_ensembles_nest(load):
    inner = ensemble(step("inc", "x:t", "y:out"), step("double", "x:in", "y:t"))
    ask = load(ensemble(step("z", "in:t", "out:out"), step("z", "in:in", "out:t")), z=inner)
    assert_arrays(ask({"in": V}), {"out": (V * 2 + 1) * 2 + 1})


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_give_what_their_steps_compute(load, seed):
    rng, values, steps = random.Random(seed), {"in": V}, []
    for number in range(12):
        a, b = rng.choices(list(values), k=2)
        if rng.random() < 0.5:
            steps.append(step("sub", f"a:{a} b:{b}", f"y:t{number}"))
            values[f"t{number}"] = values[a] - values[b]
        else:
            steps.append(step("inc", f"x:{a}", f"y:t{number}"))
            values[f"t{number}"] = values[a] + 1
    del values["in"]
    rng.shuffle(steps)
    ask = load(ensemble(*steps, tensors=[tensor("input", "in"), *(tensor("output", name) for name in values)]))
    assert_arrays(ask({"in": V}), values)
    wanted = rng.sample(list(values), 2)
    assert_arrays(ask({"in": V}, outputs=wanted), {name: values[name] for name in wanted})


def test_a_step_starts_as_soon_as_its_own_inputs_are_there(server, load):
    def meeting(inputs):
        both_run.wait(30)
        inputs["x"] += 10
        return {"y": inputs["x"]}

    both_run = threading.Barrier(2)
    server.add_model("meet", meeting, workers=2)
    steps = [step("meet", "x:in", "y:a"), step("double", "x:in", "y:t"), step("meet", "x:t", "y:b")]
    assert_arrays(load(ensemble(*steps, step("sub", "a:a b:b", "y:out")))({"in": V}), {"out": -V})


def test_each_step_has_its_own_batching(server, load):
    def noting(inputs):
        sizes.append(len(inputs["x"]))
        return {"y": inputs["x"] + 1}

    sizes = []
    for rows in 2, 4:
        server.add_model(f"by{rows}", noting, max_batch_size=rows, max_batch_delay=60, **declared([None, 3]))
    ask = load(ensemble(step("by2", "x:in", "y:t"), step("by4", "x:t", "y:out"), rows=2))
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda n: ask({"in": X[:1] * n})["out"], range(4)))
    np.testing.assert_array_equal(replies, [X[:1] * n + 2 for n in range(4)])
    assert sizes == [2, 2, 4]


def test_steps_get_the_id_and_the_parameters_and_run_only_if_they_are_needed(server, load):
    calls = []
    server.add_model("spy", lambda inputs, call: calls.append(call) or {"y": inputs["x"], "unmapped": [1]})
    tensors = [tensor("input", "in"), tensor("output", "a"), tensor("output", "b")]
    ask = load(ensemble(step("spy", "x:in", "y:a"), step("inc", "x:in", "y:b"), tensors=tensors))
    assert_arrays(ask({"in": V}, outputs=["b"]), {"b": V + 1})
    assert_arrays(ask({"in": V}, id="7", parameters={"k": "v"}, timeout=50), {"a": V, "b": V + 1})
    assert [(call.id, call.parameters, call.outputs) for call in calls] == [("7", {"k": "v"}, ("y",))]
    assert calls[0].time_remaining() <= 50


def test_a_step_names_its_version_or_follows_the_latest(server, load):
    server.add_model("inc", lambda inputs: {"y": inputs["x"] + 2}, version=2)
    ask = load(ensemble(step("inc", "x:in", "y:t", version=1), step("inc", "x:t", "y:out")))
    assert_arrays(ask({"in": V}), {"out": V + 3})


def test_a_tensor_that_is_left_out_stays_left_out(server, load):
    optional = {name: tw.TensorSpec("float32", [None], optional=True) for name in "xy"}
    server.add_model("maybe", lambda inputs: {"y": inputs["x"]} if inputs else {}, inputs=optional, outputs=optional)
    tensors = [tensor("input", "in", more="optional: true"), tensor("output", "out")]
    ask = load(ensemble(step("maybe", "x:in", "y:t"), step("maybe", "x:t", "y:out"), tensors=tensors))
    assert_arrays(ask({"in": V}), {"out": V})
    assert ask({}) == {}


def test_a_batch_of_one_is_made_and_undone_between_models(server, load):
    def noting(inputs):
        shapes.append(inputs["x"].shape)
        return {"y": inputs["x"]}

    shapes = []
    server.add_model("rows", noting, max_batch_size=8, **declared([None, 3]))
    server.add_model("whole", noting, **declared([None, 3]))
    server.add_model("one", noting, **declared([3]))
    chain = [step("rows", "x:in", "y:a"), step("whole", "x:a", "y:b"), step("rows", "x:b", "y:c")]
    ask = load(ensemble(*chain, step("one", "x:c", "y:out"), rows=8))
    assert_arrays(ask({"in": X[:1]}), {"out": X[:1]})
    assert shapes == [(1, 3), (1, 3), (1, 3), (3,)]
    with fails("INVALID_ARGUMENT", r"^in ensemble 'e', input \"x\": expected float32\[3\]"):
        ask({"in": X})
    with fails("INVALID_ARGUMENT", "at most 8"):
        ask({"in": X.repeat(5, 0)})


def test_an_output_has_the_labels_of_its_step(server, load):
    labelled = {"y": tw.TensorSpec("float32", [3], labels=["a", "b", "c"])}
    server.add_model("labelled", lambda inputs: {"y": inputs["x"]}, outputs=labelled)
    load(ensemble(step("labelled", "x:in", "y:out")))
    with triton.InferenceServerClient(server.address) as client:
        inputs = [triton.InferInput("in", [3], "FP32").set_data_from_numpy(V)]
        reply = client.infer("e", inputs, outputs=[triton.InferRequestedOutput("out", class_count=1)])
    assert reply.as_numpy("out").tolist() == [b"3.000000:2:c"]


def test_an_ensemble_that_does_not_batch_has_steps_that_do_and_its_own_reshape(server, load):
    server.add_model("rows", lambda inputs: {"y": inputs["x"]}, max_batch_size=8, **declared([None, 3]))
    tensors = [tensor("input", "in", "[3, 1]", more="reshape { shape: [3] }"), tensor("output", "out", "[3]")]
    assert_arrays(load(ensemble(step("rows", "x:in", "y:out"), tensors=tensors))({"in": V[:, None]}), {"out": V})


def test_a_failure_keeps_its_code_and_cancels_the_other_steps(server, load):
    def refusing(inputs):
        eventually(lambda: calls)
        raise tw.RpcError("NOT_FOUND", "no such user")

    calls = []
    server.add_model("refuse", refusing)
    server.add_model("wait", lambda inputs, call: calls.append(call) or (eventually(call.cancelled) and {}))
    ask = load(ensemble(step("refuse", "x:in", "y:a"), step("wait", "x:in", "y:b"), step("sub", "a:a b:b", "y:out")))
    with fails("NOT_FOUND", r"^in ensemble 'e', no such user \(in its step '\w+'\)$"):
        ask({"in": V})
    eventually(calls[0].cancelled)


def test_the_steps_after_a_decoupled_one_run_for_each_of_its_replies(server, load, connect):
    def each(inputs):
        for value in inputs["x"]:
            if value < 0:
                raise tw.RpcError("OUT_OF_RANGE", "negative")
            yield {"y": np.array([value, value])}

    server.add_model("each", each, workers=2)
    steps = [step("inc", "x:in", "y:a"), step("each", "x:a", "y:b"), step("double", "x:b", "y:c")]
    load(ensemble(*steps, step("each", "x:c", "y:out")))
    client = connect(server, "kserve")
    assert [reply["out"][0] for reply in client.stream({"in": V}, model="e")] == [4, 4, 6, 6, 8, 8]
    assert not list(client.stream({"in": V[:0]}, model="e"))
    with fails("OUT_OF_RANGE", "in ensemble 'e', negative"):
        list(client.stream({"in": -V}, model="e"))
    assert fetch(server, "/v2/models/e/config").json["model_transaction_policy"] == {"decoupled": True}


def test_a_reply_that_a_step_marks_as_its_last_stays_marked(server, load):
    async def twice(inputs):
        yield {"y": inputs["x"]}
        yield LastReply(y=inputs["x"])

    server.add_model("twice", twice)
    load(ensemble(step("twice", "x:in", "y:a"), step("twice", "x:a", "y:b"), step("inc", "x:b", "y:out")))
    replies = server.stream({"in": V}, model="e")
    assert ["triton_final_response" in reply.parameters for reply in replies] == [False, False, False, True]


def test_leaving_a_stream_ends_its_decoupled_step(server, load):
    async def endless(inputs):
        try:
            yield {"y": inputs["x"]}
            await asyncio.Event().wait()
        finally:
            closed.set()

    closed = threading.Event()
    server.add_model("endless", endless)
    load(ensemble(step("endless", "x:in", "y:out")))
    assert_arrays(next(server.stream({"in": V}, model="e")), {"out": V})
    assert closed.wait(30)


FIRST = step("double", "x:in", "y:t")


@pytest.mark.parametrize(
    ("config", "line", "reason"),
    [
        ('name: "e"\nplatform: "ensemble"', 2, "needs ensemble_scheduling"),
        (ensemble(FIRST, step("absent", "x:t", "y:out")), 9, "'absent' is missing"),
        (ensemble(FIRST, step("inc", "x:t", "y:out", 2)), 9, "version 2 of model 'inc' is not served"),
        (ensemble(FIRST, step("inc", "x:t", "y:out").replace("model_version: -1", "")), 9, "-1 is the latest"),
        (ensemble(FIRST, step("inc", "x:t", "")), 9, "step 2 needs its output_map"),
        (ensemble(FIRST, step("ints", "x:t", "y:out")), 10, r"'t' has a type mismatch: float32.*'double', but int64"),
        (ensemble(FIRST, step("matrix", "x:t", "y:out")), 10, r"'t' has a shape mismatch: .*\[-1\].*\[2, 2\]"),
        (ensemble(FIRST, tensors=[tensor("input", "in"), tensor("output", "t", dtype="FP16")]), 3, "type mismatch"),
        (ensemble(FIRST, step("inc", "x:t z:in", "y:out")), 11, "model 'inc' has no input 'z'"),
        (ensemble(FIRST, step("inc", "x:t", "z:out")), 11, "model 'inc' has no output 'z'"),
        (ensemble(FIRST, step("sub", "a:t", "y:out")), 9, "input 'b' of model 'sub' is missing from input_map"),
        (ensemble(FIRST, step("inc", "x:tt", "y:out")), 10, "no step writes it"),
        (ensemble(FIRST), 3, "'out' is no input of the ensemble, and no step writes it"),
        (ensemble(FIRST, step("inc", "x:in", "y:out")), 7, "no step reads it"),
        (ensemble(FIRST, step("inc", "x:in", "y:t")), 11, "'t' is written twice"),
        (ensemble(step("sub", "a:in b:out", "y:t"), step("inc", "x:t", "y:out")), 5, "cycle: 'sub' -> 'inc' -> 'sub'"),
        (ensemble(FIRST, step("e", "in:t", "out:out")), 9, "ensembles form a cycle: 'e' -> 'e'"),
        (ensemble(step("pairs", "x:in", "y:out"), rows=4), 5, "max_batch_size is 4, but .* 'pairs' is only 2"),
        (ensemble(step("each", "x:in", "y:t"), step("sub", "a:t b:in", "y:out")), 9, "decoupled model 'each'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_mistake_is_refused_with_its_file_and_line(server, load, tmp_path, config, line, reason):
    def each(inputs):
        yield inputs

    server.add_model("ints", lambda inputs: inputs, **declared([None], "int64"))
    server.add_model("matrix", lambda inputs: inputs, **declared([2, 2]))
    server.add_model("pairs", lambda inputs: inputs, max_batch_size=2)
    server.add_model("each", each)
    with pytest.raises(ValueError, match=f"{re.escape(str(tmp_path / 'e' / 'config.pbtxt'))}:{line}: .*{reason}"):
        load(config)


def test_inputs_of_unequal_batch_sizes_are_named(load):
    tensors = [tensor("input", "a"), tensor("input", "b"), tensor("output", "out")]
    ask = load(ensemble(step("sub", "a:a b:b", "y:out"), tensors=tensors, rows=4))
    with fails("INVALID_ARGUMENT", "same batch size, but have .*'b': 2"):
        ask({"a": V[None], "b": np.stack([V, V])})


def test_a_cycle_of_ensembles_is_refused_for_each(load, caplog):
    with pytest.raises(ValueError, match=r"e, other|other, e"):
        load(ensemble(step("other", "in:in", "out:out")), other=ensemble(step("e", "in:in", "out:out")))
    assert len(re.findall(r"config.pbtxt:5: the ensembles form a cycle: \S+ -> \S+ -> ", caplog.text)) == 2


def test_the_command_loads_an_ensemble_with_its_steps_and_follows_them(tmp_path):
    tensors = [tensor("input", "x", "[3]"), tensor("output", "y", "[3]")]
    config = ensemble(step("two", "x:x", "y:t"), step("three", "x:t", "y:y"), tensors=tensors, rows=4)
    write(tmp_path / "a" / "config.pbtxt", "\ufeff" + config.replace("\n", "\r\n"))
    for name, value in {"two": 2, "three": 3, "unused": 4}.items():
        write(tmp_path / name / "1" / "model.onnx", value)
    flags = [f"--model-repository={tmp_path}", "--model-control-mode=explicit", "--port=0"]
    with serving(*flags) as server, triton.InferenceServerClient(server.address) as client:
        client.load_model("a")
        assert [factor(server, name) for name in ("a", "two", "three", "unused")] == [6, 2, 3, None]
        served = json.loads(fetch(server, "/v2/models/a/config").body)
        assert served["platform"] == "ensemble" and not served["instance_group"]
        assert [step["input_map"] for step in served["ensemble_scheduling"]["step"]] == [{"x": "x"}, {"x": "t"}]
        write(tmp_path / "two" / "2" / "model.onnx", 5)
        client.load_model("two")
        assert factor(server, "a") == 15
        client.unload_model("three")
        assert not client.is_model_ready("a") and client.is_server_ready()
        client.load_model("a")
        client.unload_model("a", unload_dependents=True)
        assert [factor(server, name) for name in ("a", "two", "three")] == [None, 5, None]


def test_an_ensemble_comes_back_with_its_steps_unless_it_was_itself_unloaded(tmp_path):
    tensors = [tensor("input", "x", "[3]"), tensor("output", "y", "[3]")]
    inner = [step("two", "x:x", "y:t"), step("three", "x:t", "y:y")]
    for name, steps in {"inner": inner, "outer": [step("inner", "x:x", "y:y")]}.items():
        write(tmp_path / name / "config.pbtxt", ensemble(*steps, tensors=tensors, rows=4))
    for name, value in {"two": 2, "three": 3}.items():
        write(tmp_path / name / "1" / "model.onnx", value)
    flags = [f"--model-repository={tmp_path}", "--model-control-mode=explicit", "--load-model=outer", "--port=0"]
    with serving(*flags) as server, triton.InferenceServerClient(server.address) as client:
        for action, name, expected in [
            ("unload", "two", [None, None]),
            ("unload", "three", [None, None]),
            ("load", "two", [None, None]),
            ("load", "three", [6, 6]),
            ("unload", "inner", [None, None]),
            ("load", "two", [None, None]),
            ("load", "inner", [6, 6]),
            ("unload", "two", [None, None]),
            ("unload", "outer", [None, None]),
            ("load", "two", [6, None]),
        ]:
            getattr(client, f"{action}_model")(name)
            assert [factor(server, each) for each in ("inner", "outer")] == expected, (action, name)
            assert client.is_server_ready()
        assert "ERROR" not in server.log
