"""Rows that are null or left out, where a few bytes of a body stand for much more."""

import numpy as np
import tensorwire as tw
from server.plain_support import calling, refusal


def test_null_rows_do_not_multiply_empty_lists():
    with calling() as post:
        refusal(post({"x": [None] * 300 + [[[]] * 300]}), "only empty lists")
        refusal(post([{"x": [[]] * 300}] + [{"x": None}] * 300), "only empty lists")
        assert post({"x": [None, []]}).json == {"x": [[], []]}


def test_a_small_body_fills_many_elements():
    def count(inputs):
        return {"missing": np.isnan(inputs["x"]).sum(), "shape": inputs["x"].shape}

    with calling(count) as post:
        assert post({"x": [None] * 500 + [[1.5] * 1000]}).json == {"missing": 500_000, "shape": [501, 1000]}


def test_a_default_row_of_one_value_fills_a_column():
    with calling(inputs={"x": tw.TensorSpec("float32", [None, 1], default=[0.5])}) as post:
        assert post([{"x": 2}, {}]).json == [{"x": [2]}, {"x": [0.5]}]
        assert post([{"x": [2]}, {}]).json == [{"x": [2]}, {"x": [0.5]}]
        assert post({"x": [None, 2]}).json == {"x": [[0.5], [2]]}
