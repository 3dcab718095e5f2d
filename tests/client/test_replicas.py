"""Balancing, reconnecting and retries."""

import asyncio
import os
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import tensorwire as tw
from client.mocks import Listener, headers, http2
from server.support import Gate, X, double, eventually, fails, free_port, run_python, serving

either_transport = pytest.mark.parametrize("transport", ["grpc", "http"])


def named(number):
    return lambda inputs: {"from": np.array(number)}


def answerers(client, calls=40):
    return Counter(int(client.predict({"x": X})["from"]) for _ in range(calls))


@either_transport
def test_a_replica_that_fails_is_left_out_and_tried_again(serve, either, transport):
    port = free_port()
    client = either([serve(named(0)).address, f"127.0.0.1:{port}"], "kserve", transport=transport)
    for _ in range(2):
        assert answerers(client).keys() == {0}
        second = serve(named(1), {"port": port})
        eventually(lambda: answerers(client).keys() == {0, 1})
        second.stop()


@either_transport
def test_calls_go_to_the_less_busy_replica(serve, connect, stack, transport):
    gate = Gate(lambda inputs: inputs)

    def replica(number):
        return serve(lambda inputs: (inputs["x"].size or gate(inputs)) and {"from": np.array(number)}, workers=2)

    client = connect([replica(0).address, replica(1).address], "kserve", transport=transport)
    eventually(lambda: len(answerers(client)) == 2)
    slow = stack.enter_context(ThreadPoolExecutor(1)).submit(client.predict, {"x": X[:0]})
    stack.callback(gate.opened.set)
    eventually(lambda: gate.seen)
    others = answerers(client)
    gate.opened.set()
    assert others == {1 - int(slow.result()["from"]): 40}


@either_transport
def test_a_frozen_replica_is_passed_over(serve, either, tmp_path, transport):
    (tmp_path / "replica.py").write_text("def run(inputs): return {'from': 1}")
    with serving(f"default={tmp_path}/replica.py:run", "--port=0") as frozen:
        client = either([serve(named(0)).address, frozen.address], "kserve", transport=transport)
        eventually(lambda: len(answerers(client)) == 2)
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(frozen.process.pid, os.WUNTRACED)
            with fails("DEADLINE_EXCEEDED"):
                for _ in range(100):
                    client.predict({"x": X}, timeout=1)
            assert answerers(client) == {0: 40}
        finally:
            frozen.process.send_signal(signal.SIGCONT)


def test_one_reconnect_is_one_connection_and_failures_back_off(serve, stack):
    upstream = []

    def forward(source, sink):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)

    def talk(near):
        with socket.create_connection(upstream[0]) if upstream else near as far:
            if upstream:
                threading.Thread(target=forward, args=[far, near], daemon=True).start()
                forward(near, far)

    relay = Listener(stack, talk)

    async def main():
        async with tw.AsyncClient(relay.address, timeout=60) as client:

            def many(**options):
                return asyncio.gather(
                    *(client.predict({"x": X}, **options) for _ in range(200)), return_exceptions=True
                )

            assert {error.code.name for error in await many()} == {"UNAVAILABLE"}
            before = len(relay.connections)
            errors = await many(wait_for_ready=True, timeout=0.5)
            assert {error.code.name for error in errors} == {"DEADLINE_EXCEEDED"}
            assert "hung up" in errors[0].message
            assert len(relay.connections) - before <= 8
            upstream.append(("127.0.0.1", int(serve(double).address.split(":")[1])))
            await client.wait_until_ready()
            before = len(relay.connections)
            relay.connections[-1].shutdown(socket.SHUT_RDWR)
            await client.wait_until_ready()
            assert all(isinstance(outputs, dict) for outputs in await many())
            assert len(relay.connections) == before + 1

    asyncio.run(main())


@either_transport
def test_wait_for_ready_waits_for_a_server_that_is_not_up_yet(connect, stack, transport):
    server = tw.Server(port=(port := free_port()))
    server.add_model("m", double)
    client = connect(f"127.0.0.1:{port}", "kserve", transport=transport, wait_for_ready=True)
    assert not client.ready(timeout=None)
    with fails("UNAVAILABLE", "refused"):
        client.predict({"x": X}, wait_for_ready=False)
    waiting = stack.enter_context(ThreadPoolExecutor(1)).submit(client.predict, {"x": X})
    with fails("DEADLINE_EXCEEDED", "refused"):
        client.predict({"x": X}, timeout=0.1)
    with server:
        assert waiting.result().keys() == {"y"}


@either_transport
def test_retries_repeat_only_unavailable(serve, either, transport):
    codes = []

    def handler(inputs):
        if codes:
            raise tw.RpcError(codes.pop(), "as told")
        return inputs

    client = either(serve(handler), "kserve", transport=transport, retries=2)
    codes += ["UNAVAILABLE"] * 2
    assert client.predict({"x": X})
    for code, left in [("UNAVAILABLE", 1), ("INTERNAL", 3)]:
        codes[:] = [code] * 4
        with fails(code, "^as told$"):
            client.predict({"x": X})
        assert len(codes) == left


def overloaded(stack, transport, seconds):
    """A server that refuses each call, and notes when."""
    times, refusal = [], {":status": "200", "content-type": "application/grpc", "grpc-status": "14"}

    def talk(connection):
        while request := connection.recv(1 << 16):
            if request.startswith(b"POST"):
                times.append(time.monotonic())
                connection.sendall(b"HTTP/1.1 503 Busy\r\nretry-after: %d\r\ncontent-length: 0\r\n\r\n" % seconds)

    def answer():
        times.append(time.monotonic())
        return [headers(refusal | {"retry-after": str(seconds)}, True)]

    server = http2(stack, answer) if transport == "grpc" else Listener(stack, talk)
    server.times = times
    return server


@either_transport
def test_a_refused_call_goes_to_another_replica_without_retries(serve, either, stack, transport):
    busy = [overloaded(stack, transport, 1) for _ in range(2)]
    client = either([serve(named(0)).address, *(each.address for each in busy)], "onnx", transport=transport)

    def is_answered():
        with suppress(tw.RpcError):  # Until the free replica is connected.
            return answerers(client, 1)

    eventually(is_answered)
    before = [len(each.times) for each in busy]
    eventually(
        lambda: answerers(client) and all(len(each.times) > count for each, count in zip(busy, before, strict=True))
    )


@either_transport
def test_a_lone_replica_that_refuses_is_not_hammered(connect, stack, transport):
    for retries, seconds, timeout, attempts in [(0, 1, 60, 1), (9, 20, 10, 1), (9, 3600, None, 1), (1, 1, 60, 2)]:
        server = overloaded(stack, transport, seconds)
        with fails("UNAVAILABLE"):
            connect(server, "onnx", transport=transport, retries=retries, timeout=timeout).predict({"x": X})
        assert len(server.times) == attempts
    assert server.times[1] - server.times[0] >= 1


def test_retries_do_not_multiply_an_outage(serve):
    attempts = []

    def handler(inputs):
        attempts.append(1)
        raise tw.RpcError("UNAVAILABLE", "down")

    async def main():
        async with tw.AsyncClient(serve(handler).address, retries=5, timeout=60) as client:
            await asyncio.gather(*(client.predict({"x": X}) for _ in range(200)), return_exceptions=True)

    asyncio.run(main())
    assert 200 < len(attempts) <= 200 + 20 + 200 // 5


@either_transport
def test_a_call_that_has_raised_no_longer_reads_its_arrays(stack, transport):
    """The peer stops reading in the midst of the request, and goes on once the array's pages are gone."""
    program = f"""if True:
        import mmap, socket, sys, threading, numpy as np, tensorwire as tw
        server = tw.Server(port=0)
        server.add_model("m", lambda inputs: {{"y": np.ones(1)}})
        server.start()
        relay, resume = socket.create_server(("127.0.0.1", 0)), threading.Event()
        def forward(source, sink, pause_after=1 << 40):
            while data := source.recv(1 << 16):
                sink.sendall(data)
                if (pause_after := pause_after - len(data)) < 0:
                    resume.wait()
        def accept():
            while near := relay.accept()[0]:
                far = socket.create_connection(("127.0.0.1", int(server.address.split(":")[1])))
                for ends in [(far, near), (near, far, 1 << 18)]:
                    threading.Thread(target=forward, args=ends, daemon=True).start()
        threading.Thread(target=accept, daemon=True).start()
        client = tw.Client(f"127.0.0.1:{{relay.getsockname()[1]}}", "kserve", transport="{transport}")
        client.predict({{"x": [1]}})
        memory = mmap.mmap(-1, 32 << 20)
        x = np.frombuffer(memory, np.uint8)
        try:
            client.predict({{"x": x}}, timeout=0.3)
        except tw.RpcError as error:
            print(error.code.name)
        del x
        memory.close()
        resume.set()
        print(client.predict({{"x": [1]}})["y"])
    """
    result = run_python("-c", program)
    assert result.stdout == "DEADLINE_EXCEEDED\n[1.]\n", result.stderr
