"""gRPC's published interop cases that need no cloud account, on generated modules."""

import queue
import struct
import zlib
from types import SimpleNamespace

import grpc
import pytest
from server.support import fails
from servicers.support import frames_of, on_ours

INITIAL, TRAILING = (
    ("x-grpc-test-echo-initial", "test_initial_metadata_value"),
    ("x-grpc-test-echo-trailing-bin", b"\xab" * 3),
)
REQUEST_SIZES, REPLY_SIZES = [27182, 8, 1828, 45904], [31415, 9, 2653, 58979]


def echoed(context, wanted):
    return tuple(item for item in context.invocation_metadata() if item.key == wanted[0])


def status_of(request):
    code = next(code for code in grpc.StatusCode if code.value[0] == request.response_status.code)
    return code, request.response_status.message


def servicers(pb2, base):
    def replies(request, context):
        for wanted in request.response_parameters:
            if not wanted.compressed.value:
                context.disable_next_message_compression()
            yield pb2.StreamingOutputCallResponse(payload={"body": bytes(wanted.size)})

    def prepare(context):
        context.set_compression(grpc.Compression.Gzip)
        context.set_trailing_metadata(echoed(context, TRAILING))
        return echoed(context, INITIAL)

    def reply(request, context):
        if not request.response_compressed.value:
            context.disable_next_message_compression()
        return pb2.SimpleResponse(payload={"body": bytes(request.response_size)})

    class Sync(base):
        def EmptyCall(self, request, context):
            return pb2.Empty()

        def UnaryCall(self, request, context):
            context.send_initial_metadata(prepare(context))
            if request.response_status.code:
                context.abort(*status_of(request))
            return reply(request, context)

        def StreamingOutputCall(self, request, context):
            prepare(context)
            return replies(request, context)

        def StreamingInputCall(self, requests, context):
            return pb2.StreamingInputCallResponse(
                aggregated_payload_size=sum(len(each.payload.body) for each in requests)
            )

        def FullDuplexCall(self, requests, context):
            context.send_initial_metadata(prepare(context))
            for request in requests:
                if request.response_status.code:
                    context.abort(*status_of(request))
                yield from replies(request, context)

    class Async(base):
        async def EmptyCall(self, request, context):
            return pb2.Empty()

        async def UnaryCall(self, request, context):
            await context.send_initial_metadata(prepare(context))
            if request.response_status.code:
                await context.abort(*status_of(request))
            return reply(request, context)

        async def StreamingOutputCall(self, request, context):
            prepare(context)
            for each in replies(request, context):
                yield each

        async def StreamingInputCall(self, requests, context):
            sizes = [len(request.payload.body) async for request in requests]
            return pb2.StreamingInputCallResponse(aggregated_payload_size=sum(sizes))

        async def FullDuplexCall(self, requests, context):
            await context.send_initial_metadata(prepare(context))
            async for request in requests:
                if request.response_status.code:
                    await context.abort(*status_of(request))
                for each in replies(request, context):
                    await context.write(each)

    return {"sync": Sync, "async": Async}


@pytest.fixture(
    scope="module",
    params=["protoc protoc sync", "protoc protoc async", "ours ours sync", "ours protoc async", "protoc ours sync"],
)
def peer(request, generated):
    """The parameter says who made the server's messages and who its service module. The client is always stock."""
    messages, services, style = request.param.split()
    served, stock = generated(messages, services), generated("protoc", "protoc")
    servicer = servicers(served.pb2, served.grpc.TestServiceServicer)[style]()
    with (
        on_ours(lambda server: served.grpc.add_TestServiceServicer_to_server(servicer, server)) as address,
        grpc.insecure_channel(address) as channel,
    ):
        stub, unimplemented = stock.grpc.TestServiceStub(channel), stock.grpc.UnimplementedServiceStub(channel)
        yield SimpleNamespace(pb2=stock.pb2, stub=stub, unimplemented=unimplemented, address=address)


@pytest.fixture
def pipe():
    """Requests that are sent when the test puts them, until it puts None."""
    requests = queue.Queue()
    requests.all = iter(requests.get, None)
    yield requests
    requests.put(None)


def large(peer, **more):
    return peer.pb2.SimpleRequest(response_size=314159, payload={"body": bytes(271828)}, **more)


def ping(peer, size, reply_size, **more):
    wanted = [{"size": reply_size}]
    return peer.pb2.StreamingOutputCallRequest(response_parameters=wanted, payload={"body": bytes(size)}, **more)


def test_empty_unary(peer):
    assert peer.stub.EmptyCall(peer.pb2.Empty()) == peer.pb2.Empty()


@pytest.mark.parametrize("compression", grpc.Compression, ids=lambda each: each.name)
def test_large_unary_and_client_compressed_unary(peer, compression):
    assert peer.stub.UnaryCall(large(peer), compression=compression).payload.body == bytes(314159)


@pytest.mark.parametrize("compression", grpc.Compression, ids=lambda each: each.name)
def test_client_streaming_and_client_compressed_streaming(peer, compression):
    requests = (peer.pb2.StreamingInputCallRequest(payload={"body": bytes(size)}) for size in REQUEST_SIZES)
    assert peer.stub.StreamingInputCall(requests, compression=compression).aggregated_payload_size == 74922


def test_server_streaming(peer):
    request = peer.pb2.StreamingOutputCallRequest(response_parameters=[{"size": size} for size in REPLY_SIZES])
    assert [reply.payload.body for reply in peer.stub.StreamingOutputCall(request)] == list(map(bytes, REPLY_SIZES))


def flags_and_sizes(peer, name, request, accepted="identity, gzip"):
    data = frames_of(peer.address, f"/grpc.testing.TestService/{name}", request.SerializeToString(), accepted)
    found = []
    while data:
        flag, size = struct.unpack_from(">BI", data)
        message, data = data[5 : 5 + size], data[5 + size :]
        reply = peer.pb2.SimpleResponse.FromString(zlib.decompress(message, 31) if flag else message)
        found.append((flag, len(reply.payload.body)))
    return found


@pytest.mark.parametrize("compressed", [True, False])
def test_server_compressed_unary(peer, compressed):
    request = peer.pb2.SimpleRequest(response_size=31415, response_compressed={"value": compressed})
    assert flags_and_sizes(peer, "UnaryCall", request) == [(compressed, 31415)]
    assert flags_and_sizes(peer, "UnaryCall", request, accepted="identity") == [(0, 31415)]
    assert peer.stub.UnaryCall(large(peer, response_compressed={"value": compressed})).payload.body == bytes(314159)


def test_server_compressed_streaming(peer):
    wanted = [{"size": 31415, "compressed": {"value": True}}, {"size": 92653}]
    request = peer.pb2.StreamingOutputCallRequest(response_parameters=wanted)
    assert flags_and_sizes(peer, "StreamingOutputCall", request) == [(1, 31415), (0, 92653)]
    assert [len(reply.payload.body) for reply in peer.stub.StreamingOutputCall(request)] == [31415, 92653]


def test_ping_pong(peer, pipe):
    call = peer.stub.FullDuplexCall(pipe.all)
    for size, reply_size in zip(REQUEST_SIZES, REPLY_SIZES, strict=True):
        pipe.put(ping(peer, size, reply_size))
        assert next(call).payload.body == bytes(reply_size)
    pipe.put(None)
    assert list(call) == []


def test_empty_stream(peer):
    assert list(peer.stub.FullDuplexCall(iter(()))) == []


def test_custom_metadata(peer, pipe):
    _, call = peer.stub.UnaryCall.with_call(large(peer), metadata=[INITIAL, TRAILING])
    stream = peer.stub.FullDuplexCall(pipe.all, metadata=[INITIAL, TRAILING])
    # The stream's headers come before any message has gone either way.
    assert stream.initial_metadata() == call.initial_metadata() == (INITIAL,)
    pipe.put(ping(peer, 271828, 314159))
    pipe.put(None)
    assert len(list(stream)) == 1
    assert stream.trailing_metadata() == call.trailing_metadata() == (TRAILING,)


@pytest.mark.parametrize(
    "text", ["test status message", "\t\ntest with whitespace\r\nand Unicode BMP ☺ and non-BMP 😈\t\n"]
)
def test_status_code_and_message_and_special_status_message(peer, text):
    status = {"code": 2, "message": text}
    unary = peer.stub.UnaryCall.future(peer.pb2.SimpleRequest(response_status=status))
    stream = peer.stub.FullDuplexCall(iter([ping(peer, 0, 0, response_status=status)]))
    assert [(call.code(), call.details()) for call in (unary, stream)] == [(grpc.StatusCode.UNKNOWN, text)] * 2


def test_unimplemented_method_and_unimplemented_service(peer):
    for stub in (peer.stub, peer.unimplemented):
        with fails("UNIMPLEMENTED"):
            stub.UnimplementedCall(peer.pb2.Empty())


def test_cancel_after_begin(peer, pipe):
    call = peer.stub.StreamingInputCall.future(pipe.all)
    assert call.cancel()
    assert call.code() == grpc.StatusCode.CANCELLED
    test_empty_unary(peer)


def test_cancel_after_first_response(peer, pipe):
    call = peer.stub.FullDuplexCall(pipe.all)
    pipe.put(ping(peer, 27182, 31415))
    next(call)
    call.cancel()
    with fails("CANCELLED"):
        next(call)
    test_empty_unary(peer)


def test_timeout_on_sleeping_server(peer, pipe):
    pipe.put(peer.pb2.StreamingOutputCallRequest(payload={"body": bytes(27182)}))
    with fails("DEADLINE_EXCEEDED"):
        next(peer.stub.FullDuplexCall(pipe.all, timeout=0.001))


def test_concurrent_large_unary(peer):
    calls = [peer.stub.UnaryCall.future(large(peer)) for _ in range(100)]
    assert all(call.result().payload.body == bytes(314159) for call in calls)
