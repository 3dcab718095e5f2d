"""A batch hides no caller from its handler."""

import contextlib
import copy
import dataclasses
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorwire as tw
from server.support import X, fetch, grpc_call

READS = {
    "get": lambda metadata: metadata.get("tenant") == "blocked",
    "in": lambda metadata: "tenant" in metadata and metadata["tenant"] == "blocked",
    "values": lambda metadata: "blocked" in metadata.values(),
    "items": lambda metadata: ("tenant", "blocked") in metadata.items(),
    "dict": lambda metadata: dict(metadata).get("tenant") == "blocked",
    "unpacked": lambda metadata: {**metadata}.get("tenant") == "blocked",
    "merged": lambda metadata: ({} | metadata).get("tenant") == "blocked",
    "copy": lambda metadata: metadata.copy().get("tenant") == "blocked",
    "deepcopy": lambda metadata: copy.deepcopy(metadata).get("tenant") == "blocked",
    "pickle": lambda metadata: pickle.loads(pickle.dumps(metadata)).get("tenant") == "blocked",
    "json": lambda metadata: "blocked" in json.dumps(metadata),
    "text": lambda metadata: "blocked" in f"{metadata}",
}


@pytest.fixture
def together(serve, connect):
    """Makes the calls so that they form one batch, and returns what each gave."""

    def run(handler, calls):
        server = serve(handler, max_batch_size=len(calls), max_batch_delay=600)

        def predict(index):
            options = dict(calls[index])
            try:
                return connect(server, options.pop("protocol", "kserve")).predict({"x": [index]}, **options)["x"].item()
            except tw.RpcError as error:
                return error.code.name

        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(predict, range(len(calls))))

    return run


def guard(is_blocked, passed):
    def handler(inputs, call):
        with contextlib.suppress(KeyError):
            if is_blocked(call):
                raise tw.RpcError("PERMISSION_DENIED")
        passed.append(sorted(inputs["x"].tolist()))
        return inputs | {"secret": inputs["x"]}

    return handler


@pytest.mark.parametrize("way", READS)
def test_no_way_of_reading_metadata_passes_a_blocked_caller(together, way):
    passed, tenants = [], [{"tenant": "ok"}, {"tenant": "blocked"}, {}, {"tenant": "ok"}]
    outcomes = together(guard(lambda call: READS[way](call.metadata), passed), [{"metadata": m} for m in tenants])
    assert outcomes == [0, "PERMISSION_DENIED", 2, 3]
    assert sorted(passed) == [[0, 3], [2]]


@pytest.mark.parametrize(
    ("is_blocked", "options"),
    [
        (lambda call: call.id == "blocked", {"id": "blocked"}),
        (lambda call: call.protocol == "onnx", {"protocol": "onnx"}),
        (lambda call: "secret" in call.outputs, {"outputs": ["secret"]}),
        (lambda call: dataclasses.asdict(call)["id"] == "blocked", {"id": "blocked"}),
    ],
)
def test_nor_does_any_other_field(together, is_blocked, options):
    passed = []
    assert together(guard(is_blocked, passed), [{}, options]) == [0, "PERMISSION_DENIED"]
    assert passed == [[0]]


def test_a_handler_that_swallows_the_interruption_gives_no_wrong_answer(together):
    def handler(inputs, call):
        tenant = None
        with contextlib.suppress(BaseException):
            tenant = call.metadata["tenant"]
        return {"x": np.full(len(inputs["x"]), int(tenant or -1))}

    assert together(handler, [{"metadata": {"tenant": tenant}} for tenant in "56"]) == [5, 6]


def test_callers_that_differ_in_what_is_not_read_merge(together):
    passed, calls = [], [{"metadata": {"tenant": "ok", "traceparent": trace}, "id": trace} for trace in "abc"]
    assert together(guard(lambda call: READS["get"](call.metadata), passed), calls) == [0, 1, 2]
    assert passed == [[0, 1, 2]]


def test_members_give_each_caller_in_the_order_of_their_rows(together):
    sizes = []

    def handler(inputs, call):
        sizes.append((call.rows, [member.rows for member in call.members]))
        return {"x": inputs["x"] + [int(member.metadata["add"]) for member in call.members]}

    assert together(handler, [{"metadata": {"add": add}} for add in ("10", "20", "30")]) == [10, 21, 32]
    assert sizes == [(3, [1, 1, 1])]


def test_a_call_is_still_a_plain_dataclass(serve, connect):
    calls = []
    connect(serve(lambda inputs, call: calls.append(call) or inputs), "kserve").predict({}, id="7")
    (call,) = calls
    assert call == pickle.loads(pickle.dumps(call)) == dataclasses.replace(call)
    assert (call.members, call.id, call.cancelled(), tw.Call().id, tw.Call().cancelled()) == (
        (call,),
        "7",
        False,
        "",
        False,
    )


def test_reply_metadata_comes_with_replies_and_failures(serve):
    def handler(inputs, call):
        call.set_reply_metadata({"Cost": "3", "key-bin": b"\0\xff"})
        for bad in ({"x": "a\r\nb: c"}, {"grpc-status": "0"}, {"content-length": "1"}, {"x": "a" * 10_000}):
            with pytest.raises(ValueError, match="metadata"):
                call.set_reply_metadata(bad)
        if "x" not in inputs:
            raise tw.RpcError("ABORTED")
        return inputs

    server = serve(handler)
    _, call = grpc_call(server, "kserve", "ModelInfer", tw.kserve.encode_request({"x": X}, model="m"), with_call=True)
    assert dict(call.initial_metadata()).items() >= {"cost": "3", "key-bin": b"\0\xff"}.items()
    for name, status in [("x", 200), ("z", 409)]:
        reply = fetch(server, "/v1/models/m:predict", {"inputs": {name: 1}})
        assert (reply.status, reply.headers["cost"]) == (status, "3")


def test_binary_metadata_may_be_joined_by_commas(serve):
    server = serve(lambda inputs, call: {"y": np.frombuffer(call.metadata["key-bin"], np.uint8)})
    assert fetch(server, "/v1/models/m:predict", {"inputs": 1}, {"key-bin": "AQ, Ag=="}).json["outputs"] == [1, 44, 2]
