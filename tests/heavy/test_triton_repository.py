"""One unchanged repository on real Triton and on our server: tritonclient must see the same of both."""

import json
import warnings
from contextlib import ExitStack

import pytest
from heavy import peers
from triton_python import cases

both_transports = pytest.mark.parametrize("transport", cases.TRANSPORTS)


class Servers(ExitStack):
    def __init__(self, folder, ours):
        super().__init__()
        self.folder, self.ours = folder, ours
        self.restart_triton()

    def restart_triton(self):
        self.close()
        self.triton = self.enter_context(peers.triton_repository(self.folder))

    def ask(self, question):
        """What `question(server)` gives for Triton and for ours.

        On a busy machine, a race ends Triton's Python stub now and then in `exec(decoupled=True)`. So Triton, and
        only Triton, is started again and gets a second try.
        """
        ours = question(self.ours)
        try:
            return question(self.triton), ours
        except Exception as error:
            warnings.warn(f"Triton is started again after {error!r}", stacklevel=2)
        self.restart_triton()
        return question(self.triton), ours


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = cases.copy_repository(tmp_path_factory.mktemp("triton"))
    with peers.tensorwire_repository(folder) as ours, Servers(folder, ours) as both:
        yield both


def outline(seen, expected, transport):
    """Checks an answer, and gives what `expected` leaves open."""
    cases.check(seen, expected, transport)
    if isinstance(seen, cases.Reply):
        return seen.header, {name: (array.dtype, array.shape) for name, array in seen.arrays.items()}
    return None


@both_transports
@pytest.mark.parametrize("name", cases.CALLS)
def test_replies_and_codes(servers, name, transport):
    call, expected = cases.CALLS[name]
    theirs, ours = servers.ask(
        lambda server: outline(call.answer(transport, getattr(server, transport)), expected, transport)
    )
    assert ours == theirs


@both_transports
def test_a_batch(servers, transport):
    calls, expected = zip(*cases.BATCH, strict=True)

    def outlines(server):
        answers = cases.together(calls, transport, getattr(server, transport))
        return [outline(*each, transport) for each in zip(answers, expected, strict=True)]

    theirs, ours = servers.ask(outlines)
    assert ours == theirs


@pytest.mark.parametrize("name", cases.STREAMS)
def test_streams(servers, name):
    call, expected = cases.STREAMS[name]

    def check(server):
        assert call.stream(server.grpc, len(expected)) == expected

    servers.ask(check)


@both_transports
def test_a_decoupled_model_takes_no_plain_call(servers, transport):
    call, expected = cases.steps("end"), cases.Failure("UNIMPLEMENTED")
    servers.ask(lambda server: cases.check(call.answer(transport, getattr(server, transport)), expected, transport))


@pytest.mark.parametrize(("steps", "expected"), cases.GENERATED, ids=str)
def test_generate_on_a_decoupled_model(servers, steps, expected):
    servers.ask(lambda server: cases.check_generated(server.http, steps, expected))


def test_the_arguments_of_initialize(servers):
    theirs, ours = servers.ask(lambda server: cases.probe("arguments").answer("grpc", server.grpc).arrays["text"][0])
    assert json.loads(ours) == json.loads(theirs)


def control(server, transport, method, *arguments):
    with cases.TRANSPORTS[transport].InferenceServerClient(getattr(server, transport)) as client:
        return getattr(client, method)(*arguments, **({"as_json": True} if transport == "grpc" else {}))


@both_transports
@pytest.mark.parametrize("method", ["get_model_config", "get_model_metadata"])
@pytest.mark.parametrize("model", cases.MODELS)
def test_configs_and_metadata(servers, model, method, transport):
    theirs, ours = servers.ask(lambda server: control(server, transport, method, model))
    assert not ours.get("ensemble_scheduling", {}).pop("max_inflight_requests", 0)  # Newer than this Triton.
    assert ours == theirs


@both_transports
def test_the_index(servers, transport):
    theirs, ours = servers.ask(lambda server: control(server, transport, "get_model_repository_index"))
    assert ours == theirs
