"""The limit on connections, and what idle ones cost. A Rust test with a paused clock has their timeout."""

import os
import resource

from server.support import X, eventually, megabytes, open_socket, serving

CONNECTIONS = 10_000
OPENINGS = [b"", b"POST /score HTTP/1.1\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"]


def test_idle_connections_cost_little_and_the_surplus_is_turned_away(stack, connect):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], CONNECTIONS + 1000), limits[1]))
    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    server = stack.enter_context(serving("copy:copy", "--port=0"))
    before, peers = megabytes(server.process.pid), []
    client = connect(server)
    assert client.predict({"x": X})
    for index in range(CONNECTIONS - 1):
        peers.append(stack.enter_context(open_socket(server)))
        peers[-1].sendall(OPENINGS[index % len(OPENINGS)])
    assert stack.enter_context(open_socket(server)).recv(1) == b""
    assert client.predict({"x": X})
    assert (megabytes(server.process.pid, "VmHWM") - before) * 1024 / CONNECTIONS < 40
    for peer in peers:
        peer.close()
    eventually(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 100)
    assert connect(server).predict({"x": X})
