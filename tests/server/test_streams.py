"""Handlers that yield, as tritonclient, grpcio and plain HTTP see them."""

import asyncio
import http.client
import itertools
import json
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorwire as tw
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from server.support import SERVICES, UNLIMITED, X, double, eventually, every_protocol, fails, fetch, metric
from tritonclient.grpc.service_pb2 import ModelStreamInferResponse

STREAM = f"/{SERVICES['kserve']}/ModelStreamInfer"
EVENTS = "/v2/models/m/generate_stream"


@pytest.fixture(params=["sync", "async"])
def either(request):
    """Turns a generator function into the kind of handler that is under test."""

    def convert(generate):
        async def generate_async(inputs, call):
            replies = generate(inputs, call)
            try:
                for outputs in replies:
                    yield outputs
            finally:
                replies.close()

        return generate if request.param == "sync" else generate_async

    return convert


def count(inputs, call):
    for number in range(int(inputs["n"].item())):
        yield {"y": np.int64([number])}


class Endless:
    def __init__(self, size=1):
        self.size, self.yielded, self.closed = size, 0, threading.Event()

    def generate(self, inputs, call):
        try:
            for self.yielded in itertools.count():
                yield {"y": np.zeros(self.size, np.uint8)}
        finally:
            self.closed.set()

    def wait_until_suspended(self):
        def is_still():
            before = self.yielded
            time.sleep(0.3)
            return 0 < before == self.yielded

        eventually(is_still)


@pytest.fixture
def open_stream(stack):
    """grpcio's call, with one request for each of `requests`: the inputs, or serialized bytes."""

    def call(server, *requests, **options):
        channel = stack.enter_context(grpc.insecure_channel(server.address, options=UNLIMITED))
        messages = [item if isinstance(item, bytes) else tw.kserve.encode_request(item, model="m") for item in requests]
        return channel.stream_stream(STREAM, None, ModelStreamInferResponse.FromString)(iter(messages), **options)

    return call


@pytest.fixture
def open_events(stack):
    def call(server, body):
        connection = http.client.HTTPConnection(server.address, timeout=60)
        stack.callback(connection.close)
        connection.request("POST", EVENTS, json.dumps(body))
        return connection, connection.getresponse()

    return call


def events(body):
    assert body.endswith(b"\n\n") or not body
    return [json.loads(event.removeprefix(b"data: ")) for event in body.split(b"\n\n")[:-1]]


def value(reply):
    return tw.kserve.decode_response(reply.infer_response).outputs["y"].item()


def number_input(n):
    return [triton.InferInput("n", [1], "INT64").set_data_from_numpy(np.int64([n]))]


def summary(result):
    response = result.get_response()
    y = result.as_numpy("y")
    return response.id, None if y is None else y.item(), response.parameters["triton_final_response"].bool_param


def test_tritonclient_has_many_requests_on_one_stream(serve, stack, either):
    server, received = serve(either(count)), queue.Queue()
    server.add_model("plain", lambda inputs: {"y": inputs["n"]})
    client = stack.enter_context(triton.InferenceServerClient(server.address))
    client.start_stream(lambda result, error: received.put(error or summary(result)))
    client.async_stream_infer("m", number_input(2), request_id="a", enable_empty_final_response=True)
    client.async_stream_infer("nobody", number_input(1), request_id="lost")
    client.async_stream_infer("m", number_input(1), request_id="b")
    client.async_stream_infer("plain", number_input(7), request_id="c", enable_empty_final_response=True)
    client.stop_stream()
    replies = list(received.queue)
    (error,) = [reply for reply in replies if isinstance(reply, Exception)]
    assert "NOT_FOUND" in error.message()
    by_id = sorted((reply for reply in replies if reply is not error), key=lambda reply: reply[0])
    assert by_id == [("a", 0, False), ("a", 1, False), ("a", None, True), ("b", 0, False), ("c", 7, True)]
    assert metric(server, "calls_total", code="OK") == 3
    assert metric(server, "calls_total", code="NOT_FOUND") == 1
    assert metric(server, "streamed_replies_total", model="m") == 3


def test_tritonclient_aio(serve, either):
    server = serve(either(count))

    async def requests():
        yield {"model_name": "m", "inputs": number_input(3), "request_id": "a"}

    async def main():
        async with triton_aio.InferenceServerClient(server.address) as client:
            return [summary(result) async for result, _ in client.stream_infer(requests())]

    assert asyncio.run(main()) == [("a", number, False) for number in range(3)]


def test_a_plain_model_answers_a_stream_in_order(serve, open_stream):
    def jitter(inputs):
        time.sleep(inputs["n"].item() % 3 / 2000)
        return {"y": inputs["n"]}

    replies = open_stream(serve(jitter, workers=4), *({"n": n} for n in range(600)))
    assert [value(reply) for reply in replies] == list(range(600))


def test_more_streaming_requests_than_may_be_open_all_end(serve, open_stream, either):
    replies = open_stream(serve(either(count)), *({"n": n % 2} for n in range(700)), timeout=60)
    assert len(list(replies)) == 350


def test_a_bad_request_fails_alone_and_keeps_its_id(serve, open_stream):
    bad = tw.kserve.encode_request({"x": X}, model="m", id="7").replace(b"FP32", b"FP99")
    refusal, reply = open_stream(serve(lambda inputs: {"y": 5}), bad, {})
    assert (refusal.infer_response.id, "FP99" in refusal.error_message, value(reply)) == ("7", True, 5)


@pytest.mark.parametrize(
    ("ending", "text"),
    [(tw.RpcError("ABORTED", "enough"), "enough"), (KeyError("secret"), "the handler failed"), (None, "must be a")],
)
def test_a_failure_arrives_after_what_was_yielded(serve, open_stream, either, ending, text):
    def generate(inputs, call):
        yield from count(inputs, call)
        if ending:
            raise ending
        yield "not a dict"

    server = serve(either(generate))
    *replies, last = open_stream(server, {"n": 300})
    assert [value(reply) for reply in replies] == list(range(300))
    assert last.infer_response.parameters["triton_final_response"].bool_param
    *replies, last_event = events(fetch(server, EVENTS, {"n": 300}).body)
    assert [reply["y"] for reply in replies] == list(range(300))
    assert fetch(server, EVENTS, {"n": 0}).status in (409, 500)
    if ending:
        assert text in last.error_message and text in last_event["error"]
    assert "secret" not in last.error_message + last_event["error"]
    assert metric(server, "calls_total") == 3
    assert metric(server, "calls_total", code="OK") == 0


def test_events_arrive_one_by_one(serve, open_events):
    turn = threading.Semaphore(1)

    def generate(inputs, call):
        call.set_reply_metadata({"cost": "3"})
        for word in inputs["text_input"][0].split():
            assert turn.acquire(timeout=60)
            yield {"text_output": word, "scores": np.float32([[0.5, call.parameters["top"]]])}

    body = {"id": "a", "text_input": 'é\n"b"', "parameters": {"top": 2}}
    _, response = open_events(serve(generate), body)
    assert (response.headers.get_content_type(), response.headers["cost"]) == ("text/event-stream", "3")
    for word in ("é", '"b"'):
        expected = {"id": "a", "model_name": "m", "model_version": "1", "text_output": word, "scores": [0.5, 2]}
        assert events(response.readline() + response.readline()) == [expected]
        turn.release()
    assert response.read() == b""


def test_generate_maps_keys_to_declared_inputs_and_parameters(serve):
    def describe(inputs, call):
        return {"text": json.dumps([{name: [str(x.dtype), x.shape] for name, x in inputs.items()}, call.parameters])}

    server = serve(describe, inputs={"text_input": (str, [None, 1]), "max_tokens": ("int32", [1])})
    body = {"text_input": "Hi", "stream": False, "parameters": {"max_tokens": 5, "temperature": 0.5}}
    inputs = {"text_input": ["object", [1, 1]], "max_tokens": ["int32", [1]]}
    expected = [inputs, {"stream": False, "temperature": 0.5}]
    assert json.loads(fetch(server, "/v2/models/m/generate", body).json["text"]) == expected
    assert [json.loads(event["text"]) for event in events(fetch(server, EVENTS, body).body)] == [expected]
    assert "is missing" in fetch(server, "/v2/models/m/generate", {"text_input": "Hi"}).json["error"]


@every_protocol
def test_a_unary_call_is_told_how_to_stream(serve, connect, protocol):
    server = serve(count)
    with fails("FAILED_PRECONDITION", "Client.stream.*ModelStreamInfer.*/v2/models/m/generate_stream"):
        connect(server, protocol).predict({"n": 1})
    assert "generate_stream" in fetch(server, "/v2/models/m/generate", {"n": 1}).json["error"]


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_a_slow_reader_suspends_the_generator_and_leaving_closes_it(serve, open_stream, open_events, either, transport):
    endless = Endless(50_000)
    server = serve(either(endless.generate))
    if transport == "grpc":
        replies = open_stream(server, {})
        next(replies)
        leave = replies.cancel
    else:
        connection, response = open_events(server, {})
        leave = lambda: (response.close(), connection.close())  # noqa: E731
    endless.wait_until_suspended()
    assert endless.yielded < 1000
    assert metric(server, "inflight_bytes") < 2 << 20
    assert not endless.closed.is_set()
    leave()
    assert endless.closed.wait(60)
    eventually(lambda: (metric(server, "inflight_bytes"), metric(server, "calls_total", code="CANCELLED")) == (0, 1))


def test_a_deadline_closes_a_suspended_generator(serve, open_stream, either):
    endless = Endless(50_000)
    replies = open_stream(serve(either(endless.generate)), {}, timeout=1)
    assert endless.closed.wait(60)
    with fails("DEADLINE_EXCEEDED"):
        list(replies)


def test_an_async_generator_is_cancelled_where_it_awaits(serve, open_stream):
    closed = threading.Event()

    async def generate(inputs):
        try:
            yield {"y": 1}
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            closed.set()

    replies = open_stream(serve(generate), {})
    next(replies)
    replies.cancel()
    assert closed.wait(60)


def test_with_more_workers_a_long_stream_does_not_hold_up_others(serve, open_stream, either):
    server = serve(either(count), workers=2)
    long = open_stream(server, {"n": 10**12})
    next(long)
    assert [value(reply) for reply in open_stream(server, {"n": 2}, timeout=60)] == [0, 1]
    long.cancel()


def test_with_one_worker_others_wait_and_the_log_says_why(serve, open_stream, either, caplog):
    server = serve(either(Endless(50_000).generate), workers=1)
    first = open_stream(server, {})
    next(first)
    second = open_stream(server, {})
    eventually(lambda: metric(server, "queue_depth") == 1)
    time.sleep(1)
    first.cancel()
    assert not next(second).error_message
    second.cancel()
    eventually(lambda: "open streams held all its 1 workers" in caplog.text)


def test_a_generator_that_keeps_its_state_on_itself_runs_one_stream_at_a_time(serve, open_stream):
    go_on = threading.Event()

    class Echo:
        def __call__(self, inputs):
            self.prompt = inputs["n"]
            yield {"y": self.prompt}
            go_on.wait(60)
            yield {"y": self.prompt}

    server = serve(Echo())
    first = open_stream(server, {"n": 1})
    assert value(next(first)) == 1
    second = open_stream(server, {"n": 2})
    eventually(lambda: metric(server, "queue_depth") == 1)
    go_on.set()
    assert [[value(reply) for reply in replies] for replies in (first, second)] == [[1], [2, 2]]


def test_a_reader_that_has_stopped_gives_way_after_the_stall_timeout(serve, open_stream, either):
    endless = Endless(50_000)
    server = serve(either(endless.generate), {"stall_timeout": 0.3}, workers=1)
    stopped = open_stream(server, {})
    next(stopped)
    second = open_stream(server, {}, timeout=30)
    assert not next(second).error_message and endless.closed.is_set()
    second.cancel()
    stopped.cancel()


def test_stopping_lets_a_stream_finish_and_ends_an_idle_one(serve, stack):
    may_go_on, requests = threading.Event(), queue.Queue()

    def generate(inputs):
        yield {"y": 0}
        assert may_go_on.wait(60)
        yield {"y": 1}

    server = serve(generate)
    stub = stack.enter_context(grpc.insecure_channel(server.address)).stream_stream(
        STREAM, None, ModelStreamInferResponse.FromString
    )
    stack.callback(requests.put, None)
    replies = stub(iter(requests.get, None))
    requests.put(tw.kserve.encode_request({}, model="m"))
    assert value(next(replies)) == 0
    with ThreadPoolExecutor(1) as pool:
        stopping = pool.submit(server.stop, 600)
        time.sleep(0.3)
        assert not stopping.done()
        may_go_on.set()
        assert value(next(replies)) == 1
        with fails("UNAVAILABLE", "stopping"):
            next(replies)
        stopping.result(60)


def test_tokens_and_limits_hold_for_each_message(serve, open_stream):
    server = serve(double, {"token": "t", "max_request_bytes": 1 << 20, "max_inflight_bytes": 8 << 20})
    bearer = [("authorization", "Bearer t")]
    with fails("UNAUTHENTICATED"):
        list(open_stream(server, {"x": X}))
    assert fetch(server, EVENTS, {"x": 1}).status == 401
    replies = open_stream(server, {"x": np.int8(3)}, {"x": np.zeros(2 << 20, np.int8)}, metadata=bearer)
    assert value(next(replies)) == 6
    with fails("RESOURCE_EXHAUSTED", "max_request_bytes"):
        next(replies)


def test_a_stream_pays_for_each_message_and_not_for_all(serve, stack):
    server, requests = serve(lambda inputs: {"y": inputs["x"].size}, {"max_inflight_bytes": 1 << 20}), queue.Queue()
    stub = stack.enter_context(grpc.insecure_channel(server.address)).stream_stream(
        STREAM, None, ModelStreamInferResponse.FromString
    )
    stack.callback(requests.put, None)
    replies = stub(iter(requests.get, None), compression=grpc.Compression.Gzip)
    for _ in range(20):
        requests.put(tw.kserve.encode_request({"x": np.zeros(300_000, np.uint8)}, model="m"))
        assert value(next(replies)) == 300_000


def test_a_yielded_array_may_be_reused(serve, open_stream, either):
    def generate(inputs, call):
        outputs = {"y": np.zeros(30_000, np.int32)}
        for number in range(50):
            outputs["y"][:] = number
            yield outputs

    replies = [
        tw.kserve.decode_response(reply.infer_response).outputs["y"]
        for reply in open_stream(serve(either(generate)), {})
    ]
    assert [set(y.tolist()) for y in replies] == [{number} for number in range(50)]


def test_reply_metadata_must_come_before_the_first_yield(serve, open_stream, either, caplog):
    def generate(inputs, call):
        call.set_reply_metadata({"early-bin": b"\xff"})
        yield {"y": 1}
        call.set_reply_metadata({"late": "1"})

    replies = open_stream(serve(either(generate)), {})
    assert [bool(reply.error_message) for reply in replies] == [False, True]
    assert dict(replies.initial_metadata())["early-bin"] == b"\xff"
    eventually(lambda: "before the first reply" in caplog.text)


def test_a_wrapper_that_hides_the_yield_is_named(serve, connect, caplog):
    with fails("INTERNAL"):
        connect(serve(lambda inputs: (inputs for _ in range(2)))).predict({"x": [1]})
    eventually(lambda: "and so must a decorator's wrapper" in caplog.text)


def test_a_generator_cannot_be_batched():
    with pytest.raises(ValueError, match="yields"):
        tw.Server().add_model("m", count, max_batch_size=2)
