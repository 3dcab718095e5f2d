"""Depth, size and memory."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorwire as tw
from codec.wire import field as delimited
from pb2_support import every_kind, run_python
from tensorwire.tfserving.tensor_pb2 import TensorProto

Proto2, UpbProto2 = every_kind("proto2")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and caps the address space")

MEMORY = """
        import resource
        def pages(column):
            return int(open("/proc/self/statm").read().split()[column]) * resource.getpagesize()
        resident = lambda: pages(1)
"""


def nested(levels):
    data = b""
    for _ in range(levels):
        data = delimited(Proto2.ONE_MESSAGE_FIELD_NUMBER, data)
    return data


def test_parsing_stops_at_upbs_depth():
    assert Proto2.FromString(nested(100)) == UpbProto2.FromString(nested(100))
    for data in (nested(101), b"\xc3\x3e" * 100_000):
        with pytest.raises(tw.DecodeError, match="deeper than 100"):
            Proto2.FromString(data)


def test_the_deepest_tree_fits_a_small_stack():
    def use():
        root = tip = Proto2()
        with pytest.raises(RecursionError, match="500"):
            for _ in range(501):
                tip = tip.to_message["k"]
        tip.MergeFromString(nested(100) + b"\xc0\x3e\x85\x00")
        tip.one_bytes = bytes(2000)
        with pytest.raises(RecursionError):
            root.to_message["k"].CopyFrom(root)
        other = Proto2()
        other.MergeFrom(root)
        other.DiscardUnknownFields()
        results.append((other == root, root.IsInitialized(), str(root).count("{"), root.ByteSize() - other.ByteSize()))

    results, previous = [], threading.stack_size(1 << 20)
    try:
        thread = threading.Thread(target=use)
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    assert results == [(False, True, 1100, 4)]


def test_two_gibibytes_is_refused_before_it_is_written():
    tensor = TensorProto(string_val=[bytes(1 << 20)] * 2048)
    assert tensor.ByteSize() > 2**31
    with pytest.raises(tw.EncodeError, match="2 GiB"):
        tensor.SerializeToString()
    with pytest.raises(tw.DecodeError, match="limit"):
        TensorProto.FromString(bytes(2**31))


def test_a_value_of_four_gibibytes_is_refused():
    with pytest.raises(ValueError, match=r"4 GiB.*tensor_content"):
        TensorProto(tensor_content=bytes(2**32))


def test_threads_share_a_message():
    shared = Proto2.FromString(nested(3))

    def append(name):
        for number in range(500):
            shared.one_message.to_message[name].many_int32.append(number)
            assert Proto2.FromString(shared.SerializeToString()).one_message.to_message[name].many_int32[-1] == number

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, "abcd"))
    assert [each.many_int32 for each in shared.one_message.to_message.values()] == [list(range(500))] * 4


@linux_only
@pytest.mark.parametrize("action", ["str(tensor)", "tensor.SerializeToString()", "tensor.string_val.extend(endless)"])
def test_running_out_of_memory_is_an_exception(action):
    printed = run_python(
        MEMORY
        + """
        from itertools import repeat
        from tensorwire.tfserving.tensor_pb2 import TensorProto
        tensor, endless = TensorProto(int64_val=memoryview(b"\\x80" * (64 << 20)).cast("q")), repeat(b"")
        resource.setrlimit(resource.RLIMIT_AS, (pages(0) + 40_000_000, resource.RLIM_INFINITY))
        try:
            eval(sys.argv[1])
        except MemoryError:
            print(len(tensor.int64_val), len(tensor.string_val))
        """,
        action,
    )
    assert printed == f"{1 << 23} 0\n"


@linux_only
def test_memory_is_flat_when_a_message_is_reused():
    growth = run_python(
        MEMORY
        + """
        from tensorwire.tfserving.predict_pb2 import PredictRequest
        request, other = PredictRequest(), PredictRequest()
        for round in range(210):
            start = resident() if round == 10 else globals().get("start")
            request.inputs["x"].tensor_content = bytes([round]) * 1_000_000
            request.inputs["x"].float_val[:] = [0.5] * 10_000
            request.inputs["y"].CopyFrom(request.inputs["x"])
            other.ParseFromString(request.SerializeToString())
            for _ in range(200):
                other.ListFields(), other.inputs.items(), other == request.model_spec, other.output_filter[:]
        print(resident() - start)
        """
    )
    assert int(growth) < 5_000_000


@linux_only
def test_one_pass_over_a_graph_keeps_little_of_it_open():
    code = """
        from tensorwire.onnx.onnx_ml_pb2 import GraphProto
        node = {"input": ["a", "b"], "attribute": [{"name": "pads", "ints": [1] * 4}] * 5}
        graph, start = GraphProto.FromString(GraphProto(node=[node]).SerializeToString() * 50_000), resident()
        assert sum(sum(each.ints) for node in graph.node for each in node.attribute) == 20 * 50_000
        print((resident() - start) // 50_000)
    """
    assert int(run_python(MEMORY + code)) < 100


@linux_only
@pytest.mark.parametrize("field", ["string_val", "int64_val", "variant_val"])
def test_many_tiny_fields_cost_nothing_to_parse_and_fail_cleanly_to_open(field):
    run_python(
        MEMORY
        + """
        from tensorwire.tfserving.tensor_pb2 import TensorProto
        field, count = sys.argv[1], 1 << 23
        data = {"string_val": b"B\\0" * count, "variant_val": b"z\\0" * count}.get(field)
        data = data or b"R\\x80\\x80\\x80\\x04" + bytes(count)
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (pages(0) + 40_000_000, hard))
        tensor = TensorProto.FromString(data)
        tensor.dtype = 0
        assert tensor.SerializeToString() == data
        try:
            getattr(tensor, field)
            sys.exit("it opened")
        except MemoryError:
            resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
        start = resident()
        assert len(getattr(tensor, field)) == count
        assert resident() - start < 13 * len(data)
        """,
        field,
    )
