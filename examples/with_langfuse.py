"""The processor on a tracer provider that Langfuse exports from.

pip install langfuse openai
export LANGFUSE_BASE_URL=... LANGFUSE_PUBLIC_KEY=... LANGFUSE_SECRET_KEY=...
python examples/with_langfuse.py [SCENARIO] [--stream]
"""

import chat_loop
import harness
import shop
from langfuse import get_client, observe
from langfuse.openai import OpenAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_tokencast import TokenCastSpanProcessor

provider = TracerProvider()
provider.add_span_processor(TokenCastSpanProcessor())
trace.set_tracer_provider(provider)
langfuse = get_client()  # it adds its exporter to the provider that is already there

for name, tool in chat_loop.TOOLS.items():
    chat_loop.TOOLS[name] = observe(as_type="tool")(tool)


@observe(as_type="agent")
def shopper(task: str, stream: bool) -> str:
    return chat_loop.solve(OpenAI(), task, stream)


options = harness.options()
with harness.scripted_model(options.scenario):
    print(shopper(shop.TASK, options.stream))
langfuse.flush()
