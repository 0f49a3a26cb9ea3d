"""An application that never mentions otel-tokencast.

pip install opentelemetry-distro "pydantic-ai-slim[openai]"
opentelemetry-instrument --traces_exporter console --metrics_exporter none python examples/zero_code.py
"""

import harness
import shop
from pydantic_ai import Agent
from shopper import shopper

Agent.instrument_all()

with harness.scripted_model("loopy"):
    print(shopper().run_sync(shop.TASK).output)
