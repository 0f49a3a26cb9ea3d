"""Every use of the OpenTelemetry SDK's internals."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import StatusCode

from otel_tokencast.spans import Attributes, Span

# The span holds its own claim, so that a child finds an ended parent for as long as anyone else can.
_CLAIM = "_tokencast_claim"


def claim_of(span: Any) -> Any:
    return getattr(span, _CLAIM, None)


def set_claim(span: Any, claim: Any) -> None:
    setattr(span, _CLAIM, claim)


def attributes_of(span: Any) -> Attributes:
    """The span's attributes, not to be changed. The public view costs a call and a lock for each key."""
    try:
        attributes: Attributes = span._attributes._dict
    except AttributeError:
        return dict(span.attributes or {})
    return attributes


def snapshot(span: Any, attributes: Attributes) -> Span:
    context, parent, status, scope = span.context, span.parent, span.status, span.instrumentation_scope
    events = (
        [(event.name, event.attributes or {}) for event in span.events] if getattr(span, "_events", 1) else ()
    )
    return Span(
        context.trace_id,
        context.span_id,
        None if parent is None else parent.span_id,
        name_of(span),
        int(span.start_time),
        int(span.end_time or span.start_time),
        attributes,
        "" if scope is None else scope.name,
        status.status_code is StatusCode.ERROR,
        status.description or "",
        events,
        parent is not None and parent.is_remote,
        span.dropped_attributes,
    )


def name_of(span: Any) -> str:
    name = span.name
    return name if isinstance(name, str) else ""


def write(span: Any, values: Mapping[str, Any]) -> bool:
    """Add attributes to a span in `_on_ending`, evicting none of the user's. False if they were lost."""
    bounded = getattr(span, "_attributes", None)
    if isinstance(getattr(bounded, "maxlen", None), int):
        bounded.maxlen += len(values)  # type: ignore[union-attr]
    if span.is_recording():
        span.set_attributes(values)
    elif hasattr(bounded, "_dict"):  # SDK 1.40 to 1.45 close the span before they call the hook
        bounded._dict.update(values)  # type: ignore[union-attr]
    return next(iter(values)) in attributes_of(span)
