"""The methods and options of both clients, on each protocol and transport."""

import itertools
import pickle
import socket
import sys
import threading
import uuid

import numpy as np
import pandas as pd
import pytest
import tensorwire as tw
from client.mocks import Listener
from server.support import X, assert_arrays, double, eventually, fails, free_port

WAYS = [*itertools.product(["tfserving", "kserve", "onnx"], ["grpc", "http"]), ("mmdeploy", "grpc")]
INPUTS = {"x": ("float32", [None, 3])}


def ways(*protocols):
    return pytest.mark.parametrize(("protocol", "transport"), [way for way in WAYS if way[0] in (protocols or way)])


@ways("tfserving", "kserve", "onnx")
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_values_cross_each_transport_unchanged(serve, connect, protocol, transport, compression):
    inputs = {
        "floats": np.array([[0.1, np.nan, -np.inf, 1e-45]], np.float32),
        "doubles": np.arange(20_000) / 7,
        "integers": np.array([2**63 - 1, -(2**63)]),
        "bytes": np.array(255, np.uint8),
        "flags": np.array([[True], [False]]),
        "strings": np.array([b'"\0', "é".encode()], object),
    }
    declared = {name: array.dtype for name, array in inputs.items()}
    server = serve(inputs=declared, outputs=declared)
    client = connect(server, protocol, transport=transport, compression=compression)
    for typed in (False, True):
        assert_arrays(client.predict(inputs, model="m", typed=typed), inputs)
    assert_arrays(client.predict(inputs, model="m", outputs="bytes"), {"bytes": inputs["bytes"]})


@ways()
def test_errors_and_metadata_are_alike_everywhere(serve, either, protocol, transport):
    def handler(inputs, call):
        call.set_reply_metadata({"cost": "3", "trace-bin": b"\0"})
        if code := call.metadata.get("fail"):
            raise tw.RpcError(code, "100% é")
        return double(inputs)

    client = either(serve(handler, inputs=INPUTS, outputs={"y": "float32"}), protocol, transport=transport)
    outputs = client.predict({"x": X})
    assert_arrays(outputs, {"y": X * 2})
    assert outputs.metadata.items() >= {"cost": "3", "trace-bin": b"\0"}.items()
    for code in ("INVALID_ARGUMENT", "NOT_FOUND", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "INTERNAL"):
        with fails(code, "100% é$") as caught:
            client.predict({"x": X}, metadata={"fail": code})
        assert pickle.loads(pickle.dumps(caught.value)).metadata["cost"] == "3"


PARAMETERS = {"flag": True, "count": -1, "large": 2**64 - 1, "share": 0.5, "text": 'é"'}


@pytest.mark.parametrize("options", [{}, {"transport": "http"}, {"shared_memory": True}], ids=str)
@pytest.mark.parametrize("typed", [False, True])
def test_the_parameters_of_each_input_reach_the_handler(serve, either, options, typed):
    seen = []
    server = serve(
        lambda inputs, call: seen.append((call.parameters, call.input_parameters)) or inputs, {"shared_memory": True}
    )
    client, by_input = either(server, "kserve", **options), {"b": PARAMETERS}
    client.predict({"a": X, "b": X}, parameters=PARAMETERS, input_parameters=by_input, typed=typed)
    if not options:
        list(client.stream({"a": X, "b": X}, parameters=PARAMETERS, input_parameters=by_input))
    assert seen == [(PARAMETERS, by_input)] * (1 if options else 2)
    for wrong, text in [
        ({"other": {"k": 1}}, "not among the inputs"),
        ({"a": {"binary_data_size": 1}}, "client itself"),
    ]:
        with pytest.raises(tw.EncodeError, match=text):
            client.predict({"a": X}, input_parameters=wrong)


@ways("tfserving", "onnx", "mmdeploy")
def test_parameters_arrive_or_are_refused(serve, connect, protocol, transport):
    client = connect(serve(lambda _, call: {"k": [call.parameters["k"]]}, outputs=["k"]), protocol, transport=transport)
    with pytest.raises(tw.EncodeError, match="no field for input_parameters"):
        client.predict({"x": X}, input_parameters={"x": {"k": 1}})
    if (protocol, transport) == ("tfserving", "http"):
        assert client.predict({"x": X}, parameters={"k": 7})["k"].tolist() == [7]
    else:
        with pytest.raises(tw.EncodeError, match="no field for parameters"):
            client.predict({"x": X}, parameters={"k": 7})


@ways()
def test_the_model_that_is_named_is_the_one_that_answers(serve, connect, protocol, transport):
    server = serve(lambda _: {"from": [0]}, outputs=["from"], default=True)
    for version in (1, 2):
        server.add_model("é b", lambda _, call: {"from": [call.version]}, outputs=["from"], version=version)
    client = connect(server, protocol, transport=transport)
    named = [{}, {"model": "é b", "version": 1}, {"model": "é b", "version": 2}]
    assert [client.predict({"x": X}, **each)["from"].item() for each in named] == [0, 1, 2]
    with fails("NOT_FOUND"):
        client.predict({"x": X}, model="other")


@ways("kserve")
def test_a_label_is_refused_where_it_would_be_lost(serve, connect, protocol, transport):
    client = connect(serve(), protocol, transport=transport)
    for method in (client.ready, client.describe):
        with pytest.raises(tw.EncodeError, match="no field for label"):
            method(model="m", label="stable")


@ways()
def test_tensors_keep_their_order_both_ways(serve, connect, protocol, transport):
    client = connect(serve(lambda inputs: dict(reversed(inputs.items()))), protocol, transport=transport)
    for names in itertools.permutations("zam"):
        assert tuple(client.predict(dict.fromkeys(names, X))) == names[::-1]


@ways("kserve")
def test_the_result_tells_who_answered(serve, either, protocol, transport):
    outputs = either(serve(version=7), protocol, transport=transport).predict({"x": X}, model="m", id="i")
    for each in (outputs, pickle.loads(pickle.dumps(outputs))):
        assert isinstance(each, dict)
        assert (each.model, each.version, each.id, each.parameters) == ("m", "7", "i", {})


@ways()
def test_ready_follows_the_server(serve, either, protocol, transport):
    client = either(f"127.0.0.1:{(port := free_port())}", protocol, transport=transport)
    assert client.ready() is False
    with fails("DEADLINE_EXCEEDED", "not ready in time.*refused"):
        client.wait_until_ready(timeout=0.1)
    serve(options={"port": port})
    client.wait_until_ready(model="m")
    assert client.ready() is client.ready(model="m") is True
    assert client.ready(model="other") is client.ready(model="m", version=2) is False


@ways("tfserving", "kserve")
def test_describe_gives_what_add_model_takes(serve, either, protocol, transport):
    inputs, outputs = INPUTS | {"text": ("string", [])}, {"y": (None, None)}
    server = serve(inputs=inputs, outputs=outputs, version=10, options={"token": "t"})
    server.add_model("m", double, version=9)
    info = either(server, protocol, transport=transport, token="t").describe(model="m")
    assert (info.name, info.versions, info.inputs, info.outputs) == ("m", [9, 10], inputs, outputs)
    assert [(name, each.method) for name, each in info.signatures.items()] == [("serving_default", "predict")]
    server.add_model("copy", double, inputs=info.inputs, outputs=info.outputs)
    with fails("UNAUTHENTICATED"):
        either(server, protocol, transport=transport).wait_until_ready(model="m")


def test_the_other_protocols_describe_what_they_can(serve, connect):
    server = serve(outputs=["y"])
    assert connect(server, "mmdeploy").describe().outputs == {"y": (None, None)}
    with fails("UNIMPLEMENTED", "kserve and tfserving can"):
        connect(server, "onnx").describe()


@ways("tfserving")
def test_classify_and_regress_take_columns(serve, either, protocol, transport):
    def model(inputs, call):
        columns = tw.tfserving.decode_examples(inputs["inputs"])
        y = (columns["x"] * columns["n"]).astype(np.float32).reshape(-1, 1)
        labels = columns["name"].reshape(-1, 1).repeat(2, 1)
        return {"outputs": y} if call.method == "regress" else {"classes": labels, "scores": np.hstack([-y, y])}

    client = either(serve(model), transport=transport)
    table = pd.DataFrame({"x": [0.5, 2.0], "n": [2, 3], "name": ["a", "b"]})
    assert_arrays(client.regress(table, model="m"), {"outputs": np.float32([1, 6])})
    classes = np.array([[b"a", b"a"], [b"b", b"b"]], object)
    assert_arrays(client.classify(table, model="m"), {"classes": classes, "scores": np.float32([[-1, 1], [-6, 6]])})


def test_inputs_may_be_a_table(serve, either):
    outputs = either(serve()).predict(pd.DataFrame({"n": [1, 2], "s": ["a", "b"]}))
    assert_arrays(outputs, {"n": np.array([1, 2]), "s": np.array([b"a", b"b"], object)})


def test_token_and_metadata_may_be_functions(serve, either):
    server = serve(lambda _, call: {"trace": call.metadata["trace"]}, {"token": ["t0", "t1"]})
    tokens, traces = itertools.count(), itertools.count()
    client = either(server, token=lambda: f"t{next(tokens)}", metadata=lambda: {"trace": str(next(traces))})
    assert [client.predict({})["trace"].item() for _ in range(2)] == [b"0", b"1"]
    with fails("UNAUTHENTICATED"):
        client.predict({})


def test_http_has_a_prefix_an_authority_and_a_pool(stack, connect):
    requests = []

    def talk(connection):
        while request := connection.recv(4096):
            requests.append(request.decode())
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")

    server = Listener(stack, talk)
    client = connect(f"http://{server.address}/team/a/", "kserve", transport="http", authority="m.example.test")
    assert all(client.ready(model="a/b c", version=2) for _ in range(3))
    assert requests[0].startswith("GET /team/a/v2/models/a%2Fb%20c/versions/2/ready HTTP/1.1")
    assert "host: m.example.test\r\n" in requests[0]
    assert len(server.connections) == 1


def test_a_reply_parameter_that_is_no_scalar_comes_as_json(stack, connect):
    body = b'{"parameters":{"n":1,"to":[1,{}]},"outputs":[{"name":"y","datatype":"INT8","shape":[1],"data":[7]}]}'

    def talk(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        while connection.recv(4096):
            pass

    outputs = connect(Listener(stack, talk), "kserve", transport="http").predict({"x": X}, typed=True)
    assert (outputs["y"].tolist(), outputs.parameters) == ([7], {"n": 1, "to": "[1,{}]"})


def test_grpc_sends_the_authority(stack, connect):
    received = bytearray()

    def talk(connection):
        connection.sendall(b"\0\0\0\4\0\0\0\0\0")
        while b"default" not in received:
            received.extend(connection.recv(4096))

    with fails("UNAVAILABLE"):
        connect(Listener(stack, talk), authority="aaaaaaaa").predict({})
    assert bytes.fromhex("418518c6318c63") in received  # HPACK's code for :authority, and Huffman's for the name.


@pytest.mark.parametrize("form", ["dns:localhost:{0}", "ipv4:127.0.0.1:{0}", "ipv4:127.0.0.1:{1},127.0.0.1:{0}"])
def test_the_addresses_of_grpc(serve, connect, form):
    assert connect(form.format(serve().address.split(":")[1], free_port())).predict({"x": X})


def test_an_ipv6_address_is_read(connect):
    with fails("UNAVAILABLE", rf"\[::1\]:{(port := free_port())}"):
        connect(f"ipv6:[::1]:{port}").predict({"x": X})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")
def test_an_abstract_socket_is_reached(stack, connect):
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(f"\0{(name := uuid.uuid4().hex)}")
    listener.listen()
    assert not connect(f"unix-abstract:{name}").ready(timeout=0.05)
    assert stack.enter_context(listener.accept()[0]).recv(3) == b"PRI"


@pytest.mark.parametrize(
    "wrong",
    [
        {"address": 8500},
        {"address": []},
        {"address": "ipv4:localhost:1"},
        {"transport": "rest"},
        {"transport": "http", "protocol": "mmdeploy"},
        {"authority": "a/b"},
        {"retries": -1},
        {"timeout": "5"},
        {"keepalive": 0},
        {"tls": "ca.pem"},
        {"token": b"t"},
        {"metadata": "a: b"},
        {"shared_memory": True},
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        tw.Client(**{"address": "127.0.0.1:1", **wrong})


@pytest.mark.parametrize(
    "wrong",
    [
        {"model": 1},
        {"version": 1.5},
        {"outputs": [1]},
        {"id": 1},
        {"parameters": 1},
        {"input_parameters": {"x": 1}},
        {"timeout": "1"},
        {"modle": "m"},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(serve, either, wrong):
    with pytest.raises(TypeError, match=next(iter(wrong))):
        either(serve(), "kserve").predict({"x": X}, **wrong)


@pytest.mark.parametrize("protocol", ["tfserving", "kserve"])
def test_a_stream_gives_each_reply_and_then_its_failure(serve, either, protocol):
    def count(inputs):
        yield from ({"n": np.array(n)} for n in range(100))
        if inputs["fails"]:
            raise tw.RpcError("DATA_LOSS", "gone")

    server = serve(count)
    server.add_model("plain", double)
    client = either(server, protocol)
    assert [int(outputs["n"]) for outputs in client.stream({"fails": False}, model="m")] == list(range(100))
    replies = client.stream({"fails": True}, model="m", id="i")
    assert [(reply.id, reply.parameters) for reply in itertools.islice(replies, 100)] == [("i", {})] * 100
    with fails("DATA_LOSS", "^gone$"):
        next(replies)
    assert [outputs.keys() for outputs in client.stream({"x": X}, model="plain")] == [{"y"}]
    with pytest.raises(ValueError, match='transport="grpc"'):
        either(server, transport="http").stream({})


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_slow_reader_holds_the_model_back_and_leaving_closes_it(serve, either, size):
    closed, counts = threading.Event(), [0]

    def endless(inputs):
        try:
            while True:
                counts[0] += 1
                yield {"y": np.zeros(size, np.uint8)}
        finally:
            closed.set()

    def has_stalled():
        before = counts[0]
        return client.predict({"x": X}, model="plain") and not closed.wait(0.3) and counts[0] == before

    server = serve(endless)
    server.add_model("plain", double)
    client = either(server)
    replies = client.stream({}, model="m")
    next(replies)
    eventually(has_stalled)
    held = counts[0]
    assert held * (size + 60) < 4 << 20
    assert len(list(itertools.islice(replies, min(held + 1, 500)))) == min(held + 1, 500)
    del replies
    assert closed.wait(60)


def test_a_streams_timeout_is_for_all_of_it(serve, either):
    def slow(inputs, call):
        yield inputs
        eventually(call.cancelled)

    with fails("DEADLINE_EXCEEDED"):
        list(either(serve(slow)).stream({"x": X}, timeout=0.2))
