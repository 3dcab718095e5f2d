"""Threads share the codec, messages, a server and clients. `test_packaging.py` runs this without the GIL."""

import asyncio
import contextlib
import copy
import gc
import itertools
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tensorwire as tw
from tensorwire import kserve, onnx, tfserving
from tensorwire.onnx.onnx_ml_pb2 import GraphProto, NodeProto
from tensorwire.tfserving.predict_pb2 import PredictRequest

THREADS = 6


def together(work, rounds, meanwhile=gc.collect):
    """Run `work(thread, round)` on all threads at once, while one more repeats `meanwhile`."""
    start, done = threading.Barrier(THREADS), threading.Event()

    def repeat(thread):
        start.wait()
        for round in range(rounds):
            work(thread, round)

    def disturb():
        while not done.wait(0.005):
            meanwhile()

    with ThreadPoolExecutor(THREADS + 1) as pool:
        disturbing = pool.submit(disturb)
        try:
            list(pool.map(repeat, range(THREADS)))
        finally:
            done.set()
        disturbing.result()
    assert not sys._is_gil_enabled()


def test_the_codec_on_shared_arrays_and_results():
    arrays = {"ids": np.arange(999) ** 2, "half": np.ones((20, 20), ml_dtypes.bfloat16).T, "text": np.array(["é", "a"])}
    last = [None]

    def work(thread, round):
        codec, name = (tfserving, onnx, kserve)[round % 3], f"name {round % 50}"
        request = codec.decode_request(codec.encode_request(arrays | {name: thread}, typed=codec is not kserve))
        assert request.inputs[name] == thread and request.inputs["text"].tolist() == ["é".encode(), b"a"]
        other, last[0] = last[0] or request, request
        assert (pickle.loads(pickle.dumps(other)).inputs["ids"] == arrays["ids"]).all()

    together(work, 300)


def test_the_codec_while_its_inputs_change():
    inputs, parameters, rows = {"x": np.int8(1)}, {"a": 1}, [[1], [1, 1]]
    data = bytearray(tfserving.encode_request({"name": np.arange(300)}, typed=True, model="model"))
    places = itertools.cycle([data.index(b"name"), data.index(b"model"), len(data) - 9])

    def change():
        for _ in range(300):
            inputs["y"], parameters["b"] = [1], 1
            rows[1].append(1)
            at = next(places)
            data[at] ^= 0x80
            del inputs["y"], parameters["b"], rows[1][-1]
            data[at] ^= 0x80

    def work(thread, round):
        request = kserve.decode_request(kserve.encode_request(inputs, parameters=parameters))
        assert all(value == 1 for value in (*request.inputs.values(), *request.parameters.values()))
        assert tfserving.decode_examples(tfserving.encode_examples({"x": rows}))["x"][1].tolist() in ([1] * 2, [1] * 3)
        with contextlib.suppress(tw.DecodeError):
            request = tfserving.decode_request(data)
            assert (request.model, list(request.inputs)) == ("model", ["name"])

    together(work, 1000, change)


def test_messages_that_all_threads_read_and_write():
    graph = GraphProto.FromString(GraphProto(node=[NodeProto(name="old", input=["a"])] * 20).SerializeToString())
    request = PredictRequest()

    def work(thread, round):
        node = graph.node.add(name=f"{thread} {round}")
        node.attribute.add(name="ints").ints.extend(np.arange(40))
        graph.node[round % 20].input.append("b")
        request.inputs[str(thread)].ParseFromString(tfserving.encode_tensor(np.full(5000, round)))
        if round % 10 == 0:
            for twin in (GraphProto.FromString(graph.SerializeToString()), copy.deepcopy(graph)):
                assert node in twin.node
            assert tfserving.decode_tensor(request.inputs[str(thread)])[-1] == round
            request.SerializeToString()

    together(work, 100)
    assert len({node.name for node in graph.node}) == 1 + THREADS * 100
    assert sum(len(node.input) for node in graph.node) == 20 + THREADS * 100
    assert [array[0] for array in tfserving.decode_request(request).inputs.values()] == [99] * THREADS


@pytest.mark.parametrize("protocol", ["tfserving", "kserve"])
def test_one_client_and_many_workers(protocol):
    def double(inputs):
        return {"y": inputs["x"] * 2}

    async def double_later(inputs):
        await asyncio.sleep(0)
        return double(inputs)

    server = tw.Server(port=0)
    server.add_model("0", double, workers=3)
    server.add_model("1", double, workers=2, max_batch_size=4)
    server.add_model("2", double_later)
    with server, tw.Client(server.address, protocol, timeout=60) as client:

        def work(thread, round):
            x = np.full((1, 100_000 if round % 20 == 0 else 3), thread * 1000 + round, np.float32)
            assert (client.predict({"x": x}, model=str(round % 3))["y"] == x * 2).all()

        def come_and_go():
            server.add_model("other", double)
            server.remove_model("other")

        together(work, 150, come_and_go)
