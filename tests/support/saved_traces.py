"""Spans from the real SDK, and the ways they end up in files."""

import base64
import io
import itertools
import json

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, set_span_in_context

_numbers = itertools.count(0xA1)
_clock = itertools.count(1_780_000_000 * 10**9, 10**9)


class _CountingIds(IdGenerator):
    def generate_span_id(self):
        return next(_numbers)

    generate_trace_id = generate_span_id


class Recorder:
    def __init__(self, service="shop"):
        self._exporter = InMemorySpanExporter()
        resource = Resource({"service.name": service})
        provider = TracerProvider(resource=resource, id_generator=_CountingIds(), shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self._tracer = provider.get_tracer("tests")

    @property
    def spans(self):
        return list(self._exporter.get_finished_spans())

    def start(self, name, attributes=None, parent=None, **options):
        context = parent and set_span_in_context(parent)
        return self._tracer.start_span(
            name, context, attributes=attributes, start_time=next(_clock), **options
        )

    def end(self, span):
        span.end(next(_clock))
        return span

    def agent(self, name="pricer", parent=None, **options):
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return self.start(f"invoke_agent {name}", attributes, parent, **options)

    def chat(self, parent, tokens=100, model="gpt-4o", extra=None):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.request.temperature": 0.5,
            "gen_ai.request.stream": False,
            "gen_ai.response.finish_reasons": ("stop",),
        }
        if tokens:
            attributes |= {"gen_ai.usage.input_tokens": tokens - 10, "gen_ai.usage.output_tokens": 10}
        return self.end(self.start(f"chat {model}", attributes | (extra or {}), parent))

    def tool(self, parent, name="get_price", arguments='{"symbol": "ÄCME"}', fails=False):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": arguments,
        }
        span = self.start(f"execute_tool {name}", attributes, parent)
        if fails:
            span.add_event("exception", {"exception.type": "KeyError"}, next(_clock))
            span.set_status(StatusCode.ERROR, "no close")
        return self.end(span)


def agent_run(failures=1, name="pricer", tokens=100, model="gpt-4o", tool="get_price"):
    """A call, a search and a call, then a failing tool and a call for each failure."""
    recorder = Recorder()
    agent = recorder.agent(name)
    recorder.chat(agent, tokens, model)
    recorder.tool(agent, "search")
    recorder.chat(agent, tokens, model)
    for _ in range(failures):
        recorder.tool(agent, tool, fails=True)
        recorder.chat(agent, tokens, model)
    recorder.end(agent)
    return recorder.spans


class _ReadSpan(ReadableSpan):
    dropped_attributes = 0


def as_sdk_span(span):
    """A span from a file, to be written again in another format."""
    made = _ReadSpan(
        span.name,
        SpanContext(span.trace_id, span.span_id, False),
        span.parent_id and SpanContext(span.trace_id, span.parent_id, span.remote_parent),
        Resource({"service.name": "shop"}),
        span.attributes,
        [Event(name, attributes, span.start) for name, attributes in span.events],
        status=Status(StatusCode.ERROR, span.status_message) if span.failed else Status(),
        start_time=span.start,
        end_time=span.end,
        instrumentation_scope=InstrumentationScope(span.scope),
    )
    made.dropped_attributes = span.dropped_attributes
    return made


def protobuf(spans):
    return encode_spans(spans).SerializeToString()


def framed_protobuf(spans):
    return b"".join(len(message).to_bytes(4) + message for message in (protobuf([span]) for span in spans))


def otlp_base64(spans, **options):
    return MessageToDict(encode_spans(spans), **options)


def otlp(spans, flags=True):
    request = otlp_base64(spans, use_integers_for_enums=True)
    for span in spans_in(request):
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64decode(span[key]).hex()
        if not flags:
            del span["flags"]
    return request


def spans_in(request):
    return [s for batch in request["resourceSpans"] for group in batch["scopeSpans"] for s in group["spans"]]


def lines(documents):
    return "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in documents)


def otlp_lines(spans):
    return lines(otlp([span]) for span in spans)


def tempo(spans):
    batches = otlp_base64(spans)["resourceSpans"]
    for batch in batches:
        batch["instrumentationLibrarySpans"] = [
            {"instrumentationLibrary": group["scope"], "spans": group["spans"]}
            for group in batch.pop("scopeSpans")
        ]
    return {"batches": batches}


def console(spans):
    out = io.StringIO()
    ConsoleSpanExporter(out=out).export(spans)
    return out.getvalue()


def _tags(attributes):
    kinds = {str: "string", int: "int64", float: "float64", bool: "bool"}
    values = {
        key: json.dumps(value) if isinstance(value, tuple) else value for key, value in attributes.items()
    }
    return [{"key": key, "type": kinds[type(value)], "value": value} for key, value in values.items()]


def jaeger(spans):
    trace_id = f"{spans[0].context.trace_id:x}"

    def convert(span):
        tags = {"otel.scope.name": span.instrumentation_scope.name, "span.kind": span.kind.name.lower()}
        if not span.status.is_ok:
            tags |= {"otel.status_code": "ERROR", "otel.status_description": span.status.description}
        if span.dropped_attributes:
            tags["otel.dropped_attributes_count"] = span.dropped_attributes
        parents = [span.parent.span_id] if span.parent else []
        return {
            "traceID": trace_id,
            "spanID": f"{span.context.span_id:x}",
            "operationName": span.name,
            "references": [{"refType": "CHILD_OF", "traceID": trace_id, "spanID": f"{p:x}"} for p in parents],
            "startTime": span.start_time // 1000,
            "duration": (span.end_time - span.start_time) // 1000,
            "tags": _tags({**span.attributes, **tags}),
            "logs": [{"fields": _tags({"event": event.name, **event.attributes})} for event in span.events],
            "processID": span.resource.attributes["service.name"],
        }

    services = {span.resource.attributes["service.name"] for span in spans}
    processes = {service: {"serviceName": service, "tags": []} for service in services}
    return {"traceID": trace_id, "spans": [convert(span) for span in spans], "processes": processes}
