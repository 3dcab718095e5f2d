"""Calls to the models of repository/, and what tritonclient sees. The heavy tests make them of real Triton too."""

import json
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tritonclient.grpc
import tritonclient.http
from server.support import fetch, serving
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

REPOSITORY = Path(__file__).with_name("repository")
MODELS = sorted(folder.name for folder in REPOSITORY.iterdir())
TRANSPORTS = {"grpc": tritonclient.grpc, "http": tritonclient.http}
HTTP_STATUS = {
    "INVALID_ARGUMENT": "400",
    "NOT_FOUND": "404",
    "INTERNAL": "500",
    "UNIMPLEMENTED": "501",
    "UNAVAILABLE": "503",
}


def serve(repository, *flags, **popen):
    return serving(f"--model-repository={repository}", "--port=0", "--http-port=0", *flags, **popen)


def copy_repository(folder):
    """Triton would write bytecode into the original."""
    return shutil.copytree(REPOSITORY, folder / "repository")


class Failure(NamedTuple):
    code: str
    words: str = ""


class Call:
    def __init__(self, model, inputs, outputs=(), classes=0, **options):
        self.model, self.inputs, self.outputs, self.classes, self.options = model, inputs, outputs, classes, options

    def arguments(self, module):
        inputs = [
            module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
            for name, array in self.inputs.items()
        ]
        outputs = [module.InferRequestedOutput(name, class_count=self.classes) for name in self.outputs]
        return {"model_name": self.model, "inputs": inputs, "outputs": outputs or None, **self.options}

    def answer(self, transport, address):
        """The reply's header and arrays, or a `Failure`."""
        module = TRANSPORTS[transport]
        with module.InferenceServerClient(address) as client:
            try:
                return read(
                    client.infer(**self.arguments(module), **({"client_timeout": 60} if transport == "grpc" else {}))
                )
            except InferenceServerException as error:
                return Failure(error.status().removeprefix("StatusCode."), error.message())

    def stream(self, address, count):
        """The first `count` messages: "error", or the outputs and whether they are marked as final."""
        results, seen = queue.Queue(), []
        with tritonclient.grpc.InferenceServerClient(address) as client:
            client.start_stream(lambda result, error: results.put((result, error)))
            client.async_stream_infer(**self.arguments(tritonclient.grpc), enable_empty_final_response=True)
            for _ in range(count):
                result, error = results.get(timeout=60)
                is_final = result and result.get_response().parameters["triton_final_response"].bool_param
                seen.append("error" if error else (values(read(result)), is_final))
        assert results.empty()
        return seen


class Reply(NamedTuple):
    header: tuple
    arrays: dict


def read(result):
    is_grpc = isinstance(result, tritonclient.grpc.InferResult)
    reply = result.get_response(as_json=True) if is_grpc else result.get_response()
    header = tuple(reply.get(key, "") for key in ("model_name", "model_version", "id"))
    return Reply(header, {output["name"]: result.as_numpy(output["name"]) for output in reply.get("outputs", ())})


def values(reply):
    return {name: array.tolist() for name, array in reply.arrays.items()}


def together(calls, transport, address):
    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(lambda call: call.answer(transport, address), calls))


def strings(*items):
    return np.array(items, dtype=object)


def probe(*case, model="probe", **options):
    return Call(model, {"case": strings(*case)}, **options)


def text(value):
    return {"text": [json.dumps(value).encode()]}


def header(**changes):
    plain = {"id": "", "parameters": {}, "outputs": ["number", "text"], "sequence": [0, 0], "timeout": 0}
    return text(plain | {"others": [False, None]} | changes)


A = {"a": np.float32([[1, 2]])}
SUMS = {"sum": [[2.0, 3.0]], "difference": [[0, 1]]}
RAISED = "Failed to process the request(s) for model 'probe_0', message: "
MODEL_EXCEPTION = "TritonModelException"

CALLS = {
    "two inputs": (Call("add_sub", A | {"b": np.float32([[5, 7]])}), {"sum": [[6, 9]], "difference": [[-4, -5]]}),
    "without an optional input": (Call("add_sub", A, request_id="seven"), SUMS),
    "one output": (Call("add_sub", A, ["difference"]), {"difference": [[0, 1]]}),
    "a version with its own utils.py": (Call("add_sub", A, model_version="1"), {"sum": [[-1]]}),
    "classes": (Call("add_sub", A, ["sum"], classes=1), {"sum": [[b"3.000000:1:right"]]}),
    "too many rows": (Call("add_sub", {"a": np.zeros((5, 2), np.float32)}), Failure("INVALID_ARGUMENT")),
    "too many rows for a batch": (Call("batcher", {"x": np.zeros((4, 1), np.int32)}), Failure("INVALID_ARGUMENT")),
    "a wrong shape": (Call("add_sub", {"a": np.float32([[1]])}), Failure("INVALID_ARGUMENT")),
    "a wrong dtype": (Call("add_sub", {"a": np.int32([[1, 2]])}), Failure("INVALID_ARGUMENT")),
    "a missing input": (Call("reshaped", {"scale": np.float32([[1]])}), Failure("INVALID_ARGUMENT")),
    "an unknown output": (Call("add_sub", A, ["product"]), Failure("INVALID_ARGUMENT")),
    "an unknown model": (Call("absent", A), Failure("NOT_FOUND", "Request for unknown model")),
    "an unknown version": (Call("add_sub", A, model_version="3"), Failure("NOT_FOUND", "Request for unknown model")),
    "where the model lies": (probe("place"), text(["1.model", "probe", "probe/1", "probe/1/model.py"])),
    "a plain header": (probe("header"), header()),
    "a full header": (
        probe("header", request_id="i", parameters={"k": 'é"'}, outputs=["text"]),
        header(id="i", parameters={"k": 'é"'}, outputs=["text"]),
    ),
    "a timeout and a priority": (probe("header", timeout=60_000_000, priority=1), header(timeout=60_000_000)),
    "objects as strings": (probe("strings"), {"text": [b"\xff\0", "é".encode(), b"1.5", b"None"]}),
    "numpy's strings": (probe("fixed_strings"), {"text": [[b"a", b"bc"]]}),
    "no strings": (probe("no_strings"), {"text": []}),
    "outputs unlike the config": (probe("undeclared"), {"number": [[0, 3], [1, 4], [2, 5]]}),
    "no outputs": (probe("nothing"), {}),
    "a wanted output is left out": (probe("dlpack", outputs=["text", "number"]), {"number": [2, 4]}),
    "dlpack": (probe("dlpack"), {"number": [2, 4]}),
    **{
        f"the error {name}": (probe("error", name), Failure(code, "as asked"))
        for name, code in {
            **{
                name: name
                for name in ("INTERNAL", "NOT_FOUND", "UNAVAILABLE", "UNKNOWN", "ALREADY_EXISTS", "CANCELLED")
            },
            "INVALID_ARG": "INVALID_ARGUMENT",
            "UNSUPPORTED": "UNIMPLEMENTED",
        }.items()
    },
    "an exception": (probe("exception"), Failure("INTERNAL", f"{RAISED}{MODEL_EXCEPTION}: as asked")),
    **{case: (probe(case), Failure("INTERNAL", RAISED)) for case in ("too_many", "no_list", "no_response")},
    "a response from a thread": (probe("from_thread"), text("late")),
    "misuse": (probe("misuse"), text(["TypeError", *[MODEL_EXCEPTION] * 4, "TypeError", "AttributeError"])),
    "helpers": (
        probe("helpers"),
        text([[-1], None, False, "0200000061620100000063", ["ab", "c"], "? B H I L e f d O", [6, 9, 11, 13]]),
    ),
    "metrics": (probe("metrics"), text([3.0, 0.0])),
    "is_model_ready": (probe("readiness"), text([True, True, False, False])),
    "exec": (probe("call", "add_sub"), text(SUMS)),
    "exec of a version": (probe("call", "add_sub", "1"), text({"sum": [[-1.0]]})),
    "exec for one output": (probe("call", "add_sub", "-1", "sum"), text({"sum": SUMS["sum"]})),
    "exec of an unknown model": (probe("call", "absent"), text("error")),
    "exec with wrong inputs": (probe("call", "completed"), text("error")),
    "exec of a stream": (probe("call_stream", "reply", "reply", "end"), text([{"step": [0]}, {"step": [1]}, {}])),
    "exec of a stream with a last reply": (probe("call_stream", "reply and end"), text([{"step": [0]}])),
    "exec of a stream as no stream": (probe("call_stream_plainly"), text("error")),
    "exec of no stream as a stream": (probe("call_as_stream", "add_sub"), text([SUMS])),
    "exec of an unknown stream": (probe("call_as_stream", "absent"), text(["error"])),
    "async_exec": (
        Call("gather", {"x": np.int32([1, 2, -3])}),
        {
            "y": [1, 3],
            "errors": [b"negative"],
            "header": header(id="inner", parameters={"k": 1}, sequence=[4, 1])["text"],
        },
    ),
    "auto_complete_config": (Call("completed", {"x": A["a"]}), {"y": [[8, 16]]}),
    "reshape": (
        Call("reshaped", {"square": np.float32([[1, 2, 3, 4], [5, 6, 7, 8]]), "scale": np.float32([[1], [2]])}),
        {"trace": [[5], [26]]},
    ),
    "an ensemble": (Call("pipeline", {"in": A["a"]}, request_id="i"), {"out": [[10, 19]], "scaled": [[8, 16]]}),
    "a header through an ensemble": (
        probe("header", model="probe_ensemble", request_id="i", parameters={"k": True}),
        header(id="i", parameters={"k": True}, outputs=["text"]),
    ),
    "an error in an ensemble": (
        probe("error", "INVALID_ARG", model="probe_ensemble"),
        Failure("INVALID_ARGUMENT", "as asked"),
    ),
}

BATCH = [
    (Call("batcher", {"x": np.int32([[1, 2]])}, request_id="a"), {"y": [[3]], "seen": [[b"a {} among 3"]]}),
    (Call("batcher", {"x": np.int32([[-1]])}), Failure("INVALID_ARGUMENT", "negative")),
    (Call("batcher", {"x": np.int32([[4, 5, 6]])}, ["seen"], parameters={"k": 1}), {"seen": [[b' {"k":1} among 3']]}),
]


def steps(*names, model="repeat"):
    return Call(model, {"steps": strings(*names)})


FIRST, END = ({"step": [0]}, False), ({}, True)

STREAMS = {
    "no replies": (steps("end"), [END]),
    "two replies": (steps("reply", "reply", "end"), [FIRST, ({"step": [1]}, False), END]),
    "a last reply": (steps("reply", "reply and end"), [FIRST, ({"step": [1]}, True)]),
    "an error on the way": (steps("reply", "error", "reply and end"), [FIRST, "error", ({"step": [2]}, True)]),
    "an error at the end": (steps("reply", "error and end"), [FIRST, "error"]),
    "an exception": (steps("raise"), ["error"]),
    "through an ensemble": (
        steps("reply", "reply", "end", model="repeat_ensemble"),
        [FIRST, ({"step": [1]}, False), END],
    ),
    "a plain model": (Call("add_sub", A), [(SUMS, True)]),
}


# The steps, and what /generate gives: the output, or words of its error. Triton 2.51 sends some errors with a 200.
GENERATED = [
    (["reply and end"], 0),
    (["reply", "end"], 0),
    (["end"], "exactly 1 response"),
    (["reply", "reply and end"], "exactly 1 response"),
    (["error and end"], "as asked"),
]


def check_generated(address, steps, expected):
    reply = fetch(address, "/v2/models/repeat/generate", {"steps": steps})
    assert expected in reply.json["error"] if isinstance(expected, str) else reply.json["step"] == expected
    return reply.status


def check(seen, expected, transport):
    if not isinstance(expected, Failure):
        assert isinstance(seen, Reply), seen
        assert values(seen) == expected
        return
    assert isinstance(seen, Failure) and expected.words in seen.words, seen
    if transport == "grpc":
        assert seen.code == expected.code
    elif expected.code in HTTP_STATUS:  # For the other codes, Triton has only 400.
        assert seen.code == HTTP_STATUS[expected.code]
