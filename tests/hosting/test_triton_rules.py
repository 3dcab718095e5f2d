"""Triton's rules for model files: auto-complete, reshape, versions, readiness, and the config that is served."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import onnx
import pytest
import tensorwire as tw
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, json_format
from hosting.support import factor, versions, write
from server.support import assert_arrays, eventually, fails, fetch, metric, serving
from tensorwire._cli import main
from tensorwire.kserve import model_config_pb2
from tritonclient.utils import InferenceServerException

SAME = "(float[n,3] x) => (float[n,3] y) { y = Identity(x) }"
ROW_SUMS = "(float[n,3] x) => (float[n] y) <int64[1] axes = {1}> { y = ReduceSum<keepdims = 0>(x, axes) }"
RUNNING_SUM = "(float[n] x) => (float[n] y) <int64 axis = {0}> { y = CumSum(x, axis) }"
TOTAL = "(float[n,3] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"
# Its output shows the shape in which the model got its input.
SHAPE = "(float[%s] x) => (float[%s] y, int64[?] shape) { y = Identity(x) shape = Shape(x) }"


def tensors(dims, reshape=None):
    more = "" if reshape is None else f"reshape {{ shape: {reshape} }}"
    return "".join(
        f'{role} {{ name: "{name}" data_type: TYPE_FP32 dims: {dims} {more} }}\n'
        for role, name in (("input", "x"), ("output", "y"))
    )


EVERYTHING = """
name: "everything" backend: "onnxruntime" runtime: "" max_batch_size: 8
input [{ name: "x" data_type: TYPE_FP32 format: FORMAT_NHWC dims: 3 is_shape_tensor: false optional: false }]
output [{ name: "y" data_type: TYPE_FP32 dims: [3] label_filename: "" }]
batch_input: [] batch_output: [] cc_model_filenames: {} metric_tags: {} model_warmup: [] model_operations: {}
model_repository_agents { agents: [] } model_transaction_policy { decoupled: False } response_cache { enable: true }
dynamic_batching { priority_levels: 2 default_priority_level: 1 priority_queue_policy { key: 1 value {} } }
instance_group [
  { count: 3 kind: KIND_CPU profile: [] secondary_devices: [] rate_limiter { resources { name: "slot" count: 1 } } },
  { count: 5 kind: KIND_CPU passive: true }
]
optimization { execution_accelerators { gpu_execution_accelerator { name: "tensorrt" parameters { key: "a" } } } }
model_metrics { metric_control { histogram_options { buckets: [0.5, 2] } } }
parameters { key: "owner" value { string_value: "search team" } }
"""
MODELS = {
    "same": (SAME, None),
    "sums": (ROW_SUMS, None),
    "running": (RUNNING_SUM, None),
    "total": (TOTAL, None),
    "total_listed": (TOTAL, 'output { name: "y" dims: [1, 1] }'),
    "fixed": ("(float[1,3] x) => (float[1,3] y) { y = Neg(x) }", None),
    "listed": (SAME, tensors([-1, 3])),
    "only_input": (SAME, 'input { name: "x" dims: [3] }'),
    "only_size": (SAME, "max_batch_size: 2"),
    "unmerged": (SAME, "max_batch_size: 2 " + tensors([3])),
    "merged": (
        RUNNING_SUM,
        "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 50000000 }" + tensors([1], []),
    ),
    "everything": (SAME, EVERYTHING),
    "half_listed": (
        "(float[n,6] x, float[n] z) => (float[n,6] y) { y = Identity(x) }",
        'max_batch_size: 4 input { name: "x" data_type: TYPE_FP32 dims: [2, 3] reshape { shape: 6 } }'
        'input { name: "z" }',
    ),
}


def export(folder, graph, config=None):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {graph}')
    write(folder / "1/model.onnx", model.SerializeToString())
    if config is not None:
        write(folder / "config.pbtxt", config)


def random_reshape(seed):
    """Two shapes that have the same elements between their free dimensions."""
    choose, dims, reshape = random.Random(seed), [], []
    for run in range(choose.randint(1, 3)):
        sizes = [choose.randint(1, 3) for _ in range(choose.randint(1, 2))]
        both = [sizes, [math.prod(sizes)] + [1] * choose.randint(0, 1)]
        choose.shuffle(both)
        dims, reshape = dims + [-1] * bool(run) + both[0], reshape + [-1] * bool(run) + both[1]
    return dims, reshape


RESHAPES = [random_reshape(seed) for seed in range(12)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (graph, config) in MODELS.items():
        export(folder / name, graph, config)
    for index, (dims, reshape) in enumerate(RESHAPES):
        free = ",".join("?" * len(reshape))
        export(folder / f"reshape{index}", SHAPE % (free, free), tensors(dims, reshape) + 'output { name: "shape" }')
    write(folder / "padded/1/model.onnx", 1), write(folder / "padded/02/model.onnx", 2)
    write(folder / "two_files/1/model.onnx", 5), write(folder / "two_files/1/model.savedmodel/saved_model.pb", "")
    write(folder / "two_files/config.pbtxt", 'platform: "onnxruntime_onnx"')
    write(folder / "usual_name/1/model.onnx", 6), write(folder / "usual_name/1/saved_model.pb", "")
    with serving(f"--model-repository={folder}", "--port=0") as server:
        yield server


@pytest.fixture
def predict(server, connect):
    client = connect(server, "kserve")
    return lambda model, x: client.predict({"x": np.float32(x)}, model=model)


def config(server, name):
    return fetch(server, f"/v2/models/{name}/config").json


@pytest.mark.parametrize(
    ("name", "rows", "x", "y"),
    [
        ("same", 4, [3], [3]),
        ("sums", 4, [3], [1]),
        ("running", 4, [1], [1]),
        ("total", 0, [-1, 3], [1]),
        ("fixed", 0, [1, 3], [1, 3]),
        ("listed", 0, [-1, 3], [-1, 3]),
        ("only_input", 4, [3], [3]),
        ("only_size", 2, [3], [3]),
    ],
)
def test_auto_complete(server, name, rows, x, y):
    found = config(server, name)
    assert (found["max_batch_size"], found["input"][0]["dims"], found["output"][0]["dims"]) == (rows, x, y)
    assert (found["input"][0]["data_type"], "dynamic_batching" in found) == ("TYPE_FP32", rows > 0)
    metadata = fetch(server, f"/v2/models/{name}").json
    assert (metadata["platform"], metadata["outputs"][0]["shape"]) == ("onnxruntime_onnx", [-1] * bool(rows) + y)


def test_classes_are_ranked_within_each_row(server):
    with triton.InferenceServerClient(server.address) as client:
        x = triton.InferInput("x", [2, 3], "FP32").set_data_from_numpy(np.float32([[3, 1, 2], [0, 0, 9]]))
        best = client.infer("same", [x], outputs=[triton.InferRequestedOutput("y", class_count=1)]).as_numpy("y")
    assert best.tolist() == [[b"3.000000:0"], [b"9.000000:2"]]


def test_a_guessed_batch_size_splits_no_call_and_takes_the_files_own_shape_too(server, predict):
    assert predict("running", np.ones((9, 1)))["y"].tolist() == [[total] for total in range(1, 10)]
    assert predict("running", np.ones(9))["y"].tolist() == list(range(1, 10))
    assert predict("sums", np.ones((2, 3)))["y"].tolist() == [[3], [3]]
    assert metric(server, "batch_size_count", model="running") == 0
    with fails("INVALID_ARGUMENT"):
        predict("running", np.ones((2, 2)))


def test_calls_merge_only_with_dynamic_batching(server, predict):
    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda _: predict("merged", [[1]])["y"].tolist(), range(2)))
    assert sorted(replies) == [[[1]], [[2]]]
    for name, runs in (("unmerged", 0), ("only_size", 2)):
        assert predict(name, np.ones((4, 3)))["y"].shape == (4, 3)
        assert metric(server, "batch_size_count", model=name) == runs


def test_a_scalar_output_has_the_configs_dims(predict):
    assert predict("total", np.ones((2, 3)))["y"].tolist() == [6]
    assert predict("total_listed", np.ones((2, 3)))["y"].tolist() == [[6]]


@pytest.mark.parametrize("index", range(len(RESHAPES)))
def test_reshape(predict, index):
    def filled(dims):
        sizes = iter([4, 5])
        return [next(sizes) if size == -1 else size for size in dims]

    outer, inner = map(filled, RESHAPES[index])
    x = np.arange(math.prod(outer), dtype=np.float32).reshape(outer)
    assert_arrays(predict(f"reshape{index}", x), {"y": x, "shape": np.int64(inner)})
    with fails("INVALID_ARGUMENT"):
        predict(f"reshape{index}", x[None, None])


def test_a_transposed_input_is_not_reshaped(server, connect):
    client, z = connect(server, "kserve"), np.ones((1, 1), np.float32)
    assert client.predict({"x": np.ones((1, 2, 3), np.float32), "z": z}, model="half_listed")["y"].shape == (1, 6)
    with fails("INVALID_ARGUMENT"):
        client.predict({"x": np.ones((1, 3, 2), np.float32), "z": z}, model="half_listed")


def test_the_platform_chooses_the_file_and_02_is_no_version(server):
    assert (factor(server, "two_files"), versions(server, "padded"), factor(server, "padded")) == (5, [1], 1)
    assert "02 is not a version" in server.log and factor(server, "usual_name") == 6


def test_the_served_config_is_the_users_with_tritons_defaults(server):
    found = config(server, "everything")
    assert (found["input"][0]["format"], found["parameters"]) == (
        "FORMAT_NHWC",
        {"owner": {"string_value": "search team"}},
    )
    assert (found["platform"], found["default_model_filename"]) == ("onnxruntime_onnx", "model.onnx")
    assert found["dynamic_batching"]["preferred_batch_size"] == [8]
    assert [group["name"] for group in found["instance_group"]] == ["everything_0", "everything_1"]
    assert [(group["name"], group["count"]) for group in config(server, "same")["instance_group"]] == [("same", 2)]
    with triton.InferenceServerClient(server.address) as client:
        over_grpc = client.get_model_config("everything").config
    assert json_format.ParseDict(found, type(over_grpc)()) == over_grpc
    (line,) = (line for line in server.log.splitlines() if "no effect" in line)
    assert "model_metrics" in line and "rate_limiter" in line and "execution_accelerators" in line
    assert "cc_model_filenames" not in line and "owner" not in line


def test_our_schema_has_every_field_of_tritons():
    def fields(module):
        stack, found = [("", descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb))], set()
        while stack:
            path, scope = stack.pop()
            found |= {(path, f.name, f.number, f.type, f.label, f.type_name) for f in getattr(scope, "field", ())}
            found |= {(path, value.name, value.number) for enum in scope.enum_type for value in enum.value}
            inner = scope.nested_type if path else scope.message_type
            stack += [(f"{path}.{message.name}", message) for message in inner]
        return found

    assert fields(model_config_pb2) == fields(triton.model_config_pb2)


def test_a_missing_model_is_named_in_tritons_words(server):
    assert fetch(server, "/v2/models/no/config").json == {"error": "Request for unknown model: 'no' is not found"}
    with triton.InferenceServerClient(server.address) as client, pytest.raises(InferenceServerException) as failure:
        client.get_model_metadata("same", "7")
    assert failure.value.message() == "Request for unknown model: 'same' version 7 is not found"


@pytest.mark.parametrize(
    ("declared", "count", "shape"),
    [
        ([None, 2], 4, [2, 2]),
        ([None, 1], 3, [3, 1]),
        ([None, 2, None], 6, [1, 2, 3]),
        ([2, 2], 4, [2, 2]),
        ([None, 2], 3, None),
    ],
)
def test_generate_spreads_a_flat_list(serve, declared, count, shape):
    server = serve(lambda inputs: {"shape": inputs["x"].shape}, inputs={"x": ("float32", declared)})
    reply = fetch(server, "/v2/models/m/generate", {"x": [0] * count})
    assert (reply.status, reply.json.get("shape")) == (200 if shape else 400, shape)


def is_ready(server):
    return fetch(server, "/v2/health/ready").status == 200


def test_readiness_with_no_model_and_with_a_broken_one(tmp_path):
    write(tmp_path / "scripts/run.sh", "")
    with serving(f"--model-repository={tmp_path}", "--port=0", "--poll=0.05") as server:
        assert is_ready(server)
        write(tmp_path / "good/1/model.onnx", 2), write(tmp_path / "bad/1/model.onnx", b"cut short")
        eventually(lambda: factor(server, "good") == 2 and not is_ready(server))
        write(tmp_path / "bad/1/model.onnx", 3)
        eventually(lambda: is_ready(server))
        write(tmp_path / "good/2/model.onnx", b"cut short")
        eventually(lambda: len(fetch(server, "/v1/models/good").json["model_version_status"]) == 2)
        assert is_ready(server) and factor(server, "good") == 2


def test_the_flags_for_a_broken_model(tmp_path, capsys):
    write(tmp_path / "bad/1/model.onnx", b"cut short")
    repository = [f"--model-repository={tmp_path}", "--port=0"]
    with serving(*repository, "--exit-on-error", "false") as server:
        assert not is_ready(server)
    write(tmp_path / "good/1/model.onnx", 2)
    with ExitStack() as stack:
        for arguments in ([*repository, "--strict-readiness=0"], [tmp_path, "--port=0"]):
            assert is_ready(stack.enter_context(serving(*arguments)))
    assert main(["serve", *repository, "--exit-on-error=true"]) == 1
    assert "cannot load 'bad'" in capsys.readouterr().err


def test_without_auto_complete_the_files_shapes_stay(tmp_path, connect):
    export(tmp_path / "sums", ROW_SUMS, "max_batch_size: 8"), export(tmp_path / "total", TOTAL)
    with serving(f"--model-repository={tmp_path}", "--port=0", "--strict-model-config=true") as server:
        replies = [
            connect(server).predict({"x": np.ones((2, 3), np.float32)}, model=name) for name in ("sums", "total")
        ]
    assert [reply["y"].tolist() for reply in replies] == [[3, 3], 6]


def test_a_plain_folder_keeps_its_own_rules(tmp_path):
    export(tmp_path / "sums", ROW_SUMS), export(tmp_path / "with_config", ROW_SUMS, "")
    (tmp_path / "sums/1").rename(tmp_path / "sums/02")
    with serving(tmp_path, "--port=0") as server, tw.Client(server.address) as client:
        x = {"x": np.ones((2, 3), np.float32)}
        assert (versions(server, "sums"), client.predict(x, model="sums")["y"].shape) == ([2], (2,))
        assert client.predict(x, model="with_config")["y"].shape == (2, 1)


@pytest.mark.parametrize(
    ("flags", "rows", "count"),
    [
        ("--disable-auto-complete-config", 0, 2),
        ("--backend-config=default-max-batch-size=16 --workers 3", 16, 3),
        ("--max-batch-size 32 --processes 1", 32, 1),
        ("--model-config-name=small", 1, 2),
    ],
)
def test_flags_fill_in_what_no_config_says(tmp_path, flags, rows, count):
    export(tmp_path / "m", SAME), write(tmp_path / "m/configs/small.pbtxt", "max_batch_size: 1")
    with serving(f"--model-repository={tmp_path}", "--port=0", *flags.split()) as server:
        found = config(server, "m")
        assert (found["max_batch_size"], found["instance_group"][0]["count"], factor(server, "m")) == (rows, count, 1)


@pytest.mark.parametrize(("file", "text"), [("model.plan", "needs tensorrt"), ("model.graphdef", "needs GraphDef")])
def test_the_file_of_a_back_end_that_we_lack_is_refused_for_that(tmp_path, capsys, file, text):
    write(tmp_path / "m/1" / file, "weights")
    assert main(["serve", f"--model-repository={tmp_path}", "--port=0"]) == 1
    assert f"{text}, which is not supported" in capsys.readouterr().err
