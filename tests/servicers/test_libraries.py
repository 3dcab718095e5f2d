"""Interceptors, and the packages that people put on a grpcio server."""

import asyncio
import contextvars
import threading

import grpc
import pytest
import tensorwire as tw
import tensorwire.grpc.aio
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import Default, DescriptorPool
from google.rpc import status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_status import rpc_status
from opentelemetry.instrumentation.grpc import aio_server_interceptor, server_interceptor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from server.support import eventually, fails, serving
from servicers.support import add, bidi, observe, on_grpcio, on_grpcio_aio, on_ours, server_stream, stub, unary

SERVING, NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING
PASSED = contextvars.ContextVar("passed", default=b"")


@unary
def passed(request, context):
    return PASSED.get()


@bidi
def echo(requests, context):
    yield from requests


@unary
def refuse(request, context):
    context.abort(grpc.StatusCode.INTERNAL, "refused")


@unary
async def passed_async(request, context):
    return PASSED.get()


@bidi
async def echo_async(requests, context):
    async for request in requests:
        yield request


@unary
async def refuse_async(request, context):
    await context.abort(grpc.StatusCode.INTERNAL, "refused")


@server_stream
def unknown(request, context):
    raise AssertionError("no server has this method")


class Guard(grpc.ServerInterceptor):
    def __init__(self, mark):
        self.mark = mark

    def intercept_service(self, continuation, details):
        PASSED.set(PASSED.get() + self.mark)
        match dict(details.invocation_metadata).get("key"):
            case "right":
                return continuation(details)
            case "faulty":
                raise ValueError("faulty")
        return grpc.unary_unary_rpc_method_handler(self.deny)

    def deny(self, request, context):
        context.abort(grpc.StatusCode.PERMISSION_DENIED, "wrong key")


class AsyncGuard(grpc.aio.ServerInterceptor):
    __init__ = Guard.__init__

    async def intercept_service(self, continuation, details):
        found = Guard.intercept_service(self, continuation, details)
        return await found if asyncio.iscoroutine(found) else found

    async def deny(self, request, context):
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, "wrong key")


@pytest.mark.parametrize(
    ("theirs", "guard", "methods"),
    [(on_grpcio, Guard, [passed, echo]), (on_grpcio_aio, AsyncGuard, [passed_async, echo_async, echo])],
)
def test_interceptors_work_as_on_grpcio(theirs, guard, methods):
    def seen(on):
        with (
            on(lambda server: add(server, methods), interceptors=[guard(b"1"), guard(b"2")]) as address,
            grpc.insecure_channel(address) as channel,
        ):
            keys = ["right", "wrong", "faulty"]
            return [observe(channel, each, metadata=[("key", key)]) for key in keys for each in [*methods, unknown]]

    ours = seen(on_ours)
    assert ours == seen(theirs)
    assert ours[0]["replies"] == [b"12"]
    assert {"OK", "UNIMPLEMENTED", "PERMISSION_DENIED", "UNKNOWN"} == {each["code"] for each in ours}


def test_interceptors_that_could_not_work_are_refused():
    with pytest.raises(TypeError, match=r"all grpc\.ServerInterceptor or all"):
        tw.Server(interceptors=[Guard(b""), AsyncGuard(b"")])
    with pytest.raises(TypeError, match="lacks intercept_service"):
        tw.Server(interceptors=[print])
    with pytest.raises(TypeError, match=r"/test\.Service/echo_async is async"):
        add(tw.Server(interceptors=[Guard(b"")]), [echo_async])


def test_a_generic_handler_may_decide_for_each_call(host):
    class ByName(grpc.GenericRpcHandler):
        def service(self, details):
            found = {each.__name__: each for each in (echo, echo_async)}.get(details.method.rpartition("/")[2])
            return found and grpc.stream_stream_rpc_method_handler(found)

    server, channel = host(passed)
    server.add_generic_rpc_handlers([ByName()])
    assert [observe(channel, each)["replies"] for each in (echo, echo_async, passed)] == [[b"a", b"b"]] * 2 + [[b""]]
    assert observe(channel, unknown)["details"] == "Method not found!"
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == SERVING


@pytest.mark.parametrize(
    ("theirs", "interceptor", "methods"),
    [
        (on_grpcio, server_interceptor, [echo, refuse]),
        (on_grpcio_aio, aio_server_interceptor, [echo_async, refuse_async]),
    ],
)
def test_opentelemetry_records_the_same_spans(theirs, interceptor, methods):
    def spans(on):
        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        with (
            on(lambda server: add(server, methods), interceptors=[interceptor(provider)]) as address,
            grpc.insecure_channel(address) as channel,
        ):
            for each in methods:
                observe(channel, each, metadata=[("traceparent", f"00-{7:032x}-{9:016x}-01")])
            eventually(lambda: len(exporter.get_finished_spans()) == 2)
        return [
            (span.name, span.context.trace_id, span.status.description, {**span.attributes, "net.peer.port": 0})
            for span in exporter.get_finished_spans()
        ]

    ours = spans(on_ours)
    assert ours == spans(theirs)
    assert [span[1] for span in ours] == [7, 7]


def test_grpcio_status_carries_its_details(host):
    status = status_pb2.Status(code=8, message="over quota")
    status.details.add().Pack(health_pb2.HealthCheckRequest(service="any message"))

    @unary
    def rich(request, context):
        context.abort_with_status(rpc_status.to_status(status))

    assert rpc_status.from_call(stub(host(rich)[1], rich).future(b"")) == status


@pytest.mark.parametrize("interceptors", [[], [server_interceptor(TracerProvider())]], ids=["non-blocking", "blocking"])
def test_the_users_health_servicer_answers_while_all_workers_are_busy(host, stack, interceptors):
    started, release = threading.Event(), threading.Event()
    stack.callback(release.set)

    @unary
    def busy(request, context):
        started.set()
        return b"%d" % release.wait(60)

    server, channel = host(busy, servicer_workers=1, max_queued_calls=4, token="secret", interceptors=interceptors)
    servicer, checks = health.HealthServicer(), health_pb2_grpc.HealthStub(channel)
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    calls = [stub(channel, busy).future(b"", metadata=[("authorization", "Bearer secret")]) for _ in range(8)]
    assert started.wait(15)
    eventually(lambda: any(call.done() for call in calls))
    servicer.set("mine", NOT_SERVING)
    request = health_pb2.HealthCheckRequest(service="mine")
    watch = checks.Watch(request)
    assert next(watch).status == checks.Check(request).status == NOT_SERVING
    servicer.set("mine", SERVING)
    assert next(watch).status == SERVING
    watch.cancel()
    eventually(lambda: not servicer._send_response_callbacks["mine"])
    with fails("NOT_FOUND"):
        checks.Check(health_pb2.HealthCheckRequest(service="test.Service"))
    watch = checks.Watch(request)
    next(watch)
    release.set()
    server.stop(600)
    with fails("UNAVAILABLE", "stopping"):
        next(watch)


def test_a_loop_without_add_reader_can_host_a_server_and_its_client():
    class LikeWindows(asyncio.SelectorEventLoop):
        def add_reader(self, *arguments):
            raise NotImplementedError

        remove_reader = add_reader

    @unary
    async def echo(request, context):
        return request

    async def main():
        server = tw.Server(port=0)
        add(server, [echo])
        async with server, tensorwire.grpc.aio.insecure_channel(server.address) as channel:
            for request in (b"first", b"second"):
                assert await stub(channel, echo)(request, timeout=20) == request
        await asyncio.sleep(0.01)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    with asyncio.Runner(loop_factory=LikeWindows) as runner:
        runner.run(main())


def test_async_servicers_may_share_the_callers_loop():
    async def main():
        server, servicer = tw.Server(port=0), health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
        add(server, [loop_id])
        async with server, grpc.aio.insecure_channel(server.address) as channel:
            assert await stub(channel, loop_id)(b"") == await loop_id(b"", None)
            watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            assert (await watch.read()).status == SERVING
            await servicer.enter_graceful_shutdown()
            assert (await watch.read()).status == NOT_SERVING
        assert not servicer._server_watchers

    @unary
    async def loop_id(request, context):
        return b"%d" % id(asyncio.get_running_loop())

    asyncio.run(main())


def reflected_methods(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "grpc.testing.TestService" in database.get_services()
    return [method.name for method in DescriptorPool(database).FindServiceByName("grpc.testing.TestService").methods]


@pytest.mark.parametrize("maker", ["protoc", "ours"])
def test_the_built_in_reflection_describes_a_servicer(generated, maker):
    """In a process of its own, where only one of the two has described the service."""
    program = f"""
import sys
sys.path.append({str(generated(maker, maker).folder)!r})
import interop_pb2_grpc as services, tensorwire as tw
server = tw.Server(port=0)
services.add_TestServiceServicer_to_server(services.TestServiceServicer(), server)
server.start()
print("serving on", server.address, flush=True)
server.run()
"""
    with (
        serving(program=("-c", program)) as command,
        grpc.insecure_channel(command.address) as channel,
    ):
        assert reflected_methods(channel)[:2] == ["EmptyCall", "UnaryCall"]


def test_the_built_in_reflection_has_editions_and_extensions(host):
    file = FileDescriptorProto(name="servicers/new.proto", package="new", syntax="editions", edition="EDITION_2023")
    file.message_type.add(name="Open").extension_range.add(start=5, end=9)
    file.extension.add(name="more", number=7, extendee=".new.Open", type="TYPE_BOOL", label="LABEL_OPTIONAL")
    file.service.add(name="Service")
    Default().Add(file)
    server, channel = host()
    server.add_registered_method_handlers("new.Service", {"Echo": grpc.stream_stream_rpc_method_handler(echo)})
    database = ProtoReflectionDescriptorDatabase(channel)
    assert database.FindFileContainingSymbol("new.more").edition == file.edition
    question = reflection_pb2.ServerReflectionRequest(
        file_containing_extension={"containing_type": "new.Open", "extension_number": 7}
    )
    (answer,) = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(iter([question]))
    assert list(map(FileDescriptorProto.FromString, answer.file_descriptor_response.file_descriptor_proto)) == [file]
    assert list(database.FindAllExtensionNumbers("new.Open")) == [7]


@pytest.mark.parametrize("interceptors", [[], [aio_server_interceptor(TracerProvider())]], ids=["sync", "async"])
@pytest.mark.parametrize("maker", ["protoc", "ours"])
def test_grpcio_reflection_replaces_the_built_in_one(host, generated, maker, interceptors):
    server, channel = host(interceptors=interceptors)
    pool = generated(maker, maker).pb2.DESCRIPTOR.pool
    reflection.enable_server_reflection(["grpc.testing.TestService"], server, pool)
    assert list(ProtoReflectionDescriptorDatabase(channel).get_services()) == ["grpc.testing.TestService"]
    assert reflected_methods(channel)[:2] == ["EmptyCall", "UnaryCall"]
