"""The plain dialect: JSON objects and records, streams, and what applies to every route."""

import base64
import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tensorwire as tw
from server.plain_support import calling, refusal, strict_json
from server.support import Gate, eventually, fetch, metric

ROWS = {"x": ("float32", [None, 3])}
TABLE = {"age": ("int64", [None]), "income": ("float64", [None]), "city": (str, [None])}


def test_an_object_of_inputs_gives_an_object_of_outputs_in_their_true_shapes():
    def handler(inputs):
        x = inputs["x"]
        return {"y": x * 2, "sum": x.sum(), "first": x[:1, :1], "none": x[:0], "big": x > 3}

    with calling(handler, inputs=ROWS) as post:
        reply = post({"x": [[1, 2, 3], [4, 5, 6.5]]})
    assert reply.headers["content-type"] == "application/json"
    big = [[False, False, False], [True, True, True]]
    assert reply.json == {"y": [[2, 4, 6], [8, 10, 13]], "sum": 21.5, "first": [[1]], "none": [], "big": big}


def test_versions_and_labels_follow_the_name():
    server = tw.Server(port=0)
    server.add_model("a/b ü", lambda inputs: {"v": 1}, version=1, labels=["stable"])
    server.add_model("a/b ü", lambda inputs: {"v": 2}, version=2)
    with server:
        replies = [
            fetch(server, f"/models/a%2Fb%20%C3%BC{rest}", {}) for rest in ["", "/versions/1", "/labels/stable", "/"]
        ]
        assert [reply.json["v"] for reply in replies] == [2, 1, 1, 2]
        missing = fetch(server, "/models/other", {})
        assert (missing.status, missing.json) == (404, {"error": 'the server has no model "other"'})


@pytest.mark.parametrize(
    ("shape", "value", "expected"),
    [
        ([None], 5, (1,)),
        ([], 5, ()),
        ([None, 3], [1, 2, 3], (1, 3)),
        ([None, None], [1, 2, 3], (1, 3)),
        ([1, 2, 1], [[1], [2]], (1, 2, 1)),
        ([None, 1], [1, 2, 3], (3, 1)),
        ([None, 1], 5, (1, 1)),
        ([None, 3], [], (0, 3)),
        (None, 5, ()),
        (None, [[1, 2]], (1, 2)),
    ],
)
def test_one_row_or_a_column_may_leave_out_a_dimension_of_one(shape, value, expected):
    with calling(inputs={"x": ("int32", shape)}) as post:
        assert post({"x": value}).status == 200
    assert (post.seen["x"].shape, post.seen["x"].ravel().tolist()) == (expected, np.ravel(value).tolist())


@pytest.mark.parametrize(
    "body",
    [
        lambda frame: frame.to_json(orient="records"),
        lambda frame: frame.to_json(orient="records", indent=2),
        lambda frame: json.dumps(frame.to_dict("records")),
        lambda frame: json.dumps(frame.to_dict("list")),
    ],
)
@pytest.mark.parametrize("inputs", [TABLE, None])
def test_a_data_frame_comes_back_as_it_was_sent(body, inputs):
    frame = pd.DataFrame({"age": [31, 45, 2**60], "income": [2, None, 1.5], "city": ["Zürich", "null", ""]})
    with calling(inputs=inputs) as post:
        reply = strict_json(post(body(frame)).body)
    assert isinstance(reply, list) == body(frame).startswith("[")
    pd.testing.assert_frame_equal(pd.DataFrame(reply), frame)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2], np.array([1, 2])),
        ([2, 1.5], np.array([2, 1.5])),
        ([1, None], np.array([1, np.nan])),
        ([None, 1], np.array([np.nan, 1])),
        ([None, None], np.array([np.nan, np.nan])),
        ([[None, 1], [2, 3]], np.array([[np.nan, 1], [2, 3]])),
        ([None, [2, 3]], np.array([[np.nan, np.nan], [2, 3]])),
        ([True, False], np.array([True, False])),
        (["null", {"b64": "/w=="}], np.array([b"null", b"\xff"], object)),
    ],
)
def test_an_undeclared_input_takes_the_dtype_of_all_its_rows(values, expected):
    with calling() as post:
        for body in [{"x": values}, [{"x": value} for value in values]]:
            assert post(body).status == 200
            np.testing.assert_array_equal(post.seen["x"], expected, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_null_is_nan_and_replies_are_standard_json(dtype):
    outputs = {"y": np.array([np.nan, np.inf, -np.inf, 0.5], dtype), "s": np.array([b"ok", b"\xff\x00"], object)}
    with calling(lambda inputs: outputs, inputs={"x": (dtype, [None])}) as post:
        assert strict_json(post({"x": [None, 1]}).body) == {"y": [None] * 3 + [0.5], "s": ["ok", {"b64": "/wA="}]}
        np.testing.assert_array_equal(post.seen["x"], np.array([np.nan, 1], dtype), strict=True)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/models/m:predict", {"instances": [{"x": 1.5}, {"x": None}]}),
        ("/v1/models/m:predict", {"instances": [1.5, None]}),
        ("/v1/models/m:predict", {"inputs": {"x": [1.5, None]}}),
        ("/v1/models/m:predict", {"inputs": {"x": {"dims": [2], "dataType": 1, "floatData": [1.5, None]}}}),
        ("/v2/models/m/generate", {"x": [1.5, None]}),
        ("/v2/models/m/infer", {"inputs": [{"name": "x", "shape": [2], "datatype": "FP32", "data": [1.5, None]}]}),
    ],
)
def test_null_is_nan_for_a_declared_float_in_the_other_dialects(path, body):
    with calling(inputs={"x": ("float32", [None])}) as post:
        assert fetch(post.server, path, body).status == 200
    np.testing.assert_array_equal(post.seen["x"], np.float32([1.5, np.nan]), strict=True)


@pytest.mark.parametrize("areas", [[2, 1.5], [1.5, 2], [[2, 3], [4, 1.5]]])
def test_a_feature_of_json_examples_is_a_float_if_any_row_has_a_point(areas):
    with calling(lambda inputs: {"outputs": np.float32([0, 0])}) as post:
        examples = [{"area": area, "rooms": 3} for area in areas]
        assert fetch(post.server, "/v1/models/m:regress", {"examples": examples}).status == 200
    features = tw.tfserving.decode_examples(post.seen["inputs"])
    assert (features["area"].dtype, features["area"].tolist(), features["rooms"].dtype) == ("float32", areas, "int64")


GOOD = {"age": 1, "income": 2, "city": "a"}


@pytest.mark.parametrize(
    ("inputs", "body", "error"),
    [
        (TABLE, [GOOD, GOOD | {"age": None}], 'row 1: input "age": expected int64, got null'),
        (TABLE, [GOOD | {"city": None}], 'row 0: input "city": expected string, got null'),
        (TABLE, GOOD | {"age": [1, 2, None]}, 'row 2: input "age": expected int64, got null'),
        (TABLE, GOOD | {"age": 1e16}, 'input "age": expected a value that fits int64, without an exponent'),
        (TABLE, GOOD | {"age": None}, 'input "age": expected a value that fits int64 .* found `null`'),
        (TABLE, [GOOD, {"age": 1, "city": "b"}, GOOD], r'row 1: input "income" \(float64\[\?\]\) is missing'),
        (TABLE, [GOOD, {"age": 1, "city": "b"}], 'row 1: input "income" .* is missing'),
        (TABLE, {"age": 1, "city": "b"}, 'input "income" .* is missing'),
        (TABLE, [GOOD, GOOD | {"id": 7}], r'row 1: the model has no input "id"; it has \["age", "income", "city"\]'),
        (TABLE, GOOD | {"Age": 7}, 'the model has no input "Age"'),
        (TABLE, [GOOD, GOOD | {"age": 1.5}], 'row 1: input "age": expected a value that fits int64 .* found `1.5`'),
        (TABLE, GOOD | {"age": [1, 2**63]}, 'row 1: input "age": .* found `9223372036854775808`'),
        (TABLE, GOOD | {"income": [1, "2"]}, 'row 1: input "income": expected a value that fits float64'),
        (TABLE, GOOD | {"city": [{"b64": "/w=="}]}, 'input "city" is text, but element 0 is not UTF-8'),
        (TABLE, pd.DataFrame([GOOD]).to_json(), 'input "age": .*orient="records"'),
        (TABLE, GOOD | {"city": 12345}, 'input "city": expected a string .* found `12345`'),
        (TABLE, '{"age": \x1b[2J\n}', r"found `\\u\{1b\}\[2J\\n\}`"),
        (TABLE, [GOOD, 5], "row 1: expected a record"),
        (TABLE, '{"age": 1, "age": 2}', 'the key "age" occurs twice'),
        (TABLE, '[{"age": 1}, {"age": 1, "age": 2}]', 'row 1: the key "age" occurs twice'),
        (TABLE, '{"age": 1}\n{"age": 2}', "trailing characters at byte 11"),
        (ROWS, {"x": [[1, 2]]}, r'input "x": expected float32\[\?,3\], got float32\[1,2\]'),
        (ROWS, {"x": [1, 2]}, r"expected float32\[\?,3\], got float32\[2\]"),
        (ROWS, [{"x": 1}, {"x": 2}, {"x": 3}], r"expected float32\[\?,3\], got float32\[3\]"),
        (ROWS, {"x": [[1, 2, 3], [1]]}, r'row 1: input "x": expected the shape \[3\] of row 0, got \[1\]'),
        (ROWS, {"x": [[1, 2, 1e39]]}, 'row 0: input "x": expected a value that fits float32'),
        (None, [{"a": 1}, {"a": 1, "b": 2}], 'row 0: input "b" is missing, though row 1 has it'),
        (None, [{"a": 1, "b": 2}, {"a": 1}], 'row 1: input "b" is missing'),
        (None, {"a": [0.5, 2**53 + 1]}, 'row 1: input "a": .*a guess, since the model declares no dtype'),
        (None, {"a": ["x", None]}, 'row 1: input "a": expected string, got null'),
        (None, [1, 2], "row 0: expected a record"),
        pytest.param(None, '{"a":' + "[" * 65 + "]" * 65 + "}", "rank above 64", id="rank"),
        pytest.param(None, "[" * 100_000, "deeper than 100", id="nesting"),
    ],
)
def test_an_error_names_the_row_the_input_what_was_expected_and_what_came(inputs, body, error):
    with calling(inputs=inputs) as post:
        refusal(post(body), error)
    assert post.seen is None


def test_json_that_was_encoded_twice_is_named():
    headers = {"content-type": "application/json"}
    with calling(inputs=TABLE) as post:
        refusal(post(json.dumps(json.dumps([GOOD])), headers), "a string that holds JSON: it was encoded twice")
        refusal(post('"hello"', headers), 'expected an object of inputs .* found `"hello"`')


@pytest.mark.parametrize(
    ("body", "rows"),
    [({"x": [None] * 3}, 1), ({"x": [None] * 2}, 2), ({"x": [[None] * 3, None]}, 2), ([{"x": None}], 1)],
)
def test_a_row_of_floats_that_is_null_is_all_nan(body, rows):
    with calling(inputs=ROWS) as post:
        assert post(body).status == 200
    np.testing.assert_array_equal(post.seen["x"], np.full((rows, 3), np.nan, np.float32), strict=True)


OPTIONS = {
    "x": ("int64", [None]),
    "k": tw.TensorSpec("int64", [None], default=5),
    "box": tw.TensorSpec("float32", [None, 2], default=[0, 1]),
    "lang": tw.TensorSpec(str, [None], default="en"),
    "mask": tw.TensorSpec("bool", [None], optional=True),
    "weight": tw.TensorSpec("float32", [None], optional=True),
}
DEFAULTS = {"x": [1, 2], "k": [5, 5], "box": [[0, 1], [0, 1]], "lang": ["en", "en"]}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({name: [None, None] for name in OPTIONS if name != "x"}, {}),
        ({"k": [None, 7], "lang": ["de", None]}, {"k": [5, 7], "lang": ["de", "en"]}),
        ({"box": [None, [3, None]]}, {"box": [[0, 1], [3, None]]}),
        ({"weight": [None, 2], "mask": [True, False]}, {"weight": [None, 2], "mask": [True, False]}),
    ],
)
def test_null_means_not_given_for_an_input_that_is_optional_or_has_a_default(given, expected):
    columns, expected = {"x": [1, 2]} | given, DEFAULTS | expected
    records = [{name: values[row] for name, values in columns.items()} for row in range(2)]
    sparse = [{name: value for name, value in record.items() if value is not None} for record in records]
    with calling(inputs=OPTIONS) as post:
        assert post(columns).json == expected
        assert post(dict.fromkeys(OPTIONS) | {"x": [1, 2]}).json == DEFAULTS
        for body in records, sparse:
            assert post(body).json == [{name: values[row] for name, values in expected.items()} for row in range(2)]


def test_an_optional_input_with_neither_default_nor_nan_is_in_all_rows_or_in_none():
    with calling(inputs=OPTIONS) as post:
        refusal(post([{"x": 1, "mask": True}, {"x": 2}]), 'row 1: input "mask" is not given, but row 0 has it')
        refusal(post({"x": [1, 2], "mask": [None, True]}), 'row 0: input "mask" is not given, but row 1 has it')
    with calling(inputs={"k": OPTIONS["k"]}) as post:
        assert post([{}, {}]).json == [{"k": 5}, {"k": 5}]


def test_records_need_a_row_of_each_output_for_each_record():
    with calling(lambda inputs: {"mean": inputs["x"].mean()}) as post:
        assert post([{"x": 3}]).json == [{"mean": 3}]
        refusal(post([{"x": 3}, {"x": 4}]), r'output "mean": expected a row for each of the 2 records, got float64\[\]')


def test_no_records_give_no_records():
    with calling(inputs=TABLE) as post:
        assert (post([]).json, post.seen) == ([], None)


def test_random_tables_read_the_same_as_columns_and_as_records():
    rng = random.Random(0)
    makers = {
        "float32": lambda: rng.choice([None, rng.randint(-9, 9), rng.randint(-99, 99) / 4]),
        "int64": lambda: rng.randint(-(2**63), 2**63 - 1),
        "uint8": lambda: rng.randrange(256),
        "bool": lambda: rng.random() < 0.5,
        "string": lambda: rng.choice(
            [{"b64": base64.b64encode(b"\xff" + rng.randbytes(3)).decode()}, "".join(rng.choices('a"]},\\né😀', k=3))]
        ),
    }

    def nested(make, shape):
        return [nested(make, shape[1:]) for _ in range(shape[0])] if shape else make()

    with calling(inputs={dtype: dtype for dtype in makers}) as post:
        for _ in range(100):
            count = rng.randint(1, 5)
            columns = {
                dtype: nested(make, [count, *rng.choices([1, 2, 3], k=rng.randrange(3))])
                for dtype, make in makers.items()
            }
            records = [{name: columns[name][row] for name in rng.sample(list(columns), 5)} for row in range(count)]
            for body in columns, records:
                text = json.dumps(body, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
                assert strict_json(post(text).body) == body


def test_query_parameters_are_the_calls_parameters_with_the_types_of_json():
    def handler(inputs, call):
        return {"found": json.dumps([call.protocol, call.parameters])}

    query = "?k=3&t=0.5&on=false&q=a+b%26%C3%BC&zip=007&id=%2212%22&nan=NaN&none=null&empty=&big=" + "9" * 30
    expected = {"k": 3, "t": 0.5, "on": False, "q": "a b&ü", "zip": "007", "id": "12", "nan": "NaN", "none": "null"}
    with calling(handler) as post:
        assert json.loads(post({}, query=query).json["found"]) == ["plain", expected | {"empty": "", "big": "9" * 30}]
        refusal(post({}, query="?k=1&k=2"), 'parameter "k" is given twice')
        refusal(post({}, query="?k=%ff"), 'parameter "k" is not UTF-8')
        refusal(post({}, query="?signature_name=other"), 'no signature "other"')


def events(reply):
    assert (reply.status, reply.headers["content-type"]) == (200, "text/event-stream; charset=utf-8")
    *found, rest = reply.body.decode().split("\n\n")
    assert rest == ""
    assert all(event.startswith("data: ") and "\n" not in event for event in found)
    return [strict_json(event.removeprefix("data: ")) for event in found]


def spell(inputs):
    for letter in inputs["text"][0]:
        if letter == "!":
            raise tw.RpcError(tw.StatusCode.OUT_OF_RANGE, "no\n\ndata: shouting")
        yield {"letter": [letter], "score": [np.nan]}


def test_a_streaming_model_answers_with_events():
    with calling(spell, inputs={"text": (str, [None])}) as post:
        assert events(post({"text": "a\n"})) == [{"letter": [letter], "score": [None]} for letter in "a\n"]
        assert events(post([{"text": "ab"}])) == [[{"letter": letter, "score": None}] for letter in "ab"]
        assert events(post({"text": ""})) == events(post([])) == []
        assert events(post({"text": "a!b"}))[1:] == [{"error": "no\n\ndata: shouting"}]
        refusal(post({"text": "!"}), "shouting")
        assert metric(post.server, "calls_total", model="m", code="OUT_OF_RANGE") == 2


def test_tokens_limits_and_compression_apply():
    token = {"authorization": "Bearer secret"}
    with calling(server={"token": "secret", "max_request_bytes": 2000, "max_decoded_bytes": 4000}) as post:
        assert post({"x": 1}).status == 401
        assert post(gzip.compress(b'{"x": 1}'), token | {"content-encoding": "gzip"}).json == {"x": 1}
        refusal(post({"x": [1] * 1000}, token), "max_request_bytes", 413)
        refusal(post({"x": [1] * 600}, token), "max_decoded_bytes", 413)
        refusal(post([{"x": [1] * 100}] + [{"x": None}] * 100, token), "max_decoded_bytes", 413)


def test_the_budget_pays_for_the_arrays():
    with calling(server={"max_inflight_bytes": 100_000}) as post:
        refusal(post({"x": [1] * 20_000}), "max_inflight_bytes", 413)
        assert post({"x": [1] * 2_000}).status == 200


def test_calls_share_batches_and_are_counted_and_logged(capfd):
    gate, server = Gate(), tw.Server(port=0, access_log="json")
    server.add_model("m", gate, inputs={"x": ("int64", [None])}, max_batch_size=4, max_batch_delay=60)
    gate.opened.set()
    bodies = [{"x": 1}, [{"x": 2}, {"x": 3}], "x=4"]
    with server, ThreadPoolExecutor(3) as pool:
        form = {"content-type": "application/x-www-form-urlencoded"}
        texts = [body if isinstance(body, str) else json.dumps(body) for body in bodies]
        replies = list(pool.map(lambda text: fetch(server, "/models/m", text, form).json, texts))
        eventually(lambda: metric(server, "calls_total", model="m", code="OK") == 3)
    assert replies == [{"y": [2]}, [{"y": 4}, {"y": 6}], {"y": [8]}]
    assert [sorted(batch["x"]) for batch in gate.seen] == [[1, 2, 3, 4]]
    lines = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    assert [(line["model"], line["protocol"], line["status"]) for line in lines] == [("m", "plain", "OK")] * 3
