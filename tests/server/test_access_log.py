"""One line for each inference call."""

import json
import re
from datetime import UTC, datetime

import pytest
import tensorwire as tw
from server.support import X, double, fails, fetch

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
HOSTILE = 'a"\n\x1b[31m\x9b\u2028 status=OK'


@pytest.fixture
def lines(serve, connect, capfd):
    def run(access_log):
        server = serve(double, {"access_log": access_log}, version=3)
        connect(server, "kserve").predict({"x": X}, id=HOSTILE, metadata={"traceparent": TRACE})
        with fails("NOT_FOUND"):
            connect(server).predict({"x": X}, model="nobody")
        fetch(server, "/v1/models/m:predict", {"inputs": {"x": 1}}, {"x-request-id": "r" * 1000})
        fetch(server, "/v2/health/ready")
        server.stop()
        return capfd.readouterr().err.splitlines()

    return run


def test_as_json(lines):
    written = lines("json")
    first, second, third = map(json.loads, written)
    assert all(line.isascii() and line.isprintable() for line in written)
    assert abs(datetime.fromisoformat(first.pop("time")) - datetime.now(UTC)).total_seconds() < 600
    assert first.pop("duration_ms") > 0
    assert first.pop("peer").startswith("127.0.0.1:")
    known = {"model": "m", "version": 3, "protocol": "kserve", "transport": "grpc", "status": "OK"}
    assert first == known | {"id": HOSTILE, "traceparent": TRACE}
    assert (second["model"], second["protocol"], second["status"]) == ("", "tfserving", "NOT_FOUND")
    assert (third["transport"], third["id"]) == ("http", "r" * 256)


def test_as_text(lines):
    first, *others = lines("text")
    assert first.isprintable() and len(others) == 2
    assert re.match(r'\S+Z model="m" version=3 protocol=kserve transport=grpc status=OK duration_ms=[\d.]+ id="', first)
    assert f' traceparent="{TRACE}" ' in first


def test_it_is_off_by_default(lines):
    assert lines(None) == []
    with pytest.raises(ValueError, match="access_log"):
        tw.Server(access_log="yaml")
