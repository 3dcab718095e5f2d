"""The models that the message benchmarks parse, made by the libraries that own them."""

from typing import Any

import numpy as np


def mil_network(layers: int) -> Any:
    """A stack of dense layers in coremltools' builder. Each becomes five operations, constants included."""
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    random = np.random.default_rng(0)

    @mb.program(input_specs=[mb.TensorSpec(shape=(1, 16))], opset_version=ct.target.iOS16)
    def network(x: Any) -> Any:
        for _ in range(layers):
            dense = mb.linear(x=x, weight=random.random((16, 16), np.float32), bias=random.random(16, np.float32))
            x = mb.add(x=mb.relu(x=dense), y=x)
        return x

    return network


def convert_to_mil(layers: int) -> Any:
    import coremltools as ct

    options = {"minimum_deployment_target": ct.target.iOS16, "skip_model_load": True}
    return ct.convert(mil_network(layers), convert_to="mlprogram", **options)


def onnx_model(nodes: int) -> Any:
    """A chain of convolutions and activations, with shapes inferred."""
    import onnx
    from onnx import helper

    steps = []
    for index in range(nodes):
        source, target = f"/block.{index}/out", f"/block.{index + 1}/out"
        if index % 2:
            steps.append(helper.make_node("LeakyRelu", [source], [target], f"/block.{index}/Act", alpha=0.1))
        else:
            attributes = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "group": 1}
            steps.append(helper.make_node("Conv", [source, "w"], [target], f"/block.{index}/Conv", **attributes))
    ends = [
        helper.make_tensor_value_info(f"/block.{at}/out", onnx.TensorProto.FLOAT, [1, 4, 8, 8]) for at in (0, nodes)
    ]
    weight = onnx.numpy_helper.from_array(np.ones((4, 4, 3, 3), np.float32), "w")
    graph = helper.make_graph(steps, "chain", ends[:1], ends[1:], [weight])
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))
