"""A real agent's figures arrive over both OTLP protocols, wherever the processor stands among the others."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

from examples import shop
from examples.fake_model import FakeModel
from otel_tokencast import TokenCastSpanProcessor
from otel_tokencast.demo.receiver import Receiver, decode
from tests.support.shopper import shopper
from tests.support.stacks import assert_loopy


@contextmanager
def over_http():
    with Receiver() as receiver:
        yield HttpExporter(receiver.url), receiver.spans


@contextmanager
def over_grpc():
    spans = []

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(decode(request.SerializeToString()))
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield GrpcExporter(f"127.0.0.1:{port}", insecure=True), spans
    finally:
        server.stop(None).wait()


@pytest.mark.parametrize("protocol", [over_http, over_grpc])
@pytest.mark.parametrize("sender", [BatchSpanProcessor, SimpleSpanProcessor])
@pytest.mark.parametrize("ours", ["before", "after"])
def test_the_figures_arrive(protocol, sender, ours):
    with protocol() as (exporter, arrived), FakeModel("loopy") as model:
        provider, processors = TracerProvider(), [TokenCastSpanProcessor(), sender(exporter)]
        for processor in processors if ours == "before" else reversed(processors):
            provider.add_span_processor(processor)
        asyncio.run(shopper(provider, model.base_url).run(shop.TASK))
        provider.shutdown()
    assert len(arrived) == 12
    assert_loopy(arrived)
