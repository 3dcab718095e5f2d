"""Prometheus metrics, as Prometheus's own parser reads them."""

import contextlib

import tensorwire as tw
from server.support import PROTOCOLS, X, double, fetch, metric


def test_calls_are_counted_by_model_and_code_on_every_protocol(serve, connect):
    server = serve(double, inputs=["x"])
    for protocol in PROTOCOLS:
        for name in "xz":
            with contextlib.suppress(tw.RpcError):
                connect(server, protocol).predict({name: X}, model="m")
    fetch(server, "/v1/models/m:predict", {"inputs": 1})
    fetch(server, "/v1/models/m")
    assert metric(server, "calls_total", model="m", code="OK") == 5
    assert metric(server, "calls_total", model="m", code="INVALID_ARGUMENT") == 4
    assert metric(server, "calls_total") == metric(server, "call_duration_seconds_count", model="m") == 9
    assert metric(server, "call_duration_seconds_sum") > 0
    assert fetch(server, "/monitoring/prometheus/metrics").body == fetch(server, "/metrics").body


def test_clients_cannot_make_new_series(serve):
    server = serve()

    def lines_after_calling(model):
        fetch(server, f"/v2/models/{model}/infer", {"inputs": []})
        return fetch(server, "/metrics").body.count(b"\n")

    assert len({lines_after_calling(f"unknown{number}") for number in range(20)}) == 1
    assert metric(server, "calls_total", model="", code="NOT_FOUND") == 20


def test_a_models_name_stays_text(serve, connect):
    server, name = serve(None), 'a"} 1\n\\é'
    server.add_model(name, double)
    connect(server).predict({"x": X}, model=name)
    assert metric(server, "calls_total", model=name) == 1
