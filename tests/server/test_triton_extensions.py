"""Triton's config, statistics, repository and classification, with tritonclient as the other side."""

import queue
import threading
import time

import numpy as np
import pytest
import tensorwire as tw
import tritonclient.grpc
from server.support import X, double, eventually, fetch, metric
from server.triton_support import both_transports, plain, refused, sent
from tensorwire._server.admin import Admin
from tensorwire._server.model import Model


@pytest.fixture
def client_of(stack, api):
    return lambda server: stack.enter_context(api.InferenceServerClient(server.address))


@both_transports
def test_config(serve, client_of):
    declared = {"inputs": {"x": ("float32", [None, 3]), "t": (object, None)}, "outputs": {"y": ("int8", [None, None])}}
    server = serve(double, max_batch_size=8, max_batch_delay=0.002, workers=3, **declared)
    server.add_model("m", lambda inputs: (yield inputs), version=2, **declared)
    client = client_of(server)

    def tensors(config):
        return [(spec["name"], spec["data_type"], spec["dims"]) for spec in config["input"] + config["output"]]

    batched = plain(client.get_model_config("m", "1"))
    assert tensors(batched) == [("x", "TYPE_FP32", [3]), ("t", "TYPE_STRING", [-1]), ("y", "TYPE_INT8", [-1])]
    assert (batched["name"], batched["max_batch_size"], batched["instance_group"][0]["count"]) == ("m", 8, 3)
    assert batched["dynamic_batching"]["max_queue_delay_microseconds"] == 2000
    assert batched["model_transaction_policy"] == {"decoupled": False}

    streaming = plain(client.get_model_config("m"))
    assert [dims for _, _, dims in tensors(streaming)] == [[-1, 3], [-1], [-1, -1]]
    assert streaming["max_batch_size"] == 0 and "dynamic_batching" not in streaming
    assert streaming["model_transaction_policy"] == {"decoupled": True}
    with refused("NOT_FOUND"):
        client.get_model_config("m", "3")


@both_transports
def test_statistics(api, serve, client_of):
    server = serve(lambda inputs: time.sleep(0.01) or double(inputs), inputs=["x"], max_batch_size=4)
    server.add_model("m", double, version=2)
    server.add_model("other", double)
    client, began = client_of(server), time.time()
    for _ in range(3):
        client.infer("m", [sent(api, "x", X)], "1")
    with refused("INVALID_ARGUMENT"):
        client.infer("m", [sent(api, "z", X)], "1")
    eventually(lambda: metric(server, "calls_total", model="m") == 4)

    def statistics(*names):
        return plain(client.get_inference_statistics(*names))["model_stats"]

    (found,) = statistics("m", "1")
    assert (found["inference_count"], found["execution_count"]) == (6, 3)
    assert began - 1 <= found["last_inference"] / 1000 <= time.time()
    steps = found["inference_stats"]
    assert [steps[step]["count"] for step in ("success", "fail", "queue", "compute_infer")] == [3, 1, 3, 3]
    assert 3e7 <= steps["compute_infer"]["ns"] <= steps["success"]["ns"]
    assert [(each["version"], each["inference_count"]) for each in statistics("m")] == [("1", 6), ("2", 0)]
    assert [each["name"] for each in statistics()] == ["m", "m", "other"]
    with refused("NOT_FOUND"):
        statistics("absent")


def test_a_model_named_stats_keeps_its_route(serve):
    server = serve()
    server.add_model("stats", double)
    assert fetch(server, "/v2/models/stats").json["name"] == "stats"
    assert fetch(server, "/v2/models/stats/stats").json["model_stats"][0]["name"] == "stats"


class Shelf:
    """A repository of one model, "a"."""

    def __init__(self, stack, allows_control, **options):
        self.allows_control, self.is_loaded = allows_control, False
        self.server = tw.Server(port=0, **options)
        Admin(self.server).set_repository(self)
        self.server.start()
        stack.callback(self.server.stop, 0)

    def unavailable(self):
        return [("a", 10, "broken \udcff")] if self.is_loaded else [("a", None, "unloaded")]

    def load(self, name):
        if name != "a":
            raise tw.RpcError(tw.StatusCode.NOT_FOUND, f"no {name}")
        self.server.add_model(name, double, version=9)
        self.is_loaded = True

    def unload(self, name, with_needed):
        self.server.remove_model(name)
        self.is_loaded = False


def index(client):
    entries = plain(client.get_model_repository_index())
    return [tuple(entry.get(key, "") for key in ("name", "version", "state", "reason")) for entry in entries]


@both_transports
def test_loading_and_unloading(api, stack, client_of):
    server = Shelf(stack, allows_control=True).server
    client = client_of(server)
    assert index(client) == [("a", "", "UNAVAILABLE", "unloaded")]
    with refused("NOT_FOUND", "no b"):
        client.load_model("b")
    with refused("UNIMPLEMENTED", '"config"'):
        client.load_model("a", config="{}")
    client.load_model("a")
    np.testing.assert_array_equal(client.infer("a", [sent(api, "x", X)]).as_numpy("y"), X * 2)
    assert index(client) == [("a", "9", "READY", ""), ("a", "10", "UNAVAILABLE", "broken \\udcff")]
    assert [entry["version"] for entry in fetch(server, "/v2/repository/index", {"ready": True}).json] == ["9"]
    client.unload_model("a", unload_dependents=True)
    assert index(client) == [("a", "", "UNAVAILABLE", "unloaded")]
    assert not client.is_model_ready("a")
    assert b"repository" not in fetch(server, "/metrics").body


@both_transports
def test_control_is_off_unless_switched_on(serve, stack, client_of):
    without_control, without_repository = client_of(Shelf(stack, allows_control=False).server), client_of(serve())
    assert not without_control.is_server_ready()
    assert index(without_control) == [("a", "", "UNAVAILABLE", "unloaded")]
    assert index(without_repository) == [("m", "1", "READY", "")]
    for call in (without_control.load_model, without_control.unload_model, without_repository.unload_model):
        with refused("UNIMPLEMENTED", "--model-control-mode"):
            call("m")


@both_transports
def test_every_call_needs_the_token(stack, client_of):
    client = client_of(Shelf(stack, allows_control=True, token="t", shared_memory=True).server)
    calls = [client.load_model, client.unload_model, client.get_model_config, client.get_inference_statistics]
    calls += [client.unregister_system_shared_memory, client.get_system_shared_memory_status]
    calls += [lambda name: client.register_system_shared_memory(name, "absent", 1), lambda _: index(client)]
    for call in calls:
        with refused("UNAUTHENTICATED"):
            call("a")


def test_the_index_answers_while_a_model_loads(stack):
    shelf, loading, done = Shelf(stack, allows_control=True), threading.Event(), threading.Event()
    shelf.load = lambda name: (loading.set(), done.wait(60))
    loader = threading.Thread(target=fetch, args=[shelf.server, "/v2/repository/models/a/load", b""])
    loader.start()
    assert loading.wait(60)
    assert fetch(shelf.server, "/v2/repository/index", b"").json[0]["name"] == "a" and loader.is_alive()
    done.set()
    loader.join()


def classes(api, client, x, count, model="m"):
    wanted = api.InferRequestedOutput("x", class_count=count)
    return client.infer(model, [sent(api, "x", x)], outputs=[wanted]).as_numpy("x").tolist()


@both_transports
def test_classes(api, serve, client_of):
    server = serve()
    labels = {"x": ["cat", "dog"]}
    Admin(server).models.add(
        Model(name="rows", handler=lambda inputs: inputs, declared_batch_size=4, class_labels=labels)
    )
    client = client_of(server)
    x = np.array([[1, np.nan, 2.5], [7, 7, -1]], np.float32)
    assert classes(api, client, x, 2) == [b"7.000000:3", b"7.000000:4"]
    assert classes(api, client, x, 9, "rows") == [
        [b"2.500000:2", b"1.000000:0:cat", b"nan:1:dog"],
        [b"7.000000:0:cat", b"7.000000:1:dog", b"-1.000000:2"],
    ]
    assert classes(api, client, np.array([2**64 - 2, 2**64 - 1], np.uint64), 1) == [b"18446744073709551615:1"]
    assert classes(api, client, np.zeros((2, 0), np.float16), 1, "rows") == [[], []]
    with refused("INVALID_ARGUMENT", 'output "x": classification needs numbers'):
        classes(api, client, np.array([b"a"], object), 1)


@pytest.mark.parametrize("api", [tritonclient.grpc])
def test_classes_are_those_of_a_stable_sort(api, serve, client_of):
    client, random = client_of(serve(max_batch_size=4)), np.random.default_rng(0)
    for _ in range(30):
        x = random.integers(-99, 99, (random.integers(1, 4), random.integers(1, 3000)), np.int16)
        count = int(random.choice([1, 5, 300, 4000]))
        expected = [[b"%d:%d" % (row[at], at) for at in np.argsort(-row, stable=True)[:count]] for row in x]
        assert classes(api, client, x, count) == expected


@pytest.mark.parametrize("api", [tritonclient.grpc])
def test_classes_and_sequences_on_a_stream(api, serve, client_of):
    client, replies = client_of(serve(lambda inputs: (yield from [inputs] * 2))), queue.Queue()
    client.start_stream(lambda result, error: replies.put(error or result))
    client.async_stream_infer("m", [sent(api, "x", X)], sequence_id=3)
    assert "sequences are not supported" in replies.get(timeout=60).message()
    client.async_stream_infer("m", [sent(api, "x", X)], outputs=[api.InferRequestedOutput("x", 1)])
    assert [replies.get(timeout=60).as_numpy("x").tolist() for _ in range(2)] == [[b"6.000000:5"]] * 2


@both_transports
@pytest.mark.parametrize("sequence_id", [1, "one"])
def test_sequences_are_refused(api, serve, client_of, sequence_id):
    server = serve()
    with refused("UNIMPLEMENTED", "sequence_id"):
        client_of(server).infer("m", [sent(api, "x", X)], sequence_id=sequence_id)
    assert fetch(server, "/v2/models/m/generate", {"x": 1, "parameters": {"sequence_id": sequence_id}}).status == 501
    assert fetch(server, "/v2/models/m/generate", {"x": 1, "parameters": {"sequence_id": 0}}).status == 200


@pytest.mark.parametrize(
    ("shape", "data", "expected"),
    [
        ([-1], [1, 2, 3], [3]),
        ([-1, 2], [[1, 2], [3, 4], [5, 6]], [3, 2]),
        ([2, -1], [1, 2, 3, 4, 5, 6], [2, 3]),
        ([-1, 2], [], [0, 2]),
        ([-1, 2], [1, 2, 3], "a multiple of 2 values of data, got 3"),
        ([-1, 2], [[1, 2, 3], [4, 5, 6]], "nested as [2, 3]"),
        ([-1, -1], [1], "only one dimension"),
        ([-1, 0], [], "could be any size"),
        ([-2], [1], "negative"),
    ],
)
def test_one_dimension_of_minus_one_is_taken_from_the_data(serve, shape, data, expected):
    x = {"name": "x", "datatype": "INT32", "shape": shape, "data": data}
    reply = fetch(serve(), "/v2/models/m/infer", {"inputs": [x]}).json
    assert expected in reply["error"] if isinstance(expected, str) else reply["outputs"][0]["shape"] == expected
