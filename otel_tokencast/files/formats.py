"""Tells the formats apart by their content, and hands each to its reader."""

import io
import json
from collections.abc import Iterator
from typing import IO, Any

from otel_tokencast.files import console, jaeger, otlp_json
from otel_tokencast.files.errors import Malformed, NotTraces, excerpt
from otel_tokencast.files.json_stream import JsonStream
from otel_tokencast.files.saved import SavedSpan

Content = list[SavedSpan]


def read_contents(head: bytes, stream: IO[bytes]) -> Iterator[Content]:
    for line, document in JsonStream(io.TextIOWrapper(stream, json.detect_encoding(head))):
        try:
            yield from _document(document)
        except Malformed as error:
            error.place = f"line {line}"
            raise


def _document(document: Any) -> Iterator[Content]:
    if isinstance(document, list):
        for item in document:
            yield from _document(item)
    elif not isinstance(document, dict):
        raise NotTraces(f"expected a trace, found {excerpt(document)}")
    elif any(key in document for key in otlp_json.REQUEST_KEYS):
        yield list(otlp_json.request_spans(document))
    elif "data" in document:
        yield from _document(document["data"])
    elif "spans" in document:
        yield list(jaeger.trace_spans(document))
    elif console.is_span(document):
        yield [console.span(document)]
    else:
        raise NotTraces("not a trace")
