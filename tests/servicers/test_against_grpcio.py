"""The same methods run on grpcio's servers and on ours, and grpcio's client must see no difference."""

import asyncio
import contextvars
import inspect
import queue
import re
import threading
from contextlib import ExitStack

import grpc
import pytest
from google.protobuf.any_pb2 import Any
from google.rpc import status_pb2
from grpc import StatusCode
from grpc_status import rpc_status
from servicers.support import (
    add,
    bidi,
    client_stream,
    method,
    observe,
    on_grpcio,
    on_grpcio_aio,
    on_ours,
    server_stream,
    stub,
    unary,
)

METADATA = (("plain", "a b"), ("twice", "1"), ("twice", "2,3"), ("data-bin", b"\0\xff,\n"), ("empty", ""))
RICH = rpc_status.to_status(status_pb2.Status(code=9, message="not yet", details=[Any(type_url="a/b", value=b"\1")]))
VARIABLE = contextvars.ContextVar("variable", default=b"unset")
EVENTS = queue.Queue()


def refuse(_):
    raise ValueError("unreadable")


def describe(context):
    metadata = sorted((item.key, item.value) for item in context.invocation_metadata())
    facts = [metadata, re.sub(r"\d+$", "PORT", context.peer()), context.auth_context(), context.peer_identities()]
    facts += [context.peer_identity_key(), context.code(), context.details(), context.trailing_metadata()]
    context.set_code(StatusCode.OK)
    context.set_details("fine")
    context.set_trailing_metadata(METADATA)
    left = context.time_remaining()
    facts += [context.code(), context.details(), context.trailing_metadata(), left and (left > 1, left > 1e9)]
    return repr(facts).encode()


class Sync:
    @unary
    def echo(request, context):
        return request

    @unary
    def empty_reply(request, context):
        return b""

    @unary
    def context_facts(request, context):
        return describe(context) + repr((context.is_active(), isinstance(context, grpc.ServicerContext))).encode()

    @unary
    def metadata(request, context):
        context.send_initial_metadata(METADATA)
        context.set_trailing_metadata(METADATA[::-1])
        return request

    @unary
    def metadata_twice(request, context):
        context.send_initial_metadata(())
        context.send_initial_metadata(METADATA)

    @unary
    def abort(request, context):
        context.set_trailing_metadata(METADATA)
        context.abort(StatusCode.NOT_FOUND, " 100% \t\r\n☺ 😈 %41 ")

    @unary
    def abort_at_length(request, context):
        context.abort(StatusCode.ABORTED, "long text " * 500)

    @unary
    def abort_after_metadata(request, context):
        context.send_initial_metadata(METADATA)
        context.abort(StatusCode.UNAVAILABLE, "")

    @unary
    def abort_with_ok(request, context):
        context.abort(StatusCode.OK, "dropped")

    @unary
    def abort_with_a_number(request, context):
        context.abort(5, "a number")

    @unary
    def abort_with_status(request, context):
        context.abort_with_status(RICH)

    @unary
    def abort_caught(request, context):
        try:
            context.abort(StatusCode.DATA_LOSS, "caught")
        except Exception as error:
            context.set_details(type(error).__name__)
        return request

    @unary
    def code_and_reply(request, context):
        context.set_code(StatusCode.OUT_OF_RANGE)
        return request

    @unary
    def code_and_none(request, context):
        context.set_code(StatusCode.NOT_FOUND)

    @unary
    def code_and_exception(request, context):
        context.set_code(StatusCode.UNIMPLEMENTED)
        context.set_details("set before")
        raise NotImplementedError("raised")

    @unary
    def none(request, context):
        return None

    @unary
    def exception(request, context):
        context.set_trailing_metadata(METADATA)
        raise KeyError("é")

    @unary
    def variables(request, context):
        seen = VARIABLE.get()
        VARIABLE.set(b"left behind")
        return seen

    @unary
    def compressed(request, context):
        context.set_compression(grpc.Compression.Deflate)
        return request * 100_000

    @method("unary_unary", parse=refuse)
    def unreadable(request, context):
        return b"never"

    @method("stream_unary", parse=refuse)
    def unreadable_stream(requests, context):
        return b"".join(requests)

    @method("unary_unary", serialize=refuse)
    def unwritable(request, context):
        return request

    @method("unary_stream", serialize=refuse)
    def unwritable_stream(request, context):
        yield request

    @server_stream
    def many(request, context):
        context.set_trailing_metadata(METADATA)
        return (request * size for size in [*range(600), 70_000, 1, 1_000_000, 0])

    @server_stream
    def no_replies(request, context):
        context.set_trailing_metadata(METADATA)
        yield from ()

    @server_stream
    def ends_at_none(request, context):
        yield from (request, None, request)

    @server_stream
    def returns_a_list(request, context):
        return [request]

    @server_stream
    def abort_in_stream(request, context):
        yield request
        context.abort(StatusCode.RESOURCE_EXHAUSTED, "enough")

    @server_stream
    def exception_in_stream(request, context):
        yield request
        raise ValueError("midway")

    @server_stream
    def metadata_too_late(request, context):
        yield request
        context.send_initial_metadata(METADATA)

    @client_stream
    def join(requests, context):
        return b"".join(requests) + next(requests, b" and no more")

    @client_stream
    def reads_nothing(requests, context):
        return b"early"

    @bidi
    def double(requests, context):
        for request in requests:
            yield from (request, request)
        context.set_code(StatusCode.ALREADY_EXISTS)


class Async:
    @unary
    async def echo(request, context):
        await asyncio.sleep(0)
        return request

    @unary
    async def context_facts(request, context):
        return describe(context) + repr((context.done(), context.cancelled())).encode()

    @unary
    async def metadata(request, context):
        await context.send_initial_metadata(grpc.aio.Metadata(*METADATA))
        context.set_trailing_metadata(METADATA[::-1])
        return request

    @unary
    async def metadata_twice(request, context):
        await context.send_initial_metadata(())
        await context.send_initial_metadata(METADATA)

    @unary
    async def abort(request, context):
        await context.abort(StatusCode.NOT_FOUND, "☺ %", METADATA)

    @unary
    async def abort_with_earlier_details(request, context):
        context.set_details("earlier")
        context.set_trailing_metadata(METADATA)
        await context.abort(StatusCode.NOT_FOUND)

    @unary
    async def abort_with_a_number(request, context):
        await context.abort(5, "a number")

    @unary
    async def abort_with_status(request, context):
        await context.abort_with_status(RICH)

    @unary
    async def abort_caught(request, context):
        try:
            await context.abort(StatusCode.DATA_LOSS, "caught")
        except grpc.aio.AbortError:
            context.set_code(StatusCode.OK)
        return request

    @unary
    async def code_and_none(request, context):
        context.set_code(StatusCode.NOT_FOUND)
        context.set_details("missing")

    @unary
    async def code_and_exception(request, context):
        context.set_code(StatusCode.UNIMPLEMENTED)
        context.set_details("set before")
        raise NotImplementedError("raised")

    @unary
    async def exception(request, context):
        context.set_trailing_metadata(METADATA)
        raise KeyError("é")

    @unary
    async def variables(request, context):
        seen = VARIABLE.get()
        VARIABLE.set(b"left behind")
        return seen

    @method("unary_unary", parse=refuse)
    async def unreadable(request, context):
        return b"never"

    @method("unary_unary", serialize=refuse)
    async def unwritable(request, context):
        return request

    @server_stream
    async def many(request, context):
        for size in [*range(600), 70_000, 1, 1_000_000, 0]:
            yield request * size

    @server_stream
    async def writes(request, context):
        context.set_compression(grpc.Compression.Gzip)
        await context.write(request * 1000)
        context.disable_next_message_compression()
        await context.write(request)

    @server_stream
    async def compression_too_late(request, context):
        yield request
        context.set_compression(grpc.Compression.Gzip)

    @server_stream
    async def exception_in_stream(request, context):
        yield request
        raise ValueError("midway")

    @client_stream
    async def join(requests, context):
        return b"".join([request async for request in requests])

    @bidi
    async def reads_and_writes(requests, context):
        while (request := await context.read()) is not grpc.aio.EOF:
            await context.write(request)
        await context.abort(StatusCode.ALREADY_EXISTS, "at the end")

    @bidi
    async def reads_in_another_task(requests, context):
        async def read():
            return [request async for request in requests]

        reading = asyncio.create_task(read())
        yield b"first"
        yield b"".join(await reading)


@bidi
def notes_its_end(requests, context):
    called = threading.Event()
    context.add_callback(called.set)
    try:
        for request in requests:
            yield request
            EVENTS.put("resumed")
    except grpc.RpcError:
        EVENTS.put((called.wait(15), context.is_active(), context.add_callback(print)))


@bidi
async def notes_its_end_async(requests, context):
    seen = []
    context.add_done_callback(lambda done: EVENTS.put(seen))
    try:
        async for request in requests:
            yield request
            EVENTS.put("resumed")
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        seen.append("cancelled")
        raise


@unary
def cancels(request, context):
    context.cancel()
    return request


def methods(group):
    return [function for function in vars(group).values() if inspect.isfunction(function) and hasattr(function, "kind")]


@pytest.fixture(scope="module")
def channels():
    """For each group of methods, a channel to grpcio's server and one to ours."""
    with ExitStack() as stack:

        def pair(theirs, functions):
            addresses = [stack.enter_context(on(lambda server: add(server, functions))) for on in (theirs, on_ours)]
            return [stack.enter_context(grpc.insecure_channel(address)) for address in addresses]

        yield {
            Sync: pair(on_grpcio, [*methods(Sync), notes_its_end, cancels]),
            Async: pair(on_grpcio_aio, [*methods(Async), notes_its_end_async]),
        }


@pytest.mark.parametrize("function", methods(Sync) + methods(Async), ids=lambda function: function.__qualname__)
def test_a_client_sees_the_same(channels, function):
    pair = channels[Sync if function in methods(Sync) else Async]
    for options in [{"metadata": METADATA}, {"timeout": None, "compression": grpc.Compression.Gzip}]:
        theirs, ours = (observe(channel, function, (b"a" * 3, b"", b"b" * 999), **options) for channel in pair)
        assert ours == theirs


@pytest.mark.parametrize("group", [Sync, Async])
def test_calls_in_a_burst_share_no_context_variables(channels, group):
    calls = [stub(channels[group][1], group.variables).future(b"") for _ in range(300)]
    assert {call.result() for call in calls} == {b"unset"}


def test_a_stream_may_have_no_requests(channels):
    for group in (Sync, Async):
        theirs, ours = (observe(channel, group.join, ()) for channel in channels[group])
        assert ours == theirs
        assert ours["code"] == "OK"


def test_a_method_may_cancel_its_call(channels):
    seen = [observe(channel, cancels) for channel in channels[Sync]]
    assert [(each["code"], each["details"]) for each in seen] == [("CANCELLED", "CANCELLED")] * 2


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
@pytest.mark.parametrize(
    ("group", "function", "expected"),
    [(Sync, notes_its_end, (True, False, False)), (Async, notes_its_end_async, ["cancelled"])],
)
def test_a_method_learns_that_its_caller_has_gone(channels, group, function, expected, ending):
    # grpcio's sync server may end the requests as if they were complete, so it is no reference here.
    for channel in channels[group][group is Sync :]:
        requests = queue.Queue()
        requests.put(b"one")
        call = stub(channel, function)(iter(requests.get, None), timeout=1 if ending == "deadline" else None)
        assert next(call) == b"one"
        # Both servers close a generator that is still at its `yield`, so it would see no error.
        assert EVENTS.get(timeout=15) == "resumed"
        if ending == "cancel":
            call.cancel()
        assert EVENTS.get(timeout=15) == expected
        requests.put(None)
