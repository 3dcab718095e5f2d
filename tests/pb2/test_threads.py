"""Other threads, finalizers and the end of the process, while a message is in use.

These need nothing but the package, so that they run without the GIL too.
"""

import contextlib
import copy
import gc
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensorwire.onnx.onnx_ml_pb2 import GraphProto, NodeProto
from tensorwire.tfserving.predict_pb2 import PredictRequest
from tensorwire.tfserving.tensor_pb2 import TensorProto

THREADS = 4


@pytest.fixture(autouse=True)
def _switch_often():
    previous = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(previous)


def together(work):
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, range(THREADS)))


def test_no_write_is_lost():
    shared = PredictRequest.FromString(PredictRequest(inputs={"all": {"dtype": 1}}).SerializeToString())

    def append(thread):
        for number in range(300):
            shared.inputs["all"].tensor_shape.dim.add(size=number).name = str(thread)
            shared.inputs[str(thread)].int_val.append(number)
            assert PredictRequest.FromString(shared.SerializeToString()).inputs[str(thread)].int_val[-1] == number

    together(append)
    assert [shared.inputs[str(thread)].int_val for thread in range(THREADS)] == [list(range(300))] * THREADS
    dims = sorted((dim.name, dim.size) for dim in shared.inputs["all"].tensor_shape.dim)
    assert dims == [(str(thread), number) for thread in range(THREADS) for number in range(300)]


def test_readers_open_close_and_share_the_same_parts():
    nodes = [{"name": str(at), "attribute": [{"ints": [at]}]} for at in range(50)]
    graph = GraphProto.FromString(GraphProto(node=nodes).SerializeToString())

    def read(_):
        for _ in range(100):
            assert [node.attribute[0].ints[0] for node in graph.node] == list(range(50))
            assert graph.node[7].attribute is graph.node[7].attribute

    together(read)


def test_messages_flow_between_trees_in_every_direction():
    payload = bytes(5000)
    trees = [PredictRequest(inputs={"x": {"tensor_content": payload}}) for _ in range(3)]

    def act(thread):
        choices = random.Random(thread)
        for _ in range(1500):
            a, b = choices.choice(trees), choices.choice(trees)
            a.inputs["x"].CopyFrom(b.inputs["x"])
            a.model_spec.MergeFrom(b.model_spec)
            a.inputs["y"].variant_val.add().tensors.append(b.inputs["x"])
            a.inputs["y"].Clear()
            assert isinstance(a == b, bool) and copy.copy(b).inputs["x"].tensor_content is payload

    together(act)
    assert all(tree.inputs["x"].tensor_content is payload for tree in trees)


def test_a_finalizer_may_change_a_message_wherever_the_collector_starts():
    node = NodeProto()
    request = PredictRequest()

    def meddle(phase, _):
        for each in (node.input, node.attribute, request.inputs, request.output_filter):
            each.clear()

    uses = [
        lambda: (node.name, node.input[0], node.input[:], node.attribute[:], node.attribute == []),
        lambda: (node.ListFields(), repr(node.input), node.attribute.pop(), node.input.sort()),
        lambda: (list(request.inputs.items()), request.inputs["x"].int_val._array_parts(), request.inputs.popitem()),
        lambda: node.attribute.extend(node.attribute),
    ]
    # The two strings are not UTF-8.
    data = b"\x0a\x01\xff\x1a\x01\xff" + b"\x2a\x00" * 9
    previous = gc.get_threshold()
    for threshold in range(1, 12):
        for use in uses:
            node.ParseFromString(data)
            request.inputs["x"].CopyFrom(TensorProto(int_val=[1]))
            gc.collect(0)
            gc.set_threshold(threshold)
            gc.callbacks.append(meddle)
            try:
                with contextlib.suppress(IndexError, KeyError, ValueError, RuntimeError):
                    use()
            finally:
                gc.callbacks.remove(meddle)
                gc.set_threshold(*previous)
            assert NodeProto.FromString(node.SerializeToString()) == node and node.name == b"\xff"


@pytest.mark.parametrize("use", ["tensor.int_val.extend(iter(wait, None))", "tensor.dtype = Slow()", "Tensor(**slow)"])
def test_a_daemon_thread_inside_a_message_lets_the_process_end(use):
    code = f"""if True:
        import sys, threading, time
        from tensorwire.tfserving.tensor_pb2 import TensorProto as Tensor
        inside = threading.Event()
        def wait():
            inside.set()
            while True:
                time.sleep(0.001)
        class Slow:
            __index__ = lambda self: wait()
        class Lingering:
            __del__ = lambda self, sleep=time.sleep: sleep(0.1)
        def work():
            {use}
        tensor, slow, sys.lingering = Tensor(), {{"dtype": Slow()}}, Lingering()
        threading.Thread(target=work, daemon=True).start()
        inside.wait()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
