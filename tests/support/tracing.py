"""A real provider with the processor and an exporter, and short ways to make agent spans on it."""

import contextlib
import json

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from otel_tokencast import TokenCastSpanProcessor

AGENT = {"gen_ai.operation.name": "invoke_agent"}


def ours(attributes):
    """The `tokencast.` attributes, without that prefix."""
    return {
        key.removeprefix("tokencast."): value
        for key, value in attributes.items()
        if key.startswith("tokencast.")
    }


def chat_attributes(sent=100, received=10, *, model="gpt-4o", asks=None, **more):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    if sent is not None:
        attributes |= {"gen_ai.usage.input_tokens": sent, "gen_ai.usage.output_tokens": received}
    if asks is not None:
        parts = [{"type": "tool_call", "name": name, "arguments": arguments} for name, arguments in asks]
        attributes["gen_ai.output.messages"] = json.dumps([{"role": "assistant", "parts": parts}])
    return attributes | more


def tool_attributes(name, arguments=None, result=None, **more):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    if arguments is not None:
        attributes["gen_ai.tool.call.arguments"] = (
            arguments if isinstance(arguments, str) else json.dumps(arguments)
        )
    if result is not None:
        attributes["gen_ai.tool.call.result"] = result
    return attributes | more


class Tracing:
    """With `late`, spans start with nothing but a name that gives no hint, as in some stacks."""

    def __init__(self, *, late=False, provider=None, processor=True, **options):
        self.late = late
        self.provider = provider or TracerProvider(shutdown_on_exit=False)
        self.exporter = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        if processor:
            self.processor = TokenCastSpanProcessor(**{"forecast_every": 0, **options})
            self.provider.add_span_processor(self.processor)
        self.tracer = self.provider.get_tracer("test")

    @contextlib.contextmanager
    def span(self, name="span", attributes=None, *, scope="test", **options):
        tracer = self.provider.get_tracer(scope)
        with tracer.start_as_current_span(
            name, attributes=None if self.late else attributes, **options
        ) as span:
            yield span
            span.set_attributes(attributes or {})

    def agent(self, name="assistant", **more):
        return self.span(name, {**AGENT, "gen_ai.agent.name": name, **more})

    def chat(self, *arguments, **more):
        with self.span("model", chat_attributes(*arguments, **more)) as span:
            return span

    def tool(self, name, arguments=None, result=None, *, failed=False, **more):
        with self.span("work", tool_attributes(name, arguments, result, **more)) as span:
            if failed:
                span.set_status(StatusCode.ERROR)
            return span

    def loopy(self):
        """A search, then a price lookup that fails four times."""
        for turn in range(6):
            self.chat(1000 + 200 * turn, 50 + 10 * turn)
            if turn == 0:
                self.tool("search", {"q": "ACME"})
            elif turn < 5:
                self.tool("get_price", {"symbol": "ACME"}, failed=True)

    @property
    def reports(self):
        """Our attributes on each exported span, in the order that they ended."""
        return [ours(span.attributes) for span in self.exporter.get_finished_spans()]

    @property
    def finals(self):
        return [report for report in self.reports if report.get("run.final")]

    @property
    def final(self):
        (final,) = self.finals
        return final

    def values(self, name):
        return [report[name] for report in self.reports if name in report]
