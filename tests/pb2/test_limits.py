"""Depth, size and memory."""

import sys
import threading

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
def test_a_memory_error_leaves_a_message_whole():
    """Each step needs far more than the cap allows, and most would first have changed something else."""
    printed = run_python(
        MEMORY
        + r"""
        import zlib
        from tensorwire.tfserving.tensor_pb2 import TensorProto
        zeros, unknown = memoryview(bytes(48 << 20)).cast("d"), b"\xc2\x7e\x80\x80\x80\x18" + bytes(48 << 20)
        many = TensorProto(dtype=2, tensor_shape={"dim": [{}]}, double_val=zeros)
        data = many.SerializeToString()
        parsed, disordered = TensorProto.FromString(data), data + b"\x08\x03"
        small = lambda: TensorProto(dtype=1, tensor_shape={"dim": [{"size": 1}]}, double_val=[1])
        steps = [
            (TensorProto.FromString(b"\x08\x01" + unknown), "m.dtype"),
            (TensorProto.FromString(disordered), "m.dtype = 5"),
            *((small(), step) for step in ["m.MergeFrom(many)", "m.MergeFrom(parsed)", "m.CopyFrom(many)"]),
            *((small(), f"m.MergeFromString({name})") for name in ["data", "disordered", "unknown"]),
            *((small(), step) for step in ["m.double_val[:] = zeros", "m.ParseFromString(memoryview(data))"]),
            (TensorProto(dtype=1), "m.double_val, m.CopyFrom(parsed)"),
            *((many, f"m.double_val{step}") for step in [".insert(0, 1)", ".reverse()", "[:]", "._array_parts()"]),
        ]
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        for m, step in steps:
            before = zlib.crc32(m.SerializeToString())
            resource.setrlimit(resource.RLIMIT_AS, (pages(0) + 20_000_000, hard))
            try:
                exec(step)
                print("completed:", step)
            except MemoryError:
                pass
            resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
            if zlib.crc32(m.SerializeToString()) != before:
                print("changed:", step)
        """
    )
    assert printed == ""


@linux_only
def test_equality_opens_nothing_past_the_first_difference():
    run_python(
        MEMORY
        + r"""
        from tensorwire.tfserving.predict_pb2 import PredictRequest
        from tensorwire.tfserving.tensor_pb2 import TensorProto
        def request(first):
            return PredictRequest(inputs={"x": TensorProto.FromString(b"B\x01" + first + b"B\0" * (1 << 21))})
        a, b = (PredictRequest.FromString(request(first).SerializeToString()) for first in (b"a", b"b"))
        written = request(b"a")
        short = PredictRequest(inputs={"x": {"string_val": [b"b"]}})
        resource.setrlimit(resource.RLIMIT_AS, (pages(0) + 10_000_000, resource.RLIM_INFINITY))
        assert a != b and written != b and short != a and a != short and written == a
        """
    )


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
def test_loops_that_build_or_read_a_graph_keep_little_of_it_open():
    code = """
        from tensorwire.onnx.onnx_ml_pb2 import GraphProto
        built, start = GraphProto(), resident()
        for _ in range(20_000):
            built.node.add(input=["a", "b"]).attribute.add(name="pads", ints=[1] * 4)
        assert (resident() - start) // 20_000 < 250
        graph, start = GraphProto.FromString(built.SerializeToString()), resident()
        for _ in range(2):
            assert sum(sum(each.ints) for node in graph.node for each in node.attribute) == 4 * 20_000
        assert all(graph.node[at].input == ["a", "b"] for at in range(20_000))
        print((resident() - start) // 20_000)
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
