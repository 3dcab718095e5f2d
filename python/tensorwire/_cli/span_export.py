"""Where `tensorwire serve --tracing` sends its spans."""

import os
from typing import Any

from . import printable


def export_spans() -> None:
    """Over OTLP, as the standard `OTEL_*` variables say, unless the user's code or a launcher has set a provider."""
    from opentelemetry import trace

    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    except ImportError as error:
        raise ImportError("--tracing needs an exporter: pip install 'tensorwire[tracing]'") from error
    provider = TracerProvider()
    match os.environ.get("OTEL_TRACES_EXPORTER") or "otlp":
        case "otlp":
            provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        case "console":
            provider.add_span_processor(
                BatchSpanProcessor(ConsoleSpanExporter(formatter=_line), schedule_delay_millis=100)
            )
        case "none":
            pass
        case other:
            raise ValueError(f"$OTEL_TRACES_EXPORTER must be otlp, console or none, not {other!r}")
    trace.set_tracer_provider(provider)


def _line(span: Any) -> str:
    milliseconds = (span.end_time - span.start_time) / 1e6
    return f"{milliseconds:8.2f} ms  {printable(span.name)}\n"
