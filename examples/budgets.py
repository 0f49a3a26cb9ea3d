"""The two budget alerts on a runaway agent that nothing stops.

pip install "pydantic-ai-slim[openai]"
python examples/budgets.py
"""

import harness
import shop
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent
from shopper import shopper

import otel_tokencast
from otel_tokencast import TokenCastSpanProcessor

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(TokenCastSpanProcessor(budget_usd=2.00))
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

Agent.instrument_all()

with harness.scripted_model("runaway"):
    agent = shopper()
    with otel_tokencast.run("free-tier", budget_tokens=20_000):
        agent.run_sync(shop.TASK)

for alert in ("tokencast.alert.forecast_over_budget", "tokencast.alert.over_budget"):
    first = next(span.attributes for span in exporter.get_finished_spans() if alert in span.attributes)
    calls, tokens = first["tokencast.run.llm_calls"], first["tokencast.run.tokens"]
    print(f"{alert}: from call {calls}, at {tokens:,} tokens")
