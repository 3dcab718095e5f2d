"""One KServe request as a load, over the socket or through shared memory, after a check of its reply."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from load import GRPC, Load, framed
from numpy.typing import NDArray
from servers import UNLIMITED
from tensorwire import kserve
from tensorwire.kserve import grpc_service_pb2 as messages
from tensorwire.kserve.grpc_service_pb2_grpc import GRPCInferenceServiceStub

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from heavy import peers

METHOD = "/inference.GRPCInferenceService/ModelInfer"
FUNCTION = """
def predict(inputs):
    x = inputs["x"]
    return {"y": x.reshape(len(x), -1)[:, :1000] * 2}
"""

Arrays = Mapping[str, NDArray[Any]]
Callers = tuple[int, int]
"""Connections, and streams on each."""


def serving(source: str, *flags: str) -> AbstractContextManager[peers.Peer]:
    """`tensorwire serve`, started as its peers are. `source` must name the model "m"."""
    (port,) = peers.free_ports(1)
    command = [sys.executable, "-m", "tensorwire", "serve", source, *flags, f"--port={port}"]
    return peers.started(command, port, port, ["m"])


def over_socket(address: str, model: str, inputs: Arrays, expected: Arrays, callers: Callers) -> Load:
    load, reply = _load(address, kserve.encode_request(inputs, model=model), callers)
    outputs = kserve.decode_response(reply).outputs
    for name, array in expected.items():
        # onnxruntime's sums depend on its threads.
        np.testing.assert_allclose(outputs[name], array, atol=1e-4, strict=True)
    return load


def through_shared_memory(
    stack: ExitStack, address: str, model: str, x: NDArray[np.float32], y: NDArray[np.float32], callers: Callers
) -> Load:
    """The region holds `x` and then room for `y`, and lasts as long as `stack`."""
    memory = SharedMemory(create=True, size=x.nbytes + y.nbytes)
    stack.callback(memory.unlink)
    memory.buf[: x.nbytes] = x.tobytes()
    region = messages.SystemSharedMemoryRegisterRequest(name=memory.name, key=f"/{memory.name}", byte_size=memory.size)
    with grpc.insecure_channel(address) as channel:
        GRPCInferenceServiceStub(channel).SystemSharedMemoryRegister(region)

    def place(offset: int, size: int) -> dict[str, dict[str, object]]:
        return {
            "shared_memory_region": {"string_param": memory.name},
            "shared_memory_offset": {"int64_param": offset},
            "shared_memory_byte_size": {"int64_param": size},
        }

    request = messages.ModelInferRequest(
        model_name=model,
        inputs=[{"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": place(0, x.nbytes)}],
        outputs=[{"name": "y", "parameters": place(x.nbytes, y.nbytes)}],
    )
    load, _ = _load(address, request.SerializeToString(), callers)
    assert memory.buf[x.nbytes :] == y.tobytes()
    memory.close()
    return load


def _load(address: str, request: bytes, callers: Callers) -> tuple[Load, bytes]:
    with grpc.insecure_channel(address, options=UNLIMITED) as channel:
        reply = channel.unary_unary(METHOD)(request)
    options = [*GRPC, f"-c{callers[0]}", f"-m{callers[1]}"]
    least_calls = 2 * callers[0] * callers[1]
    return Load(f"http://{address}{METHOD}", framed(request), len(framed(reply)), options, least_calls), reply
