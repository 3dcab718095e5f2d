"""KServe v2's REST API, mostly through tritonclient."""

import itertools

import numpy as np
import pytest
import tritonclient.http as triton
from server.support import X, assert_arrays, double, fetch
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

INFER = "/v2/models/m/infer"
JSON_X = {"name": "x", "shape": [2, 3], "datatype": "FP32", "data": X.ravel().tolist()}


@pytest.mark.parametrize(("binary_in", "binary_out"), list(itertools.product([True, False], repeat=2)))
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclient_gets_every_dtype_back(serve, stack, binary_in, binary_out, compression):
    client = stack.enter_context(triton.InferenceServerClient(serve().address))
    arrays = {np.dtype(dtype).name: X.astype(dtype) for dtype in "?bhilBHILefd"}
    arrays |= {"wide": np.int64([2**63 - 1]), "large": np.arange(100_000.0), "text": np.array([b"a\0b", b""], object)}
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary_in)
        for name, array in arrays.items()
    ]
    outputs = None if binary_out else [triton.InferRequestedOutput(name, binary_data=False) for name in arrays]
    result = client.infer("m", inputs, outputs=outputs, request_id="é", request_compression_algorithm=compression)
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("é", "1")
    assert ("data" not in result.get_output("wide")) == binary_out
    if not binary_out:
        arrays["text"] = np.array(["a\0b", ""], object)
    assert_arrays({name: result.as_numpy(name) for name in arrays}, arrays)


def test_tritonclient_reads_health_and_metadata(serve, stack):
    server = serve(double, inputs={"x": ("float32", [None, 3])})
    client = stack.enter_context(triton.InferenceServerClient(server.address))
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("m", "1")) == (True, True, True)
    assert not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("m")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
    with pytest.raises(InferenceServerException, match="404"):
        client.get_model_metadata("m", "2")
    server.remove_model("m")
    assert (client.is_server_live(), client.is_server_ready()) == (True, False)


@pytest.mark.parametrize("data", [X.ravel(), X, X.reshape(1, 6)])
def test_data_is_flat_or_nested_and_may_come_first(serve, data):
    reply = fetch(serve(double), INFER, {"inputs": [{"data": None} | JSON_X | {"data": data.tolist()}]})
    output = JSON_X | {"name": "y", "data": (X * 2).ravel().tolist()}
    assert reply.json == {"model_name": "m", "model_version": "1", "outputs": [output]}


def test_parameters_reach_the_handler_and_an_output_overrides_the_requests_form(serve):
    seen, parameters = [], {"a": 2**64 - 1, "b": -1, "c": 0.5, "d": "x", "e": False}
    server = serve(lambda inputs, call: seen.append(call.parameters) or {"p": X, "q": X})
    outputs = [{"name": "q", "parameters": {"binary_data": False}}, {"name": "p"}]
    reply = fetch(
        server, INFER, {"inputs": [], "outputs": outputs, "parameters": parameters | {"binary_data_output": True}}
    )
    assert seen == [parameters]
    assert reply.body[int(reply.headers["inference-header-content-length"]) :] == X.tobytes()


def test_a_body_without_json_is_the_models_one_input(serve):
    bare = {"inference-header-content-length": "0"}
    server = serve(double, inputs={"x": ("float32", [None, 3])})
    assert fetch(server, INFER, X.tobytes(), bare).body.endswith(b'"binary_data_size":24}}]}' + (X * 2).tobytes())
    assert fetch(server, INFER, X.tobytes()[:-4], bare).status == fetch(serve(), INFER, X.tobytes(), bare).status == 400


@pytest.mark.parametrize(
    ("inputs", "text"),
    [
        (None, 'has no "inputs"'),
        ([JSON_X, JSON_X], "twice"),
        ([JSON_X | {"shape": [7]}], "needs 7 values"),
        ([JSON_X | {"shape": [-2, 3]}], "negative"),
        ([JSON_X | {"shape": [2**62, 2**62, 0], "data": []}], "too large"),
        ([JSON_X | {"shape": [2.5, 3]}], "an integer"),
        ([JSON_X | {"data": X.T.tolist()}], "nested as"),
        ([JSON_X | {"datatype": "FLOAT"}], "unknown dtype"),
        ([JSON_X | {"datatype": None}], "datatype"),
        ([JSON_X | {"data": None}], "binary_data_size"),
        ([JSON_X | {"data": None, "parameters": {"binary_data_size": 24}}], "only 0 bytes"),
    ],
)
def test_a_mistake_says_why(serve, inputs, text):
    reply = fetch(serve(), INFER, {"inputs": inputs})
    assert (reply.status, list(reply.json)) == (400, ["error"])
    assert text in reply.json["error"]


@pytest.mark.parametrize(("length", "text"), [("13", "left over"), ("99", "only 16 bytes"), ("-1", "not a length")])
def test_a_wrong_header_length_says_why(serve, length, text):
    assert text in fetch(serve(), INFER, b'{"inputs":[]}abc', {"inference-header-content-length": length}).json["error"]


def test_bytes_that_json_cannot_hold_are_not_changed(serve):
    assert "binary_data" in fetch(serve(lambda inputs: {"y": [b"\xff"]}), INFER, {"inputs": []}).json["error"]
