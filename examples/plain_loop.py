"""A hand-written loop, traced by OpenTelemetry's own OpenAI instrumentation.

pip install opentelemetry-instrumentation-genai-openai openai
python examples/plain_loop.py [SCENARIO] [--stream]
"""

import os

import harness
import shop
from chat_loop import solve
from openai import OpenAI
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import otel_tokencast
from otel_tokencast import TokenCastSpanProcessor

provider = TracerProvider()
provider.add_span_processor(TokenCastSpanProcessor())
provider.add_span_processor(BatchSpanProcessor(harness.exporter()))
trace.set_tracer_provider(provider)

# A loop has no tool spans, so its tool calls are read from the model's replies.
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
OpenAIInstrumentor().instrument()

options = harness.options()
with harness.scripted_model(options.scenario):
    client = OpenAI()
    # Nor does it have an agent span, so run() says which calls belong together.
    with otel_tokencast.run("shopper"):
        print(solve(client, shop.TASK, options.stream))
