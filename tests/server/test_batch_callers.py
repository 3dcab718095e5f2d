"""Who shares a batch is decided before its handler runs."""

import contextlib
import copy
import dataclasses
import json
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorwire as tw
from server.support import X, eventually, fails, fetch, grpc_call, metric
from tensorwire._server.batching import PER_REQUEST_HEADERS

READS = {
    "get": lambda metadata: metadata.get("tenant") == "blocked",
    "in": lambda metadata: "tenant" in metadata and metadata["tenant"] == "blocked",
    "values": lambda metadata: "blocked" in metadata.values(),
    "items": lambda metadata: ("tenant", "blocked") in metadata.items(),
    "native": lambda metadata: ("tenant", "blocked") in dict.items(metadata),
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
    """Has the calls wait in the queue together, and returns what each gave."""

    def run(handler, calls, **model):
        entered, release = threading.Event(), threading.Event()

        def gated(inputs, call):
            if inputs["x"][0] >= 0:
                return handler(inputs, call)
            entered.set()
            release.wait(60)
            return inputs

        server = serve(gated, max_batch_size=len(calls), **model)

        def predict(index, options):
            try:
                return connect(server, options.pop("protocol", "kserve")).predict({"x": [index]}, **options)["x"].item()
            except tw.RpcError as error:
                return error.code.name

        with ThreadPoolExecutor(len(calls) + 1) as pool:
            pool.submit(predict, -1, {})
            assert entered.wait(60)
            outcomes = [pool.submit(predict, index, dict(options)) for index, options in enumerate(calls)]
            eventually(lambda: metric(server, "queue_depth") == len(calls))
            release.set()
        server.stop()
        return [outcome.result() for outcome in outcomes]

    return run


def guard(is_blocked, passed):
    def handler(inputs, call):
        with contextlib.suppress(KeyError):
            if is_blocked(call):
                raise tw.RpcError("PERMISSION_DENIED")
        passed.append(sorted(inputs["x"].tolist()))
        return inputs | {"secret": inputs["x"]}

    return handler


@pytest.mark.parametrize("batch_by", [None, ["Tenant"]])
@pytest.mark.parametrize("way", READS)
def test_no_way_of_reading_metadata_passes_a_blocked_caller(together, way, batch_by):
    passed, tenants = [], [{"tenant": "ok"}, {"tenant": "blocked"}, {}, {"tenant": "ok"}]
    calls = [{"metadata": metadata} for metadata in tenants]
    outcomes = together(guard(lambda call: READS[way](call.metadata), passed), calls, batch_by=batch_by)
    assert outcomes == [0, "PERMISSION_DENIED", 2, 3]
    assert sorted(passed) == [[0, 3], [2]]


@pytest.mark.parametrize(
    ("is_blocked", "options"),
    [
        (lambda call: call.protocol == "onnx", {"protocol": "onnx"}),
        (lambda call: "secret" in call.outputs, {"outputs": ["secret"]}),
        (lambda call: call.parameters.get("admin"), {"parameters": {"admin": True}}),
    ],
)
def test_nor_does_any_other_field(together, is_blocked, options):
    passed = []
    assert together(guard(is_blocked, passed), [{}, options], batch_by=[]) == [0, "PERMISSION_DENIED"]
    assert passed == [[0]]


def test_no_row_runs_twice_and_the_header_that_keeps_callers_apart_is_logged_once(together, caplog):
    passed, calls = [], [{"metadata": {"tenant": tenant}} for tenant in "abc"]
    assert together(guard(lambda call: READS["get"](call.metadata), passed), calls) == [0, 1, 2]
    assert sorted(passed) == [[0], [1], [2]]
    (message,) = caplog.messages
    assert '"tenant"' in message and "batch_by" in message


def test_per_request_headers_keep_no_callers_apart_and_are_on_the_members(together):
    seen = []

    def handler(inputs, call):
        own = sorted((member.id, member.metadata["traceparent"]) for member in call.members)
        seen.append((type(call.metadata), call.metadata["tenant"], call.metadata.get("traceparent"), own))
        return inputs

    calls = [{"metadata": {"tenant": "ok", "traceparent": n, "x-request-id": n}, "id": n} for n in "ab"]
    assert together(handler, [*calls[:1], calls[1] | {"timeout": 50}]) == [0, 1]
    assert seen == [(dict, "ok", None, [("a", "a"), ("b", "b")])]


def test_the_docs_list_the_per_request_headers():
    section = (Path(__file__).parents[2] / "docs/batching.md").read_text("utf-8").partition("| Kind | Headers |")[2]
    assert set(re.findall("`(.*?)`", section.partition("\n\n")[0])) == set(PER_REQUEST_HEADERS)


@pytest.mark.parametrize(
    ("read", "remedy"),
    [
        (lambda call: call.id, "call.members"),
        (lambda call: getattr(call, "id", None), "call.members"),
        (lambda call: pickle.loads(pickle.dumps(call)).id, "call.members"),
        (lambda call: call.metadata["role"], "batch_by"),
        (lambda call: call.metadata.get("role"), "batch_by"),
        (lambda call: "role" in call.metadata, "batch_by"),
        (lambda call: call.metadata.pop("role", None), "batch_by"),
        (lambda call: call.metadata.copy().get("role"), "batch_by"),
    ],
)
def test_reading_what_callers_need_not_share_fails_even_a_lone_call(serve, connect, caplog, read, remedy):
    server = serve(guard(lambda call: repr(call) and read(call), []), max_batch_size=8, batch_by=["tenant"])
    with fails("INTERNAL"):
        connect(server, "kserve").predict({"x": [1]}, metadata={"role": "admin"})
    eventually(lambda: caplog.records)
    assert remedy in str(caplog.records[0].exc_info[1])


@pytest.mark.parametrize(
    ("options", "text"),
    [({"batch_by": []}, "needs max_batch_size"), ({"batch_by": ["a b"], "max_batch_size": 2}, "'a b'")],
)
def test_a_bad_batch_by_is_refused(options, text):
    with pytest.raises(ValueError, match=text):
        tw.Server().add_model("m", dict, **options)


def test_members_give_each_caller_in_the_order_of_their_rows(together):
    sizes = []

    def handler(inputs, call):
        sizes.append((call.rows, [member.rows for member in call.members]))
        return {"x": inputs["x"] + [int(member.metadata["add"]) for member in call.members]}

    assert together(handler, [{"metadata": {"add": add}} for add in ("10", "20", "30")], batch_by=[]) == [10, 21, 32]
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
