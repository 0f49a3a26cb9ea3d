"""The stop guard in a hand-written loop with hand-written spans, and the tokens that it saves.

pip install openai
python examples/stop_guard_loop.py
"""

import json
from typing import Any

import harness
import shop
from chat_loop import SCHEMAS, TOOLS
from openai import OpenAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_tokencast
from otel_tokencast import TokenCastSpanProcessor

provider = TracerProvider()
provider.add_span_processor(TokenCastSpanProcessor())  # the guard needs no exporter
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")


def ask(client: OpenAI, messages: list[Any]) -> Any:
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
    with tracer.start_as_current_span("chat gpt-4o", attributes=attributes) as span:
        response = client.chat.completions.create(model="gpt-4o", messages=messages, tools=SCHEMAS)
        usage = response.usage
        span.set_attribute("gen_ai.usage.input_tokens", usage.prompt_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", usage.completion_tokens)
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.prompt_tokens_details.cached_tokens)
        return response.choices[0].message


def execute(call: Any) -> dict[str, str]:
    name, arguments = call.function.name, call.function.arguments
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": arguments,
    }
    with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
        try:
            result = TOOLS[name](**json.loads(arguments))
        except LookupError as error:
            result = str(error)
            span.set_status(trace.StatusCode.ERROR, result)
        span.set_attribute("gen_ai.tool.call.result", result)
    return {"role": "tool", "tool_call_id": call.id, "content": result}


def solve(task: str, guarded: bool) -> str:
    client, messages = OpenAI(), [{"role": "user", "content": task}]
    with otel_tokencast.run("shopper", budget_usd=1.00):
        while True:
            run = otel_tokencast.current_run()
            if guarded and run.should_stop:
                return f"Stopped early, {run.stop_reason}"
            reply = ask(client, messages)
            if not reply.tool_calls:
                return reply.content
            messages += [reply, *map(execute, reply.tool_calls)]


harness.compare(lambda guarded: solve(shop.TASK, guarded))
