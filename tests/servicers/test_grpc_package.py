"""What `tensorwire.grpc` promises beyond doing as grpcio does."""

import asyncio
import inspect
import itertools
import json
import pickle
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc as grpcio
import pytest
from client.mocks import data, goaway, headers, http2
from google.rpc import status_pb2
from grpc_status import rpc_status
from opentelemetry.instrumentation.grpc import client_interceptor
from opentelemetry.sdk.trace import TracerProvider
from server.support import eventually, fails, fetch, free_port, run_python
from server.test_security import CA, SERVER
from servicers.support import add, bidi, client_stream, frames_of, on_ours, server_stream, stub, unary
from servicers.test_four_pairs import ping_pong, serving, sized
from tensorwire import grpc


@pytest.mark.parametrize("package", [grpc, grpc.aio], ids=["sync", "aio"])
def test_each_name_is_grpcios_too_and_any_other_is_refused(package):
    theirs = grpcio if package is grpc else grpcio.aio
    for name in package.__all__:
        assert hasattr(theirs, name)
        assert not isinstance(value := getattr(package, name), type) or "._" not in value.__module__
    for name in set(theirs.__all__) - set(package.__all__):
        with pytest.raises(AttributeError, match=f"{package.__name__} does not offer '{name}'"):
            getattr(package, name)
    with pytest.raises(AttributeError, match="does not offer 'subscribe'"):
        package.insecure_channel("localhost").subscribe(print)


@pytest.mark.parametrize(
    "option",
    [
        ("grpc.max_metadata_size", 100),
        ("grpc.max_concurrent_streams", 1),
        ("grpc.max_connection_age_ms", 1),
        ("grpc.http_proxy", "http://127.0.0.1:1"),
        ("grpc.enable_http_proxy", 1),
        ("grpc.service_config", json.dumps({"methodConfig": [{"timeout": "1s"}]})),
        ("max_send_message_length", 1),
    ],
    ids=lambda option: option[0],
)
def test_an_option_that_cannot_be_honoured_is_refused(option):
    for make in (lambda: grpc.insecure_channel("127.0.0.1:1", [option]), lambda: grpc.server(None, options=[option])):
        with pytest.raises(ValueError, match=f"cannot honour the option '{option[0]}'"):
            make()


def test_tuning_is_accepted_and_the_user_agent_is_sent():
    @unary
    def agent(request, context):
        return dict(context.invocation_metadata())["user-agent"].encode()

    tuning = [("grpc.keepalive_time_ms", 10_000), ("grpc.keepalive_timeout_ms", 5000), ("grpc.enable_http_proxy", 0)]
    with (
        serving(grpc, [agent], options=tuning) as address,
        grpc.insecure_channel(address, [*tuning, ("grpc.primary_user_agent", "shop/1")]) as channel,
    ):
        assert stub(channel, agent)(b"").startswith(b"shop/1 tensorwire/")


def test_grpcios_credentials_are_refused():
    with pytest.raises(TypeError, match=r"that tensorwire\.grpc makes, not a grpc\.ChannelCredentials"):
        grpc.secure_channel("127.0.0.1:1", grpcio.ssl_channel_credentials())


def test_each_port_has_its_own_security_and_nothing_else_is_offered(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = grpc.server(ThreadPoolExecutor(1))
    add(server, [sized])
    plain = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    secure = (
        f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', grpc.ssl_server_credentials([(SERVER.key, SERVER.cert)]))}"
    )
    server.add_insecure_port("unix:s")
    with pytest.raises(RuntimeError, match="Failed to bind"):
        server.add_insecure_port(plain)
    server.start()
    stack.callback(server.stop, None)
    (tmp_path / "roots.pem").write_bytes(CA.cert)
    monkeypatch.setenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "roots.pem")
    for channel in (
        *map(grpc.insecure_channel, [plain, "unix:s"]),
        grpc.secure_channel(secure, grpc.ssl_channel_credentials()),
    ):
        assert stub(stack.enter_context(channel), sized)(b"1") == b"\0"
    with fails("UNAVAILABLE"), grpc.insecure_channel(secure) as channel:
        stub(channel, sized)(b"1")
    assert {fetch(plain, path).status for path in ("/", "/metrics", "/v2/health/live", "/v2")} == {404}


@pytest.mark.skipif(not hasattr(socket, "SO_REUSEPORT"), reason="needs SO_REUSEPORT")
def test_servers_share_a_port_if_told_to(stack):
    address = f"127.0.0.1:{(port := free_port())}"
    for _ in range(2):
        stack.callback((server := grpc.server(None, options=[("grpc.so_reuseport", 1)])).stop, None)
        assert server.add_insecure_port(address) == port


def test_the_pool_bounds_all_services_together(stack):
    entered, release = queue.Queue(), threading.Event()

    def wait(request, context):
        entered.put(request)
        return b"%d" % release.wait(60)

    method = {"Wait": grpc.unary_unary_rpc_method_handler(wait)}
    handlers = [grpc.method_handlers_generic_handler(service, method) for service in "AB"]
    channel = stack.enter_context(
        grpc.insecure_channel(stack.enter_context(serving(grpc, [], None, ThreadPoolExecutor(1), handlers=handlers)))
    )
    stack.callback(release.set)
    first = channel.unary_unary("/A/Wait").future(b"")
    entered.get(timeout=60)
    with fails("DEADLINE_EXCEEDED"):
        channel.unary_unary("/B/Wait")(b"", timeout=0.2)
    release.set()
    assert (first.result(), entered.qsize()) == (b"1", 0)


def test_a_pool_with_an_initializer_runs_the_methods():
    local = threading.local()

    @unary
    def prepared(request, context):
        return local.value

    pool = ThreadPoolExecutor(2, initializer=setattr, initargs=(local, "value", b"ready"))
    with pool, serving(grpc, [prepared], None, pool) as address, grpc.insecure_channel(address) as channel:
        assert stub(channel, prepared)(b"") == b"ready"


def test_a_server_may_compress_by_default():
    with serving(grpc, [sized], compression=grpc.Compression.Gzip) as address:
        body = frames_of(address, "/test.Service/sized", b"10000", "gzip")
    assert body[0] == 1 and len(body) < 1000


@pytest.mark.parametrize("text", ["x" * 100_000, "é ☺" * 5000, "%" * 8000], ids=["plain", "unicode", "escaped"])
@pytest.mark.parametrize("trailer", ["", "t" * 4000], ids=["alone", "with a trailer"])
def test_a_long_error_text_is_cut_so_that_its_code_survives(text, trailer):
    @unary
    def aborts(request, context):
        context.abort(grpc.StatusCode.ABORTED, text, [("reason", trailer)])

    @unary
    async def raises(request, context):
        raise ValueError(text)

    # At its default, grpcio refuses trailers between 8 and 16 KiB only now and then.
    options = [("grpc.max_metadata_size", 8192), ("grpc.absolute_max_metadata_size", 8192)]
    with (
        on_ours(lambda server: add(server, [aborts, raises])) as address,
        grpcio.insecure_channel(address, options) as channel,
    ):
        aborted, raised = (stub(channel, each).future(b"") for each in (aborts, raises))
        assert (aborted.code().name, raised.code().name) == ("ABORTED", "UNKNOWN")
        assert text.startswith(kept := aborted.details().removesuffix("...TRUNCATED")) and len(kept) > 300
        assert aborted.trailing_metadata() == (("reason", trailer),)


def test_a_stream_that_the_server_left_out_is_sent_again_whole(stack):
    reply = [
        headers({":status": "200", "content-type": "application/grpc"}),
        data(bytes(5)),
        headers({"grpc-status": "0"}, True),
    ]
    answers = iter([[goaway(0)], reply])
    server = http2(stack, lambda: next(answers))
    with grpc.insecure_channel(server.address) as channel:
        assert channel.stream_unary("/a/b")(iter([b"one", b"two"]), timeout=60) == b""
    assert (len(server.connections), server.data) == (2, b"\0\0\0\0\3one\0\0\0\0\3two" * 2)


def test_neither_side_of_a_stream_runs_far_ahead_and_dropping_it_cancels():
    sent, ended = itertools.count(), threading.Event()

    @bidi
    def echo(requests, context):
        context.add_callback(ended.set)
        yield from requests

    def has_stalled():
        before = next(sent)
        return not ended.wait(0.3) and next(sent) == before + 1

    with serving(grpc, [echo]) as address, grpc.insecure_channel(address) as channel:
        call = stub(channel, echo)(bytes(100_000) for _ in sent)
        next(call)
        eventually(has_stalled)
        assert next(sent) < 500
        del call
        assert ended.wait(60)


def test_requests_that_fail_midway_never_look_complete():
    endings, has_first = queue.Queue(), threading.Event()

    @client_stream
    def upload(requests, context):
        try:
            endings.put([has_first.set() for _ in requests])
        except grpc.RpcError:
            endings.put("cut short")
        return b""

    def requests():
        yield b"part"
        has_first.wait(60)
        raise OSError("the disk has gone")

    with serving(grpc, [upload]) as address, grpc.insecure_channel(address) as channel, fails("UNKNOWN", "iterating"):
        try:
            stub(channel, upload)(requests())
        finally:
            assert endings.get(timeout=60) == "cut short"


def test_many_futures_call_back():
    with serving(grpc, [sized]) as address, grpc.insecure_channel(address) as channel:
        done = queue.Queue()
        for size in range(500):
            stub(channel, sized).future(b"%d" % size).add_done_callback(done.put)
        assert sorted(len(done.get(timeout=60).result()) for _ in range(500)) == list(range(500))


def test_grpcios_libraries_work_on_our_channels():
    status = status_pb2.Status(code=8, message="over quota")

    @unary
    def rich(request, context):
        context.abort_with_status(rpc_status.to_status(status))

    @server_stream
    def parent(request, context):
        yield dict(context.invocation_metadata())["traceparent"].encode()

    from opentelemetry.instrumentation.grpc.grpcext import intercept_channel

    with serving(grpc, [rich, parent]) as address, grpc.insecure_channel(address) as channel:
        assert rpc_status.from_call(stub(channel, rich).future(b"")) == status
        traced = intercept_channel(channel, client_interceptor(TracerProvider()))
        assert next(stub(traced, parent)(b"")).startswith(b"00-")


@pytest.mark.parametrize("messages", ["protoc", "ours"])
@pytest.mark.parametrize("services", ["protoc", "ours"])
@pytest.mark.parametrize("package", [grpcio, grpc], ids=lambda each: each.__name__)
def test_modules_of_either_generator_work_with_either_package(generated, stack, messages, services, package):
    modules = generated(messages, services)

    class Servicer(modules.grpc.TestServiceServicer):
        def UnaryCall(self, request, context):
            return modules.pb2.SimpleResponse(payload=request.payload)

    server = package.server(ThreadPoolExecutor(1))
    modules.grpc.add_TestServiceServicer_to_server(Servicer(), server)
    channel = stack.enter_context(package.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"))
    server.start()
    stack.callback(server.stop, None)
    client = modules.grpc.TestServiceStub(channel)
    assert client.UnaryCall(modules.pb2.SimpleRequest(payload={"body": b"a"})).payload.body == b"a"
    with fails("UNIMPLEMENTED"):
        client.EmptyCall(modules.pb2.Empty())


def test_an_aio_error_can_be_pickled():
    async def call():
        async with grpc.aio.insecure_channel(f"127.0.0.1:{free_port()}") as channel:
            await stub(channel, ping_pong)().wait_for_connection()

    with pytest.raises(grpcio.aio.AioRpcError) as caught:
        asyncio.run(call())
    assert pickle.loads(pickle.dumps(caught.value)).code() == grpc.StatusCode.UNAVAILABLE


def test_our_errors_are_grpcios_even_if_it_is_loaded_later():
    program = """if True:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor
        from tensorwire import grpc
        from tensorwire.grpc.aio import EOF
        import grpc as grpcio

        def refuse(request, context):
            context.abort((grpc if request else grpcio).StatusCode.NOT_FOUND, "")

        for package in (grpc, grpcio):
            method = {"Refuse": grpc.unary_unary_rpc_method_handler(refuse)}
            server = package.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("S", method)])
            channel = grpc.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
            server.start()
            for request in (b"", b"ours"):
                try:
                    channel.unary_unary("/S/Refuse")(request)
                except grpcio.RpcError as error:
                    assert isinstance(error, grpc.RpcError) and isinstance(error, grpcio.Call)
                    assert error.code() is grpc.StatusCode.NOT_FOUND and grpcio.StatusCode.NOT_FOUND == error.code()
                    print({grpcio.StatusCode.NOT_FOUND: "found"}[error.code()])
            server.stop(None)
        assert grpc.aio.EOF is grpcio.aio.EOF == EOF
    """
    result = run_python("-c", program)
    assert (result.stdout, result.returncode) == ("found\n" * 4, 0), result.stderr


def test_a_channel_reconnects_in_a_forked_child():
    program = """if True:
        import asyncio, os, sys
        from tensorwire import grpc

        call = grpc.insecure_channel(sys.argv[1]).unary_unary("/test.Service/sized")
        awaited = grpc.aio.insecure_channel(sys.argv[1]).unary_unary("/test.Service/sized")

        async def ask():
            return await awaited(b"3")

        def use():
            print(*map(len, [call(b"1"), call.future(b"2").result(), asyncio.run(ask())]), flush=True)

        use()
        if os.fork():
            assert os.wait()[1] == 0
        use()
    """
    with serving(grpc, [sized]) as address:
        result = run_python("-c", program, address)
    assert (result.stdout, result.returncode) == ("1 2 3\n" * 3, 0), result.stderr


@pytest.mark.parametrize("package", [grpc, grpc.aio], ids=["sync", "aio"])
def test_a_fake_may_derive_from_a_class_that_is_abstract_in_grpcio(package):
    theirs = grpcio.aio if package is grpc.aio else grpcio
    names = [name for name in package.__all__ if inspect.isabstract(getattr(theirs, name, None))]
    assert {"Channel", "Server", "ServicerContext", "UnaryUnaryMultiCallable"} <= set(names)
    for name in names:

        class Fake(getattr(package, name)):
            def __init__(self):
                super().__init__()
                self.calls = []

        assert Fake().calls == []
