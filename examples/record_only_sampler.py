"""Head sampling that keeps the stop guard working: every span is recorded, and a share is exported.

Run it with `python examples/record_only_sampler.py`.
"""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import Decision, ParentBased, Sampler, SamplingResult, TraceIdRatioBased

import otel_tokencast
from otel_tokencast import TokenCastSpanProcessor


class RecordAll(Sampler):
    """Records the spans that another sampler would drop. Processors see them, and exporters skip them."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def should_sample(self, parent_context, trace_id, name, kind=None, attributes=None, *args, **kwargs):
        result = self._sampler.should_sample(
            parent_context, trace_id, name, kind, attributes, *args, **kwargs
        )
        if result.decision is Decision.DROP:
            return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
        return result

    def get_description(self) -> str:
        return f"RecordAll{{{self._sampler.get_description()}}}"


def new_provider() -> TracerProvider:
    provider = TracerProvider(sampler=RecordAll(ParentBased(TraceIdRatioBased(0.1))))
    provider.add_span_processor(TokenCastSpanProcessor())
    return provider


def overspend(provider: TracerProvider) -> bool:
    """One run that breaks its budget. True if the guard noticed."""
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.usage.input_tokens": 1500,
        "gen_ai.usage.output_tokens": 50,
    }
    with otel_tokencast.run("shopper", budget_tokens=1000, tracer_provider=provider) as run:
        provider.get_tracer("shop").start_span("chat", attributes=call).end()
        return run.should_stop


if __name__ == "__main__":
    provider, exporter = new_provider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    stopped = sum(overspend(provider) for _ in range(200))
    exported = len({span.context.trace_id for span in exporter.get_finished_spans()})
    print(f"The guard caught {stopped} of 200 runs, and {exported} were exported.")
