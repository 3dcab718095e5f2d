"""OpenTelemetry spans, as its SDK exports them."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import tensorwire as tw
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from server.support import X, double, eventually, every_protocol, fails, fetch, run_python, serving

TRACE = "0af7651916cd43dd8448eb211c80319c"
SPANS = ["call echo", "handler echo", "wait echo"]


class Traced:
    def __init__(self, serve):
        self.provider, self.exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span
        self.server = serve(None, {"tracing": self.provider})

    def spans(self, name=None):
        """All of them, since a stop ends the last."""
        self.server.stop()
        return [span for span in self.exporter.get_finished_spans() if name in (None, span.name)]

    def tree(self):
        """The name of each span's parent."""
        names = {span.context.span_id: span.name for span in self.spans()}
        return {span.name: span.parent and names.get(span.parent.span_id) for span in self.spans()}


@pytest.fixture
def traced(serve):
    return Traced(serve)


@every_protocol
def test_a_call_continues_the_clients_trace(traced, connect, protocol):
    traced.server.add_model("m", double, version=2)
    with traced.span("client"):
        connect(traced.server, protocol, tracing=True).predict({"x": X})
    assert traced.tree() == {"client": None, "call m": "client", "wait m": "call m", "handler m": "call m"}
    [call], [wait], [handler] = map(traced.spans, ["call m", "wait m", "handler m"])
    assert call.kind == SpanKind.SERVER and call.status.status_code == StatusCode.UNSET
    assert {key.removeprefix("tensorwire."): value for key, value in call.attributes.items()} == {
        "model": "m",
        "version": 2,
        "protocol": protocol,
        "transport": "grpc",
        "status": "OK",
    }
    assert wait.start_time <= wait.end_time == handler.start_time <= handler.end_time


def test_only_a_client_that_traces_passes_on_the_context(traced, connect):
    async def ask():
        async with tw.AsyncClient(traced.server.address, transport="http", tracing=True) as client:
            await client.predict({"x": X}, model="m")

    seen = []
    traced.server.add_model("m", lambda inputs, call: seen.append(call.metadata.get("traceparent")) or inputs)
    with traced.span("client") as span:
        connect(traced.server).predict({"x": X})
        asyncio.run(ask())
    assert seen[0] is None and f"{span.get_span_context().span_id:016x}" in seen[1]


@pytest.mark.parametrize("kind", ["sync", "awaiting", "streaming", "both"])
def test_a_handlers_own_spans_and_calls_nest_under_its_span(traced, connect, kind):
    def sync(inputs):
        with traced.span("own"):
            return server.predict(inputs, model="inner")

    async def awaiting(inputs):
        with traced.span("own"):
            return await server.predict_async(inputs, model="inner")

    def streaming(inputs):
        yield inputs
        yield sync(inputs)

    async def both(inputs):
        yield inputs
        yield await awaiting(inputs)

    server = traced.server
    server.add_model("inner", double)
    server.add_model("m", locals()[kind])
    client = connect(server, "kserve")
    for _ in range(2):
        assert list(client.stream({"x": X}, model="m"))
    assert traced.tree() == {
        "call m": None,
        "wait m": "call m",
        "handler m": "call m",
        "own": "handler m",
        "call inner": "own",
        "wait inner": "call inner",
        "handler inner": "call inner",
    }
    assert len({span.context.trace_id for span in traced.spans()}) == 2
    assert {span.kind for span in traced.spans("call inner")} == {SpanKind.INTERNAL}


@pytest.mark.parametrize("is_sampled", [True, False])
def test_a_batch_and_its_callers_are_linked(traced, connect, is_sampled):
    def ask(caller):
        client.predict({"x": [caller]}, metadata={"traceparent": f"00-{caller:032x}-{caller:016x}-0{is_sampled:d}"})

    client = connect(traced.server)
    traced.server.add_model("m", double, max_batch_size=3, max_batch_delay=60)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(ask, [1, 2, 3]))
    if not is_sampled:
        assert not traced.spans()
        return
    calls, (batch,) = traced.spans("call m"), traced.spans("handler m")
    assert sorted(span.context.trace_id for span in traced.spans("wait m")) == [1, 2, 3]
    assert batch.parent is None and batch.attributes["tensorwire.batch.calls"] == 3
    assert {link.context.span_id for link in batch.links} == {call.context.span_id for call in calls}
    assert [link.context.span_id for call in calls for link in call.links] == [batch.context.span_id] * 3


def test_a_failure_has_its_exception_and_its_request_id(traced, connect):
    traced.server.add_model("m", lambda inputs: 1 / 0)
    with fails("INTERNAL") as caught:
        connect(traced.server).predict({"x": X})
    (call,), (handler,) = traced.spans("call m"), traced.spans("handler m")
    assert call.status.status_code == handler.status.status_code == StatusCode.ERROR
    assert call.attributes["tensorwire.request_id"] in caught.value.message
    assert handler.events[0].attributes["exception.type"] == "ZeroDivisionError"


def test_calls_that_reach_no_handler_have_spans_too(traced, connect, stack):
    started, release, client = threading.Event(), threading.Event(), connect(traced.server)
    traced.server.add_model("m", lambda inputs: started.set() or (release.wait(30) and inputs), inputs=["x"])
    headers = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
    assert fetch(traced.server, "/v1/models/absent:predict", {"instances": [1]}, headers).status == 404
    assert fetch(traced.server, "/v2/health/ready").status == 200
    with fails("INVALID_ARGUMENT"):
        client.predict({"z": X})
    busy = stack.enter_context(ThreadPoolExecutor(1)).submit(client.predict, {"x": X})
    assert started.wait(30)
    with fails("DEADLINE_EXCEEDED"):
        traced.server.predict({"x": X}, timeout=0.01)
    release.set()
    busy.result()
    (missing,) = traced.spans("call")
    assert f"{missing.context.trace_id:032x}" == TRACE and missing.attributes["tensorwire.status"] == "NOT_FOUND"
    statuses = [span.attributes["tensorwire.status"] for span in traced.spans("call m")]
    assert statuses == ["INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "OK"]
    assert len(traced.spans()) == 6


def test_a_flood_of_refusals_is_not_traced_whole(traced):
    def refused():
        with fails("NOT_FOUND"):
            traced.server.predict({})

    def has_dropped_some():
        sent.extend(refused() for _ in range(300))
        traced.server.predict({"x": X}, model="last")
        eventually(lambda: len(exported("call last")) == len(sent) // 300)
        return 0 < len(exported("call")) < len(sent)

    def exported(name):
        return [span for span in traced.exporter.get_finished_spans() if span.name == name]

    sent = []
    traced.server.add_model("last", double)
    traced.server.add_model("other", double)
    eventually(has_dropped_some)


@pytest.mark.parametrize("tracing", [False, True])
def test_opentelemetry_is_imported_only_when_asked_for_and_true_is_the_global_provider(tracing):
    program = f"""
import sys, tensorwire as tw
server = tw.Server(port=0, tracing={tracing})
server.add_model("inner", lambda inputs: inputs)
server.add_model("m", lambda inputs: server.predict(inputs, model="inner"))
if {tracing}:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
with server, tw.Client(server.address) as client:
    client.predict({{"x": [1]}}, model="m")
print(sorted({{"opentelemetry", "prometheus_client"}} & sys.modules.keys()))
"""
    printed = run_python("-c", program, check=True).stdout
    assert '"name": "call m"' in printed if tracing else printed == "[]\n"


def test_tracing_says_what_to_install():
    for making in "tw.Server(tracing=True)", "tw.Client('localhost:1', tracing=True)":
        done = run_python("-c", f"import sys, tensorwire as tw; sys.modules['opentelemetry'] = None; {making}")
        assert "pip install 'tensorwire[tracing]'" in done.stderr


@pytest.mark.parametrize(
    ("exporter", "sent", "printed"), [("", SPANS, []), ("otlp", SPANS, []), ("console", [], SPANS), ("none", [], [])]
)
def test_the_command_exports_its_spans_as_the_environment_says(tmp_path, stack, connect, exporter, sent, printed):
    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    received, collector = [], stack.enter_context(HTTPServer(("127.0.0.1", 0), Collector))
    threading.Thread(target=collector.serve_forever, args=[0.05]).start()
    stack.callback(collector.shutdown)
    (tmp_path / "app.py").write_text("def echo(inputs): return inputs")
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}", "NO_PROXY": "*"}
    variables["OTEL_TRACES_EXPORTER"] = exporter
    with serving(f"{tmp_path}/app.py:echo", "--port=0", "--tracing", env=os.environ | variables) as server:
        connect(server).predict({"x": X})
        server.process.terminate()
        assert server.process.wait(60) == 0, server.log
        output = server.process.stdout.read()
    assert [name for name in SPANS if f" ms  {name}" in output] == printed
    scopes = [scope for export in received for resource in export.resource_spans for scope in resource.scope_spans]
    assert sorted(span.name for scope in scopes for span in scope.spans) == sent


def test_the_command_refuses_an_exporter_that_it_lacks(tmp_path):
    (tmp_path / "app.py").write_text("def echo(inputs): return inputs")
    command = ["-m", "tensorwire", "serve", f"{tmp_path}/app.py:echo", "--port=0", "--tracing"]
    done = run_python(*command, env=os.environ | {"OTEL_TRACES_EXPORTER": "zipkin"})
    assert done.returncode and "must be otlp, console or none, not 'zipkin'" in done.stderr
    assert "Traceback" not in done.stderr


def test_spans_and_calls_in_a_worker_process_nest_under_its_handler(tmp_path):
    (tmp_path / "app.py").write_text("""
import sys, tensorwire as tw
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

line = lambda span: f"{span.context.span_id},{span.parent and span.parent.span_id},{span.name}\\n"
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(formatter=line)))
server = tw.Server(port=0, tracing=True)

def handler(inputs):
    with trace.get_tracer("app").start_as_current_span("own"):
        return server.predict(inputs, model="inner")

if __name__ == "__main__":
    server.add_model("inner", lambda inputs: inputs)
    server.add_model("m", handler, processes=1)
    with server:
        server.predict({"x": [1]}, model="m")
""")
    spans = [line.split(",") for line in run_python(tmp_path / "app.py", check=True).stdout.splitlines()]
    names = {span_id: name for span_id, _, name in spans}
    parents = {name: names.get(parent) for _, parent, name in spans}
    assert (parents["own"], parents["call inner"]) == ("handler m", "own")
