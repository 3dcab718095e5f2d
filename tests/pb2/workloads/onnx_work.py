"""Ordinary work with the onnx package. Each job returns what must not depend on the message runtime."""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper, parser, printer, shape_inference, utils, version_converter
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

MESSAGE_CLASS = onnx.ModelProto
X = np.linspace(-1, 1, 64, dtype=np.float32).reshape(2, 32)


def new_model(source="x", target="y"):
    weights = np.random.default_rng(0).random((32, 32), np.float32)
    nodes = [
        helper.make_node("MatMul", [source, f"{target}_w"], [f"{target}_product"], doc_string="é"),
        helper.make_node("Softmax", [f"{target}_product"], [f"{target}_soft"], axis=1),
        helper.make_node("Clip", [f"{target}_soft"], [target], min=0.01, max=0.04),
    ]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 32]) for name in (source, target)]
    graph = helper.make_graph(nodes, target, ends[:1], ends[1:], [numpy_helper.from_array(weights, f"{target}_w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 10)])
    helper.set_model_props(model, {"author": "tests"})
    return model


def save_and_load():
    results = []
    for suffix in ("onnx", "textproto", "json", "onnxtxt"):
        with warnings.catch_warnings(action="ignore"):
            onnx.save(new_model(), f"model.{suffix}")
            results += [Path(f"model.{suffix}").read_bytes(), onnx.load(f"model.{suffix}")]
    return results


def check():
    onnx.checker.check_model(model := new_model(), full_check=True)
    model.graph.node[1].input[0] = "nowhere"
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        return [str(error)]
    raise AssertionError("the checker took a broken model")


def infer_shapes():
    model = shape_inference.infer_shapes(new_model(), strict_mode=True, data_prop=True)
    assert len(model.graph.value_info) == 2
    return [model, helper.printable_value_info(model.graph.value_info[0])]


def convert_version():
    model = version_converter.convert_version(new_model(), 18)
    assert len(model.graph.node[-1].input) == 3
    return [model, printer.to_text(model)]


def compose_and_extract():
    merged = compose.merge_models(new_model(), new_model("a", "b"), [("y", "a")], prefix2="second_")
    part = utils.Extractor(shape_inference.infer_shapes(merged)).extract_model(["x"], ["y_soft"])
    return [merged, part, compose.expand_out_dim(merged, 0)]


def external_data():
    onnx.save(new_model(), "outside.onnx", save_as_external_data=True, location="weights.bin")
    onnx.checker.check_model("outside.onnx")
    bare, whole = onnx.load("outside.onnx", load_external_data=False), onnx.load("outside.onnx")
    assert not bare.graph.initializer[0].HasField("raw_data")
    return [bare, whole, Path("weights.bin").read_bytes(), numpy_helper.to_array(bare.graph.initializer[0], ".")]


def parse_and_evaluate():
    model = parser.parse_model(printer.to_text(new_model()))
    return [model, *ReferenceEvaluator(model).run(None, {"x": X})]


def copies():
    model = new_model()
    return [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), str(model), repr(model)]


def node_test_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = node_cases.collect_testcases(None)
    assert len(cases) > 1000
    return [case.model for case in cases]


JOBS = [
    *(save_and_load, check, infer_shapes, convert_version, compose_and_extract, external_data),
    *(parse_and_evaluate, copies, node_test_cases),
]
