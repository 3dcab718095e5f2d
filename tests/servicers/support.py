"""Servicers on plain bytes, and the same ones on grpcio's servers."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import tensorwire as tw
from server.support import open_socket

SERVICE = "test.Service"
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM, END_HEADERS = 1, 4


def method(kind, parse=None, serialize=None):
    """Marks a function as the method of its name."""

    def mark(function):
        function.kind, function.codec = kind, (parse, serialize)
        return function

    return mark


unary, server_stream, client_stream, bidi = map(
    method, ["unary_unary", "unary_stream", "stream_unary", "stream_stream"]
)


def add(server, methods):
    handlers = {each.__name__: getattr(grpc, f"{each.kind}_rpc_method_handler")(each, *each.codec) for each in methods}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])


def stub(channel, function):
    return getattr(channel, function.kind)(f"/{SERVICE}/{function.__name__}")


def observe(channel, function, requests=(b"a", b"b"), **options):
    """All that a client can see of a call."""
    request = iter(requests) if function.kind.startswith("stream") else requests[0]
    invoke, replies = stub(channel, function), []
    call = (invoke if function.kind.endswith("stream") else invoke.future)(request, **{"timeout": 15, **options})
    try:
        for reply in call if function.kind.endswith("stream") else [call.result()]:
            replies.append(reply)
    except grpc.RpcError:
        pass
    initial, trailing = (list(map(tuple, each or ())) for each in (call.initial_metadata(), call.trailing_metadata()))
    status = {"code": call.code().name, "details": call.details().replace("grpc._cython.cygrpc", "tensorwire.grpc.aio")}
    return {"replies": replies, **status, "initial": initial, "trailing": trailing}


def _bind(server, credentials):
    port = (
        server.add_secure_port("127.0.0.1:0", credentials) if credentials else server.add_insecure_port("127.0.0.1:0")
    )
    return f"127.0.0.1:{port}"


@contextmanager
def on_ours(register, **options):
    server = tw.Server(port=0, **options)
    register(server)
    server.start()
    try:
        yield server.address
    finally:
        server.stop(0)


@contextmanager
def on_grpcio(register, credentials=None, **options):
    server = grpc.server(ThreadPoolExecutor(8), **options)
    register(server)
    address = _bind(server, credentials)
    server.start()
    try:
        yield address
    finally:
        server.stop(0).wait(5)  # After calls were cancelled, grpcio may never report that it has stopped.


@contextmanager
def on_grpcio_aio(register, **options):
    address, stop = Future(), Future()

    async def serve():
        server = grpc.aio.server(ThreadPoolExecutor(8), **options)
        register(server)
        bound = _bind(server, None)
        await server.start()
        address.set_result(bound)
        await asyncio.wrap_future(stop)
        await server.stop(0)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield address.result(15)
    finally:
        stop.set_result(None)
        thread.join(5)


def frames_of(address, path, message, accepted):
    """The body of the reply to one small message. grpcio's client would hide which messages were compressed."""

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload

    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
    headers |= {"content-type": "application/grpc", "grpc-accept-encoding": accepted}
    literals = b"".join(b"\0%c%b%c%b" % (len(k), k.encode(), len(v), v.encode()) for k, v in headers.items())
    large_windows = frame(SETTINGS, 0, 0, b"\0\4" + (1 << 24).to_bytes(4)) + frame(
        WINDOW_UPDATE, 0, 0, (1 << 24).to_bytes(4)
    )
    request = frame(HEADERS, END_HEADERS, 1, literals) + frame(
        DATA, END_STREAM, 1, b"\0" + len(message).to_bytes(4) + message
    )
    with open_socket(SimpleNamespace(address=address)) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + large_windows + request)
        body = b""
        while True:
            head = replies.read(9)
            payload = replies.read(int.from_bytes(head[:3]))
            body += payload if head[3] == DATA else b""
            if head[3] == HEADERS and head[4] & END_STREAM:
                return body
