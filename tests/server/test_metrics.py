"""Prometheus metrics, as Prometheus's own parser reads them."""

import contextlib
import threading

import prometheus_client
import pytest
import tensorwire as tw
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from server.support import PROTOCOLS, X, double, eventually, fetch, metric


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


def test_a_registry_is_added_to_the_metrics(serve, connect):
    registry = prometheus_client.CollectorRegistry()
    words = prometheus_client.Counter("words", "Words seen", ["kind"], registry=registry)
    server = serve(lambda inputs: words.labels('a "b"\n').inc(3) or inputs, {"metrics": registry})
    for calls in 1, 2:
        connect(server).predict({"x": X})
        families = {
            family.name: family for family in text_string_to_metric_families(fetch(server, "/metrics").body.decode())
        }
        assert families["words"].samples[0][:3] == ("words_total", {"kind": 'a "b"\n'}, 3 * calls)
        assert metric(server, "calls_total") == 1
        server.stop()
        server.start()
    with pytest.raises(TypeError, match=r"prometheus_client\.REGISTRY"):
        tw.Server(metrics=True)


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_a_bad_collector_costs_only_its_own_metrics(serve, connect, stack, caplog, fault):
    class Collector:
        def collect(self):
            assert fault == "hangs"
            release.wait(60)
            return []

    registry, release = prometheus_client.CollectorRegistry(), threading.Event()
    registry.register(Collector())
    server = serve(double, {"metrics": registry})
    stack.callback(release.set)
    connect(server).predict({"x": X})
    assert metric(server, "calls_total") == 1
    eventually(lambda: "a scrape went without" in caplog.text)
