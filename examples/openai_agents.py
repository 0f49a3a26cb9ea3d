"""An OpenAI Agents SDK agent, traced by OpenInference.

pip install openai-agents openinference-instrumentation-openai-agents
python examples/openai_agents.py [SCENARIO] [--stream]
"""

import asyncio

import harness
import shop
from agents import Agent, Runner, function_tool
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_tokencast import TokenCastSpanProcessor

provider = TracerProvider()
provider.add_span_processor(TokenCastSpanProcessor())
provider.add_span_processor(BatchSpanProcessor(harness.exporter()))
trace.set_tracer_provider(provider)

# Exclusive: this takes the place of the SDK's own upload of traces to OpenAI.
OpenAIAgentsInstrumentor().instrument(exclusive_processor=True)

tools = [function_tool(tool) for tool in (shop.search, shop.get_price, shop.job_status)]
agent = Agent(name="shopper", model="gpt-4o", tools=tools)


async def answer(stream: bool) -> str:
    if not stream:
        return (await Runner.run(agent, shop.TASK, max_turns=50)).final_output
    result = Runner.run_streamed(agent, shop.TASK, max_turns=50)
    async for _ in result.stream_events():
        pass
    return result.final_output


options = harness.options()
with harness.scripted_model(options.scenario):
    print(asyncio.run(answer(options.stream)))
