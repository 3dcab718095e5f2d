"""PyTorch files in a Triton repository. The rules are those in the source of Triton's pytorch_backend."""

import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import tensorwire as tw
import torch
from heavy.peers import free_ports
from torch import Tensor, nn


class Arithmetic(nn.Module):
    def forward(self, a, b):
        return a - b, a + b


class Pair(NamedTuple):
    difference: Tensor
    total: Tensor


class Named(nn.Module):
    def forward(self, a, b):
        return Pair(a - b, a + b)


class Keyed(nn.Module):
    def forward(self, batch: dict[str, Tensor]):
        return {"total": batch["a"] + batch["b"], "difference": batch["a"] - batch["b"]}


class Mode(nn.Module):
    def forward(self, x):
        return x + int((x + 1).is_inference())


class Shout(nn.Module):
    def forward(self, words: list[str]):
        return [word.upper() for word in words]


def config(inputs, outputs, more='platform: "pytorch_libtorch" max_batch_size: 4 dynamic_batching {}', kind="FP32"):
    return more + "".join(
        f'\n{role} {{ name: "{name}" data_type: TYPE_{kind} dims: [1] }}'
        for role, names in (("input", inputs), ("output", outputs))
        for name in names.split()
    )


def parameters(**values):
    pairs = [f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}' for key, value in values.items()]
    return " ".join(['backend: "pytorch" max_batch_size: 4', *pairs])


TUNED = parameters(
    INFERENCE_MODE="false", DISABLE_OPTIMIZED_EXECUTION="True", INTRA_OP_THREAD_COUNT=-1, DISABLE_CUDNN=1
)
# The first input that is listed gets 10, and the second 3.
ANSWERS = {
    "numbered": (Arithmetic, "INPUT__1 INPUT__0", "OUTPUT__1 OUTPUT__0", [13, -7]),
    "one_output": (Arithmetic, "x__0 y__1", "sum__1", [13]),
    "by_parameter": (Arithmetic, "b a", "first second", [-7, 13]),
    "in_order": (Arithmetic, "b other", "output_1 output_0", [7, 13]),
    "partly_numbered": (Arithmetic, "x__1 y", "p__1 q__x", [7, 13]),
    "named_tuple": (Named, "a b", "total difference", [7, 13]),
    "dicts": (Keyed, "b a", "difference total", [-7, 13]),
    "exported": (Arithmetic, "INPUT__1 INPUT__0", "OUTPUT__1 OUTPUT__0", [13, -7]),
    "traced": (Arithmetic, "a b", "p q", [7, 13]),
    "unnamed": (Arithmetic, "a b", "p q", [7, 13]),
}
REFUSALS = {
    "too_few": (config("INPUT__0", "y"), "lists 0 inputs for the parameter 'b'"),
    "twice": (config("x__0 y__0", "y"), "lists 2 inputs for the parameter 'a'"),
    "too_many": (config("a b c", "y"), "input 'c' has the index 2, but the model has 2"),
    "no_such_output": (config("a b", "y__2"), "output 'y__2' has the index 2, but the model has 2"),
    "unlisted": ('backend: "pytorch"', "must list each input"),
    "bad_switch": (config("a b", "y", parameters(INFERENCE_MODE="maybe")), "INFERENCE_MODE must be true or false"),
    "state_dict": (config("a b", "y"), "a state dict or a module from torch.save"),
}
STRINGS = """backend: "pytorch" max_batch_size: 4 dynamic_batching {}
input { name: "TEXT__0" data_type: TYPE_STRING dims: [1] reshape { shape: [] } }
output { name: "LOUD__0" data_type: TYPE_STRING dims: [1] reshape { shape: [] } }"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A client of the whole repository, and the file that has the server's log."""
    folder, (port,) = tmp_path_factory.mktemp("models"), free_ports(1)

    def add(name, module, text):
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "config.pbtxt").write_text(text)
        torch.jit.script(module()).save(folder / name / "1/model.pt")

    for name, (module, inputs, outputs, _) in ANSWERS.items():
        add(name, module, config(inputs, outputs, *["max_batch_size: 4"] * (name == "unnamed")))
    for name, (text, _) in REFUSALS.items():
        add(name, Arithmetic, text)
    add("tuned", Mode, config("x", "y", TUNED))
    add("untuned", Mode, config("x", "y"))
    torch.jit.trace(Arithmetic(), (torch.tensor(1), torch.tensor(2))).save(folder / "traced/1/model.pt")
    add("strings", Shout, STRINGS)
    add("wrong_type", Arithmetic, config("a b", "") + '\noutput { name: "y" data_type: TYPE_FP16 dims: [1] }')
    torch.save({}, folder / "state_dict/1/model.pt")
    example, shapes = (torch.ones(2, 1), torch.ones(2, 1)), [{0: torch.export.Dim("rows")}] * 2
    torch.export.save(
        torch.export.export(Arithmetic(), example, dynamic_shapes=shapes), folder / "exported/1/model.pt2"
    )

    command = [sys.executable, "-m", "tensorwire", "serve", folder, f"--port={port}"]
    with (log := folder / "log").open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            with tw.Client(f"127.0.0.1:{port}", "kserve", timeout=200, wait_for_ready=True) as client:
                yield client, log
        finally:
            process.kill()


@pytest.mark.parametrize("name", ANSWERS)
def test_tensors_are_matched_by_tritons_rules(served, name):
    _, inputs, outputs, expected = ANSWERS[name]
    reply = served[0].predict(dict(zip(inputs.split(), np.float32([[[10]], [[3]]]), strict=True)), model=name)
    assert {key: value.item() for key, value in reply.items()} == dict(zip(outputs.split(), expected, strict=True))


def test_parameters_apply_to_their_own_model(served):
    modes = [served[0].predict({"x": np.float32([[0]])}, model=name)["y"].item() for name in ("tuned", "untuned")]
    assert modes == [0, 1]
    assert "DISABLE_CUDNN: no effect here" in served[1].read_text()


def test_strings_are_lists(served):
    assert served[0].predict({"TEXT__0": [["a"], ["b"]]}, model="strings")["LOUD__0"].tolist() == [[b"A"], [b"B"]]


def test_the_configs_types_and_shapes_hold(served):
    client, one = served[0], np.float32([[1]])
    with pytest.raises(tw.RpcError, match=r'INVALID_ARGUMENT: input "a": expected float32\[\?,1\]'):
        client.predict({"a": np.float32([1, 2]).reshape(1, 2), "b": one}, model="by_parameter")
    with pytest.raises(tw.RpcError, match="has the output 'y' as float16, but the model gave float32"):
        client.predict({"a": one, "b": one}, model="wrong_type")


@pytest.mark.parametrize("name", REFUSALS)
def test_a_config_that_does_not_fit_is_refused(served, name):
    client, log = served
    with pytest.raises(tw.RpcError):
        client.predict({"a": [1]}, model=name)
    assert any(name in line and REFUSALS[name][1] in line for line in log.read_text().splitlines())
