"""What the tests of Triton's extensions share: tritonclient over both transports, and regions of shared memory."""

import re
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from google.protobuf.json_format import MessageToDict
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

HTTP_STATUS = {"INVALID_ARGUMENT": 400, "NOT_FOUND": 404, "ALREADY_EXISTS": 409, "UNIMPLEMENTED": 501}
HTTP_STATUS |= {"RESOURCE_EXHAUSTED": 413, "UNAUTHENTICATED": 401, "INTERNAL": 500}

both_transports = pytest.mark.parametrize("api", [tritonclient.grpc, tritonclient.http], ids=["grpc", "http"])


@contextmanager
def refused(code, text=""):
    with pytest.raises(InferenceServerException) as caught:
        yield
    assert caught.value.status() in (f"StatusCode.{code}", str(HTTP_STATUS[code])), caught.value
    assert re.search(text, caught.value.message()), caught.value


def plain(reply):
    """A reply of either transport in the form that HTTP has."""
    if isinstance(reply, dict | list):
        return reply
    numbered = {"dims", "max_queue_delay_microseconds", "count", "ns", "offset", "byte_size", "last_inference", "shape"}

    def convert(value, key=""):
        if isinstance(value, dict):
            return {key: convert(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [convert(item, key) for item in value]
        return int(value) if key in numbered or key.endswith("_count") else value

    fields = convert(MessageToDict(reply, always_print_fields_with_no_presence=True, preserving_proto_field_name=True))
    return (
        list(fields["regions"].values()) if "regions" in fields else fields.get("config", fields.get("models", fields))
    )


def sent(api, name, array):
    return api.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)


@dataclass
class Region:
    """A file in /dev/shm, which is what `shm_open` makes. It is registered under its key."""

    path: Path

    @classmethod
    def make(cls, stack, size):
        path = Path("/dev/shm") / f"tensorwire-test-{uuid.uuid4().hex}"
        stack.callback(path.unlink, missing_ok=True)
        path.write_bytes(bytes(size))
        return cls(path)

    @property
    def name(self):
        return self.path.name

    def register(self, client):
        client.register_system_shared_memory(self.name, f"/{self.name}", self.path.stat().st_size)
        return self

    def write(self, data, offset=0):
        with self.path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def input(self, api, name, array, offset=0):
        self.write(array.tobytes(), offset)
        tensor = api.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        return tensor.set_shared_memory(self.name, array.nbytes, offset)

    def output(self, api, name, size, offset=0):
        wanted = api.InferRequestedOutput(name)
        wanted.set_shared_memory(self.name, size, offset)
        return wanted

    def read(self, result, name, offset=0):
        output = plain(result.get_output(name))
        dtype, shape = triton_to_np_dtype(output["datatype"]), output["shape"]
        return np.frombuffer(self.path.read_bytes(), dtype, np.prod(shape, dtype=int), offset).reshape(shape)
