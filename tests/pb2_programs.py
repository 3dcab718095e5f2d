"""Runs the programs in pb2/programs as they are written, and with their imports changed as docs/messages.md says."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
from pb2_support import run_python

NEW_IMPORTS = {
    r"from (tensorflow|tensorflow\.core\.\w+|tensorflow_serving\.apis) import": "from tensorwire.tfserving import",
    r"import (?=onnx_ml_pb2|predict_pb2|prediction_service_pb2_grpc)": "from tensorwire.onnx import ",
    r"import (?=inference_pb2)": "from tensorwire.mmdeploy import ",
    r"from coremltools\.proto import": "from tensorwire.coreml import",
}


def run_both_ways(name, *arguments, cwd, upstream):
    """Return what the program prints, which must not change. `upstream` lists what it no longer needs."""
    old = new = (Path(__file__).parent / "pb2" / "programs" / f"{name}.py").read_text(encoding="utf-8")
    for pattern, replacement in NEW_IMPORTS.items():
        new = re.sub(f"^{pattern}", replacement, new, flags=re.MULTILINE)
    assert new != old
    # coremltools would import TensorFlow, for nothing.
    expected = run_python(old, *arguments, cwd=cwd, without=[] if "tensorflow" in old else ["tensorflow"])
    assert run_python(new, *arguments, cwd=cwd, without=upstream) == expected
    return expected


@contextmanager
def serving(servicer, *adders):
    server = grpc.server(ThreadPoolExecutor(2))
    for add in adders:
        add(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()
