import socket
import threading

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider

from examples.fake_model import FakeModel
from tests.support.shop_agent import reporting, run_agent


class Watched(OTLPSpanExporter):
    """Notes how each export ended, and on which thread."""

    def __init__(self, port):
        super().__init__(f"http://127.0.0.1:{port}/v1/traces", timeout=0.2)
        self.outcomes = set()

    def export(self, spans):
        result = super().export(spans)
        self.outcomes.add((result.name, threading.current_thread()))
        return result


@pytest.mark.parametrize("state", ["refusing", "hanging"])
def test_with_the_collector_down_the_agent_runs_as_before(state):
    with FakeModel("loopy") as before:
        answer = run_agent(TracerProvider(shutdown_on_exit=False), before.base_url)

    with socket.socket() as collector, FakeModel("loopy") as after:
        collector.bind(("127.0.0.1", 0))
        if state == "hanging":
            collector.listen()
        exporter = Watched(collector.getsockname()[1])
        with reporting("shop", exporter) as provider:
            assert run_agent(provider, after.base_url) == answer

    assert after.replies == before.replies
    [(result, thread)] = exporter.outcomes
    assert result == "FAILURE"
    assert thread is not threading.current_thread()
