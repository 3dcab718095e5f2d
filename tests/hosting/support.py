"""Model files and folders for the tests of `tensorwire serve`."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper
from server.support import X, fetch, onnx_model


def vector(name, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, ["n"])


def save(path, nodes, inputs, outputs, weights=None, **options):
    tensors = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path, **options)
    return path


def write(path, contents):
    """A number stands for the model that multiplies by it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = onnx_model(contents) if isinstance(contents, int) else contents
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def factor(server, model):
    """What such a model multiplies by, or None if it is not served. `model` may go on with /versions/N."""
    reply = fetch(server, f"/v1/models/{model}:predict", {"instances": X.tolist()})
    return reply.json["predictions"][0][0] if reply.status == 200 else None


def versions(server, model):
    statuses = fetch(server, f"/v1/models/{model}").json.get("model_version_status", [])
    return sorted(int(status["version"]) for status in statuses if status["state"] == "AVAILABLE")


def workers(server):
    """The ids of the command's worker processes."""
    children = " ".join(file.read_text() for file in Path(f"/proc/{server.process.pid}/task").glob("*/children"))
    return [int(pid) for pid in children.split() if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()]


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rsplit(") ", 1)[1][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
