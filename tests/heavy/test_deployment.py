"""grpcurl, nginx, Ray, and the manifests in deploy/."""

import argparse
import json
import os
import queue
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import kubernetes_validate
import numpy as np
import pytest
import tritonclient.grpc as triton
import yaml
from server.support import SERVICES, X, double, eventually, fetch, free_port, serving, steady_load
from tensorwire._cli import serve as serve_command

ROOT = Path(__file__).parents[2]


def test_grpcurl_lists_and_calls(serve):
    address = serve(double).address

    def grpcurl(*arguments, data="{}"):
        return subprocess.check_output(["grpcurl", "-plaintext", "-d", data, address, *arguments], text=True)

    assert set(grpcurl("list").split()) >= set(SERVICES.values())
    for protocol, tensor, field in [
        ("tfserving", {"dtype": "DT_FLOAT", "floatVal": [2]}, "floatVal"),
        ("onnx", {"dataType": 1, "floatData": [2]}, "floatData"),
    ]:
        request = {"inputs": {"x": tensor}} | ({"modelSpec": {"name": "m"}} if protocol == "tfserving" else {})
        reply = json.loads(grpcurl(f"{SERVICES[protocol]}/Predict", data=json.dumps(request)))
        assert reply["outputs"]["y"][field] == [4]
    assert json.loads(grpcurl("mmdeploy.Inference/Echo")) == {"info": "echo"}
    assert json.loads(grpcurl(f"{SERVICES['kserve']}/ServerLive")) == {"live": True}
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}


REPLICA = """
import os, time
time.sleep(0.6)
def run(inputs):
    time.sleep(0.005)
    return {"y": inputs["x"] * 2, "pid": os.getpid()}
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def ports(tmp_path, stack):
    """Run nginx on deploy/nginx.conf, and map the ports that it states to those that are used."""
    ports = {stated: free_port() for stated in ("8501", "8502", "9500", "9501")}
    site = (ROOT / "deploy/nginx.conf").read_text()
    for stated, port in ports.items():
        site = site.replace(f":{stated} ", f":{port} ").replace(f":{stated};", f":{port};")
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))
    # These stand for nginx's defaults of 60 s, which the file must override.
    timeouts = "".join(f"{kind}_timeout 300ms;" for kind in ("grpc_read", "proxy_read", "client_body"))
    main = f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
    (tmp_path / "nginx.conf").write_text(f"{main} http {{ access_log off; {folders} {timeouts}\n{site} }}")
    nginx = stack.enter_context(subprocess.Popen(["nginx", "-e", tmp_path / "log", "-c", tmp_path / "nginx.conf"]))
    stack.callback(nginx.terminate)
    eventually(lambda: is_listening(ports["9501"]))
    return ports


def test_nginx_passes_on_every_header_and_waits_for_a_slow_call(ports, serve, connect):
    def slow(inputs, call):
        time.sleep(0.6)
        return {"seen": [call.metadata["tenant_id"], call.metadata["trace.id"]]}

    serve(slow, {"port": ports["8501"]})
    headers = {"tenant_id": "a", "trace.id": "b"}
    large = {"x": np.ones(3 << 20, np.float32)}  # More than nginx keeps in memory.
    assert connect(f"127.0.0.1:{ports['9500']}").predict(large, metadata=headers)["seen"].tolist() == [b"a", b"b"]
    reply = fetch(f"127.0.0.1:{ports['9501']}", "/v1/models/m:predict", {"inputs": {"x": 1}}, headers)
    assert reply.json == {"outputs": ["a", "b"]}


@pytest.mark.parametrize(("port", "transport"), [("9500", "grpc"), ("9501", "http")])
def test_nginx_has_room_for_large_headers(ports, serve, connect, port, transport):
    def reply(inputs, call):
        call.set_reply_metadata({"note": call.metadata["token"][:6000]})
        return inputs

    serve(reply, {"port": ports["8501"]})
    client = connect(f"127.0.0.1:{ports[port]}", "kserve", transport=transport)
    assert client.predict({"x": X}, model="m", metadata={"token": "~" * 9000}).metadata["note"] == "~" * 6000


def test_behind_nginx_the_server_knows_its_own_page_from_others(ports, serve):
    serve(options={"port": ports["8501"], "cors": "https://app.example"})
    address = f"127.0.0.1:{ports['9501']}"
    # Over plain HTTP, a browser sends no Sec-Fetch-Site.
    origins = [f"http://{address}", "https://app.example", "http://127.0.0.1"]
    replies = [fetch(address, "/models/m", {"x": 1}, {"origin": origin}) for origin in origins]
    assert [reply.status for reply in replies] == [200, 200, 403]
    assert replies[1].headers["access-control-allow-origin"] == "https://app.example"


def test_streams_cross_nginx_message_by_message(ports, serve, stack):
    received = threading.Semaphore(0)

    def words(inputs):
        for word in ("one", "two"):
            yield {"text_output": [word]}
            assert received.acquire(timeout=30)
            time.sleep(0.4)

    serve(words, {"port": ports["8501"]})
    url, seen = f"http://127.0.0.1:{ports['9501']}/v2/models/m/generate_stream", []
    with urlopen(url, b'{"text_input": "go"}', timeout=20) as events:
        for line in events:
            if line.startswith(b"data:"):
                seen.append(json.loads(line[5:])["text_output"])
                received.release()
    assert seen == ["one", "two"]

    replies = queue.SimpleQueue()
    client = stack.enter_context(triton.InferenceServerClient(f"127.0.0.1:{ports['9500']}"))
    client.start_stream(lambda result, error: replies.put(error or result.as_numpy("text_output").tolist()))
    for _ in range(2):
        client.async_stream_infer("m", [triton.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)])
        for word in (b"one", b"two"):
            assert replies.get(timeout=20) == [word]
            received.release()


def test_a_rolling_restart_behind_nginx_loses_no_call(tmp_path, stack, connect, ports):
    (tmp_path / "replica.py").write_text(REPLICA)

    def start_replica(port):
        return stack.enter_context(serving("replica:run", f"--port={port}", "--workers=4", cwd=tmp_path)).process

    replicas = {port: start_replica(port) for port in (ports["8501"], ports["8502"])}

    def over_grpc(protocol, x):
        client = connect(f"127.0.0.1:{ports['9500']}", protocol)

        def call():
            outputs = client.predict({"x": x}, model="run")
            assert np.array_equal(outputs["y"], x * 2)
            return int(outputs["pid"])

        return call

    def over_http():
        outputs = fetch(f"127.0.0.1:{ports['9501']}", "/v1/models/run:predict", {"inputs": {"x": 4}}).json["outputs"]
        assert outputs["y"] == 8
        return outputs["pid"]

    image = np.ones((1, 3, 224, 224), np.float32)
    with steady_load(*(over_grpc(protocol, X) for protocol in SERVICES), over_grpc("kserve", image), over_http) as pids:
        for port in [*replicas] * 2:
            eventually(lambda: {replica.pid for replica in replicas.values()} <= set(pids[-100:]))
            replicas[port].send_signal(signal.SIGTERM)
            assert replicas[port].wait(60) == 0
            replicas[port] = start_replica(port)
    assert len(set(pids)) >= 5


def test_the_ray_example(tmp_path, connect):
    # Without this file, Ray asks the clouds' metadata addresses where it runs, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    local = {"RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    weights = np.hstack([np.random.default_rng(index).standard_normal((64, 500), np.float32) for index in range(2)])
    xs = np.random.default_rng(5).random((40, 2, 64), np.float32)
    with serving(
        0, program=[ROOT / "examples/ray_actors.py"], env=os.environ | local | {"HOME": str(tmp_path)}
    ) as server:
        try:
            client = connect(server, "kserve", timeout=200)
            with ThreadPoolExecutor(8) as pool:
                ys = list(pool.map(lambda x: client.predict({"x": x}, model="wide")["y"], xs))
        finally:
            server.process.terminate()
            assert server.process.wait(120) == 0
    np.testing.assert_allclose(ys, xs @ weights, atol=1e-4)


@pytest.mark.parametrize("name", ["kubernetes.yaml", "kserve.yaml"])
def test_a_manifests_flags_and_probes_exist(serve, name):
    spec = next(yaml.safe_load_all((ROOT / "deploy" / name).read_text()))["spec"]
    (container,) = spec.get("template", {"spec": spec})["spec"]["containers"]
    parser = argparse.ArgumentParser()
    serve_command.add_arguments(parser)
    assert parser.parse_args(container["args"]).port == container["ports"][0]["containerPort"]
    for probe in ("livenessProbe", "readinessProbe"):
        assert fetch(serve(), container[probe]["httpGet"]["path"]).status == 200


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_kubernetes_manifest_is_valid(version):
    deployment, service = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    for resource in (deployment, service):
        kubernetes_validate.validate(resource, version, strict=True)

    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    (grace,) = [int(argument.split("=")[1]) for argument in container["args"] if argument.startswith("--grace")]
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + grace

    container["livenessProbe"]["timeoutSecond"] = 5
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(deployment, version, strict=True)
