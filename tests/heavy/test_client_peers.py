"""The client against servers and proxies that are not ours."""

import asyncio
import json
import subprocess
from collections import Counter

import grpc
import numpy as np
import pytest
import tensorwire as tw
import tritonclient.grpc
from heavy import peers
from server.support import SERVICES, X, assert_arrays, fails, free_port
from tensorwire._cli import main as command

CALLERS = 200
WORDS = peers.Model(
    "words",
    "def predict(inputs):\n    for word in inputs['text']: yield {'word': inputs['text'][inputs['text'] == word]}",
    {"text": ("BYTES", [-1])},
    {"word": ("BYTES", [-1])},
    streams=True,
)


@pytest.mark.parametrize("name", ["triton", "kserve", "mlserver"])
def test_a_real_server_over_both_transports(connect, capsys, name):
    with getattr(peers, name)(peers.DOUBLE, *[WORDS][: name == "triton"]) as peer:
        for transport, address in [("grpc", peer.grpc), ("http", peer.http)]:
            client = connect(address, "kserve", transport=transport)
            client.wait_until_ready(model="m")
            assert (client.ready(), client.describe(model="m").name) == (True, "m")
            for x in (X, np.random.default_rng(0).random((100, 300), np.float32)):
                outputs = client.predict({"x": x}, model="m", id="i", outputs=["y"] if x is X else None)
                assert_arrays(outputs, {"y": x * 2})
                assert (outputs.model, outputs.id) == ("m", "i")
            if name == "triton":
                assert_arrays(client.predict({"x": X.tolist()}, model="m"), {"y": X * 2})
            flags = ["--protocol=kserve", f"--transport={transport}", "--model=m", "--seconds=0.2", "--concurrency=4"]
            assert command(["bench", address, f"x={X.tolist()}", *flags, "--json"]) == 0
            (row,) = json.loads(capsys.readouterr().out)
            assert row["calls"] > row["errors"] == 0
            with pytest.raises(tw.RpcError, match="other"):
                client.predict({"x": X}, model="other")
        with fails("UNIMPLEMENTED", 'try protocol=.*protocol="kserve"'):
            connect(peer.grpc, "onnx").predict({"x": X})
        if name == "triton":
            check_tritons_extensions(peer, connect)


def check_tritons_extensions(peer, connect):
    client = connect(peer.grpc, "kserve", shared_memory=True)
    assert client.describe(model="m").inputs == {"x": ("float32", [None, None])}
    assert not client.ready(model="other")
    replies = client.stream({"text": ["a", "b", "c"]}, model="words")
    assert [outputs["word"].item() for outputs in replies] == [b"a", b"b", b"c"]
    with fails("UNKNOWN", "other"):
        list(client.stream({"x": X}, model="other"))
    with tritonclient.grpc.InferenceServerClient(peer.grpc) as theirs:
        for x in (X, np.random.default_rng(0).random((1000, 1000), np.float32), X):
            assert_arrays(client.predict({"x": x}, model="m"), {"y": x * 2})
        assert len(theirs.get_system_shared_memory_status().regions) == 1
        client.close()
        assert not theirs.get_system_shared_memory_status().regions


async def call_many(address, calls, **options):
    async def repeat(first):
        for number in range(first, calls, CALLERS):
            assert (await client.predict({"n": np.array(number)}))["n"] == number

    async with tw.AsyncClient(address, timeout=120, **options) as client:
        await client.wait_until_ready()
        await asyncio.gather(*map(repeat, range(CALLERS)))


@pytest.mark.parametrize(("transport", "calls"), [("grpc", 100_000), ("http", 10_000)])
def test_no_call_is_lost_or_run_twice_while_nginx_retires_connections(serve, stack, tmp_path, transport, calls):
    runs, port = Counter(), free_port()
    server = serve(lambda inputs: runs.update([int(inputs["n"])]) or inputs)
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    flavour, passing = {
        "grpc": ("http2", "grpc_pass grpc://model;"),
        "http": ("", 'proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection "";'),
    }[transport]
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {tmp_path}/pid; events {{ worker_connections 1000; }}
        http {{
            access_log off; {folders}
            upstream model {{ server {server.address}; keepalive {CALLERS}; keepalive_requests {calls}; }}
            server {{ listen 127.0.0.1:{port} {flavour}; keepalive_requests 50; location / {{ {passing} }} }}
        }}""")
    nginx = stack.enter_context(subprocess.Popen(["nginx", "-e", tmp_path / "log", "-c", tmp_path / "nginx.conf"]))
    stack.callback(nginx.terminate)
    asyncio.run(call_many(f"127.0.0.1:{port}", calls, protocol="kserve", transport=transport))
    assert runs == Counter(range(calls))


def test_no_call_is_lost_or_run_twice_while_grpcio_retires_connections():
    runs, connections, calls = [], set(), 100_000

    async def predict(request, context):
        inputs = tw.tfserving.decode_request(request).inputs
        runs.append(int(inputs["n"]))
        connections.add(context.peer())
        return tw.tfserving.encode_response(inputs)

    async def main():
        server = grpc.aio.server(options=[("grpc.max_connection_age_ms", 100)])
        method = {"Predict": grpc.unary_unary_rpc_method_handler(predict)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICES["tfserving"], method)])
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        try:
            await call_many(address, calls)
        finally:
            await server.stop(0)

    asyncio.run(main())
    assert sorted(runs) == list(range(calls))
    assert len(connections) > 5
