"""Plays saved spans through the tracker, in the order that their callbacks would have come."""

from collections.abc import Sequence

from otel_tokencast import attributes as names
from otel_tokencast.config import Config
from otel_tokencast.cost.prices import Pricer
from otel_tokencast.cost.tokens import TokenCounter
from otel_tokencast.dialects.reading import read
from otel_tokencast.dialects.roles import stated_role
from otel_tokencast.forecast.interface import Forecaster
from otel_tokencast.runs.clock import latest_start
from otel_tokencast.runs.record import RunRecord, StepRecord
from otel_tokencast.runs.registry import Eviction
from otel_tokencast.runs.report import Report, add_totals, run_so_far
from otel_tokencast.runs.run import Run
from otel_tokencast.runs.tool_steps import resolve_requests
from otel_tokencast.runs.tracker import Tracker
from otel_tokencast.runs.tree import Node, span_key
from otel_tokencast.spans import Attributes, Span
from otel_tokencast.steps import Role


class Replay:
    def __init__(
        self, config: Config, forecaster: Forecaster | None = None, *, steps: bool = True, text: bool = False
    ) -> None:
        pricer = Pricer(config.price_per_1m, config.prices)
        self._tracker = Tracker(config, pricer, forecaster, lambda span: span, self._evicted, steps)
        self._counter = TokenCounter()
        self._text = text
        self._records: list[RunRecord] = []

    def feed(self, spans: Sequence[Span]) -> list[RunRecord]:
        """Take all the spans of one trace, and return the runs that they close."""
        tracker = self._tracker
        roles = {span.span_id: stated_role(span.name, span.scope, span.attributes) for span in spans}
        nodes: dict[int, Node] = {}
        for _, ends, _, _, span in _callbacks(spans, roles):
            if ends:
                node = nodes[span.span_id]
                report = tracker.end(node, span, read(span, self._counter, node.has_calls), 0.0)
                if report is not None and names.RUN_FINAL in report and node.run is not None:
                    self._record(node.run, report, span.attributes)
                continue
            parent = None
            if span.parent_id is not None and not span.remote_parent:
                parent = nodes.get(span.parent_id)
                if parent is None and span.parent_id not in roles:
                    parent = nodes[span.parent_id] = tracker.stand_in(
                        span_key(span.trace_id, span.parent_id), 0.0
                    )
            node = Node(span_key(span.trace_id, span.span_id), parent, span.start, span.scope, span, 0.0)
            node.role, node.sure = roles[span.span_id], True
            nodes[span.span_id] = node
            tracker.start(node, span.name)
        for node in nodes.values():
            if node.absent:  # the file lacks the span that would have closed this run
                if node.run is not None and not node.run.closed:
                    self._record_open(node.run)
                tracker.end_unseen(node.key)
        return self._take()

    def finish(self) -> list[RunRecord]:
        """The runs joined by conversation, which no span closes."""
        for run in list(self._tracker.registry.runs):
            self._record_open(run)
            self._tracker.registry.forget(run)
        return self._take()

    def _evicted(self, run: Run | None, reason: Eviction) -> None:
        if run is not None:
            self._record_open(run)

    def _record_open(self, run: Run) -> None:
        if run.root.lane is not None:
            resolve_requests(run, run.root.lane, None, ())
        if run.has_steps:
            report = run_so_far(run)
            add_totals(report, run)
            self._record(run, report, {})

    def _record(self, run: Run, report: Report, labels: Attributes) -> None:
        ledger = run.ledger
        records: list[StepRecord] = []
        if ledger.history is not None:
            for step in (*ledger.history, *ledger.steps):
                if step.done:
                    record = step.record or StepRecord(0, "llm", None)
                    record.index, record.start, record.end = ledger.index_of(step), step.start, step.end
                    record.tokens, record.cost_usd = step.tokens, step.cost
                    record.failed, record.repeated = step.failed, step.repeated
                    record.in_tail = step is not ledger.signal and ledger.in_tail(step)
                    if not self._text:
                        record.input_text = record.output_text = None
                    records.append(record)
        trace_id = run.root.key >> 64 & (1 << 128) - 1
        self._records.append(RunRecord(report, records, trace_id=trace_id, labels=labels))

    def _take(self) -> list[RunRecord]:
        records, self._records = self._records, []
        return records


_Callback = tuple[tuple[int, int], bool, int, int, Span]


def _callbacks(spans: Sequence[Span], roles: dict[int, Role | None]) -> list[_Callback]:
    """Each span's start and end, in time order, mended where clocks disagree with the tree.

    A child starts after its parent. A parent that is no step stays open until its children end, so that the
    run's last word includes them.
    """
    children: dict[int | None, list[Span]] = {}
    for span in spans:
        local = span.parent_id in roles and not span.remote_parent
        children.setdefault(span.parent_id if local else None, []).append(span)
    order: list[tuple[Span, int, int]] = []  # parents first, each with its depth and mended start
    pending = [(span, 0, latest_start(span.start)) for span in reversed(children.pop(None, ()))]
    while pending or children:
        if not pending:  # spans that are their own ancestors: cut the loop
            siblings = next(iter(children.values()))
            first = siblings.pop(0)
            if not siblings:
                del children[first.parent_id]
            first.parent_id = None
            pending.append((first, 0, latest_start(first.start)))
        span, depth, start = pending.pop()
        order.append((span, depth, start))
        for child in reversed(children.pop(span.span_id, ())):
            pending.append((child, depth + 1, max(latest_start(child.start), start)))

    by_id = {span.span_id: span for span in spans}
    held: dict[int | None, int] = {}
    callbacks: list[_Callback] = []
    for number, (span, depth, start) in reversed(list(enumerate(order))):
        role = roles[span.span_id]
        last = max(span.end, start + 1, held.get(span.span_id, 0))
        end = last if depth == 0 or (role != "llm" and role != "tool") else max(span.end, start + 1)
        if (
            depth
            and span.parent_id is not None
            and (role != "agent" or span.start <= by_id[span.parent_id].end)
        ):
            held[span.parent_id] = max(held.get(span.parent_id, 0), last)
        # At one instant, ends come before starts, children end first, and parents start first.
        callbacks.append(((start, 1), False, depth, number, span))
        callbacks.append(((end, 0), True, -depth, number, span))
    callbacks.sort()
    return callbacks
