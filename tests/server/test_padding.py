"""Calls of unequal length in one batch, and calls that are longer than a batch."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorwire as tw
from server.support import X, assert_arrays, eventually, fails, metric


def test_each_input_is_padded_with_its_own_value(serve, connect):
    batches = []

    def note(inputs):
        batches.append({name: sorted(array.tolist(), reverse=True) for name, array in inputs.items()})
        return {"y": inputs["ids"].sum(axis=1)}

    pad = {"ids": -1, "mask": False, "words": "<pad>", "scores": -np.inf}
    client = connect(serve(note, max_batch_size=2, max_batch_delay=600, pad=pad), "kserve")

    def predict(n):
        return client.predict(
            {"ids": [[7] * n], "mask": [[True] * n], "words": [["a"] * n], "scores": np.ones((1, n), "e")}
        )

    with ThreadPoolExecutor(2) as pool:
        assert [outputs["y"].tolist() for outputs in pool.map(predict, [1, 2])] == [[6], [14]]
    ids, mask, words = [[7, 7], [7, -1]], [[True, True], [True, False]], [[b"a", b"a"], [b"a", b"<pad>"]]
    assert batches == [{"ids": ids, "mask": mask, "words": words, "scores": [[1, 1], [1, -np.inf]]}]


def test_a_dimension_that_is_named_alike_is_cut_back(serve):
    inputs = {"x": ("int32", ["rows", "height", "width"]), "text": (bytes, ["rows", "words"])}
    outputs = {
        "y": ("int32", ["rows", "width", "height"]),
        "text": (bytes, ["rows", "words"]),
        "sum": ("int64", ["rows"]),
    }

    def handler(inputs):
        return {"y": inputs["x"].transpose(0, 2, 1), "text": inputs["text"], "sum": inputs["x"].sum(axis=(1, 2))}

    server = serve(
        handler, inputs=inputs, outputs=outputs, max_batch_size=8, max_batch_delay=0.005, pad={"x": 0, "text": b""}
    )
    random = np.random.default_rng(5)

    def request(rows):
        x = random.integers(1, 99, (rows, *random.integers(0, 5, 2)), np.int32)
        return {"x": x, "text": np.full((rows, random.integers(0, 4)), random.bytes(2), object)}

    requests = [request(rows) for rows in random.integers(0, 4, 300)]

    async def main():
        async with tw.AsyncClient(server.address, "kserve") as client:
            return await asyncio.gather(*map(client.predict, requests))

    for sent, received in zip(requests, asyncio.run(main()), strict=True):
        assert_arrays(received, handler(sent))
    assert metric(server, "batch_size_count") < 200


def test_a_call_that_gives_one_name_two_sizes_runs_alone(serve, connect):
    tokens = ("int64", ["rows", "length"])
    declared = {"inputs": {"ids": tokens, "mask": tokens}, "outputs": {"y": tokens}, "pad": {"ids": 0, "mask": 0}}
    server = serve(lambda x: {"y": x["ids"] * x["mask"]}, max_batch_size=2, max_batch_delay=600, **declared)
    client, usual = connect(server), {"ids": [[1, 2, 3, 4]], "mask": [[1, 1, 1, 1]]}
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(client.predict, usual)
        eventually(lambda: metric(server, "queue_depth") == 1)
        assert client.predict({"ids": [[1, 2, 3]], "mask": [[1]]})["y"].tolist() == [[1, 2, 3]]
        assert client.predict(usual)["y"].tolist() == waiting.result()["y"].tolist() == usual["ids"]


@pytest.mark.parametrize("outputs", [None, ["y"], {"y": ("int64", ["rows", "length"])}])
def test_an_output_that_could_show_padding_is_refused_at_the_call(serve, connect, caplog, outputs):
    runs = []
    server = serve(
        lambda inputs: runs.append(1) or {"y": inputs["x"][:, 1:]},
        inputs={"x": ("int64", ["rows", "length"])},
        outputs=outputs,
        max_batch_size=2,
        max_batch_delay=600,
        pad={"x": 0},
    )

    def predict(length):
        with fails("FAILED_PRECONDITION", 'dimension 1 of output "y" .* could show the padding'):
            connect(server).predict({"x": [[1] * length]})

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(predict, [2, 3]))
    eventually(lambda: "could show the padding" in caplog.text)
    assert runs == [1]


@pytest.mark.parametrize(
    ("x", "y", "pad", "text"),
    [
        (["n", "length"], ["n", None], {"x": 0}, "could show the padding"),
        (["n", "length"], ["n", 4, "frames"], {"x": 0}, "could show the padding"),
        (["n", 3], [3, "n"], None, "always 3"),
        (["n", 3], [1, 3], None, "always 1"),
        (["n", 3], [], None, "a scalar"),
        (["n", 3], [None, "n"], None, "'n', is a later one in it"),
        (["n", 3], ["n", "n"], None, "'n', is a later one in it"),
        ([None, "length"], ["length", None], None, "'length', is a later one in the inputs"),
    ],
)
def test_an_output_whose_shape_would_mix_callers_is_refused_at_load(x, y, pad, text):
    declared = {"inputs": {"x": ("int64", x)}, "outputs": {"y": ("int64", y)}}
    with pytest.raises(ValueError, match=text):
        tw.Server().add_model("m", dict, max_batch_size=3, pad=pad, **declared)
    tw.Server().add_model("m", dict, **declared)


def test_a_long_call_is_split(serve, connect):
    sizes = []
    server = serve(
        lambda inputs: sizes.append(len(inputs["x"])) or inputs,
        {"max_queued_calls": 2},
        max_batch_size=4,
        max_batch_delay=600,
    )
    inputs = {"x": np.arange(206).reshape(103, 2), "text": np.array([b"a" * n for n in range(103)], object)}
    assert_arrays(connect(server, "kserve").predict(inputs), inputs)
    assert sizes == [4] * 25 + [3]
    assert metric(server, "calls_total") == 1


def test_pieces_must_agree(serve, connect):
    server = serve(lambda inputs: {"y": np.eye(len(inputs["x"]))}, max_batch_size=2)
    with fails("FAILED_PRECONDITION", "split at max_batch_size"):
        connect(server).predict({"x": X.T})


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"pad": {"x": 0}, "max_batch_size": None}, "pad needs max_batch_size"),
        ({"pad": {"z": 0}}, "not an input"),
        ({"pad": {"x": -1}}, "not a uint8"),
        ({"pad": {"x": 0.5}}, "not a uint8"),
        ({"pad": {"x": [0]}}, "must be a number"),
    ],
)
def test_a_bad_padding_is_refused(options, text):
    with pytest.raises((TypeError, ValueError), match=text):
        tw.Server().add_model("m", dict, **{"inputs": {"x": "uint8"}, "max_batch_size": 2} | options)
