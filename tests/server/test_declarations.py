"""`TensorSpec`, and the values that fit a declaration without being just that."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorwire as tw
from server.support import Gate, X, assert_arrays, eventually, every_protocol, fails, fetch, metric
from tensorwire import TensorSpec

ROWS = ("float32", [None, 3])


def strings(*values):
    return np.array(values, object)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (TensorSpec("int64", [None], default=5), np.int64([5, 5])),
        (TensorSpec("int8", default=0), np.int8([0, 0])),
        (TensorSpec("bool", [None, 1], default=False), np.zeros((2, 1), bool)),
        (TensorSpec("float32", [None, 2], default=0.1), np.full((2, 2), 0.1, np.float32)),
        (TensorSpec("float16", [None, None], default=[1, 2, 3]), np.float16([[1, 2, 3]] * 2)),
        (TensorSpec("int32", [None, None], default=[]), np.zeros((2, 0), np.int32)),
        (TensorSpec("int32", ["rows", "width"], default=1), np.ones((2, 3), np.int32)),
        (TensorSpec("int32", ["width"], default=1), np.ones(3, np.int32)),
        (TensorSpec("uint8", [], default=7), np.array(7, np.uint8)),
        (TensorSpec("uint8", [3], default=np.arange(3)), np.uint8([0, 1, 2])),
        (TensorSpec(str, [None], default="é"), strings("é", "é")),
        (TensorSpec(bytes, [None, 2], default=["", b"\xff"]), strings([b"", b"\xff"], [b"", b"\xff"])),
    ],
    ids=repr,
)
def test_a_default_fills_each_row(serve, connect, spec, expected):
    seen = []

    def scribble(inputs):
        seen.append({name: array.copy() for name, array in inputs.items()})
        inputs["extra"][...] = 9
        return {"y": [1]}

    client = connect(serve(scribble, inputs={"extra": spec, "x": ("float32", ["rows", "width"])}))
    for _ in range(2):
        client.predict({"x": X})
        assert list(seen[-1]) == ["extra", "x"]
        assert_arrays(seen[-1], {"extra": expected, "x": X})


@every_protocol
def test_a_given_input_wins_and_an_optional_one_may_be_absent(serve, connect, protocol):
    inputs = {"x": ROWS, "k": TensorSpec("int64", [None], default=5), "mask": TensorSpec("bool", optional=True)}
    client = connect(serve(inputs=inputs), protocol)
    assert_arrays(client.predict({"x": X}), {"x": X, "k": np.int64([5, 5])})
    given = {"x": X, "k": np.int64([1, 2]), "mask": np.array([True, False])}
    assert_arrays(client.predict(given), given)
    with fails("INVALID_ARGUMENT", '"x".*is missing'):
        client.predict({"k": given["k"]})


def test_a_call_whose_inputs_have_no_rows_is_one_row(serve, connect):
    inputs = {"image": TensorSpec("float32", [2, 3], optional=True), "k": TensorSpec("int64", [None], default=5)}
    client = connect(serve(inputs=inputs), "kserve")
    assert client.predict({"image": X})["k"].tolist() == client.predict({})["k"].tolist() == [5]


def test_callers_with_and_without_a_default_share_a_batch(serve, connect):
    gate = Gate(lambda inputs: {"k": inputs["k"]})
    inputs = {"x": ROWS, "k": TensorSpec("int64", [None], default=5)}
    client = connect(server := serve(gate, inputs=inputs, max_batch_size=8))
    with ThreadPoolExecutor(4) as pool:
        pool.submit(client.predict, {"x": X})
        eventually(lambda: gate.seen)
        calls = [{"x": X}, {"k": np.int64([1, 2]), "x": X}, {"x": X[:1]}]
        futures = [pool.submit(client.predict, call) for call in calls]
        eventually(lambda: metric(server, "queue_depth") == 3)
        gate.opened.set()
    assert [future.result()["k"].tolist() for future in futures] == [[5, 5], [1, 2], [5]]
    assert [len(batch["k"]) for batch in gate.seen] == [2, 5]
    assert client.predict({"x": np.ones((20, 3), np.float32)})["k"].tolist() == [5] * 20


def test_a_stream_gets_defaults_and_its_numbers_take_their_dtype(serve, connect):
    def count(inputs):
        yield from ({"n": [n]} for n in range(inputs["limit"].item()))

    server = serve(count, inputs={"limit": TensorSpec("int32", [], default=2)}, outputs={"n": ("uint8", [None, 1])})
    replies = [reply["n"] for reply in connect(server).stream({})]
    np.testing.assert_array_equal(replies, np.uint8([[[0]], [[1]]]), strict=True)


def test_defaults_count_towards_the_budget(serve, connect):
    inputs = {"x": ("float32", [None, None]), "k": TensorSpec("int64", [None], default=5)}
    with fails("RESOURCE_EXHAUSTED", "max_inflight_bytes"):
        connect(serve(inputs=inputs)).predict({"x": np.empty((1 << 40, 0), np.float32)})


def test_labels_name_the_classes_and_an_optional_output_may_be_absent(serve):
    outputs = {
        "scores": TensorSpec("float32", [None, 3], labels=["red", "green", "blue"]),
        "why": TensorSpec(str, optional=True),
    }
    server = serve(lambda inputs: {"scores": [[0.25, 0.5, 0.125]]}, outputs=outputs, max_batch_size=4)
    body = {
        "inputs": [{"name": "x", "datatype": "INT8", "shape": [1], "data": [1]}],
        "outputs": [{"name": "scores", "parameters": {"classification": 1}}],
    }
    (best,) = fetch(server, "/v2/models/m/infer", body).json["outputs"][0]["data"]
    assert best.endswith(":1:green")


def test_tritons_config_says_which_inputs_may_be_left_out(serve):
    server = serve(inputs={"x": TensorSpec(*ROWS), "k": TensorSpec("int64", [None], default=5)})
    assert [bool(each.get("optional")) for each in fetch(server, "/v2/models/m/config").json["input"]] == [False, True]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"dtype": "floatt"}, "floatt"),
        ({"shape": [-2]}, "a size is"),
        ({"default": 5}, "needs a dtype"),
        ({"dtype": "int64", "default": 1.5}, "1.5 does not fit int64"),
        ({"dtype": "uint8", "default": [1, 256]}, "256 does not fit uint8"),
        ({"dtype": "float16", "default": 1e6}, "does not fit float16"),
        ({"dtype": "int64", "default": "5"}, "expected int64, got string"),
        ({"dtype": str, "default": 5}, "expected string, got int64"),
        ({"dtype": str, "default": b"\xff"}, "utf-8"),
        ({"dtype": "int64", "shape": [None], "default": [1, 2]}, "does not fit the shape"),
        ({"dtype": "int64", "shape": [None, 3], "default": [1, 2]}, r"an array of shape \[3\]"),
        ({"shape": [None, 3], "labels": ["a", "b"]}, "so 3, not 2"),
        ({"shape": [None, 3, 1, 1], "labels": ["a"]}, "so 3, not 1"),
        ({"shape": [None, 1], "labels": ["a", "b"]}, "so 1, not 2"),
        ({"labels": "abc"}, "a list of str"),
        ({"labels": {0: "a"}}, "a list of str"),
        ({"labels": {"a", "b"}}, "in the order"),
        ({"labels": [1, 2]}, "a list of str"),
        ({"description": 3}, "description"),
        ({"optional": "no"}, "optional"),
    ],
    ids=str,
)
def test_a_bad_spec_is_refused_when_it_is_made(arguments, text):
    with pytest.raises((TypeError, ValueError), match=text):
        TensorSpec(**arguments)


@pytest.mark.parametrize(
    ("role", "spec", "text"),
    [
        ("outputs", TensorSpec("int64", default=1), "only an input"),
        ("inputs", TensorSpec("int64", labels=["a"]), "only an output"),
        ("inputs", TensorSpec("int64", [None, None], default=1), "dimension 1 open"),
        ("inputs", TensorSpec("int64", [None, "length"], default=1), "dimension 1 open"),
    ],
)
def test_a_spec_that_does_not_suit_its_place_is_refused_when_added(role, spec, text):
    with pytest.raises(ValueError, match=text):
        tw.Server().add_model("m", lambda inputs: inputs, **{role: {"t": spec}})


def test_a_spec_is_pickled_under_its_public_name():
    spec = TensorSpec("int64", [None], default=5, description="How many")
    assert pickle.loads(data := pickle.dumps(spec)) == spec
    assert b"_server" not in data


@pytest.mark.parametrize(
    ("value", "declared", "expected"),
    [
        ([0.1, float("nan")], "float32", np.float32([0.1, np.nan])),
        (((1, 2),), "float16", np.float16([[1, 2]])),
        ([np.float64(0.5)], "float32", np.float32([0.5])),
        (2.0, "int8", np.array(2, np.int8)),
        ([1, 0], "bool", np.array([True, False])),
        ([], str, strings()),
        ([[], []], "int32", np.zeros((2, 0), np.int32)),
        ([], ROWS, np.zeros((0, 3), np.float32)),
        ([1, 2], ("uint8", [None, 1]), np.uint8([[1], [2]])),
    ],
    ids=repr,
)
def test_a_handlers_numbers_take_the_declared_dtype(serve, connect, value, declared, expected):
    server = serve(lambda inputs: {"y": value}, outputs={"y": declared})
    assert_arrays(connect(server).predict({"x": X}), {"y": expected})


@pytest.mark.parametrize(
    ("value", "dtype", "text"),
    [
        ([1, 1.5], "int64", "1.5 does not fit int64"),
        ([-1], "uint32", "-1 does not fit uint32"),
        ([2**24 + 1], "float32", "16777217 does not fit float32"),
        ([1e39], "float32", "1e39 does not fit float32"),
        ([float("nan")], "int32", "NaN does not fit int32"),
        ([2], "bool", "2 does not fit bool"),
        ([1], str, "expected string"),
        (np.float64([0.5]), "float32", "expected float32, got float64"),
        ([np.float64([0.5])], "float32", "expected float32, got float64"),
    ],
    ids=repr,
)
def test_an_output_that_would_change_or_states_its_dtype_fails(serve, connect, value, dtype, text):
    with fails("INTERNAL", f'output "y": {text}'):
        connect(serve(lambda inputs: {"y": value}, outputs={"y": dtype})).predict({"x": X})


def test_numbers_take_an_integer_dtype_just_where_it_holds_them(serve, connect):
    rng, held = random.Random(0), {}
    client = connect(server := serve(None))
    for dtype in ["int8", "uint8", "int16", "uint32", "int64", "uint64"]:
        server.add_model(dtype, lambda inputs: held, outputs={"y": dtype})
        for _ in range(30):
            number = rng.choice([1, -1]) * (1 << rng.randrange(63)) + rng.choice([-1, 0, 0.5, 0.0])
            held["y"] = [number]
            if number == int(number) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
                assert_arrays(client.predict({"x": X}, model=dtype), {"y": np.array([int(number)], dtype)})
            else:
                with fails("INTERNAL", "does not fit"):
                    client.predict({"x": X}, model=dtype)


@pytest.mark.parametrize("batching", [{}, {"max_batch_size": 2}], ids=str)
def test_the_columns_of_a_table_fit_a_declared_width_of_one(serve, connect, batching):
    server = serve(inputs={"age": ("int64", [None, 1]), "city": (str, [None, 1])}, **batching)
    table = pd.DataFrame({"age": [1, 2, 3], "city": ["a", "b", "c"]})
    expected = {"age": np.int64([[1], [2], [3]]), "city": strings([b"a"], [b"b"], [b"c"])}
    assert_arrays(connect(server).predict(table), expected)
    reply = fetch(server, "/v1/models/m:predict", {"instances": [{"age": 1, "city": "a"}]})
    assert reply.json == {"predictions": [{"age": [1], "city": ["a"]}]}


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, lambda data: dict(pd.DataFrame(data).items())])
def test_a_tables_int64_and_float64_take_the_declared_dtype(serve, connect, table):
    server = serve(inputs={"size": ("float32", [None, 1]), "age": "float32", "rooms": "uint8"})
    data = {"size": [0.1, 2.0], "age": [1, 2], "rooms": [3, 4]}
    expected = {"size": np.float32([[0.1], [2]]), "age": np.float32([1, 2]), "rooms": np.uint8([3, 4])}
    for predict in (connect(server).predict, server.predict):
        assert_arrays(predict(table(data)), expected)
        with fails("INVALID_ARGUMENT", "256 does not fit uint8"):
            predict(table(data | {"rooms": [3, 256]}))


def test_a_table_as_one_input_takes_the_declared_dtype_unless_it_was_given_its_own(serve, connect):
    client, table = connect(serve(inputs={"x": ("float32", [None, 2])})), pd.DataFrame({"a": [0.5], "b": [2]})
    assert_arrays(client.predict({"x": table}), {"x": np.float32([[0.5, 2]])})
    for value in (table.astype("float16"), table.to_numpy()):
        with fails("INVALID_ARGUMENT", "expected float32"):
            client.predict({"x": value})


@pytest.mark.parametrize("is_async", [False, True])
def test_a_number_that_an_inner_model_cannot_hold_is_the_outer_callers_fault(serve, connect, is_async):
    def outer(inputs):
        return server.predict({"x": inputs["x"].tolist()}, model="m")

    async def async_outer(inputs):
        return await server.predict_async({"x": inputs["x"].tolist()}, model="m")

    server = serve(inputs={"x": "uint8"})
    server.add_model("outer", async_outer if is_async else outer)
    with fails("INVALID_ARGUMENT", "in the call to model 'm': input \"x\": 256 does not fit uint8"):
        connect(server).predict({"x": [256]}, model="outer")


def test_a_column_fits_no_other_shape(serve, connect):
    for shape in ([None, 3], [1, None], [None, None], [2, 1]):
        with fails("INVALID_ARGUMENT", r"got float32\[3\]"):
            connect(serve(inputs={"x": ("float32", shape)})).predict({"x": X[0]})
