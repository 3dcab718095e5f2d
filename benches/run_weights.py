"""From a model's path to every one of its tensors as an array, beside onnx and coremltools."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorwire as tw
from harness import Table, duration, figure, race, ratio, save
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def tensorwire_onnx() -> Callable[[str], Arrays]:
    return lambda path, load=tw.onnx.load_weights: dict(load(path))


def tensorwire_coreml() -> Callable[[str], Arrays]:
    return lambda path, load=tw.coreml.load_weights: dict(load(path))


def peer_onnx() -> Callable[[str], Arrays]:
    import onnx

    def load(path: str) -> Arrays:
        graph = onnx.load(path).graph
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        return {name: onnx.numpy_helper.to_array(tensor) for name, tensor in tensors.items()}

    return load


def peer_coreml() -> Callable[[str], Arrays]:
    """The value reader inside coremltools: its public way, `get_weights_metadata`, also rebuilds the program."""
    from coremltools.converters.mil.frontend.milproto import load as reader
    from coremltools.proto import Model_pb2

    def load(path: str) -> Arrays:
        folder, arrays = Path(path, "Data/com.apple.CoreML"), {}
        function = Model_pb2.Model.FromString((folder / "model.mlmodel").read_bytes()).mlProgram.functions["main"]
        read = partial(reader._load_value, reader.TranscriptionContext(str(folder / "weights")))
        for operation in function.block_specializations[function.opset].operations:
            name = operation.outputs[0].name
            if operation.type == "const":
                arrays[name] = read(operation.attributes["val"])
            elif operation.type.startswith("constexpr_"):
                arrays |= {f"{name}/{key}": read(item.arguments[0].value) for key, item in operation.inputs.items()}
        return arrays

    return load


def write_packages(folder: Path) -> tuple[Path, Path]:
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.optimize import coreml as optimize

    random = np.random.default_rng(0)

    @mb.program([mb.TensorSpec((1, 1024))], opset_version=ct.target.iOS18)
    def network(x: Any) -> Any:
        for _ in range(16):
            x = mb.relu(x=mb.linear(x=x, weight=random.standard_normal((1024, 1024), np.float32)))
        return x

    model = ct.convert(network, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)
    config = optimize.OptimizationConfig(optimize.OpLinearQuantizerConfig(dtype="int4"))
    paths = folder / "float16.mlpackage", folder / "int4.mlpackage"
    model.save(str(paths[0]))
    optimize.linear_quantize_weights(model, config).save(str(paths[1]))
    return paths


def write_external(model: Path, folder: Path) -> Path:
    import onnx

    folder.mkdir()
    onnx.save(onnx.load(model), folder / "model.onnx", save_as_external_data=True, location="data")
    return folder / "model.onnx"


def anonymous_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def print_growth(loader: str, path: str) -> None:
    import ml_dtypes  # noqa: F401  (imports are not counted)

    load = globals()[loader]()
    before, arrays = anonymous_bytes(), load(path)
    touch(arrays)
    print(anonymous_bytes() - before)


def touch(arrays: Arrays) -> None:
    """Read a byte of every page, which a view has put off."""
    for array in arrays.values():
        if getattr(array, "nbytes", 0) >= 4096:
            array.reshape(-1).view(np.uint8)[::4096].max()


def compare(table: Table, label: str, format: str, path: Path) -> None:
    loaders = [f"tensorwire_{format}", f"peer_{format}"]
    ours, theirs = (partial(globals()[loader](), str(path)) for loader in loaders)
    found, expected = ours(), theirs()
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        value = value.encode() if isinstance(value, str) else value
        assert np.array_equal(found[name].astype(np.asarray(value).dtype), value)
    del found, expected
    times = race({"ours": ours, "touched": lambda: touch(ours()), "theirs": theirs}, rounds=5)
    growth = [int(subprocess.check_output([sys.executable, __file__, loader, path])) for loader in loaders]
    speeds = [duration(times["ours"]), duration(times["theirs"]), ratio(times["theirs"] / times["ours"])]
    table.add(label, *speeds, duration(times["touched"]), *(f"{figure(size / 1e6)} MB" for size in growth))


def main() -> None:
    from huggingface_hub import hf_hub_download

    table = Table(
        "Loading every tensor of a model",
        "`dict(load_weights(path))` with the file in the page cache. The peers are `onnx.load` with `to_array`, and "
        "the value reader of coremltools. A view is read only when it is used, so one column also touches each page. "
        "Memory is the growth of a fresh process's anonymous memory. int4 is unpacked, so it is no view.",
        ["Model", "tensorwire", "Peer", "Speed over peer", "tensorwire, pages touched", "Memory", "Peer's memory"],
    )
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    with tempfile.TemporaryDirectory() as folder:
        compare(table, "all-MiniLM-L6-v2, ONNX, 90 MB", "onnx", model)
        compare(table, "the same, with external data", "onnx", write_external(model, Path(folder, "onnx")))
        halves, quantized = write_packages(Path(folder))
        compare(table, "16 float16 layers, Core ML, 34 MB", "coreml", halves)
        compare(table, "the same, as int4, 8 MB", "coreml", quantized)
    save("weights", [table], peers=["onnx", "coremltools", "protobuf"])


if __name__ == "__main__":
    print_growth(*sys.argv[1:]) if sys.argv[1:] else main()
