"""Sends spans that have ended to the collector, from a thread and through a bounded queue."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import requests
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    get_current_span,
    set_span_in_context,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from orchestrator.settings.traces import TraceSettings

PATH = "/v1/traces"
QUEUED_SPANS, BATCH_SPANS = 2048, 64
SEND_EVERY_MILLISECONDS = 500
SEND_SECONDS, CLOSE_SECONDS = 5, 2


@dataclass(frozen=True)
class Span:
    name: str
    began_at: float
    ended_at: float
    attributes: Mapping[str, Any] = field(default_factory=dict)  # None leaves one out.
    error: str | None = None
    kind: SpanKind = SpanKind.INTERNAL


class Place:
    """Where a task's span stands. It follows from what is stored, so that every server finds the same."""

    def __init__(self, response_id: str, traceparent: str | None) -> None:
        self.caller = TraceContextTextMapPropagator().extract({"traceparent": (traceparent or "").lower()}, Context())
        parent, digits = get_current_span(self.caller).get_span_context(), response_id.removeprefix("resp_")
        flags = parent.trace_flags if parent.is_valid else TraceFlags(TraceFlags.SAMPLED)
        self.own = SpanContext(parent.trace_id or int(digits, 16), int(digits[-16:], 16), False, flags)


class _Ids(RandomIdGenerator):
    chosen: SpanContext | None = None

    def generate_span_id(self) -> int:
        return self.chosen.span_id if self.chosen else super().generate_span_id()

    def generate_trace_id(self) -> int:
        return self.chosen.trace_id if self.chosen else super().generate_trace_id()


class Exporter:
    def __init__(self, settings: TraceSettings) -> None:
        assert settings.endpoint
        session = requests.Session()
        session.trust_env = False  # No proxy and no .netrc.
        self._otlp = OTLPSpanExporter(
            settings.endpoint.rstrip("/").removesuffix(PATH) + PATH,
            certificate_file=str(settings.ca_file) if settings.ca_file else None,
            headers={name: value.get_secret_value() for name, value in settings.headers.items()},
            timeout=SEND_SECONDS,
            session=session,
        )
        self._ids = _Ids()
        resource = Resource.create({"service.name": settings.service_name, "service.version": version("fumehood")})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(
            BatchSpanProcessor(self._otlp, QUEUED_SPANS, SEND_EVERY_MILLISECONDS, BATCH_SPANS)
        )
        self._tracer = self._provider.get_tracer("fumehood")

    def send_task(self, place: Place, span: Span) -> None:
        self._send(span, place.caller, place.own)

    def send_part(self, place: Place, span: Span) -> None:
        self._send(span, set_span_in_context(NonRecordingSpan(place.own), Context()))

    def close(self) -> None:
        """A collector that is down holds it up for a few seconds at most."""
        giving_up = threading.Timer(CLOSE_SECONDS, self._otlp.shutdown)
        giving_up.start()
        self._provider.shutdown()
        giving_up.cancel()

    def _send(self, span: Span, parent: Context, ids: SpanContext | None = None) -> None:
        self._ids.chosen = ids
        given = {**span.attributes, "error.type": span.error}
        attributes = {key: value for key, value in given.items() if value is not None}
        made = self._tracer.start_span(span.name, parent, span.kind, attributes, start_time=int(span.began_at * 1e9))
        if span.error:
            made.set_status(StatusCode.ERROR)
        made.end(int(max(span.began_at, span.ended_at) * 1e9))  # Another replica's clock may be ahead.
