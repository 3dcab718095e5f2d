"""Our message classes beside upb's: models, requests, single operations, JSON and text, memory and import."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from google.protobuf.message_factory import GetMessageClass
from harness import Table, duration, figure, race, ratio, save
from message_formats import format_tables
from message_models import convert_to_mil, onnx_model
from tensorwire.coreml.MIL_pb2 import Program
from tensorwire.onnx.onnx_ml_pb2 import GraphProto, ModelProto, NodeProto
from tensorwire.tfserving.predict_pb2 import PredictRequest
from tensorwire.tfserving.tensor_pb2 import TensorProto

OURS = SimpleNamespace(
    **{cls.__name__: cls for cls in (Program, GraphProto, ModelProto, NodeProto, PredictRequest, TensorProto)}
)
UPB = SimpleNamespace(**{name: GetMessageClass(cls.DESCRIPTOR) for name, cls in vars(OURS).items()})
COLUMNS = ["Job", "upb", "tensorwire", "Speed-up"]
ONE = slice(700, 701)

Job = Callable[[Any], Callable[[], object]]
"""Given one runtime's classes, returns the call to time."""


def operations(program: Any) -> Any:
    function = program.functions["main"]
    return function.block_specializations[function.opset].operations


def read_program(program: Any) -> int:
    total = 0
    for operation in operations(program):
        total += len(operation.type)
        for name, argument in operation.inputs.items():
            total += len(name) + sum(len(binding.name) for binding in argument.arguments)
        for output in operation.outputs:
            tensor = output.type.tensorType
            total += len(output.name) + tensor.dataType + sum(dim.constant.size for dim in tensor.dimensions)
    return total


def edit_program(program: Any, which: slice = ONE) -> bytes:
    for operation in operations(program)[which]:
        operation.outputs[0].name = "renamed"
    return program.SerializeToString()


def read_graph(model: Any) -> int:
    total = 0
    for node in model.graph.node:
        total += len(node.op_type) + len(node.name) + sum(map(len, node.input)) + sum(map(len, node.output))
        for attribute in node.attribute:
            total += len(attribute.name) + attribute.i + sum(attribute.ints)
    return total


def edit_graph(model: Any, which: slice = ONE) -> bytes:
    for node in model.graph.node[which]:
        node.name = "renamed"
    return model.SerializeToString()


def build_graph(pb: Any, nodes: int) -> bytes:
    graph = pb.GraphProto()
    for _ in range(nodes):
        node = graph.node.add(op_type="Conv", name="/block/Conv")
        node.input.extend(["/block/in", "w"])
        node.output.append("/block/out")
        node.attribute.add(name="pads", type=7, ints=[1, 1, 1, 1])
    return graph.SerializeToString()


def round_trip(pb: Any, array: Any) -> Any:
    request = pb.PredictRequest()
    request.model_spec.name = "resnet"
    tensor = request.inputs["x"]
    tensor.dtype = 1
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    tensor.tensor_content = array.tobytes()
    tensor = pb.PredictRequest.FromString(request.SerializeToString()).inputs["x"]
    return np.frombuffer(tensor.tensor_content, np.float32).reshape([dim.size for dim in tensor.tensor_shape.dim])


def read_token_ids(pb: Any, data: bytes) -> tuple[Any, ...]:
    inputs = pb.PredictRequest.FromString(data).inputs
    return tuple(np.asarray(inputs[name].int64_val) for name in sorted(inputs))


def model_jobs(label: str, name: str, data: bytes, read: Any, edit: Any) -> dict[str, Job]:
    def parsed(pb: Any) -> Any:
        return getattr(pb, name).FromString(data)

    def again(action: Any, edited: bool = False) -> Job:
        def prepare(pb: Any) -> Callable[[], object]:
            read(message := parsed(pb))
            if edited:
                edit(message, slice(None))
            return lambda: action(message)

        return prepare

    def compared(pb: Any) -> Callable[[], object]:
        one, other = parsed(pb), getattr(pb, name).FromString(edit(parsed(pb), slice(1)))
        return lambda: one == other

    return {
        f"{label}: parse": lambda pb: lambda: parsed(pb),
        f"{label}: parse, edit one field, serialize": lambda pb: lambda: edit(parsed(pb)),
        f"{label}: parse and read every operation": lambda pb: lambda: read(parsed(pb)),
        f"{label}: read every operation again": again(read),
        f"{label}: `==` with another first operation": compared,
        f"{label}: serialize after reading": again(methodcaller("SerializeToString")),
        f"{label}: serialize after reading and editing every operation": again(methodcaller("SerializeToString"), True),
    }


def statement(code: str, result: str = "None") -> Job:
    """Runs `code` a hundred times in a row, so that the call around it costs nothing."""

    def prepare(pb: Any) -> Callable[[], object]:
        tensor = pb.TensorProto(dtype=1, version_number=7, tensor_shape={"dim": [{"size": 1}]}, float_val=[0.5] * 1000)
        node = pb.NodeProto(name="/block/Conv", input=["a", "b"], attribute=[{"name": "group", "i": 1}])
        names = {"t": tensor, "n": node, "r": pb.PredictRequest(inputs={"x": tensor}), "N": pb.NodeProto, "np": np}
        names |= {"values": np.ones(1000, np.float32), "other": pb.NodeProto()}
        body = "".join(f"    x = {code}\n" for _ in range(100))
        exec(f"def run({', '.join(f'{name}={name}' for name in names)}):\n{body}    return x, {result}", names)
        return names["run"]

    return prepare


SINGLE = {
    "read an int": statement("t.version_number"),
    "read a string": statement("n.name"),
    "read a child": statement("t.tensor_shape"),
    "read an element": statement("n.input[1]"),
    "look up a map": statement("r.inputs['x']"),
    "write an int": statement("t.version_number = 9", "t"),
    "write a string": statement("n.name = 'relu'", "n"),
    "`HasField`": statement("t.HasField('tensor_shape')"),
    "construct a node from keywords": statement("N(name='relu', op_type='Relu', input=['a'], output=['b'])"),
    "`CopyFrom` a node": statement("other.CopyFrom(n)", "other"),
    "1,000 floats from an array": statement("t.float_val[:] = values", "t"),
    "1,000 floats to an array": statement("np.array(t.float_val, np.float32)"),
}


def comparable(result: Any, parse: Any) -> Any:
    if isinstance(result, tuple):
        return [comparable(part, parse) for part in result]
    if isinstance(result, bytes) and parse:
        result = parse(result)  # Map entries come in any order.
    if hasattr(result, "SerializeToString"):
        return result.SerializeToString(deterministic=True)
    return result.tobytes() if isinstance(result, np.ndarray) else result


def compare(table: Table, jobs: dict[str, Job], parse: Any = None, repeats: int = 1) -> None:
    for label, job in jobs.items():
        calls = {"upb": job(UPB), "ours": job(OURS)}
        assert comparable(calls["upb"](), parse) == comparable(calls["ours"](), parse), label
        times = race(calls, rounds=15)
        table.add(label, *(duration(times[name] / repeats) for name in calls), ratio(times["upb"] / times["ours"]))


MEASURE_MEMORY = """
import sys, run_messages as bench
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
runtime, name, read, passes, path = sys.argv[1:]
cls, before, kept = getattr(getattr(bench, runtime), name), resident(), []
for _ in range(20):
    kept.append(cls.FromString(open(path, "rb").read()))
    for _ in range(int(passes)):
        getattr(bench, read)(kept[-1])
print((resident() - before) / len(kept))
"""


def python(code: str, *arguments: object) -> float:
    prelude = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n"
    return float(subprocess.check_output([sys.executable, "-c", prelude + code, *map(str, arguments)]))


def memory_table(models: list[tuple[str, str, bytes, Any, Any]]) -> Table:
    method = "Resident memory for each of 20 messages that are kept, with the input where the message holds on to it."
    table = Table("Memory of a message", method, ["Message", "Serialized", "upb", "tensorwire"])
    for label, name, data, read, _ in models:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model")).write_bytes(data)
            for passes, state in enumerate(["parsed", "every operation read", "every operation read twice"]):
                arguments = name, read.__name__, passes, path
                sizes = [len(data), *(python(MEASURE_MEMORY, side, *arguments) for side in ("UPB", "OURS"))]
                table.add(f"{label}, {state}", *(f"{figure(size / 1e6)} MB" for size in sizes))
    return table


def import_table() -> Table:
    table = Table("Import time", "Median of 9 new processes.", ["Module", "Time", "Share of numpy's"])
    modules = ["numpy", "tensorwire.tfserving.predict_pb2", "tensorwire.onnx.onnx_ml_pb2", "tensorwire.coreml.MIL_pb2"]
    code = "from time import perf_counter as now; start = now(); __import__(sys.argv[1]); print(now() - start)"
    rounds = [[python(code, module) for module in modules] for _ in range(9)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for module, time in zip(modules, times, strict=True):
        table.add(f"`{module}`", duration(time), f"{time / times[0]:.0%}")
    return table


def growth_table() -> Table:
    method = "Time for each node, which stays level if growth is linear."
    table = Table("Messages at ten times the nodes", method, ["Job", "5,000 nodes", "50,000 nodes"])
    graphs = {nodes: ModelProto(graph=GraphProto.FromString(build_graph(OURS, nodes))) for nodes in (5000, 50_000)}
    data = {nodes: graph.SerializeToString() for nodes, graph in graphs.items()}
    jobs: dict[str, Callable[[int], object]] = {
        "parse": lambda nodes: ModelProto.FromString(data[nodes]),
        "parse, edit one field, serialize": lambda nodes: edit_graph(ModelProto.FromString(data[nodes])),
        "parse and read every node": lambda nodes: read_graph(ModelProto.FromString(data[nodes])),
        "build and serialize": lambda nodes: build_graph(OURS, nodes),
    }
    for label, job in jobs.items():
        times = race({str(nodes): lambda job=job, nodes=nodes: job(nodes) for nodes in data}, rounds=5)
        table.add(label, *(duration(times[str(nodes)] / nodes) for nodes in data))
    return table


def speed_tables(models: list[tuple[str, str, bytes, Any, Any]]) -> list[Table]:
    count = len(operations(Program.FromString(models[0][2])))
    method = f"A MIL program of {count:,} operations from coremltools, and an ONNX graph of 5,000 nodes."
    whole = Table("Drop-in messages", method, COLUMNS)
    for model in models:
        compare(whole, model_jobs(*model), getattr(UPB, model[1]).FromString)
    tiny, image = np.ones((1, 4), np.float32), np.ones((1, 3, 224, 224), np.float32)
    ids = np.random.default_rng(0).integers(0, 30_000, (3, 32 * 512))
    tokens = UPB.PredictRequest(
        inputs={f"ids{at}": {"int64_val": row} for at, row in enumerate(ids)}
    ).SerializeToString()
    jobs: dict[str, Job] = {
        "parse 49,000 typed token ids and read them into numpy": lambda pb: lambda: read_token_ids(pb, tokens),
        "build 5,000 ONNX nodes and serialize": lambda pb: lambda: build_graph(pb, 5000),
        "build, serialize, parse and read a tiny request": lambda pb: lambda: round_trip(pb, tiny),
        "the same with a 602 kB image": lambda pb: lambda: round_trip(pb, image),
    }
    compare(whole, jobs)
    single = Table("Single operations on messages", "Each statement, a hundred times in a row.", COLUMNS)
    compare(single, SINGLE, repeats=100)
    return [whole, single]


def describe(program: bytes, model: bytes) -> list[tuple[str, str, bytes, Any, Any]]:
    return [
        ("MIL", "Program", program, read_program, edit_program),
        ("ONNX", "ModelProto", model, read_graph, edit_graph),
    ]


def main() -> None:
    sys.modules["tensorflow"] = None  # type: ignore[assignment]  # coremltools would import it, for nothing.
    models = describe(
        convert_to_mil(300).get_spec().mlProgram.SerializeToString(), onnx_model(5000).SerializeToString()
    )
    tables = [*speed_tables(models), *format_tables(), growth_table(), memory_table(models), import_table()]
    save("messages", tables, peers=["protobuf", "protobuf-py"])


if __name__ == "__main__":
    main()
