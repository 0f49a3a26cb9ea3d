"""The processor on a provider that a backend's SDK owns, whose own exporter sends to a loopback receiver."""

import pytest

from tests.support.stacks import ONLY_REPEAT_SEEN, assert_loopy, having, needs, run_python, totals

needs("langfuse")

streamed_or_not = pytest.mark.parametrize("flags", [[], ["--stream"]], ids=["whole", "streamed"])

LOGFIRE = {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "{receiver}/v1/traces"}
PHOENIX = {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "PHOENIX_COLLECTOR_ENDPOINT": "{receiver}/v1/traces"}
LANGFUSE = {
    "OTEL_EXPORTER_OTLP_ENDPOINT": "",
    "LANGFUSE_BASE_URL": "{receiver}",
    "LANGFUSE_PUBLIC_KEY": "pk-lf-unused",
    "LANGFUSE_SECRET_KEY": "sk-lf-unused",
    "LANGFUSE_OTEL_COMPRESSION": "none",
}


@streamed_or_not
def test_logfire(flags):
    exported = run_python("examples/with_logfire.py", *flags, **LOGFIRE)
    assert_loopy(exported.spans, ONLY_REPEAT_SEEN)
    assert "otel-tokencast" not in exported.stderr


def test_work_that_logfire_hands_to_a_thread_pool_stays_in_its_run():
    application = """
from concurrent.futures import ThreadPoolExecutor
import logfire, otel_tokencast
from opentelemetry import trace

logfire.configure(send_to_logfire=False)
trace.get_tracer_provider().add_span_processor(otel_tokencast.TokenCastSpanProcessor(forecast_every=0))

def chat(tokens):
    usage = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 1}
    trace.get_tracer("app").start_span("chat", attributes={"gen_ai.operation.name": "chat", **usage}).end()

with otel_tokencast.run("shopper"), ThreadPoolExecutor(2) as pool:
    list(pool.map(chat, [10, 20, 30]))
"""
    spans = run_python("-c", application, **LOGFIRE).spans
    assert sum(span.remote_parent for span in spans) == 3
    assert totals(spans) == [(63, 3, 0)]


def test_logfires_additional_span_processors_get_one_line_that_says_what_to_change():
    application = """
import logfire, otel_tokencast

processor = otel_tokencast.TokenCastSpanProcessor(forecast_every=0)
logfire.configure(send_to_logfire=False, inspect_arguments=False, additional_span_processors=[processor])
with otel_tokencast.run("shopper"):
    for _ in range(3):
        with logfire.span("chat", **{"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 10}):
            pass
"""
    exported = run_python("-c", application, **LOGFIRE)
    (line,) = exported.stderr.splitlines()
    assert "add_span_processor" in line
    assert "additional_span_processors" in line
    assert len(exported.spans) == 4
    assert not having("run.id", exported.spans)


@streamed_or_not
def test_langfuse(flags):
    assert_loopy(run_python("examples/with_langfuse.py", *flags, **LANGFUSE).spans)


@streamed_or_not
def test_phoenix(flags):
    assert_loopy(run_python("examples/with_phoenix.py", *flags, **PHOENIX).spans, ONLY_REPEAT_SEEN)


def test_phoenix_drops_its_exporter_without_the_recipes_keyword():
    application = """
from phoenix.otel import register
from otel_tokencast import TokenCastSpanProcessor

provider = register(protocol="http/protobuf")
provider.get_tracer("app").start_span("before").end()
provider.add_span_processor(TokenCastSpanProcessor(forecast_every=0))
provider.get_tracer("app").start_span("after").end()
"""
    assert [span.name for span in run_python("-c", application, **PHOENIX).spans] == ["before"]
