"""The back end for .pt2 and TorchScript files."""

import collections
import contextlib
import io
import json
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tensorwire as tw
import torch
from tensorwire._backends.backend import RuntimeOptions
from tensorwire._backends.loading import load_files
from tensorwire._backends.registry import locate
from torch import Tensor, nn
from torch.export import Dim

X = np.float32([[1, 2, 3], [4, 5, 6]])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5))

    def forward(self, x):
        return self.layers(x) + torch.ones(1)


def export(path, module, *example, **options):
    torch.export.save(torch.export.export(module, example, **options), path)
    return path


def script(path, module):
    torch.jit.script(module).save(path)
    return path


def rewritten(path, folder, change):
    """A copy of an archive, after `change` has edited the dict of its records."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(folder / "edited.pt2", "w") as target:
        change(records := {name.split("/", 1)[1]: source.read(name) for name in source.namelist()})
        for name, data in records.items():
            target.writestr(f"model/{name}", data)
    return folder / "edited.pt2"


def described(specs):
    return [(spec.name, spec.dtype, spec.shape) for spec in specs]


def numbers(outputs):
    return {name: value.tolist() for name, value in outputs.items()}


def refused(text):
    return pytest.raises(tw.RpcError, match=text, check=lambda error: error.code == tw.StatusCode.INVALID_ARGUMENT)


@pytest.fixture(scope="module")
def net():
    return Net().eval()


@pytest.fixture(scope="module")
def pt2(net, tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "net.pt2"
    return export(path, net, torch.tensor(X), dynamic_shapes=[{0: Dim("batch", max=8)}])


@pytest.mark.parametrize("kind", ["exported", "scripted", "traced", "frozen"])
def test_a_file_answers_as_its_module_does(serve, connect, tmp_path, net, pt2, kind):
    if kind == "scripted":
        script(tmp_path / "net.pt", net.train())
        net.eval()
    elif kind != "exported":
        traced = torch.jit.trace(net, torch.tensor(X))
        (torch.jit.freeze(traced) if kind == "frozen" else traced).save(tmp_path / "net.pth")
    torch.save(net.state_dict(), tmp_path / "checkpoint.pt")
    client = connect(serve(tw.load_model(pt2 if kind == "exported" else tmp_path), max_batch_size=8))
    calls = [np.tile(X, (5, 1))[:rows] * rows for rows in (1, 2, 3, 1, 10)]
    with ThreadPoolExecutor(5) as pool:
        for x, reply in zip(calls, pool.map(lambda x: client.predict({"x": x}), calls), strict=True):
            np.testing.assert_allclose(reply["output"], net(torch.tensor(x)).detach(), atol=1e-4)


def test_a_pt2_file_states_its_shapes_and_their_ranges(serve, connect, pt2):
    model = tw.load_model(pt2)
    assert described(model.signatures[0].inputs) == [("x", "float32", [None, 3])]
    assert described(model.signatures[0].outputs) == [("output", "float32", [None, 2])]
    with refused("'x': dimension 0 is 9, but the model was exported for at most 8"):
        connect(serve(model)).predict({"x": np.ones((9, 3), np.float32)})
    with pytest.raises(ValueError, match="max_batch_size is 9, but the model takes at most 8 rows"):
        serve(model, max_batch_size=9)


def test_a_pt2_file_with_fixed_shapes_is_not_batched(serve, tmp_path, net):
    model = tw.load_model(export(tmp_path / "fixed.pt2", net, torch.tensor(X)))
    assert described(model.signatures[0].inputs) == [("x", "float32", [2, 3])]
    with pytest.raises(ValueError, match="cannot be batched"):
        serve(model, max_batch_size=8)


def test_nested_inputs_and_outputs_get_names(serve, connect, tmp_path):
    pair = collections.namedtuple("Pair", "low high")
    torch.utils._pytree._register_namedtuple(pair, serialized_type_name="tests.Pair")

    class Nested(nn.Module):
        def forward(self, Ids, batch, count, unused=None, *, scale):
            return {"pair": pair(Ids * scale, batch["mask"].reshape(-1, 4) * count), "none": None, "n": Ids.shape[0]}

    example = torch.ones(4, dtype=torch.int64), {"mask": torch.ones(8, dtype=torch.bfloat16)}, 5, None
    shapes = {0: Dim("n", min=3)}, {"mask": {0: Dim.AUTO}}, Dim.DYNAMIC, None, None
    path = export(tmp_path / "m.pt2", Nested(), *example, kwargs={"scale": 2}, dynamic_shapes=shapes)
    torch.utils._pytree._deregister_pytree_node(pair)
    model = tw.load_model(path)
    inputs = [("Ids", "int64", [None]), ("mask", "bfloat16", [None]), ("count", "int64", [])]
    assert described(model.signatures[0].inputs) == inputs
    client, good = connect(serve(model)), {"Ids": [1, 2, 3], "mask": example[1]["mask"], "count": 7}
    assert numbers(client.predict(good)) == {"pair_low": [2, 4, 6], "pair_high": [[7] * 4] * 2, "n": 3}
    with refused("dimension 0 is 2, but the model was exported for at least 3"):
        client.predict(good | {"Ids": [1, 2]})
    with refused("% 4 == 0"):
        client.predict(good | {"mask": torch.ones(9, dtype=torch.bfloat16)})


def test_padding_is_cut_from_a_dimension_that_the_file_ties_to_the_input(serve, connect, tmp_path):
    path = export(tmp_path / "m.pt2", nn.ReLU(), torch.ones(2, 3), dynamic_shapes=[{0: Dim("b"), 1: Dim("n")}])
    client = connect(serve(tw.load_model(path), max_batch_size=2, max_batch_delay=30, pad={"input": 9}))
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(lambda x: client.predict({"input": np.float32(x)})["output"].tolist(), [[[1]], [[2, 3]]])
        assert list(replies) == [[[1]], [[2, 3]]]


def test_a_file_from_a_gpu_runs_on_the_cpu(tmp_path, pt2):
    def to_gpu(records):
        for name, data in records.items():
            records[name] = data.replace(b'{"type": "cpu", "index": null}', b'{"type": "cuda", "index": 0}')
        assert b"cuda" in records["models/model.json"]

    model = tw.load_model(rewritten(pt2, tmp_path, to_gpu), providers="cpu")
    assert numbers(model({"x": X})) == numbers(tw.load_model(pt2)({"x": X}))


def test_an_export_in_training_mode_is_logged(tmp_path, pt2, caplog):
    tw.load_model(pt2)
    assert "training mode" not in caplog.text
    tw.load_model(export(tmp_path / "m.pt2", Net(), torch.tensor(X)))
    assert "dropout.default' in training mode" in caplog.text


def test_files_load_side_by_side(pt2):
    with ThreadPoolExecutor(4) as pool:
        assert len({model({"x": X})["output"].tobytes() for model in pool.map(tw.load_model, [pt2] * 4)}) == 1


def test_torchscript_states_the_types_of_its_parameters(serve, connect, tmp_path):
    class Typed(nn.Module):
        def forward(self, x: Tensor, words: list[str], k: int = 2, add: Tensor | None = None):
            assert k > 0, "k must be positive"
            return x * k if add is None else x * k + add, [word + "!" for word in words]

    model = tw.load_model(script(tmp_path / "m.pt", Typed()))
    inputs = [("x", None, None), ("words", "string", [None]), ("k", "int64", []), ("add", None, None)]
    assert described(model.signatures[0].inputs) == inputs
    assert described(model.signatures[0].outputs) == [("output_0", None, None), ("output_1", "string", [None])]
    client, needed = connect(serve(model)), {"x": [1, 2], "words": ["a"]}
    assert numbers(client.predict(needed)) == {"output_0": [2, 4], "output_1": [b"a!"]}
    assert client.predict(needed | {"k": 3, "add": [1]})["output_0"].tolist() == [4, 7]
    for wrong, reason in [({"k": 0}, "k must be positive$"), ({"add": [1, 2, 3]}, "The size of tensor a")]:
        with refused(reason) as caught:
            client.predict(needed | wrong)
        assert "\n" not in caught.value.message


class Ends(NamedTuple):
    first: Tensor
    last: Tensor


def test_torchscript_takes_dicts_and_lists_and_returns_names(tmp_path):
    class Keyed(nn.Module):
        def forward(self, batch: dict[str, Tensor]):
            return {"difference": batch["a"] - batch["b"]}

    class Rows(nn.Module):
        def forward(self, rows: list[Tensor]):
            return Ends(rows[0], rows[-1])

    assert numbers(tw.load_model(script(tmp_path / "a.pt", Keyed()))({"b": [1], "a": [3]})) == {"difference": [2]}
    outputs = tw.load_model(script(tmp_path / "b.pt", Rows()))({"rows": X})
    assert numbers(outputs) == {"first": [1, 2, 3], "last": [4, 5, 6]}


def test_torchscript_that_cannot_be_called_is_refused(tmp_path):
    class Paired(nn.Module):
        def forward(self, pair: tuple[Tensor, Tensor]):
            return pair[0]

    with pytest.raises(ValueError, match=r"forward takes 'pair' as Tuple\[Tensor, Tensor\]"):
        tw.load_model(script(tmp_path / "a.pt", Paired()))
    with pytest.raises(ValueError, match="no method named forward"):
        tw.load_model(script(tmp_path / "b.pt", nn.Module()))


def test_a_trace_states_the_dtypes_of_its_example(tmp_path):
    class Sum(nn.Module):
        def forward(self, a, b, c):
            return a + b + c

    torch.jit.trace(Sum(), (torch.ones(1), torch.ones(1).long(), torch.ones(1))).save(tmp_path / "m.pt")
    inputs = tw.load_model(tmp_path / "m.pt").signatures[0].inputs
    assert [spec.dtype for spec in inputs] == ["float32", "int64", "float32"]


def test_a_file_runs_in_processes(serve, connect, tmp_path, net):
    model = tw.load_model(script(tmp_path / "m.pt", net))
    assert numbers(connect(serve(model, processes=1)).predict({"x": X})) == numbers(model({"x": X}))


def test_processes_share_the_cores(pt2, monkeypatch):
    def threads_after_a_call(options):
        torch.set_num_threads(default)
        load_files(locate(pt2), options)({"x": X})
        return torch.get_num_threads()

    default = torch.get_num_threads()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with ThreadPoolExecutor(1) as pool:
        choices = RuntimeOptions(processes=1000), RuntimeOptions(intra_op_threads=default + 1)
        assert list(pool.map(threads_after_a_call, choices)) == [1, default + 1]


class Touch:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def saved(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def with_pickle(place, trap):
    def listed(records, kind, record, data, use_pickle=True):
        config = json.loads(records[name := f"data/{kind}/model_{kind}_config.json"])
        config["config"]["extra"] = {"path_name": record, "is_param": False, "use_pickle": use_pickle}
        config["config"]["extra"]["tensor_meta"] = None
        records |= {name: json.dumps(config), f"data/{kind}/{record}": data}

    return {
        "example": lambda records: records.update({"data/sample_inputs/model.pt": saved(trap)}),
        "old weights": lambda records: records.update({"data/weights/model.pt": saved(trap)}),
        "old constants": lambda records: records.update({"data/constants/model.pt": saved(trap)}),
        "weight": lambda records: listed(records, "weights", "weight_9", saved(trap)),
        "constant": lambda records: listed(records, "constants", "tensor_9", saved(trap)),
        "opaque": lambda records: listed(records, "constants", "opaque_obj_9", pickle.dumps(trap)),
    }[place]


@pytest.mark.parametrize("place", ["example", "old weights", "old constants", "weight", "constant", "opaque"])
def test_a_pickle_inside_a_pt2_file_is_never_loaded(tmp_path, pt2, place):
    path = rewritten(pt2, tmp_path, with_pickle(place, Touch(mark := tmp_path / "unpickled")))
    with pytest.raises(ValueError, match=r"pickled object.*never loaded.*torch_model"):
        tw.load_model(path)
    assert not mark.exists()
    with contextlib.suppress(Exception):  # The trap is a real one: torch itself falls into it.
        torch.export.load(path)
    assert mark.exists()


def test_a_pickle_inside_torchscript_is_never_loaded(tmp_path, net):
    trap = pickle.dumps(Touch(mark := tmp_path / "unpickled"), protocol=2)
    path = script(tmp_path / "m.pt", net)
    for record in ("data.pkl", "constants.pkl"):
        with pytest.raises(ValueError, match="PyTorch cannot load"):
            tw.load_model(rewritten(path, tmp_path, lambda records, record=record: records.update({record: trap})))
    assert not mark.exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_is_refused_with_advice(tmp_path, net, zipped):
    trap = Touch(mark := tmp_path / "unpickled")
    for value in (net.state_dict(), nn.Linear(1, 1), trap):
        (tmp_path / "model.pt").write_bytes(saved(value, _use_new_zipfile_serialization=zipped))
        for path in (tmp_path, tmp_path / "model.pt"):
            with pytest.raises(ValueError, match=r"a state dict or a module.*torch_model.*torch\.export\.save"):
                tw.load_model(path)
    assert not mark.exists()


def test_a_damaged_file_is_refused(tmp_path, pt2):
    (tmp_path / "cut.pt2").write_bytes(pt2.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged or cut short"):
        tw.load_model(tmp_path / "cut.pt2")
    with pytest.raises(ValueError, match=r"no program from torch\.export\.save"):
        tw.load_model(rewritten(pt2, tmp_path, lambda records: records.pop("models/model.json")))
    with pytest.raises(ValueError, match="cannot load"):
        tw.load_model(rewritten(pt2, tmp_path, lambda records: records.pop("data/weights/weight_0")))
