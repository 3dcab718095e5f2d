"""gRPC's own rules, in frames that no stock client would send; and its health and reflection services."""

import gzip
from dataclasses import dataclass

import grpc
import h2.connection
import h2.events
import h2.settings
import numpy as np
import pytest
import tensorwire as tw
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from server.support import METHODS, PROTOCOLS, SERVICES, X, double, fails, metric, open_socket

Health = health_pb2.HealthCheckResponse
FRAME_BYTES = 1 << 14
PROBES = [
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    f"/{SERVICES['kserve']}/ServerLive",
    f"/{SERVICES['kserve']}/ServerReady",
]


def framed(message, flag=0, length=None):
    return bytes([flag]) + (len(message) if length is None else length).to_bytes(4, "big") + message


@dataclass
class Answer:
    headers: dict
    body: bytes
    trailers: dict | None

    @property
    def status(self):
        return grpc_code(self.trailers or self.headers)


def grpc_code(headers):
    return tw.StatusCode(int(headers["grpc-status"])).name


def send(peer, path, body, headers=(), *, end=True, window=1 << 30):
    connection = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="ascii"))
    connection.initiate_connection()
    opening = [(":method", "POST"), (":scheme", "http"), (":path", path), (":authority", "localhost")]
    connection.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
    connection.increment_flow_control_window(1 << 30)
    peer.sendall(connection.data_to_send())
    while min(connection.outbound_flow_control_window, connection.remote_settings.initial_window_size) < len(body):
        connection.receive_data(peer.recv(1 << 16))
    connection.send_headers(1, [*opening, ("content-type", "application/grpc"), *headers])
    # The prefix is cut in two, as a proxy may cut it.
    connection.send_data(1, body[:2])
    for start in range(2, len(body), FRAME_BYTES):
        connection.send_data(1, body[start : start + FRAME_BYTES])
    if end:
        connection.end_stream(1)
    peer.sendall(connection.data_to_send())
    return connection


def call(server, path, body, headers=(), *, end=True):
    with open_socket(server) as peer:
        connection, answer = send(peer, path, body, headers, end=end), Answer({}, b"", None)
        while data := peer.recv(1 << 16):
            for event in connection.receive_data(data):
                match event:
                    case h2.events.ResponseReceived():
                        answer.headers = dict(event.headers)
                    case h2.events.DataReceived():
                        answer.body += event.data
                    case h2.events.TrailersReceived():
                        answer.trailers = dict(event.headers)
                    case h2.events.StreamEnded():
                        return answer
    raise AssertionError("the server hung up")


def moody(inputs, call):
    if "tagged" in inputs:
        call.set_reply_metadata({"cost": "3"})
    if "refuse" in inputs:
        raise tw.RpcError("ABORTED", " 100% é\n" * 200)
    return inputs


def moody_servicer(request, context):
    inputs = tw.kserve.decode_request(request).inputs
    if "tagged" in inputs:
        context.send_initial_metadata([("cost", "3")])
    if "refuse" in inputs:
        context.abort(grpc.StatusCode.ABORTED, " 100% é\n" * 200)
    return request


@pytest.mark.parametrize("protocol", [*PROTOCOLS, "servicer"])
def test_large_messages_are_answered_as_small_ones_are(serve, protocol):
    """tonic buffers the small ones, and the large ones go around it."""
    server = serve(moody, {"max_request_bytes": 2_000_000, "token": "secret"})
    method = {"Call": grpc.unary_unary_rpc_method_handler(moody_servicer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Moody", method)])
    path = "/Moody/Call" if protocol == "servicer" else f"/{SERVICES[protocol]}/{METHODS[protocol]}"
    codec, in_reply = getattr(tw, protocol, tw.kserve), "OK" if protocol == "mmdeploy" else None
    token = ("authorization", "Bearer secret")

    def answers(size):
        def request(*names):
            model = {} if protocol in ("onnx", "mmdeploy") else {"model": "m"}
            return codec.encode_request({name: np.arange(size, dtype=np.float32) for name in names}, **model)

        good = request("x")
        cases = [
            (framed(good), "OK"),
            (framed(request("tagged")), "OK"),
            (framed(request("refuse")), in_reply or "ABORTED"),
            (framed(request("refuse", "tagged")), in_reply or "ABORTED"),
            (framed(good, length=2_000_001), "RESOURCE_EXHAUSTED"),
            (b"", "INTERNAL"),
            (b"\0\0\0", "INTERNAL"),
            (framed(good)[:-1], "INTERNAL"),
            (framed(good) * 2, "INTERNAL"),
            (framed(good) + b"\0", "INTERNAL"),
            (framed(good, flag=1), "INTERNAL"),
            (framed(good, flag=7), "INTERNAL"),
        ]
        cases = [(body, [token], True, status) for body, status in cases] + [
            (framed(good), [], True, "UNAUTHENTICATED"),
            (framed(gzip.compress(good, 0), flag=1), [token, ("grpc-encoding", "gzip")], True, "OK"),
            (framed(good), [token, ("grpc-encoding", "snappy")], True, "UNIMPLEMENTED"),
            (framed(good)[:-1], [token, ("grpc-timeout", "20m")], False, "DEADLINE_EXCEEDED"),
        ]
        if protocol != "servicer":
            cases.append((framed(good[:-3]), [token], True, in_reply or "INVALID_ARGUMENT"))
        for number, (body, headers, end, status) in enumerate(cases):
            answer = call(server, path, body, headers, end=end)
            assert answer.status == status, (size, number)
            if number == 0:
                decode = codec.decode_request if protocol == "servicer" else codec.decode_response
                reply = decode(answer.body[5:])
                arrays = reply.inputs if protocol == "servicer" else reply.outputs
                assert answer.body == framed(answer.body[5:]) and np.array_equal(arrays["x"], np.arange(size))
            answer.headers.pop("x-ms-request-id", None)
            if status in ("INTERNAL", "INVALID_ARGUMENT"):  # The text tells where the damage is.
                assert (answer.trailers or answer.headers).pop("grpc-message")
            yield answer.headers, bool(answer.body), answer.trailers

    assert list(answers(3)) == list(answers(200_000))


@pytest.mark.parametrize(
    ("accepted", "used"), [("gzip", "gzip"), ("identity, gzip", "gzip"), ("deflate", None), (None, None)]
)
def test_a_reply_has_only_an_encoding_that_its_caller_accepts(serve, accepted, used):
    headers = [("grpc-encoding", "gzip"), *([("grpc-accept-encoding", accepted)] if accepted else [])]
    request = framed(gzip.compress(tw.kserve.encode_request({"x": X}, model="m")), flag=1)
    answer = call(serve(double), f"/{SERVICES['kserve']}/ModelInfer", request, headers)
    assert (answer.headers.get("grpc-encoding"), answer.body[0]) == (used, bool(used))
    reply = gzip.decompress(answer.body[5:]) if used else answer.body[5:]
    assert np.array_equal(tw.kserve.decode_response(reply).outputs["y"], X * 2)


@pytest.mark.parametrize("path", PROBES)
def test_a_probe_takes_no_budget_and_is_small(serve, path):
    server = serve(options={"max_inflight_bytes": 1000})
    assert call(server, path, framed(b"", length=(64 << 10) + 1), end=False).status == "RESOURCE_EXHAUSTED"
    bomb = framed(gzip.compress(bytes(1 << 20)), flag=1)
    assert call(server, path, bomb, [("grpc-encoding", "gzip")]).status == "RESOURCE_EXHAUSTED"
    with open_socket(server) as probe:
        send(probe, path, framed(b"", length=900), end=False)
        assert probe.recv(1)
        assert metric(server, "inflight_bytes") == 0


def test_a_control_message_is_refused_by_its_stated_length(serve):
    answer = call(serve(), f"/{SERVICES['kserve']}/ModelMetadata", framed(b"", length=1 << 20), end=False)
    assert answer.status == "RESOURCE_EXHAUSTED"


def test_health_follows_the_models(serve, stack):
    server = serve(None)
    health = health_pb2_grpc.HealthStub(stack.enter_context(grpc.insecure_channel(server.address)))
    whole, unknown = (health.Watch(health_pb2.HealthCheckRequest(service=name), timeout=60) for name in ("", "nobody"))
    assert next(whole).status == health.Check(health_pb2.HealthCheckRequest()).status == Health.NOT_SERVING
    assert next(unknown).status == Health.SERVICE_UNKNOWN
    server.add_model("m", double)
    assert next(whole).status == Health.SERVING
    assert unknown.is_active()
    server.stop(60)
    assert next(whole).status == Health.NOT_SERVING
    with fails("UNAVAILABLE"):
        next(unknown)


def test_reflection_answers_an_unknown_symbol_and_goes_on(serve, stack):
    reflection = reflection_pb2_grpc.ServerReflectionStub(stack.enter_context(grpc.insecure_channel(serve().address)))
    symbols = [
        "no.Such",
        f"{SERVICES['kserve']}.Nothing",
        f"{SERVICES['kserve']}.ModelStreamInfer",
        "onnx.TensorProto.dims",
    ]
    requests = [reflection_pb2.ServerReflectionRequest(file_containing_symbol=symbol) for symbol in symbols]
    replies = list(reflection.ServerReflectionInfo(iter(requests), timeout=60))
    assert [reply.original_request for reply in replies] == requests
    assert [reply.error_response.error_code for reply in replies] == [5, 5, 0, 0]
    assert all(reply.file_descriptor_response.file_descriptor_proto for reply in replies[2:])


def test_a_code_equals_grpcios():
    assert tw.StatusCode.NOT_FOUND == grpc.StatusCode.NOT_FOUND == tw.StatusCode.NOT_FOUND == 5
    assert tw.StatusCode.NOT_FOUND != grpc.StatusCode.OK
