"""The processor on the tracer provider that Logfire owns.

pip install logfire openai
LOGFIRE_SEND_TO_LOGFIRE=true python examples/with_logfire.py [SCENARIO] [--stream]
"""

import harness
import logfire
import shop
from chat_loop import solve
from openai import OpenAI
from opentelemetry import trace

import otel_tokencast
from otel_tokencast import TokenCastSpanProcessor

logfire.configure()
trace.get_tracer_provider().add_span_processor(TokenCastSpanProcessor())

logfire.instrument_openai()

options = harness.options()
with harness.scripted_model(options.scenario), otel_tokencast.run("shopper"):
    print(solve(OpenAI(), shop.TASK, options.stream))
