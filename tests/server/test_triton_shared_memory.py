"""System shared memory, with tritonclient as the other side."""

import os
import queue
import sys

import numpy as np
import pytest
import tritonclient.grpc
from server.support import X, assert_arrays, double, eventually, fails, fetch, grpc_call, metric, serving
from server.triton_support import Region, both_transports, plain, refused, sent
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/shm")
ON = {"shared_memory": True}


@pytest.fixture
def setup(serve, stack):
    def start(api, handler=double, size=256, options=None, **model):
        server = serve(handler, {**ON, **(options or {})}, **model)
        client = stack.enter_context(api.InferenceServerClient(server.address))
        return server, client, Region.make(stack, size).register(client)

    return start


@both_transports
def test_tensors_travel_through_regions_beside_those_in_the_message(api, setup):
    _, client, region = setup(api, lambda inputs: {"a": inputs["x"] * 2, "b": inputs["x"] + 1, "c": inputs["w"]})
    w = np.arange(5, dtype=np.int16)
    inputs = [region.input(api, "x", X, offset=3), sent(api, "w", w)]
    outputs = [region.output(api, "a", 100, 50), api.InferRequestedOutput("b"), region.output(api, "c", 10, 246)]
    result = client.infer("m", inputs, outputs=outputs, request_id="7")
    found = {"a": region.read(result, "a", 50), "b": result.as_numpy("b"), "c": region.read(result, "c", 246)}
    assert_arrays(found, {"a": X * 2, "b": X + 1, "c": w})
    reply = plain(result.get_response())
    assert (reply["id"], [output["name"] for output in reply["outputs"]]) == ("7", ["a", "b", "c"])
    assert not any(region.path.read_bytes()[50 + X.nbytes : 246])


@both_transports
def test_strings(api, setup):
    _, client, region = setup(api, lambda inputs: {"y": inputs["x"][::-1]})
    raw = serialize_byte_tensor(np.array([b"one\0", b"", "é".encode()], object)).item()
    region.write(raw)
    x = api.InferInput("x", [3], "BYTES").set_shared_memory(region.name, len(raw))
    client.infer("m", [x], outputs=[region.output(api, "y", 100, 100)])
    assert list(deserialize_bytes_tensor(region.path.read_bytes()[100:][: len(raw)])) == ["é".encode(), b"", b"one\0"]


@pytest.mark.parametrize("count", [0, 1, 2**20 + 1, 2**22 + 3])
def test_any_size_is_read_whole_and_is_the_handlers_to_keep(setup, count):
    kept, api = [], tritonclient.grpc
    x = np.random.default_rng(count).integers(0, 2**31, count, np.int32)
    server, client, region = setup(api, lambda inputs: kept.append(inputs["x"]) or {}, size=x.nbytes + 1)
    client.infer("m", [region.input(api, "x", x, offset=1)])
    region.write(bytes(x.nbytes + 1))
    np.testing.assert_array_equal(kept.pop(), x, strict=True)
    eventually(lambda: metric(server, "inflight_bytes") == 0)


@both_transports
def test_a_region_is_a_window_on_its_file(api, setup):
    _, client, region = setup(api)
    client.register_system_shared_memory("window", region.name, 60, offset=100)
    assert plain(client.get_system_shared_memory_status("window")) == [
        {"name": "window", "key": region.name, "offset": 100, "byte_size": 60}
    ]
    region.write(X.tobytes(), 104)
    x, y = api.InferInput("x", [2, 3], "FP32").set_shared_memory("window", 24, 4), api.InferRequestedOutput("y")
    y.set_shared_memory("window", 24, 36)
    np.testing.assert_array_equal(region.read(client.infer("m", [x], outputs=[y]), "y", 136), X * 2)
    y.set_shared_memory("window", 24, 37)
    with refused("INVALID_ARGUMENT", 'output "y": 24 bytes at offset 37 do not fit in region "window", which has 60'):
        client.infer("m", [x], outputs=[y])
    with refused("INVALID_ARGUMENT", 'input "x": .* do not fit'):
        client.infer("m", [x.set_shared_memory("window", 24, 2**63 - 1)])


@both_transports
def test_registering_and_unregistering(api, setup, stack):
    _, client, region = setup(api)
    others = [Region.make(stack, 8).register(client) for _ in range(2)]

    def names():
        return {status["name"] for status in plain(client.get_system_shared_memory_status())}

    assert names() == {region.name, others[0].name, others[1].name}
    with refused("ALREADY_EXISTS"):
        region.register(client)
    for _ in range(2):
        client.unregister_system_shared_memory(region.name)
    assert names() == {others[0].name, others[1].name}
    with refused("NOT_FOUND", region.name):
        client.get_system_shared_memory_status(region.name)
    with refused("NOT_FOUND", 'input "x": no shared memory region'):
        client.infer("m", [region.input(api, "x", X)])
    client.unregister_system_shared_memory()
    assert names() == set()


@both_transports
def test_a_key_names_only_a_regular_file_in_the_folder(api, setup, stack, tmp_path):
    _, client, region = setup(api)
    (outside := tmp_path / "outside").write_bytes(bytes(8))
    link, pipe = (Region.make(stack, 0).path for _ in range(2))
    link.unlink()
    link.symlink_to(outside)
    pipe.unlink()
    os.mkfifo(pipe)
    for key in (str(outside), f"../..{outside}", link.name, pipe.name, "", "/", f"{region.name}\0", f"{region.name}-"):
        with refused("INVALID_ARGUMENT", "cannot open shared memory"):
            client.register_system_shared_memory("r", key, 0)
    for size, offset in ((257, 0), (1, 256), (2, 2**64 - 1)):
        with refused("INVALID_ARGUMENT", "do not fit"):
            client.register_system_shared_memory("r", region.name, size, offset)


@both_transports
def test_a_tensor_must_fit_its_place(api, setup):
    _, client, region = setup(api)
    with refused("INVALID_ARGUMENT", r'input "x": float32\[2,3\] needs 24 bytes of shared memory, got 20'):
        client.infer("m", [api.InferInput("x", [2, 3], "FP32").set_shared_memory(region.name, 20)])
    with refused("INVALID_ARGUMENT", 'output "y": it takes 24 bytes, but was given 23'):
        client.infer("m", [sent(api, "x", X)], outputs=[region.output(api, "y", 23)])
    assert not any(region.path.read_bytes())
    with refused("INVALID_ARGUMENT", 'input "x" occurs twice'):
        client.infer("m", [sent(api, "x", X), region.input(api, "x", X)])
    with refused("INVALID_ARGUMENT", "neither 0 nor 1"):
        client.infer("m", [region.input(api, "x", np.array([2], np.uint8).view(bool))])


@pytest.mark.parametrize(
    ("extra", "output", "text"),
    [
        ({"data": [1]}, {}, "both in the body and in shared memory"),
        ({"shape": [-1]}, {}, "negative"),
        ({}, {"shared_memory_byte_size": 4}, "needs a name in shared_memory_region"),
        ({}, {"shared_memory_region": "r"}, "and shared_memory_byte_size"),
        ({}, {"shared_memory_region": "r", "shared_memory_byte_size": -4}, "not negative"),
        ({}, {"shared_memory_region": "r", "shared_memory_byte_size": 4, "classification": 1}, "classes cannot"),
    ],
)
def test_parameters_that_contradict_or_say_too_little(setup, extra, output, text):
    server, _, region = setup(tritonclient.grpc)
    place = {"shared_memory_region": region.name, "shared_memory_byte_size": 4}
    x = {"name": "x", "datatype": "FP32", "shape": [1], "parameters": place, **extra}
    reply = fetch(server, "/v2/models/m/infer", {"inputs": [x], "outputs": [{"name": "y", "parameters": output}]})
    assert reply.status == 400 and text in reply.json["error"]


def test_contents_beside_a_region_are_refused(setup):
    server, _, region = setup(tritonclient.grpc)
    place = {"shared_memory_region": {"string_param": region.name}, "shared_memory_byte_size": {"int64_param": 4}}
    x = {"name": "x", "datatype": "FP32", "shape": [1], "parameters": place, "contents": {"fp32_contents": [1]}}
    with fails("INVALID_ARGUMENT", 'input "x": contents cannot be used together with shared memory'):
        grpc_call(server, "kserve", "ModelInfer", {"model_name": "m", "inputs": [x]})


@both_transports
def test_a_region_that_has_shrunk_fails_only_its_call(api, setup):
    _, client, region = setup(api, size=9 << 20)
    x = region.input(api, "x", np.ones(9 << 18, np.float32))
    os.truncate(region.path, 8 << 20)
    with refused("INVALID_ARGUMENT", 'input "x": .* has shrunk'):
        client.infer("m", [x])
    with refused("INVALID_ARGUMENT", 'output "y": .* has shrunk'):
        client.infer("m", [sent(api, "x", X)], outputs=[region.output(api, "y", 24, 8 << 20)])
    np.testing.assert_array_equal(client.infer("m", [region.input(api, "x", X)]).as_numpy("y"), X * 2)


@both_transports
@pytest.mark.parametrize("option", ["max_decoded_bytes", "max_inflight_bytes"])
def test_shared_inputs_are_held_to_the_limits_together(api, setup, option):
    _, client, region = setup(api, size=1 << 20, options={option: 1 << 20})
    x = np.zeros(600_000, np.uint8)
    client.infer("m", [region.input(api, "x", x)], outputs=[region.output(api, "y", x.nbytes)])
    with refused("RESOURCE_EXHAUSTED", option):
        client.infer("m", [region.input(api, "x", x), region.input(api, "z", x)])


def test_regions_leave_half_of_the_open_files_to_connections(stack):
    program = """
import resource, tensorwire as tw, time
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
with tw.Server(port=0, shared_memory=True) as server:
    print("serving on", server.address, flush=True)
    time.sleep(300)
"""
    with serving(program=("-c", program)) as server, tritonclient.grpc.InferenceServerClient(server.address) as client:
        region = Region.make(stack, 8)
        for index in range(50):
            client.register_system_shared_memory(str(index), region.name, 8)
        with refused("RESOURCE_EXHAUSTED", "50 regions are registered"):
            region.register(client)


@both_transports
def test_it_is_off_unless_switched_on(api, serve, stack):
    region = Region.make(stack, 64)
    with api.InferenceServerClient(serve(double).address) as client:
        assert "system_shared_memory" not in plain(client.get_server_metadata())["extensions"]
        for call in (
            lambda: region.register(client),
            lambda: client.infer("m", [region.input(api, "x", X)]),
            lambda: client.infer("m", [sent(api, "x", X)], outputs=[region.output(api, "y", 24)]),
        ):
            with refused("UNIMPLEMENTED", "--shared-memory"):
                call()


@both_transports
def test_cuda_memory_is_refused(api, setup):
    _, client, _ = setup(api)
    assert "system_shared_memory" in plain(client.get_server_metadata())["extensions"]
    with refused("UNIMPLEMENTED", "CUDA"):
        client.register_cuda_shared_memory("r", "AAAA", 0, 8)
    with refused("NOT_FOUND"):
        client.get_cuda_shared_memory_status("r")
    client.unregister_cuda_shared_memory()
    assert plain(client.get_cuda_shared_memory_status()) == []


def test_on_a_stream_no_reply_overwrites_another(setup):
    api, replies = tritonclient.grpc, queue.Queue()
    server, client, region = setup(api)
    server.add_model("twice", lambda inputs: (yield from [{"y": inputs["x"] + 1}, {"y": inputs["x"] + 2}]))
    client.start_stream(lambda result, error: replies.put(error or result))
    request = {"inputs": [region.input(api, "x", X)], "outputs": [region.output(api, "y", 24, 32)]}
    client.async_stream_infer("m", **request)
    result = replies.get(timeout=60)
    np.testing.assert_array_equal(region.read(result, "y", 32), X * 2)
    assert result.get_response().parameters["triton_final_response"].bool_param

    client.async_stream_infer("twice", **request)
    first, second = replies.get(timeout=60), replies.get(timeout=60)
    np.testing.assert_array_equal(region.read(first, "y", 32), X + 1)
    assert "would overwrite the first" in second.message()
