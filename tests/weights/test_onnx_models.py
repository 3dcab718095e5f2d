"""`tw.onnx.load_weights`, against models that the onnx package writes."""

import gc
import random
import sys
from collections.abc import Mapping

import numpy as np
import onnx
import pytest
import tensorwire as tw
from codec.arrays import DTYPES, assert_same, sample
from codec.capped import run_capped
from codec.wire import field, tensor
from onnx import helper
from onnx.numpy_helper import from_array
from tensorwire.onnx import load_weights
from weights.models import LFS_POINTER, VALUES, external, graph, save


def constant(name, **attribute):
    return helper.make_node("Constant", [], [name], **attribute)


def scalar(value, name=None):
    return from_array(np.int64(value), name)


@pytest.mark.parametrize("storage", ["inline", "typed", "one file", "a file each"])
def test_every_dtype(storage, tmp_path):
    arrays = {f"{name}_{size}": sample(name, (size, 7)) for name in DTYPES["onnx"] for size in (0, 5)}
    encoded = [tw.onnx.encode_tensor(array, name=name, typed=storage == "typed") for name, array in arrays.items()]
    model = helper.make_model(graph(list(map(onnx.TensorProto.FromString, encoded))))
    layout = {"save_as_external_data": "file" in storage, "all_tensors_to_one_file": storage == "one file"}
    onnx.save(model, tmp_path / "m.onnx", size_threshold=0, **layout)
    weights = load_weights(str(tmp_path / "m.onnx"))
    assert list(weights) == list(arrays)
    for name, array in arrays.items():
        assert_same(weights[name], array)
        assert not weights[name].flags.writeable


def test_the_result_is_a_mapping_whose_views_outlive_it(tmp_path):
    (tmp_path / "data").write_bytes(VALUES.tobytes())
    weights = load_weights(save(tmp_path / "m.onnx", graph([from_array(VALUES, "a"), external("data", "b")])))
    assert isinstance(weights, Mapping) and "a" in weights and weights.get("c") is None
    assert np.shares_memory(weights["a"], weights["a"]) and np.shares_memory(weights["b"], weights["b"])
    arrays = list(weights.values())
    del weights
    gc.collect()
    for array in arrays:
        assert_same(array, VALUES)
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


def test_every_kind_of_constant(tmp_path):
    expected = {
        "value": (from_array(VALUES, "ignored"), VALUES),
        "value_float": (0.5, np.float32(0.5)),
        "value_floats": ([0.5, 2.0], np.float32([0.5, 2])),
        "value_int": (-1, np.int64(-1)),
        "value_ints": ([0, 300, -1], np.int64([0, 300, -1])),
        "value_string": ("", np.array(b"", object)),
        "value_strings": (["a", ""], np.array([b"a", b""], object)),
    }
    nodes = [constant(kind, **{kind: value}) for kind, (value, _) in expected.items()]
    nodes.append(helper.make_node("Constant", [], ["other"], domain="custom", value=scalar(1)))
    weights = load_weights(save(tmp_path / "m.onnx", graph(nodes=nodes)))
    assert list(weights) == list(expected)
    for kind, (_, array) in expected.items():
        assert_same(weights[kind], array)


def load_sparse(tmp_path, indices, shape):
    sparse = helper.make_sparse_tensor(from_array(VALUES, "s"), from_array(np.array(indices)), shape)
    both = graph([], [constant("c", sparse_value=sparse)], sparse_initializer=[sparse])
    return load_weights(save(tmp_path / "m.onnx", both))


@pytest.mark.parametrize("indices", [[1, 2, 5], [[0, 1], [0, 2], [1, 2]]])
def test_sparse_tensors_become_dense(indices, tmp_path):
    weights = load_sparse(tmp_path, indices, [2, 3])
    for name in "sc":
        assert_same(weights[name], np.float32([[0, 1, 2], [0, 0, 3]]))


@pytest.mark.parametrize(
    ("indices", "shape", "cause"),
    [
        ([1, 2, 6], [2, 3], "do not fit"),
        ([-1, 2, 3], [2, 3], "do not fit"),
        ([[0, 1], [0, 3], [1, 2]], [2, 3], "do not fit"),
        ([1, 1, 2], [2, 3], "twice"),
        ([1, 2], [2, 3], "do not suit"),
        ([1.0, 2.0, 3.0], [2, 3], "do not suit"),
        ([1, 2, 3], [2**20, 2**20], "limit for sparse tensors"),
    ],
)
def test_bad_sparse_tensors(indices, shape, cause, tmp_path):
    with pytest.raises(tw.DecodeError, match=f"m.onnx: tensor 's': .*{cause}"):
        load_sparse(tmp_path, indices, shape)["s"]


def test_repeated_names_lose_no_tensor(tmp_path):
    loop = helper.make_node("Loop", [], [], body=graph([scalar(3, "w"), scalar(4, "inner")], name="body"))
    branches = {"else_branch": graph([scalar(1, "w")], name="b"), "then_branch": graph([scalar(2, "w")], [loop], "b")}
    main = graph([scalar(0, "w"), scalar(6, "body/w")], [helper.make_node("If", [], [], **branches)])
    referring = constant("r")
    referring.attribute.add(name="value", ref_attr_name="given", type=onnx.AttributeProto.TENSOR)
    function = helper.make_function("local", "f", [], [], [constant("w", value_int=5), referring], [])
    weights = load_weights(save(tmp_path / "m.onnx", main, functions=[function]))
    assert dict(weights) == {"w": 0, "b/w": 1, "b/w#2": 2, "body/w#2": 3, "inner": 4, "f/w": 5, "body/w": 6}


def test_names_that_look_like_ours_lose_no_tensor(tmp_path):
    rng, names = random.Random(0), ["w", "w#2", "w#3", "a/w", "a/w#2", "", "a/a/w"]
    for index in range(100):
        tensors = [scalar(value, rng.choice(names)) for value in range(12)]
        node = helper.make_node("Any", [], [], graphs=[graph(tensors[4:8], name="a"), graph(tensors[8:], name="")])
        weights = load_weights(save(tmp_path / f"{index}.onnx", graph(tensors[:4], [node])))
        assert sorted(weights.values()) == list(range(12))


def test_external_data_over_2_gib(tmp_path):
    with (tmp_path / "data").open("wb") as file:
        file.seek(2**32)
        file.write(VALUES.tobytes())
    tensors = [external("data", "big", [2**30], length=2**32), external("data", "last", offset=2**32)]
    weights = load_weights(save(tmp_path / "m.onnx", graph(tensors)))
    assert weights["big"].nbytes == 2**32 and weights["big"][-1] == 0
    assert_same(weights["last"], VALUES)


def test_a_lone_tensor_decodes_with_its_folder(tmp_path):
    (tmp_path / "data").write_bytes(b"pad" + VALUES.tobytes())
    lone = external("data", offset=3)
    assert_same(tw.onnx.decode_tensor(lone, folder=tmp_path, copy=False), VALUES)
    assert tw.onnx.decode_tensor(lone, folder=tmp_path, aligned=True).flags.aligned
    with pytest.raises(tw.DecodeError, match="max_bytes"):
        tw.onnx.decode_tensor(lone, folder=tmp_path, max_bytes=11)
    with pytest.raises(tw.DecodeError, match=r"external.*folder="):
        tw.onnx.decode_tensor(lone)


@pytest.mark.parametrize(
    ("contents", "entries", "cause"),
    [
        (bytes(11), {"length": 12}, "data.bin: the file is truncated"),
        (b"", {"length": 12}, "data.bin: the file is truncated"),
        (bytes(11), {}, "data.bin: float32.3. needs 12 bytes of external data, got 11"),
        (bytes(12), {"offset": 13}, "data.bin: .*offset 13"),
        (bytes(12), {"offset": 2**64 - 1, "length": 12}, "data.bin: .*past the end"),
        (bytes(12), {"offset": -1}, 'offset "-1" is not a byte count'),
        (bytes(12), {"length": "0xc"}, 'length "0xc" is not a byte count'),
        (LFS_POINTER, {"length": 12}, "data.bin: this is a Git LFS pointer"),
    ],
    ids=range(8),
)
def test_bad_external_data(contents, entries, cause, tmp_path):
    (tmp_path / "data.bin").write_bytes(contents)
    with pytest.raises(tw.DecodeError, match=f'm.onnx: tensor "w": .*{cause}'):
        load_weights(save(tmp_path / "m.onnx", graph([external("data.bin", **entries)])))


def test_bad_model_files(tmp_path):
    path = tmp_path / "m.onnx"
    whole = save(path, graph([from_array(VALUES, "w")])).read_bytes()
    cuts = [(whole[:end], "truncated") for end in range(whole.index(VALUES.tobytes()) + VALUES.nbytes)]
    for contents, cause in [*cuts, (LFS_POINTER, "Git LFS pointer"), (b"<!DOCTYPE html>", "not protobuf")]:
        path.write_bytes(contents)
        with pytest.raises(tw.DecodeError, match=f"m.onnx: .*{cause}"):
            load_weights(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        load_weights(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        load_weights(save(path, graph([external("absent")])))


def test_subgraphs_nest_100_deep(tmp_path):
    def nested(depth):
        body = field(5, scalar(7, "w").SerializeToString())
        for _ in range(depth):
            body = field(1, field(5, field(6, body)))
        (tmp_path / str(depth)).write_bytes(field(7, body))
        return tmp_path / str(depth)

    assert dict(load_weights(nested(100))) == {"w": 7}
    with pytest.raises(tw.DecodeError, match="deeper than 100"):
        load_weights(nested(10_000))


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.parametrize(
    ("count", "graph_name", "outcome"),
    [(100_000, b"g", "100000"), (1_000_001, b"g", "at most 1000000 tensors"), (1000, b"g" * 2**20, "256 MiB of names")],
    ids=["one name", "too many", "long scope"],
)
def test_many_tiny_tensors(count, graph_name, outcome, tmp_path):
    body = field(2, graph_name) + field(5, tensor("onnx", "uint8", [0])) * count
    (tmp_path / "m.onnx").write_bytes(field(7, field(1, field(5, field(6, body)))))
    assert outcome in run_capped(f"len(onnx.load_weights({str(tmp_path / 'm.onnx')!r}))", megabytes=300)
