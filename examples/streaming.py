"""Forecast a call's tokens once its request is known, and revise that while its reply streams.

pip install openai
python examples/streaming.py
"""

import harness
from fake_model import Reply
from openai import OpenAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_tokencast
from otel_tokencast import TokenCastSpanProcessor

MODEL = "gpt-4o"
MESSAGES = [{"role": "user", "content": "Describe every widget that the shop sells."}]
ANSWER = " ".join(f"Widget {number} is blue, and costs {number} dollars." for number in range(1, 41))


def show(when: str, estimate: otel_tokencast.Estimate | None) -> None:
    if estimate is not None:
        print(f"{when}: {estimate.tokens:,} tokens ({estimate.low:,} to {estimate.high:,})")


def ask(client: OpenAI) -> None:
    call = otel_tokencast.current_run().start_call(model=MODEL, messages=MESSAGES)
    show("Before the call", call.estimate)
    received = 0
    for chunk in client.chat.completions.create(
        model=MODEL, messages=MESSAGES, stream=True, stream_options={"include_usage": True}
    ):
        if chunk.choices and (text := chunk.choices[0].delta.content):
            received += len(text)
            show(f"After {received:,} characters", call.update(text))
        if chunk.usage:
            print(f"Billed: {chunk.usage.total_tokens:,} tokens")


provider = TracerProvider()
provider.add_span_processor(TokenCastSpanProcessor())
trace.set_tracer_provider(provider)

with harness.scripted_model(lambda turn, request: Reply(15, 480, text=ANSWER)), otel_tokencast.run("writer"):
    ask(OpenAI())
