"""The same program on each pair of client and server, grpcio's or ours, must see what it sees on grpcio alone."""

import asyncio
import inspect
import queue
import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc as grpcio
import pytest
from server.support import free_port
from server.test_security import CA, CLIENT, SERVER
from servicers.support import SERVICE, add, bidi, client_stream, observe, server_stream, stub, unary
from servicers.test_against_grpcio import METADATA, Async, Sync, methods
from tensorwire import grpc as ours

PACKAGES = {"grpcio": grpcio, "ours": ours}
OTHER_PAIRS = [("grpcio", "ours"), ("ours", "grpcio"), ("ours", "ours")]
# The user agent is among the facts.
SHARED = [each for each in methods(Sync) + methods(Async) if each.__name__ != "context_facts"]
REQUESTS = (b"a" * 3, b"", b"b" * 999)


@bidi
def ping_pong(requests, context):
    context.send_initial_metadata([("early", "yes")])
    yield from requests


@server_stream
def stalls(request, context):
    context.add_callback((ended := threading.Event()).set)
    yield request
    ended.wait(60)


@unary
def never(request, context):
    context.add_callback((ended := threading.Event()).set)
    ended.wait(60)
    return request


@unary
def sized(request, context):
    return bytes(int(request))


@unary
def sent_metadata(request, context):
    return repr(sorted(tuple(each) for each in context.invocation_metadata() if each.key != "user-agent")).encode()


@client_stream
def total(requests, context):
    return b"%d" % sum(map(len, requests))


MORE = [ping_pong, stalls, never, sized, sent_metadata, total]


@contextmanager
def serving(grpc, functions, credentials=None, pool=None, **options):
    server = grpc.server(pool or ThreadPoolExecutor(16), **options)
    add(server, functions)
    port = (
        server.add_secure_port("127.0.0.1:0", credentials) if credentials else server.add_insecure_port("127.0.0.1:0")
    )
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait(5)


@contextmanager
def serving_async(grpc, functions):
    address, stop = Future(), Future()

    async def serve():
        server = grpc.aio.server()
        add(server, functions)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        address.set_result(f"127.0.0.1:{port}")
        await asyncio.wrap_future(stop)
        await server.stop(0)

    (thread := threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)).start()
    try:
        yield address.result(60)
    finally:
        stop.set_result(None)
        thread.join(5)


@pytest.fixture(scope="module")
def addresses():
    """By package, and by whether the server is async."""
    with ExitStack() as stack:
        yield {
            name: [
                stack.enter_context(serving(grpc, methods(Sync) + MORE)),
                stack.enter_context(serving_async(grpc, methods(Async))),
            ]
            for name, grpc in PACKAGES.items()
        }


@pytest.fixture
def alike(addresses):
    """Run `program(grpc, address)` on each pair, and return the one thing that they all gave."""

    def run(program, is_async=False):
        def on(client, server):
            result = program(PACKAGES[client], addresses[server][is_async])
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        expected = on("grpcio", "grpcio")
        for pair in OTHER_PAIRS:
            assert on(*pair) == expected, pair
        return expected

    return run


def attempt(action):
    try:
        return action()
    except grpcio.RpcError as error:
        return error.code().name
    except Exception as error:
        return type(error).__name__


async def attempt_async(action):
    try:
        return await action()
    except grpcio.aio.AioRpcError as error:
        return error.code().name
    except (Exception, asyncio.CancelledError) as error:
        return type(error).__name__


@pytest.mark.parametrize("function", SHARED, ids=lambda function: function.__qualname__)
def test_each_method_looks_the_same(alike, function):
    def program(grpc, address):
        with grpc.insecure_channel(address) as channel:
            options = [
                {"metadata": METADATA},
                {"compression": grpc.Compression.Gzip},
                {"compression": grpc.Compression.Deflate},
            ]
            seen = [observe(channel, function, REQUESTS, **each) for each in options]
            if function.kind == "unary_unary":
                try:
                    reply, call = stub(channel, function).with_call(b"a")
                except grpc.RpcError as error:
                    reply, call = None, error
                seen.append(
                    (
                        reply,
                        call.code(),
                        call.details().rpartition(">")[2],
                        call.initial_metadata(),
                        call.trailing_metadata(),
                    )
                )
            return seen

    alike(program, function in methods(Async))


@pytest.mark.parametrize(
    "function", [each for each in SHARED if each in methods(Async)], ids=lambda each: each.__name__
)
def test_each_method_looks_the_same_from_aio(alike, function):
    async def program(grpc, address):
        async with grpc.aio.insecure_channel(address) as channel:
            request = iter(REQUESTS) if function.kind.startswith("stream") else REQUESTS[0]
            call, replies = stub(channel, function)(request, timeout=60, metadata=METADATA), []
            try:
                if function.kind.endswith("stream"):
                    async for reply in call:
                        replies.append(reply)
                else:
                    replies.append(await call)
            except grpc.aio.AioRpcError as error:
                replies.append((error.code(), error.details().rpartition(">")[2], tuple(error.trailing_metadata())))
            metadata = tuple(await call.initial_metadata()), tuple(await call.trailing_metadata())
            return replies, await call.code(), metadata, call.done(), call.cancelled()

    alike(program, True)


def test_futures(alike):
    def program(grpc, address):
        with grpc.insecure_channel(address) as channel:
            done, call = queue.Queue(), stub(channel, never).future(b"", timeout=60)
            call.add_done_callback(lambda call: done.put((call.code(), call.cancelled())))
            seen = [call.done(), call.running(), call.is_active(), 50 < call.time_remaining() <= 61]
            seen += [attempt(lambda: call.result(0.01)), attempt(lambda: call.exception(0.01))]
            seen += [call.cancel(), call.cancel(), done.get(timeout=60), attempt(call.result), call.add_callback(print)]
            for call in (stub(channel, sized).future(b"2"), stub(channel, Sync.abort).future(b"")):
                seen += [attempt(call.result), call.exception() is call, call.traceback() is None]
                seen += [call.cancel(), call.cancelled(), call.time_remaining()]
                call.add_done_callback(seen.append)
                assert seen.pop() is call
            return seen

    assert (grpcio.StatusCode.CANCELLED, True) in alike(program)


def test_streams_are_driven_cancelled_and_timed(alike):
    def program(grpc, address):
        with grpc.insecure_channel(address) as channel:
            requests = queue.Queue()
            call = stub(channel, ping_pong)(iter(requests.get, None))
            seen = [call.initial_metadata()]
            for request in REQUESTS:
                requests.put(request)
                seen.append(next(call))
            seen += [call.cancel(), attempt(lambda: next(call)), call.code(), call.details()]
            requests.put(None)
            seen.append(attempt(lambda: list(stub(channel, stalls)(b"", timeout=0.05))))
            seen += [attempt(lambda timeout=timeout: stub(channel, never)(b"", timeout)) for timeout in (0.05, 0, -1)]
            unread, left_open = stub(channel, Sync.many)(b"a"), stub(channel, stalls)(b"a")
            seen += [next(unread), unread.cancel(), unread.code(), next(left_open)]
        return [
            *seen,
            attempt(lambda: next(left_open)),
            "Channel closed!" in left_open.details(),
            attempt(lambda: stub(channel, never)(b"")),
        ]

    assert alike(program)[-3:] == ["CANCELLED", True, "ValueError"]


def test_failures_on_the_clients_side(alike):
    def refuse(_):
        raise ValueError("no")

    def requests():
        yield b"a"
        raise ValueError("no")

    def program(grpc, address):
        with grpc.insecure_channel(address) as channel, grpc.insecure_channel(f"127.0.0.1:{free_port()}") as nowhere:
            actions = [
                lambda: channel.unary_unary(f"/{SERVICE}/echo", refuse)(b""),
                lambda: channel.unary_unary(f"/{SERVICE}/echo", None, refuse)(b""),
                lambda: next(channel.unary_stream(f"/{SERVICE}/stalls", None, refuse)(b"")),
                lambda: channel.stream_unary(f"/{SERVICE}/total", refuse)(iter([b""])),
                lambda: stub(channel, total)(requests()),
                lambda: channel.unary_unary("/no.Such/Method")(b""),
                lambda: channel.unary_unary("/grpc.health.v1.Health/Check")(b""),
                lambda: channel.unary_unary("/inference.GRPCInferenceService/ServerLive")(b""),
                lambda: stub(channel, sized)(b"1", credentials=grpc.access_token_call_credentials("secret")),
                lambda: stub(nowhere, sized)(b"1"),
                lambda: stub(nowhere, sized)(b"1", timeout=0.1, wait_for_ready=True),
                lambda: grpc.channel_ready_future(nowhere).result(0.05),
                lambda: grpc.channel_ready_future(channel).result(60),
            ]
            return list(map(attempt, actions))

    assert alike(program)[-4:] == ["UNAVAILABLE", "DEADLINE_EXCEEDED", "FutureTimeoutError", None]


def test_messages_are_held_to_the_same_sizes(alike):
    def program(grpc, address):
        limits = [("grpc.max_receive_message_length", 100), ("grpc.max_send_message_length", 50)]
        with grpc.insecure_channel(address) as plain, grpc.insecure_channel(address, limits) as limited:
            replies = [(plain, 4 << 20), (plain, (4 << 20) + 1), (limited, 100), (limited, 101)]
            requests = [(plain, 4 << 20), (plain, (4 << 20) + 1), (limited, 50), (limited, 51)]
            seen = [attempt(lambda: len(stub(channel, sized)(b"%d" % size))) for channel, size in replies]  # noqa: B023
            return seen + [attempt(lambda: len(stub(channel, Sync.echo)(bytes(size)))) for channel, size in requests]  # noqa: B023

    assert alike(program)[1::2] == ["RESOURCE_EXHAUSTED"] * 4


def test_random_streams_come_back_whole(alike):
    chance = random.Random(22)
    sizes = [0, 1, 5, 1000, 65_535, 65_536, 300_000]
    streams = [[chance.randbytes(chance.choice(sizes)) for _ in range(chance.randrange(30))] for _ in range(8)]

    def program(grpc, address):
        with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda sent: list(stub(channel, ping_pong)(iter(sent))), streams))

    assert alike(program) == streams


def test_aio_calls_are_driven_and_cancelled(alike):
    async def program(grpc, address):
        async with grpc.aio.insecure_channel(address) as channel:
            await channel.channel_ready()
            call = stub(channel, ping_pong)()
            await call.wait_for_connection()
            seen = [(await call.initial_metadata())["early"], await call.write(b"a"), await call.read()]
            await call.done_writing()
            seen += [await call.read() is grpc.aio.EOF, await call.code(), await attempt_async(lambda: call.write(b""))]
            call = stub(channel, total)()
            seen += [await call.write(b"ab"), await call.write(b"c"), await call.done_writing(), await call, await call]
            seen.append(await attempt_async(lambda: stub(channel, total)(iter([])).write(b"")))
            call, ended = stub(channel, never)(b""), asyncio.Event()
            call.add_done_callback(lambda _: ended.set())
            seen += [await attempt_async(lambda: asyncio.wait_for(call, 0.05)), await ended.wait(), call.cancelled()]
            seen += [await call.code(), await attempt_async(lambda: call)]
            seen.append(await attempt_async(lambda: stub(channel, never)(b"", timeout=0.05)))
            call = stub(channel, stalls)(b"first")
            seen += [await call.read(), call.cancel(), await attempt_async(call.read)]
            last = stub(channel, sized)(b"1")
            await channel.close(60)
        return [*seen, await last, await attempt_async(lambda: stub(channel, never)(b""))]

    assert alike(program)[-2:] == [b"\0", "UsageError"]


KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
BASES = [kind.title().replace("_", "") + "ClientInterceptor" for kind in KINDS]


def test_client_interceptors(alike):
    def program(grpc, address):
        log = []

        def interceptor(name):
            def intercept(self, continuation, details, request):
                log.append((name, details.method, details.timeout))
                if details.timeout == 13:
                    raise KeyError(name)
                call = continuation(details._replace(metadata=[*(details.metadata or ()), (name, "1")]), request)
                if details.method.endswith("abort"):
                    return continuation(details._replace(method=f"/{SERVICE}/echo"), call.code().name.encode())
                return call

            bases = tuple(getattr(grpc, base) for base in BASES)
            return type(name, bases, {f"intercept_{kind}": intercept for kind in KINDS})()

        with grpc.intercept_channel(grpc.insecure_channel(address), interceptor("a"), interceptor("b")) as channel:
            seen = [observe(channel, each) for each in (sent_metadata, Sync.abort_in_stream, total, ping_pong)]
            seen += [
                stub(channel, sent_metadata)(b""),
                stub(channel, Sync.abort)(b""),
                stub(channel, total)(iter([b"a"])),
            ]
            seen += [attempt(lambda: stub(channel, Sync.none)(b"")), attempt(lambda: stub(channel, sized)(b"1", 13))]
            seen += [
                attempt(stub(channel, sized).future(b"1", 13).result),
                attempt(lambda: next(stub(channel, stalls)(b"", 13))),
            ]
        return seen, log

    assert alike(program)[0][4:] == [b"[('a', '1'), ('b', '1')]", b"OK", b"1", "INTERNAL", *["KeyError"] * 3]


def test_aio_client_interceptors(alike):
    async def program(grpc, address):
        log = []

        async def intercept(self, continuation, details, request):
            log.append(details.method)
            details.metadata.add("seen", str(len(log)))
            if details.timeout == 13:
                return b"cached"
            call = await continuation(details, request)
            if details.timeout == 14:
                return (await call).upper()
            if details.timeout == 15:
                return (reply * 2 async for reply in call)
            return call

        classes = [
            type("I", (getattr(grpc.aio, base),), {f"intercept_{kind}": intercept})
            for kind, base in zip(KINDS, BASES, strict=True)
        ]
        async with grpc.aio.insecure_channel(address, interceptors=[each() for each in classes * 2]) as channel:
            seen = [
                await stub(channel, sent_metadata)(b"", timeout=timeout, metadata=grpc.aio.Metadata(("k", "v")))
                for timeout in (60, 13, 14)
            ]
            options = {"metadata": grpc.aio.Metadata()}
            call = stub(channel, Sync.abort)(b"", timeout=14, **options)
            seen += [await attempt_async(lambda: call), await call.code(), call.done()]
            call = stub(channel, ping_pong)(iter([b"a", b"b"]), timeout=15, **options)
            seen += [[reply async for reply in call], await call.code()]
            call = stub(channel, total)(**options)
            seen += [await call.write(b"ab"), await call.done_writing(), await call]
            call = stub(channel, stalls)(b"a", **options)
            seen += [await call.read(), call.cancel(), call.cancelled(), await call.code()]
        return seen, log

    assert alike(program)[0][1:4] == [b"cached", b"[('K', 'V'), ('SEEN', '4'), ('SEEN', '5')]", "NOT_FOUND"]


every_pair = pytest.mark.parametrize(
    ("client", "server"), [(a, b) for a in PACKAGES.values() for b in PACKAGES.values()], ids=lambda each: each.__name__
)


@every_pair
def test_tls_and_tokens(client, server):
    @unary
    def who(request, context):
        metadata = dict(context.invocation_metadata())
        return repr((list(context.peer_identities()), metadata["authorization"], metadata.get("method"))).encode()

    def plugin(context, callback):
        threading.Thread(
            target=callback, args=([("method", f"{context.service_url} {context.method_name}")], None)
        ).start()

    def call(address, trust, credentials=None):
        options = [("grpc.ssl_target_name_override", "model.test")]
        with_token = client.composite_channel_credentials(trust, client.access_token_call_credentials("t"))
        with client.secure_channel(address, with_token, options) as channel:
            return attempt(lambda: stub(channel, who)(b"", timeout=60, credentials=credentials))

    mutual = client.ssl_channel_credentials(CA.cert, CLIENT.key, CLIENT.cert)
    with serving(server, [who], server.ssl_server_credentials([(SERVER.key, SERVER.cert)], CA.cert, True)) as address:
        assert call(address, mutual) == b"([b'model.test', b'127.0.0.1'], 'Bearer t', None)"
        assert call(address, mutual, client.metadata_call_credentials(plugin)).endswith(
            b"'https://model.test/test.Service who')"
        )
        failing = client.metadata_call_credentials(lambda _, callback: callback(None, ValueError("expired")))
        assert call(address, mutual, failing) == "UNAVAILABLE"
        assert call(address, client.ssl_channel_credentials(CA.cert)) == "UNAVAILABLE"
        assert call(address, client.ssl_channel_credentials(None, CLIENT.key, CLIENT.cert)) == "UNAVAILABLE"


@every_pair
def test_the_servers_limits(client, server):
    options = [("grpc.max_receive_message_length", 10), ("grpc.max_send_message_length", 20)]
    with (
        serving(server, [sized, ping_pong], options=options, maximum_concurrent_rpcs=2) as address,
        client.insecure_channel(address) as channel,
    ):
        seen = [attempt(lambda each=each: stub(channel, sized)(each)) for each in (b"20", b"21", b"0" * 11)]
        assert seen == [bytes(20), "RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED"]
    with (
        serving(server, [sized, ping_pong], maximum_concurrent_rpcs=1) as address,
        client.insecure_channel(address) as channel,
    ):
        requests = queue.Queue()
        (call := stub(channel, ping_pong)(iter(requests.get, None))).initial_metadata()
        assert attempt(lambda: stub(channel, sized)(b"1")) == "RESOURCE_EXHAUSTED"
        requests.put(None)
        assert list(call) == []
        if server is ours:  # grpcio counts a call for a moment after its end.
            assert [stub(channel, sized)(b"1") for _ in range(50)] == [b"\0"] * 50


@every_pair
def test_stopping(client, server):
    running = server.server(ThreadPoolExecutor(2))
    add(running, [ping_pong])
    address = f"127.0.0.1:{running.add_insecure_port('127.0.0.1:0')}"
    running.start()
    with client.insecure_channel(address) as channel:
        requests = queue.Queue()
        (call := stub(channel, ping_pong)(iter(requests.get, None))).initial_metadata()
        stopped = running.stop(60)
        assert running.wait_for_termination(0.05) is True
        for request in (b"late", None):
            requests.put(request)
        assert list(call) == [b"late"]
    assert stopped.wait(60)
    assert running.wait_for_termination(60) is False
    with pytest.raises(ValueError, match="already"):
        running.start()
