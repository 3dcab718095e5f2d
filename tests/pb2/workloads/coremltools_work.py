"""Ordinary work with coremltools. Each job returns what must not depend on the message runtime."""

from pathlib import Path

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.models import datatypes, neural_network, pipeline, tree_ensemble
from coremltools.models.neural_network import flexible_shape_utils, quantization_utils
from coremltools.optimize import coreml as optimize

MESSAGE_CLASS = ct.proto.Model_pb2.Model


def new_program(target=None):
    random = np.random.default_rng(0)

    @mb.program([mb.TensorSpec((1, 3, 8, 8))], opset_version=target)
    def network(x):
        x = mb.relu(x=mb.conv(x=x, weight=random.random((4, 3, 3, 3), np.float32), pad_type="same"))
        x = mb.linear(x=mb.reshape(x=x, shape=[1, 256]), weight=random.random((16, 256), np.float32))
        return mb.softmax(x=x, name="scores")

    return network


def new_model(**options):
    target = ct.target.iOS18
    return ct.convert(new_program(target), minimum_deployment_target=target, skip_model_load=True, **options)


def contents(model):
    spec = model.get_spec()
    spec.description.metadata.userDefined.pop("com.github.apple.coremltools.conversion_date", None)
    return [spec, *(path.read_bytes() for path in (Path(model.weights_dir).iterdir() if model.weights_dir else ()))]


def convert():
    classifier = new_model(classifier_config=ct.ClassifierConfig([f"class {index}" for index in range(16)]))
    return [*contents(classifier), *contents(ct.convert(new_program(), convert_to="neuralnetwork"))]


def save_and_reload():
    model = new_model()
    model.author, model.input_description["x"] = "tests", "an image"
    model.save("model.mlpackage")
    reloaded = ct.models.MLModel("model.mlpackage", skip_model_load=True)
    spec = reloaded.get_spec()
    ct.utils.rename_feature(spec, "scores", "probabilities")
    return contents(reloaded) + contents(ct.models.MLModel(spec, weights_dir=reloaded.weights_dir))


def compress():
    model, results = new_model(), []
    for method, config in [
        (optimize.linear_quantize_weights, optimize.OpLinearQuantizerConfig(dtype="int4")),
        (optimize.palettize_weights, optimize.OpPalettizerConfig(mode="uniform", nbits=4)),
        (optimize.prune_weights, optimize.OpMagnitudePrunerConfig(target_sparsity=0.75)),
    ]:
        compressed = method(model, optimize.OptimizationConfig(config))
        assert "constexpr_" in str(compressed.get_spec())
        results += contents(compressed) + contents(optimize.decompress_weights(compressed))
    return results


def build_neural_network():
    random = np.random.default_rng(0)
    builder = neural_network.NeuralNetworkBuilder([("x", datatypes.Array(3, 8, 8))], [("y", datatypes.Array(10))])
    kernel, bias = random.random((3, 3, 3, 4)), random.random(4)
    builder.add_convolution("conv", 3, 4, 3, 3, 1, 1, "same", 1, kernel, bias, True, input_name="x", output_name="c")
    builder.add_batchnorm("norm", 4, bias, bias, bias, bias, "c", "n")
    builder.add_activation("relu", "LEAKYRELU", "n", "r", [0.1])
    builder.add_pooling("pool", 2, 2, 2, 2, "MAX", "VALID", "r", "p")
    builder.add_flatten("flat", 0, "p", "f")
    builder.add_inner_product("dense", random.random((10, 64)), random.random(10), 64, 10, True, "f", "d")
    builder.add_softmax("softmax", "d", "y")
    builder.set_pre_processing_parameters(["x"], image_scale=1 / 255)
    builder.make_updatable(["dense"])
    builder.set_categorical_cross_entropy_loss("loss", "y")
    builder.set_sgd_optimizer(neural_network.SgdParams(lr=0.1, batch=2))
    sizes = [flexible_shape_utils.NeuralNetworkImageSize(16, 16)]
    flexible_shape_utils.add_enumerated_image_sizes(builder.spec, "x", sizes)
    ct.utils.save_spec(builder.spec, "network.mlmodel")
    quantized = quantization_utils.quantize_weights(ct.convert(new_program(), convert_to="neuralnetwork"), 8)
    return [ct.utils.load_spec("network.mlmodel"), *contents(ct.models.MLModel(getattr(quantized, "_spec", quantized)))]


def build_pipeline():
    trees = tree_ensemble.TreeEnsembleRegressor(["a"], "y")
    trees.set_default_prediction_value([0.0])
    trees.add_branch_node(0, 0, 0, 0.5, "BranchOnValueLessThan", 1, 2)
    for leaf in (1, 2):
        trees.add_leaf_node(0, leaf, float(leaf))
    chain = pipeline.PipelineRegressor(["a"], "y")
    chain.add_model(trees.spec)
    return [chain.spec]


JOBS = [convert, save_and_reload, compress, build_neural_network, build_pipeline]
