"""The stop guard in a pydantic-ai agent, and the tokens that it saves.

pip install "pydantic-ai-slim[openai]"
python examples/stop_guard_pydantic_ai.py
"""

import asyncio

import harness
import shop
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent
from shopper import shopper

from otel_tokencast import TokenCastSpanProcessor, current_run

provider = TracerProvider()
provider.add_span_processor(TokenCastSpanProcessor())  # the guard needs no exporter
trace.set_tracer_provider(provider)

Agent.instrument_all()


async def solve(task: str, guarded: bool) -> str:
    async with shopper().iter(task) as steps:
        async for node in steps:
            run = current_run()
            if guarded and Agent.is_model_request_node(node) and run.should_stop:
                return f"Stopped early, {run.stop_reason}"
    return steps.result.output


harness.compare(lambda guarded: asyncio.run(solve(shop.TASK, guarded)))
