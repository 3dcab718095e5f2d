"""OpenTelemetry spans for each call, its wait and its handler. Imported only if `tracing` is on.

Network threads never take the GIL. So a call's span is made when its handler starts, dated back to its arrival, and a
thread of its own ends it once the reply has gone. That thread also makes the spans of calls that reach no handler.
"""

import threading
import time
from collections.abc import Callable

from .._errors import RpcError, StatusCode
from .._native import rpc
from .._rpc.metadata import from_headers
from .._rpc.tracing import is_traced, require_opentelemetry
from .failures import logger
from .running import Running

require_opentelemetry()

from opentelemetry import context, propagate, trace  # noqa: E402
from opentelemetry.context import Context  # noqa: E402


class Spans:
    def __init__(self, provider: bool | trace.TracerProvider) -> None:
        """True stands for the global provider, which may be set later."""
        if not isinstance(provider, int | trace.TracerProvider):
            raise TypeError(f"tracing must be a bool or an OpenTelemetry TracerProvider, not {provider!r}")
        self._tracer = trace.get_tracer("tensorwire", tracer_provider=None if isinstance(provider, int) else provider)
        self._lock = threading.Lock()

    def serve(self, running: Running) -> None:
        running.spans = self
        running.workers.start("tracing", self._end_calls, running.native.ended_calls())

    def start_handler(self, calls: list[tuple[rpc.Trace, int]]) -> Callable[[BaseException | None], None]:
        """Make the handler's span the current one of this thread or task, and return the function that ends it."""
        model, now = _model_name(calls[0][0]), time.time_ns()
        contexts = [self._call_context(call) for call, _ in calls]
        for within, (_, arrived) in zip(contexts, calls, strict=True):
            self._tracer.start_span(f"wait {model}", within, start_time=arrived).end(now)
        if len(contexts) == 1:
            parent, span = contexts[0], self._tracer.start_span(f"handler {model}", contexts[0], start_time=now)
        else:
            parent, span = Context(), self._start_batch(model, [trace.get_current_span(c) for c in contexts], now)
        # It is never detached: a worker's next batch replaces it, and a task's context ends with the task.
        context.attach(trace.set_span_in_context(span, parent))
        is_traced.set(True)
        return lambda error: _end_handler(span, error)

    def _start_batch(self, model: str, callers: list[trace.Span], now: int) -> trace.Span:
        """A batch belongs to no one caller's trace. It has its own, which is linked to theirs in both directions."""
        sampled = [caller for caller in callers if caller.get_span_context().trace_flags.sampled]
        # Under a parent that is not sampled, neither is the batch.
        parent = Context() if sampled else trace.set_span_in_context(callers[0], Context())
        links = [trace.Link(caller.get_span_context()) for caller in sampled]
        attributes: dict[str, str | int] = {"tensorwire.model": model, "tensorwire.batch.calls": len(callers)}
        span = self._tracer.start_span(f"handler {model}", parent, links=links, attributes=attributes, start_time=now)
        for caller in filter(lambda caller: caller.is_recording(), sampled):
            caller.add_link(span.get_span_context())
        return span

    def _call_context(self, call: rpc.Trace) -> Context:
        """The caller's context with the call's span, which starts on first use."""
        with self._lock:
            if call.span is None:
                callers = propagate.extract(from_headers(call.headers), Context())
                attributes: dict[str, str | int] = {
                    "tensorwire.protocol": call.protocol,
                    "tensorwire.transport": call.transport,
                }
                if model := call.model:
                    attributes["tensorwire.model"], attributes["tensorwire.version"] = model
                kind = trace.SpanKind.INTERNAL if call.transport == "local" else trace.SpanKind.SERVER
                name = f"call {_model_name(call)}".rstrip()
                span = self._tracer.start_span(name, callers, kind, attributes, start_time=call.started)
                call.set_span(trace.set_span_in_context(span, callers))
            within: Context = call.span
            return within

    def _end_calls(self, ended: rpc.EndedCalls) -> None:
        for call, code, end_time, request_id in ended:
            try:
                span = trace.get_current_span(self._call_context(call))
                span.set_attribute("tensorwire.status", StatusCode(code).name)
                if request_id:
                    span.set_attribute("tensorwire.request_id", request_id)
                if code:
                    span.set_status(trace.StatusCode.ERROR, StatusCode(code).name)
                span.end(end_time)
            except Exception:
                logger.exception("the span of a call could not be ended")


def _model_name(call: rpc.Trace) -> str:
    return model[0] if (model := call.model) else ""


def _end_handler(span: trace.Span, error: BaseException | None) -> None:
    if error is not None:
        span.set_status(
            trace.StatusCode.ERROR, error.code.name if isinstance(error, RpcError) else type(error).__name__
        )
        span.record_exception(error)
    span.end()
