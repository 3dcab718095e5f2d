"""`shared_memory=True` against our server."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorwire as tw
from server.support import X, assert_arrays, double, fails, fetch, free_port, run_python

pytestmark = pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="the extension needs /dev/shm")
SHARING = {"shared_memory": True}


def regions(server):
    return fetch(server, "/v2/systemsharedmemory/status").json


def test_tensors_travel_in_a_region_that_is_reused_and_given_back(serve, either):
    outputs = {"s": "string", "x": "float32", "any": None, "empty": "int8"}
    server = serve(options={**SHARING, "max_request_bytes": 4096}, outputs=outputs)
    client, kept = either(server, "kserve", **SHARING), []
    for rows in (1, 100_000, 3, 100_000, 900_000, 800_001):
        x = np.random.default_rng(rows).random((rows, 3), np.float32)
        inputs = {"s": np.array([b"a", b""], object), "x": x, "any": X, "empty": np.zeros((0, 2), np.int8)}
        kept.append((client.predict(inputs, model="m"), inputs))
    for found, expected in kept:
        assert_arrays(found, expected)
    assert len(regions(server)) == 1
    assert not list(Path("/dev/shm").glob(f"tensorwire-{os.getpid()}-*"))
    with fails("INTERNAL"):
        client.predict({"x": X}, model="m")
    client.close()
    assert regions(server) == []


def test_threads_do_not_share_a_region(serve, connect):
    client = connect(serve(double, SHARING, outputs={"y": "float32"}), "kserve", **SHARING)
    with ThreadPoolExecutor(8) as pool:
        for index, outputs in enumerate(pool.map(lambda index: client.predict({"x": X + index}), range(200))):
            assert_arrays(outputs, {"y": (X + index) * 2})


def test_a_restarted_server_is_given_a_new_region(serve, connect):
    client = connect(f"127.0.0.1:{(port := free_port())}", "kserve", **SHARING)
    for _ in range(2):
        server = serve(double, {**SHARING, "port": port})
        assert_arrays(client.predict({"x": X}), {"y": X * 2})
        server.stop()


def test_a_client_that_is_never_closed_leaves_nothing(serve):
    server = serve(double, SHARING)
    program = f"import tensorwire as tw; c = tw.Client('{server.address}', 'kserve', shared_memory=True)"
    assert run_python("-c", f"{program}; print(c.predict({{'x': 2}})['y'])").stdout == "4\n"
    assert regions(server) == []


def test_a_server_without_the_extension_is_named(serve, connect):
    with fails("FAILED_PRECONDITION", "shared_memory=True needs Triton's extension"):
        connect(serve(), "kserve", **SHARING).predict({"x": X})


def test_a_retry_leaves_the_region_of_the_failed_attempt(serve, connect):
    """The server may still be working on an attempt whose connection broke, and would then write to its region."""
    seen = []

    def flaky(inputs):
        seen.append([region["name"] for region in regions(server)])
        if len(seen) == 1:
            raise tw.RpcError("UNAVAILABLE")
        return double(inputs)

    server = serve(flaky, SHARING, outputs={"y": "float32"})
    assert_arrays(connect(server, "kserve", retries=1, **SHARING).predict({"x": X}), {"y": X * 2})
    (first,), (second,) = seen
    assert first != second


def test_the_outputs_are_those_that_the_socket_would_bring(serve, connect):
    server = serve(double, SHARING, outputs={"y": "float32"})
    client = connect(server, "kserve", **SHARING)
    for names in (["y"], ["y", "z"], ["renamed"]):
        outputs = dict.fromkeys(names, X)
        server.add_model("m", lambda _, same=outputs: same, outputs=dict.fromkeys(names, "float32"), replace=True)
        assert_arrays(client.predict({"x": X}, model="m"), outputs)


def test_a_forked_worker_gives_back_its_regions(serve):
    server = serve(double, SHARING)
    program = f"""if True:
        import multiprocessing, tensorwire as tw
        def work():
            global client
            client = tw.Client("{server.address}", "kserve", shared_memory=True)
            print(client.predict({{"x": 2}})["y"])
        multiprocessing.get_context("fork").Process(target=work).start()
    """
    assert run_python("-c", program).stdout == "4\n"
    assert regions(server) == []
