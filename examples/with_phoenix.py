"""The processor on the tracer provider that Phoenix owns.

pip install arize-phoenix-otel openinference-instrumentation-openai openai
PHOENIX_COLLECTOR_ENDPOINT=http://localhost:6006 python examples/with_phoenix.py [SCENARIO] [--stream]
"""

import harness
import shop
from chat_loop import solve
from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from phoenix.otel import register

import otel_tokencast
from otel_tokencast import TokenCastSpanProcessor

provider = register(protocol="http/protobuf", batch=True)
provider.add_span_processor(TokenCastSpanProcessor(), replace_default_processor=False)

OpenAIInstrumentor().instrument()

options = harness.options()
with harness.scripted_model(options.scenario), otel_tokencast.run("shopper"):
    print(solve(OpenAI(), shop.TASK, options.stream))
