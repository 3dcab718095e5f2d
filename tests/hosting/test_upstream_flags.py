"""The command lines of Triton and TensorFlow Serving, and what only TensorFlow Serving does."""

import argparse
import logging
import re
import shlex
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tensorwire as tw
from hosting.support import factor, write
from server.support import X, eventually, fails, fetch, serving
from server.test_security import CA, CLIENT, SERVER
from tensorwire import grpc
from tensorwire._cli import main, serve, upstream_flags
from tensorwire.tfserving.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorwire.tfserving.model_service_pb2_grpc import ModelServiceStub


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(line):
    serve.add_arguments(parser := argparse.ArgumentParser(allow_abbrev=False))
    upstream_flags.translate(options := parser.parse_args(serve.respell(parser, shlex.split(line))))
    return options


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--model-repository=m", {"port": 8001, "http_port": 8000, "metrics_port": 8002, "host": "127.0.0.1"}),
        ("--model-repository=m --grpc-port 9", {"port": 9, "http_port": 8000, "metrics_port": None}),
        ("--model-repository=m --port 9", {"port": 9, "http_port": None}),
        ("--model-repository=m --allow-http=false", {"port": 8001, "http_port": None, "metrics_port": 8002}),
        ("--model-repository=m --allow-grpc OFF --allow-metrics 0", {"port": 8000, "metrics_port": None}),
        ("--model_path=m --grpc_port=9", {"port": 9, "http_port": 8001}),
        (
            "--host=0.0.0.0 /opt/bin/tritonserver --model-repo m --strict-model false",
            {"sources": [], "host": "0.0.0.0"},
        ),
        ("--model-store m --host 0.0.0.0 --grpc-address 10.0.0.1", {"host": "10.0.0.1", "metrics_address": "10.0.0.1"}),
        ("--model-store m --http-address=0.0.0.0 --exit-on-error True", {"host": "0.0.0.0", "exit_on_error": True}),
        ("--enable_batching a.onnx", {"sources": ["a.onnx"], "max_batch_size": 1000}),
        ("--enable_batching true --enable_model_warmup=FALSE a", {"sources": ["a"], "warmup": False}),
        ("tensorflow_model_server --model_name tritonserver --model_base_path=m", {"model": "tritonserver"}),
        ("a --grpc_channel_arguments=grpc.max_receive_message_length=99,a=b", {"max_request_bytes": 99}),
        ("a --rest_api_enable_cors_support=true", {"cors": ["*"]}),
        ("a --grpc_socket_path= --platform_config_file= --grpc-use-ssl=0 --grpc-server-cert=c", {"tls_cert": None}),
    ],
)
def test_flags_are_read_as_upstream_reads_them(line, expected):
    assert {name: getattr(read(line), name) for name in expected} == expected


def test_the_log_level_follows_tritons_flags():
    flags = ["--log-verbose 0", "--log-verbose=2", "--log-verbose=true", "--log-verbose false", "--log-info=0"]
    levels = [upstream_flags.log_level(read(f"a {flag}")) for flag in flags]
    assert levels == [logging.INFO, logging.DEBUG, logging.DEBUG, logging.INFO, logging.WARNING]


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--http-restricted-api=model-repository:key=a", "--http-restricted-api is not supported; use --token-file"),
        ("--grpc-header-forward-pattern .*", "--grpc-header-forward-pattern is not supported"),
        ("--model-namespacing=true", "--model-namespacing=true is not supported"),
        ("--prefer_tflite_model", "--prefer_tflite_model=true is not supported"),
        ("--allow-http=maybe", "takes true or false, not 'maybe'"),
        ("--allow-http=0 --allow-grpc=0", "leave nothing to serve"),
        ("--grpc-address=127.0.0.1 --http-address=127.0.0.2", "cannot be both 127.0.0.1 and 127.0.0.2"),
        ("--grpc-use-ssl=true", "needs --grpc-server-cert"),
        ("--backend-config=default-max-batch-size=many", "must be a number"),
        ("--metrics-port=99999", "a port is a number"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(capsys, flags, text):
    with pytest.raises(SystemExit) as ended:
        raise SystemExit(main(["serve", "--model-repository=.", "--port=0", *flags.split()]))
    assert ended.value.code and text in capsys.readouterr().err


def metrics_port(server):
    address = re.search(r"metrics are on (\S+)", server.log)[1]
    return SimpleNamespace(address=address, http_address=address)


def test_kserves_arguments_for_triton_with_those_of_a_chart(tmp_path, connect):
    write(tmp_path / "m/1/model.onnx", 2)
    stock = f"tritonserver --model-store={tmp_path} --grpc-port=0 --http-port=0 --allow-grpc=true --allow-http=true"
    chart = "--metrics-port 0 --cuda-memory-pool-byte-size=0:1 --cuda-memory-pool-byte-size=1:1 --allow-sagemaker=false"
    with serving(*stock.split(), *chart.split(), "--backend-config=tensorflow,version=2") as server:
        assert factor(server, "m") == 2 and server.address != server.http_address
        assert server.log.count("--cuda-memory-pool-byte-size") == server.log.count("tensorflow,version") == 1
        assert 'tensorwire_calls_total{model="m"' in fetch(metrics_port(server), "/metrics").body.decode()
        assert fetch(metrics_port(server), "/v2/models/m").status == 404
        with fails("UNIMPLEMENTED"):
            connect(metrics_port(server)).predict({"x": X}, model="m")


def test_what_is_switched_off_is_not_served(tmp_path, connect):
    write(tmp_path / "m/1/model.onnx", 2)
    with serving("--model-store=.", "--grpc-port=0", "--allow-http=false", "--metrics-port=0") as server:
        assert connect(server).predict({"x": X}, model="m")["y"].tolist() == (X * 2).tolist()
        assert (factor(server, "m"), fetch(metrics_port(server), "/metrics").status) == (None, 200)
    with serving("--model-store=.", "--http-port=0", "--allow-grpc=false", "--allow-metrics=false") as server:
        assert (factor(server, "m"), fetch(server, "/metrics").status) == (2, 404)
        with fails("UNIMPLEMENTED"):
            connect(server).predict({"x": X}, model="m")


def test_a_metrics_port_that_is_taken_ends_the_command(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--model-store=.", "--port=0", f"--metrics-port={taken.getsockname()[1]}"]) == 1
    assert "in use" in capsys.readouterr().err


def test_tritons_flags_for_tls(tmp_path, connect):
    pems = {"server-cert": SERVER.cert, "server-key": SERVER.key, "root-cert": CA.cert}
    flags = [f"--grpc-{name}={write(tmp_path / name, pem)}" for name, pem in pems.items()]
    with serving(write(tmp_path / "m.onnx", 2), "--port=0", "--grpc-use-ssl-mutual=1", *flags) as server:
        assert connect(server, tls=tw.Tls(ca=CA.cert, cert=CLIENT.cert, key=CLIENT.key)).predict({"x": X})
        with fails("UNAVAILABLE"):
            connect(server, tls=tw.Tls(ca=CA.cert)).predict({"x": X})


WAITS = """
import time
def predict(inputs, call):
    while call.deadline and not call.cancelled():
        time.sleep(0)
    return inputs
"""


def test_the_rest_timeout_is_a_deadline_for_http_alone(tmp_path):
    write(tmp_path / "waits.py", WAITS)
    with serving("m=waits:predict", "--port=0", "--rest_api_timeout_in_ms=50") as server:
        with tw.Client(server.address) as client:
            assert client.predict({"x": X})["x"].tolist() == X.tolist()
        # The handler gives up before the server's timer fires, and what it returns then is no answer.
        assert fetch(server, "/v1/models/m:predict", {"instances": [1]}).status == 504


def test_a_version_that_failed_to_load_has_a_status(tmp_path):
    write(tmp_path / "m/1/model.onnx", 1), write(tmp_path / "m/2/model.onnx", b"cut short")
    stock = "--model_name=m --port=0 --rest_api_port=0 --model_base_path=m --rest_api_timeout_in_ms=60000"
    with serving(*stock.split(), "--poll=0.05") as server, grpc.insecure_channel(server.address) as channel:
        broken, served = fetch(server, "/v1/models/m").json["model_version_status"]
        assert (broken["version"], broken["state"], broken["status"]["error_code"]) == ("2", "END", "UNKNOWN")
        assert "cannot load" in broken["status"]["error_message"] and served["state"] == "AVAILABLE"
        request = GetModelStatusRequest(model_spec={"name": "m", "version": {"value": 2}})
        (status,) = ModelServiceStub(channel).GetModelStatus(request).model_version_status
        assert (status.state, status.status.error_message) == (
            ModelVersionStatus.END,
            broken["status"]["error_message"],
        )
        write(tmp_path / "m/2/model.onnx", 2)
        eventually(
            lambda: fetch(server, "/v1/models/m/versions/2").json["model_version_status"][0]["state"] == "AVAILABLE"
        )


ROWS = """
import numpy as np
def predict(inputs):
    return {"word": inputs["word"], "rows": np.full(len(inputs["word"]), len(inputs["word"]))}
"""


def test_allowed_batch_sizes_fill_up_a_batch(tmp_path, connect):
    graph = '<ir_version: 9, opset_import: ["": 17]> g (float[4,3] x) => (float[4,3] y) { y = Neg(x) }'
    (
        write(tmp_path / "fixed.onnx", onnx.parser.parse_model(graph).SerializeToString()),
        write(tmp_path / "rows.py", ROWS),
    )
    write(tmp_path / "batching", "max_batch_size { value: 6 } allowed_batch_sizes: [4, 6]")
    with serving("fixed.onnx", "rows=rows:predict", "--port=0", "--batching_parameters_file=batching") as server:
        client = connect(server)
        assert client.predict({"x": X}, model="fixed")["y"].tolist() == (-X).tolist()

        def call(count):
            words = np.array([b"%d of %d" % (index, count) for index in range(count)], object)
            reply = client.predict({"word": words}, model="rows")
            assert reply["word"].tolist() == words.tolist()
            return reply["rows"].tolist()

        assert [call(count) for count in (1, 4, 5, 7)] == [[4], [4] * 4, [6] * 5, [6] * 6 + [4]]
        with ThreadPoolExecutor(8) as pool:
            assert {size for sizes in pool.map(call, [1, 2, 3] * 20) for size in sizes} <= {4, 6}


@pytest.mark.parametrize("sizes", ["[4, 2, 8]", "[2, 4]", "[0, 8]"])
def test_allowed_batch_sizes_must_ascend_to_the_largest_batch(tmp_path, sizes):
    write(tmp_path / "batching", f"max_batch_size {{ value: 8 }}\nallowed_batch_sizes: {sizes}")
    with pytest.raises(ValueError, match="batching:2: allowed_batch_sizes must ascend"):
        read("a --batching_parameters_file=batching")
