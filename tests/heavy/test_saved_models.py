"""SavedModels, run as TensorFlow Serving runs them."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import tensorwire as tw
from hosting.support import write
from server.support import assert_arrays, eventually, fails, fetch, metric, serving, steady_load
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

v1 = tf.compat.v1
ONE = np.ones(1, np.float32)


def export(folder, build, tags=("serve",)):
    """`build` makes a graph, and returns its signatures."""
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = build()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, list(tags), signatures, main_op=v1.tables_initializer())
        builder.save()
    return folder


def predict(inputs, outputs):
    return {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)}


@pytest.fixture
def client(tmp_path, serve, connect):
    return lambda build: connect(serve(tw.load_model(export(tmp_path / "m", build))))


def counting():
    """y = 3x + 1, from a tensor or from tf.Examples. `seen` adds up every x."""
    examples = v1.placeholder(tf.string, [None])
    x = tf.identity(tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"])
    seen = v1.assign_add(
        v1.get_variable("seen", initializer=0.0, use_resource=False), tf.reduce_sum(tf.reshape(x, [-1]))
    )
    with tf.control_dependencies([seen]):
        y = x * 3 + 1
    return predict({"x": x}, {"y": y, "seen": seen}) | {
        "regress": v1.saved_model.regression_signature_def(examples, y),
        "classify": v1.saved_model.classification_signature_def(examples, tf.fill(tf.shape(y), "only"), y),
    }


def test_state_is_kept_and_shapes_are_left_to_the_graph(client):
    model = client(counting)
    assert_arrays(model.predict({"x": np.float32([1, 2])}), {"y": np.float32([4, 7]), "seen": np.float32(3)})
    assert_arrays(model.predict({"x": np.float32(4)}), {"y": np.float32(13), "seen": np.float32(7)})
    with fails("INVALID_ARGUMENT", "float32"):
        model.predict({"x": np.int64([1])})


def test_defaults_shared_tensors_and_the_output_filter(client):
    def build():
        x, scale = v1.placeholder(tf.float32, [None]), v1.placeholder(tf.float32, [])
        y = x * scale
        outputs = {"y": y, "again": y, "echo": x, "checked": tf.debugging.check_numerics(1 / y, "zero")}
        signatures = predict({"x": x, "scale": scale}, outputs)
        signatures["serving_default"].defaults["scale"].CopyFrom(tf.make_tensor_proto(4.0))
        return signatures

    model, zero = client(build), {"x": ONE, "scale": np.float32(0)}
    assert_arrays(model.predict({"x": ONE}), {"y": ONE * 4, "again": ONE * 4, "echo": ONE, "checked": ONE / 4})
    assert_arrays(model.predict(zero, outputs=["y"]), {"y": ONE * 0})
    assert_arrays(model.predict(zero, outputs=["echo"]), {"echo": ONE})
    with fails("INVALID_ARGUMENT", "zero"):
        model.predict(zero)


def test_types_that_numpy_lacks(client):
    def build():
        inputs = {dtype.name: v1.placeholder(dtype) for dtype in (tf.bfloat16, tf.quint8, tf.string)}
        return predict(inputs, {name: tf.identity(tensor) for name, tensor in inputs.items()})

    arrays = {
        "bfloat16": np.array([1.5], tf.bfloat16.as_numpy_dtype),
        "quint8": np.array([(200,)], tf.quint8.as_numpy_dtype),
        "string": np.array(b"a\0", object),
    }
    assert_arrays(client(build).predict(arrays), arrays)


def test_names_tables_and_assets_of_tensorflow_2_in_a_worker_process(tmp_path, connect):
    module, vocabulary = tf.Module(), write(tmp_path / "words.txt", "a\nb\n")
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1), -1
    )
    module.asset = tf.saved_model.Asset(write(tmp_path / "note.txt", "kept"))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "User/Words")])
    def look_up(words):
        return {"ids": module.table.lookup(words), "note": tf.io.read_file(module.asset)}

    tf.saved_model.save(module, str(tmp_path / "models/m/1/model.savedmodel"), signatures=look_up)
    vocabulary.unlink()
    write(tmp_path / "models/m/config.pbtxt", 'platform: "tensorflow_savedmodel" input { name: "User/Words" dims: -1 }')
    with serving(f"--model-repository={tmp_path / 'models'}", "--processes=1", "--port=0") as server:
        outputs = connect(server).predict({"User/Words": ["b", "c"]})
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert (outputs["ids"].tolist(), outputs["note"].item()) == ([1, -1], b"kept")


def test_sparse_and_ragged_tensors_are_refused_by_name(tmp_path, client, caplog):
    def sparse():
        ids = v1.sparse_placeholder(tf.float32)
        return predict({"ids": ids}, {"y": tf.sparse.reduce_sum(ids)})

    def mixed():
        x, rows = v1.placeholder(tf.float32, [None]), v1.ragged.placeholder(tf.float32, 1, [])
        return predict({"x": x}, {"y": -x, "nonzero": tf.sparse.from_dense(x)}) | {
            "sparse": sparse()["serving_default"],
            "ragged": predict({"rows": rows}, {"y": rows.flat_values})["serving_default"],
        }

    model = client(mixed)
    assert_arrays(model.predict({"x": ONE}), {"y": -ONE})
    assert "output 'nonzero' is sparse" in caplog.text
    for signature, name in {"sparse": "ids", "ragged": "rows"}.items():
        with fails("UNIMPLEMENTED", f"input '{name}' is {signature}"):
            model.predict({name: ONE}, signature=signature)
    with pytest.raises(ValueError, match="input 'ids' is sparse"):
        tw.load_model(export(tmp_path / "alone", sparse))


def test_tags_choose_the_graph(tmp_path):
    folder = export(tmp_path / "m", counting, tags=["serve", "gpu"])
    assert tw.load_model(folder, tags=["gpu", "serve"])({"x": ONE})["y"] == 4
    with pytest.raises(ValueError, match="gpu"):
        tw.load_model(folder)


def write_warm_up(folder, *logs):
    (folder / "assets.extra").mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as writer:
        for log in logs:
            writer.write(PredictionLog(**log).SerializeToString())


def warm(folder, *logs):
    write_warm_up(folder, *logs)
    return tw.load_model(folder)


def test_a_signature_may_misstate_a_dtype(client):
    def misstated():
        signatures = counting()
        signatures["regress"].inputs["inputs"].dtype = tf.float32.as_datatype_enum
        return signatures

    assert client(misstated).regress({"x": np.float32([1, 2])}, signature="regress")["outputs"].tolist() == [4, 7]


def test_a_graph_of_fixed_size_and_a_triton_config_without_a_batch_size(tmp_path):
    def doubling(rows):
        x = v1.placeholder(tf.float32, [None, 2])
        return predict({"x": x}, {"y": tf.reshape(x, [rows, 2]) * 2 if rows else x * 2})

    record = {"predict_log": {"request": {"inputs": {"x": tf.make_tensor_proto([[1.0, 2.0]])}}}}
    write_warm_up(export(tmp_path / "models/fixed/1", partial(doubling, 4)), record)
    export(tmp_path / "models/listed/1/model.savedmodel", partial(doubling, None))
    write(tmp_path / "models/listed/config.pbtxt", 'input { name: "x" dims: 2 } output { name: "y" dims: 2 }')
    batching = write(tmp_path / "batching", "max_batch_size { value: 4 } allowed_batch_sizes: 4")
    with serving(tmp_path / "models", f"--batching_parameters_file={batching}", "--port=0") as server:
        for name in ("fixed", "listed"):
            assert fetch(server, f"/v1/models/{name}:predict", {"instances": [[1, 2]]}).json == {
                "predictions": [[2, 4]]
            }
        config = fetch(server, "/v2/models/listed/config").json
    assert (config["platform"], config["max_batch_size"]) == ("tensorflow_savedmodel", 4)


def test_a_repository_serves_every_signature_unless_a_config_chooses(tmp_path):
    shutil.copytree(export(tmp_path / "all/1", counting), tmp_path / "one/1")
    write(tmp_path / "one/config.pbtxt", 'parameters { key: "TF_SIGNATURE_DEF" value { string_value: "regress" } }')
    with serving(f"--model-repository={tmp_path}", "--port=0") as server:
        found = [fetch(server, f"/v1/models/{name}/metadata").json["metadata"] for name in ("all", "one")]
        reply = fetch(server, "/v1/models/all:regress", {"signature_name": "regress", "examples": [{"x": 1.0}]})
        alone = fetch(server, "/v1/models/one:regress", {"examples": [{"x": 1.0}]})
    assert [len(each["signature_def"]["signature_def"]) for each in found] == [3, 1]
    assert reply.json == alone.json == {"results": [4]}


def test_warm_up_records_of_every_kind_are_replayed(tmp_path, serve):
    def example(x):
        return {"features": {"feature": {"x": {"float_list": {"value": [x]}}}}}

    def request(signature, x):
        return {"model_spec": {"signature_name": signature}, "input": {"example_list": {"examples": [example(x)]}}}

    folder = export(tmp_path / "m", counting)
    tasks = [{"model_spec": {"signature_name": name}} for name in ("regress", "classify")]
    shared = {"example_list_with_context": {"context": example(1000), "examples": [{}, example(3000)]}}
    model = warm(
        folder,
        {"predict_log": {"request": {"inputs": {"x": tf.make_tensor_proto(1.0)}}}},
        {"regress_log": {"request": request("regress", 10)}},
        {"classify_log": {"request": request("classify", 100)}},
        {"multi_inference_log": {"request": {"tasks": tasks, "input": shared}}},
        {"predict_streamed_log": {"request": [{"inputs": {"x": tf.make_tensor_proto(10000.0)}}] * 2}},
    )
    assert model({"x": ONE * 0})["seen"] == 28111
    server = serve(model)
    for method, results in {"regress": [4, 7], "classify": [[["only", 4]], [["only", 7]]]}.items():
        body = {"signature_name": method, "examples": [{"x": 1.0}, {"x": 2.0}]}
        assert fetch(server, f"/v1/models/m:{method}", body).json == {"results": results}
    for log, reason in [({}, "logs no Predict"), ({"regress_log": {"request": request("absent", 1)}}, "no signature")]:
        with pytest.raises(ValueError, match=f"record 1 of .* {reason}"):
            warm(folder, log)


def test_inspect_shows_the_signatures_without_tensorflow(tmp_path):
    program = "import sys; sys.modules['tensorflow'] = None; from tensorwire._cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "inspect", export(tmp_path / "m", counting)]
    signatures = json.loads(subprocess.check_output([*command, "--json"]))["signatures"]
    assert [(each["name"], each["method"], each["tags"]) for each in signatures] == [
        ("classify", "classify", ["serve"]),
        ("regress", "regress", ["serve"]),
        ("serving_default", "predict", ["serve"]),
    ]
    assert signatures[2]["inputs"] == [{"name": "x", "dtype": "float32", "shape": [-1, 1], "tensor": "Identity:0"}]
    assert subprocess.check_output(command, text=True).endswith("\n3 signatures\n")


@pytest.mark.parametrize("mix", [tf.transpose, tf.reduce_sum])
def test_a_graph_whose_rows_are_not_the_callers_is_not_batched(tmp_path, mix):
    def build():
        x = v1.placeholder(tf.float32, [None, 3])
        return predict({"x": x}, {"y": mix(x)})

    with pytest.raises(ValueError, match=r"output .y."):
        tw.Server().add_model("m", tw.load_model(export(tmp_path / "m", build)), max_batch_size=3)


@pytest.mark.parametrize("flags", [[], ["--processes=1"]])
def test_callers_with_different_headers_share_a_batch(tmp_path, connect, flags):
    def build():
        x = v1.placeholder(tf.float32, [None])
        return predict({"x": x}, {"y": -x})

    flags = [*flags, "--port=0", "--max-batch-size=2", "--max-batch-delay=20"]
    with serving(export(tmp_path / "m", build), *flags) as server, ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(connect(server).predict, {"x": ONE * k}, metadata={"who": str(k)}) for k in (1, 2)]
        assert [call.result()["y"] for call in calls] == [-1, -2]
        assert metric(server, "batch_size_count") == 1


def test_new_variables_are_loaded_again(tmp_path, connect):
    def scaled(factor):
        x = v1.placeholder(tf.float32, [None])
        weight = v1.get_variable("weight", initializer=factor)
        return predict({"x": x}, {"y": x * weight})

    served, other = (export(tmp_path / name, partial(scaled, k)) for name, k in {"m/1": 2.0, "other": 3.0}.items())
    with serving(served.parent, "--port=0", "--poll=0.05") as server:
        client = connect(server)
        with steady_load(lambda: client.predict({"x": ONE})["y"][0]) as answers:
            shutil.copytree(other / "variables", served / "variables", dirs_exist_ok=True)
            eventually(lambda: 3 in answers)
    assert set(answers) <= {2, 3}
