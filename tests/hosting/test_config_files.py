"""The config files of TensorFlow Serving and Triton."""

import re
import ssl
from pathlib import Path

import numpy as np
import pytest
import tensorwire as tw
import tritonclient.grpc as triton
from google.protobuf import text_format
from hosting.support import factor, save, versions, write
from onnx import TensorProto, helper
from server.support import X, assert_arrays, eventually, fails, fetch, metric, serving, steady_load
from server.test_security import CA, CLIENT, SERVER
from tensorwire._cli import main
from tensorwire._repository.config import tfserving as tfserving_config
from tensorwire._repository.config import triton as triton_config
from tensorwire._repository.entries import Entry, VersionPolicy
from tritonclient.grpc.model_config_pb2 import ModelConfig

MODELS = """
model_config_list {
  config {
    name: "m"  # the one that counts
    base_path: '%s'
    model_platform: "tensorflow"
    model_version_policy { specific { versions: 1 versions: %d } }
    version_labels { key: "stable" value: 1 }
    version_labels { key: "canary" value: %d }
  }
  %s
}
"""
TRITON = """
name: "m"
platform: "onnxruntime_onnx"
max_batch_size: 8
default_model_filename: "net.bin"
input [ { name: "x", data_type: TYPE_FP32, dims: [ 3 ] } ]
output  # only one of the model's two
[
  {
    name: "y"
    data_type: TYPE_FP32
    dims: [ -1 ]
    label_filename: "labels [v2].txt"
  }
]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
instance_group [ { count: 2 kind: KIND_CPU }, { kind: KIND_CPU } ]
version_policy: { latest: { num_versions: 2 } }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
"""


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_model_config_file_is_followed(tmp_path):
    for version in (1, 2, 3):
        write(tmp_path / f"m/{version}/model.onnx", version)
    other = "config { name: 'all' base_path: 'm' model_version_policy { all {} } }"
    config = write(tmp_path / "models.config", MODELS % (tmp_path / "m", 2, 2, other))
    flags = [f"--model_config_file={config}", "--model_config_file_poll_wait_seconds=0.05", "--poll=0.05"]
    with serving(*flags, "--model_name=model", "--model_base_path=/models/model", "--port=0") as server:
        assert (versions(server, "m"), versions(server, "all")) == ([1, 2], [1, 2, 3])
        with steady_load(lambda: factor(server, "m/labels/canary")) as canary:
            write(config, "model_config_list {\n config { nmae: 'm' } }")
            eventually(lambda: "models.config:2: the field nmae" in server.log)
            write(config, MODELS % (tmp_path / "m", 4, 4, ""))
            eventually(lambda: "waits for version 4" in server.log and not versions(server, "all"))
            write(tmp_path / "m/4/model.onnx", 4)
            eventually(lambda: 4 in canary and versions(server, "m") == [1, 4])
        assert (set(canary), factor(server, "m/labels/stable")) == ({2, 4}, 1)


def test_the_batching_monitoring_and_ssl_files(tmp_path, connect):
    pems = {"server_key": SERVER.key, "server_cert": SERVER.cert, "custom_ca": CA.cert}
    flags = {
        "batching_parameters_file": "max_batch_size { value: 1 } batch_timeout_micros {} num_batch_threads {value: 1}",
        "monitoring_config_file": 'prometheus_config { enable: true, path: "/my/metrics" }',
        "ssl_config_file": "".join(f"{name}: {pem.decode()!r}\n" for name, pem in pems.items()) + "client_verify: true",
    }
    arguments = [f"--{flag}={write(tmp_path / flag, text)}" for flag, text in flags.items()]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=CA.cert.decode())
    tls.load_cert_chain(write(tmp_path / "client.pem", CLIENT.cert + CLIENT.key))
    with serving(write(tmp_path / "m.onnx", 2), "--enable_batching", *arguments, "--port=0") as server:
        with fails("UNAVAILABLE"):
            connect(server, tls=tw.Tls(ca=CA.cert)).predict({"x": X})
        reply = fetch(server, "/v1/models/m:predict", {"instances": X.tolist()}, tls=tls)
        assert reply.json == {"predictions": (X * 2).tolist()}
        assert 'tensorwire_batch_size_count{model="m"} 2' in fetch(server, "/my/metrics", tls=tls).body.decode()


def test_the_numbers_of_a_batching_file(tmp_path):
    text = "max_batch_size {value: 128} batch_timeout_micros {value: 5000} num_batch_threads {value: 3}"
    assert tfserving_config.read_batching(write(tmp_path / "b", text), has_pad=False) == (128, 0.005, 3, ())
    text += " enable_large_batch_splitting {value: true} max_execution_batch_size {value: 16}"
    assert tfserving_config.read_batching(write(tmp_path / "b", text), has_pad=False) == (16, 0.005, 3, ())


def triton_model(tmp_path, config):
    x, y, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", "columns"]) for name in "xyz")
    for version in (1, 2, 3):
        nodes = [helper.make_node("Mul", ["x", "k"], ["y"]), helper.make_node("Neg", ["x"], ["z"])]
        save(tmp_path / f"models/m/{version}/net.bin", nodes, [x], [y, z], {"k": np.float32(version)})
    write(tmp_path / "models/m/labels [v2].txt", "\ufeffcat\r\n\r\nsea lion\r\n")
    return write(tmp_path / "models/m/config.pbtxt", config).parent


def test_a_triton_repository(tmp_path, connect):
    triton_model(tmp_path, TRITON)
    write(tmp_path / "models/plain/1/model.onnx", 7)
    write(tmp_path / "models/chain/config.pbtxt", 'platform: "tensorrt_plan"')
    flags = ["--model-repository", "models", "--model-control-mode=poll", "--repository-poll-secs=0.05"]
    with serving(*flags, "--strict-model-config=false", "--port=0") as server:
        assert (versions(server, "m"), factor(server, "plain")) == ([2, 3], 7)
        assert "chain/config.pbtxt:1: platform 'tensorrt_plan' is not supported" in server.log
        assert "preferred_batch_size: no effect" in server.log
        client = connect(server, "kserve")
        assert_arrays(client.predict({"x": X}, model="m"), {"y": X * 3})
        assert metric(server, "batch_size_sum", model="m") == 2
        with fails("INVALID_ARGUMENT", r"float32\[\?,3\]"):
            client.predict({"x": X[:, :2]}, model="m")
        with triton.InferenceServerClient(server.address) as stock:
            x = triton.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)
            best = stock.infer("m", [x], outputs=[triton.InferRequestedOutput("y", class_count=1)]).as_numpy("y")
        assert [label.split(b":")[1:] for label in best.flat] == [[b"2", b"sea lion"]] * 2

        with steady_load(lambda: client.predict({"x": X}, model="m")) as replies:
            write(tmp_path / "models/m/config.pbtxt", TRITON.replace("dynamic_batching", "sequence_batching {} #"))
            eventually(lambda: "sequence_batching is not" in server.log)
            write(tmp_path / "models/m/config.pbtxt", 'default_model_filename: "net.bin"')
            eventually(lambda: "z" in replies[-1] and versions(server, "m") == [3])


def read_triton(tmp_path, config):
    folder = triton_model(tmp_path, config)
    return triton_config.apply(Entry(name="m", source=""), folder, folder / "config.pbtxt", names_folder=True)


def test_a_config_reads_alike_however_it_is_typed(tmp_path):
    entry = read_triton(tmp_path, TRITON)
    settings = entry.settings
    assert settings.triton.fields["max_batch_size"] == 8
    assert (entry.policy, settings.runtime.intra_op_threads) == (VersionPolicy(2), 1)
    assert settings.triton.labels == {"y": ["cat", "", "sea lion"]}
    parsed = text_format.Parse(TRITON, ModelConfig())
    for text in [
        text_format.MessageToString(parsed),
        text_format.MessageToString(parsed, as_one_line=True, pointy_brackets=True, use_short_repeated_primitives=True),
        "\ufeff" + TRITON.replace("\n", " \r\n"),
        TRITON.replace("\n", "\r").replace('"', "'").replace("  ", "\t"),
        TRITON.replace("  ", "\xa0 "),
        "# réglé [\n".encode("cp1252") + TRITON.rstrip().encode(),
    ]:
        assert read_triton(tmp_path, text) == entry


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("dynamic_batching", "sequence_batching { } #", ":16: sequence_batching is not supported"),
        ("max_batch_size", "max_bach_size", ":4: the field max_bach_size of ModelConfig is not supported, or is miss"),
        ("max_batch_size: 8", 'batch_input { target_name: "n" }', ":4: batch_input is not supported"),
        ("max_batch_size: 8", 'model_operations { op_library_filename: "a" }', ":4: model_operations is not supported"),
        ("max_batch_size: 8", "model_repository_agents { agents {} }", ":4: model_repository_agents is not supported"),
        ("max_batch_size: 8", "model_transaction_policy { decoupled: true }", ":4: decoupled is not supported with"),
        ("dims: [ -1 ]", "dims: [ 2 ] reshape { shape: [] }", r":12: .* cannot be reshaped from dims \[2\] to \[\]"),
        ("dims: [ -1 ]", "dims: [ -1, 2 ] reshape { shape: [2, -1] }", ":12: .* cannot be reshaped"),
        ("dims: [ 3 ]", "allow_ragged_batch: true", ":6: allow_ragged_batch is not supported"),
        ('platform: "onnxruntime_onnx"', 'backend: "vllm"', ":3: backend 'vllm' is not supported"),
        ('platform: "onnxruntime_onnx"', 'backend: "tensorrtllm" size: ${size}', ":3: backend 'tensorrtllm' is not"),
        ("onnxruntime_onnx", "tensorflow_graphdef", ":3: platform 'tensorflow_graphdef' is not supported"),
        ("max_batch_size: 8", 'backend: "tensorflow"', ":3: platform 'onnxruntime_onnx' does not go with backend"),
        ('name: "m"', 'name: "n"', ":2: name must be that of the folder"),
        ('name: "m"', "name: “m”", r":2: unexpected '\\u201c'"),
        ("max_batch_size: 8", "max_batch_size = 8", ":4: unexpected '='"),
        ("TYPE_FP32,", "FP32,", ":6: value 'FP32' was not found"),
        ('"1" } }', '"1" }', ":19: expected '}'"),
        ("[v2].txt", "absent", ":13: cannot read the label_filename"),
        ("net.bin", "../../net.bin", ":5: '../../net.bin' leads outside"),
        ("net.bin", "other.bin", "other.bin does not exist"),
        ('name: "x"', 'name: "X"', r":6: it lists the input 'X', but the model has \['x'\]"),
        ("TYPE_FP32,", "TYPE_FP16,", "as float16, but the model has it as float32"),
        ("dims: [ 3 ]", "dims: [ 1, 3 ]", r"shape \[-1, 1, 3\], but the model has \[-1, -1\]"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_line(tmp_path, capsys, old, new, text):
    triton_model(tmp_path, TRITON.replace(old, new))
    assert main(["serve", "--model-repository=models", "--port=0"]) == 1
    assert re.search(text, capsys.readouterr().err)


def listed(*configs):
    return "model_config_list {\n" + "".join(f"config {{ {config} }}\n" for config in configs) + "}"


@pytest.mark.parametrize(
    ("flag", "contents", "text"),
    [
        ("model_config_file", "", "file:1: there is no model_config_list"),
        ("model_config_file", listed("name: 'a' base_path: 'a'", "name: 'b'"), "file:3: a model needs"),
        ("model_config_file", listed(*["name: 'a' base_path: 'a'"] * 2), "file:3: the model 'a' is listed twice"),
        ("model_config_file", listed("name: 'a' base_path: 's3://a'"), "file:2: base_path 's3://a' is not supported"),
        ("model_config_file", listed("logging_config {}"), "file:2: the field logging_config"),
        ("model_config_file", listed("name: 'a'").encode("utf-16"), "save it as UTF-8"),
        ("model_config_file", listed("name: 'é'").encode("cp1252"), "file:2: this is not text in UTF-8"),
        ("batching_parameters_file", "\nmax_batch_size: 32", "file:2: expected '{'"),
        ("batching_parameters_file", "\nmax_batch_size { value: 0 }", "file:2: max_batch_size must be at least 1"),
        ("monitoring_config_file", "prometheus_config {\nenable: true\npath: 'm' }", "file:3: path must begin"),
        ("ssl_config_file", "server_cert: 'cert.pem'", "file:1: server_cert must hold the text of a PEM file"),
        ("ssl_config_file", f"server_key '{'secret' * 20}'", "file:1: expected ':' or a message value, but found a st"),
        ("ssl_config_file", "server_key: '-----BEGIN\n'", r"file:1: a string must end on the line"),
    ],
)
def test_a_mistake_in_a_tensorflow_serving_file_has_its_line(capsys, flag, contents, text):
    assert main(["serve", "--model_base_path=.", f"--{flag}={write(Path('file'), contents)}", "--port=0"]) == 1
    assert text in capsys.readouterr().err
