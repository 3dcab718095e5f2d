"""Servers that answer as a test tells them to."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY = 0, 1, 3, 4, 6, 7
END_STREAM, END_HEADERS = 1, 4
FRAME_BYTES = 16 << 10


class Listener:
    """Runs `talk` on a thread for each connection."""

    def __init__(self, stack, talk):
        self.socket, self.connections = socket.create_server(("127.0.0.1", 0)), []
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"
        stack.callback(self.close)
        threading.Thread(target=self.accept, args=[talk], daemon=True).start()

    def accept(self, talk):
        def run(connection):
            with suppress(OSError), connection:
                talk(connection)

        with suppress(OSError):
            while True:
                self.connections.append(connection := self.socket.accept()[0])
                threading.Thread(target=run, args=[connection], daemon=True).start()

    def close(self):
        for each in (self.socket, *self.connections):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.socket.close()


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def headers(fields, is_last=False):
    block = b"".join(b"\0%c%s%c%s" % (len(key), key.encode(), len(text), text.encode()) for key, text in fields.items())
    return lambda stream: frame(HEADERS, END_HEADERS | is_last, stream, block)


def data(payload, is_last=False):
    starts = range(0, len(payload), FRAME_BYTES)
    return lambda stream: b"".join(
        frame(DATA, is_last and at == starts[-1], stream, payload[at : at + FRAME_BYTES]) for at in starts
    )


def reset(code):
    return lambda stream: frame(RESET, 0, stream, code.to_bytes(4))


def goaway(code):
    """It leaves out the stream that it answers."""
    return lambda stream: frame(GOAWAY, 0, 0, max(stream - 2, 0).to_bytes(4) + code.to_bytes(4))


def http2(stack, answer, max_streams=100, on_ping=None, is_hasty=False):
    """`answer()` gives the frames for each request, once that is whole or, if `is_hasty`, has begun.

    Without `on_ping`, pings go unanswered.
    """

    def talk(connection):
        with connection.makefile("rb") as incoming:
            incoming.read(24)
            connection.sendall(frame(SETTINGS, 0, 0, struct.pack(">HI", 3, max_streams)) + frame(SETTINGS, 1, 0))
            while head := incoming.read(9):
                kind, flags, stream = struct.unpack(">BBI", head[3:])
                payload = incoming.read(int.from_bytes(head[:3]))
                server.frames.append((kind, stream))
                server.data += payload if kind == DATA else b""
                if kind == PING and on_ping:
                    connection.sendall(frame(PING, 1, 0, payload) + on_ping())
                if kind == HEADERS if is_hasty else kind in (DATA, HEADERS) and flags & END_STREAM:
                    connection.sendall(b"".join(make(stream) for make in answer()))

    server = Listener(stack, talk)
    server.frames, server.data = [], b""
    return server


def grpcio(stack, predict, **options):
    """TensorFlow Serving's Predict, on bytes."""
    method = {"Predict": grpc.unary_unary_rpc_method_handler(predict)}
    handlers = [grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", method)]
    server = grpc.server(ThreadPoolExecutor(4), handlers, **options)
    server.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    stack.callback(server.stop, 0)
    return server
