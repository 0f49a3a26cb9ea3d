"""A pydantic-ai agent, which traces itself.

pip install "pydantic-ai-slim[openai]"
python examples/pydantic_ai_agent.py [SCENARIO] [--stream]
"""

import asyncio

import harness
import shop
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from shopper import shopper

from otel_tokencast import TokenCastSpanProcessor

provider = TracerProvider()
provider.add_span_processor(TokenCastSpanProcessor())
provider.add_span_processor(BatchSpanProcessor(harness.exporter()))
trace.set_tracer_provider(provider)

Agent.instrument_all()


async def answer(stream: bool) -> str:
    agent = shopper()
    if not stream:
        return (await agent.run(shop.TASK)).output
    async with agent.run_stream(shop.TASK) as result:
        return await result.get_output()


options = harness.options()
with harness.scripted_model(options.scenario):
    print(asyncio.run(answer(options.stream)))
