"""OpenTelemetry's trace context, as headers. Nothing of it is imported unless `tracing` is on."""

from contextvars import ContextVar

from .metadata import Headers, from_headers

is_traced = ContextVar("is_traced", default=False)
"""Whether the handler that is running has a span."""


def require_opentelemetry() -> None:
    try:
        import opentelemetry.propagate  # noqa: F401
    except ImportError as error:
        raise ImportError("tracing needs OpenTelemetry: pip install 'tensorwire[tracing]'") from error


def trace_headers() -> Headers:
    """The current context, as the configured propagators write it."""
    from opentelemetry import propagate

    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return [(key.lower(), value.encode()) for key, value in carrier.items()]


def continue_trace(headers: Headers) -> None:
    """In a worker process, make the span of its handler in the parent the current one."""
    from opentelemetry import context, propagate

    context.attach(propagate.extract(from_headers(headers), context.Context()))
    is_traced.set(True)
