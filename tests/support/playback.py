"""Plays saved spans through the real SDK."""

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags

from tests.support.tracing import Tracing


class _SavedIds(IdGenerator):
    span = None

    def generate_span_id(self):
        return self.span.span_id

    def generate_trace_id(self):
        return self.span.trace_id


class Playback(Tracing):
    def __init__(self, **options):
        self._ids = _SavedIds()
        limits = SpanLimits(max_span_attributes=1000)
        provider = TracerProvider(id_generator=self._ids, span_limits=limits, shutdown_on_exit=False)
        super().__init__(provider=provider, **options)

    def play(self, spans, order=None, keys_at_start=None, scope=None):
        """`order` gives a span's places among the start and end callbacks. By default its times do."""
        order = order or (lambda span: (span.start, span.end))
        events = sorted(
            (place, ends, number)
            for number, span in enumerate(spans)
            for ends, place in enumerate(order(span))
        )
        live = {}
        for _, ends, number in events:
            saved = spans[number]
            if ends:
                _end(live[number], saved)
                continue
            keys = saved.attributes if keys_at_start is None else keys_at_start(saved)
            self._ids.span = saved
            live[number] = self.provider.get_tracer(scope or saved.scope).start_span(
                saved.name,
                _parent_context(saved),
                attributes={key: saved.attributes[key] for key in keys if key in saved.attributes},
                start_time=saved.start,
            )


def _parent_context(saved):
    if saved.parent_id is None:
        return Context()
    parent = SpanContext(saved.trace_id, saved.parent_id, saved.remote_parent, TraceFlags(TraceFlags.SAMPLED))
    return trace.set_span_in_context(NonRecordingSpan(parent))


def _end(span, saved):
    span.set_attributes(saved.attributes)
    span._attributes.dropped += saved.dropped_attributes
    for name, attributes in saved.events:
        span.add_event(name, attributes)
    if saved.failed:
        span.set_status(StatusCode.ERROR, saved.status_message)
    span.end(saved.end)
