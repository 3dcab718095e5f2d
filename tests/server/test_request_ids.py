"""A failure's reply, its traceback and its line in the access log share an id."""

import json
import re

import pytest
import tensorwire as tw
from server.support import X, every_protocol, fails, fetch


def crashes(inputs):
    return 1 / 0


async def crashes_later(inputs):
    yield inputs
    raise KeyError("x")


def id_in(text):
    return re.search(r"""\(request id ['"]([^'"]+)['"]\)""", text)[1]


@every_protocol
def test_an_id_is_generated_for_each_failure(serve, connect, caplog, protocol):
    server, ids = serve(crashes), []
    for _ in range(2):
        with pytest.raises(tw.RpcError) as caught:
            connect(server, protocol).predict({"x": X})
        ids.append(id_in(caught.value.message))
    server.stop()
    assert [id_in(record.message) for record in caplog.records] == ids and len(set(ids)) == 2
    assert all(record.exc_info[0] is ZeroDivisionError for record in caplog.records)


@pytest.mark.parametrize(
    ("handler", "options"),
    [
        (crashes, {}),
        (crashes, {"max_batch_size": 4}),
        (crashes_later, {}),
        (lambda inputs: None, {}),
        (lambda inputs: {"y": object()}, {}),
        (lambda inputs: inputs, {"outputs": ["y"]}),
        (lambda inputs: {"y": [1]}, {"max_batch_size": 4}),
        (lambda inputs: inputs, {"max_batch_size": 4, "pad": {"x": 0}}),
    ],
)
def test_every_kind_of_fault_has_the_id_in_both_places(serve, connect, caplog, capfd, handler, options):
    server = serve(handler, {"access_log": "json"}, **options)
    with pytest.raises(tw.RpcError) as caught:
        list(connect(server, "kserve").stream({"x": X}))
    server.stop()
    assert id_in(caught.value.message) == id_in(caplog.text) == json.loads(capfd.readouterr().err)["id"]


def test_the_callers_own_id_is_used(serve, connect, caplog):
    server = serve(crashes)
    reply = fetch(server, "/v1/models/m:predict", {"instances": [1]}, {"x-request-id": "from-header"})
    assert id_in(json.loads(reply.body)["error"]) == "from-header"
    with fails("INTERNAL", "from-message"):
        connect(server, "kserve").predict({"x": X}, id="from-message", metadata={"x-request-id": "unused"})
    server.stop()
    assert [id_in(record.message) for record in caplog.records] == ["from-header", "from-message"]


def test_an_id_stays_text_and_short_in_the_log(serve, connect, caplog):
    server = serve(crashes)
    with fails("INTERNAL"):
        connect(server, "kserve").predict({"x": X}, id="a\nERROR b\x1b[2J\u2028%s" + "é" * 5000)
    server.stop()
    (message,) = caplog.messages
    assert message.isascii() and message.isprintable() and len(message) < 1000


@pytest.mark.parametrize("given", [None, "outer-7"])
def test_inner_calls_share_the_outer_id(serve, connect, caplog, capfd, given):
    server = serve(lambda inputs: server.predict(inputs, model="inner"), {"access_log": "json"})
    server.add_model("inner", crashes)
    with fails("INTERNAL") as caught:
        connect(server, "kserve").predict({"x": X}, model="m", id=given)
    server.stop()
    lines = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    found = id_in(caught.value.message)
    assert [(line["transport"], line["id"]) for line in lines] == [("local", found), ("grpc", found)]
    assert [id_in(message) for message in caplog.messages] == [given or found]
