"""The calls of cases.py, whose expected answers the heavy tests hold equal to real Triton's."""

import json

import pytest
from server.support import fetch
from triton_python import cases

both_transports = pytest.mark.parametrize("transport", cases.TRANSPORTS)


@pytest.fixture(scope="module")
def server():
    with cases.serve(cases.REPOSITORY) as command:
        yield command


@both_transports
@pytest.mark.parametrize("name", cases.CALLS)
def test_replies_and_codes(server, name, transport):
    call, expected = cases.CALLS[name]
    cases.check(call.answer(transport, server.address), expected, transport)


@both_transports
def test_each_request_of_a_batch_keeps_its_shape_its_header_and_its_error(server, transport):
    calls, expected = zip(*cases.BATCH, strict=True)
    for each in zip(cases.together(calls, transport, server.address), expected, strict=True):
        cases.check(*each, transport)
    (statistics,) = fetch(server, "/v2/models/batcher/stats").json["model_stats"]
    assert statistics["inference_stats"]["queue"]["count"] == 3 * statistics["execution_count"]


@pytest.mark.parametrize("name", cases.STREAMS)
def test_streams(server, name):
    call, expected = cases.STREAMS[name]
    assert call.stream(server.address, len(expected)) == expected


@pytest.mark.parametrize(("steps", "expected"), cases.GENERATED, ids=str)
def test_generate_takes_one_response_of_a_decoupled_model(server, steps, expected):
    assert cases.check_generated(server.address, steps, expected) == (500 if isinstance(expected, str) else 200)


def test_the_arguments_of_initialize(server):
    arguments = json.loads(cases.probe("arguments").answer("grpc", server.address).arrays["text"][0])
    assert arguments == {
        "model_config": fetch(server, "/v2/models/probe/config").json,
        "model_instance_kind": "CPU",
        "model_instance_name": "probe_0",
        "model_instance_device_id": "0",
        "model_repository": str(cases.REPOSITORY / "probe"),
        "model_version": "1",
        "model_name": "probe",
    }


def test_nothing_is_written_to_the_repository(server):
    assert not list(cases.REPOSITORY.rglob("__pycache__"))
