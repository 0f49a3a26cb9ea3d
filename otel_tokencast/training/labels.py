"""Which task and source each recorded run belongs to."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from otel_tokencast.runs.record import RunRecord

FEWEST_TASKS = 4


class _Labelled(Protocol):
    source: str
    task: str


Item = TypeVar("Item", bound=_Labelled)


class TooFewRuns(ValueError):
    """The traces can't be trained or scored on. The message says what they lack."""


def labelled(
    runs: Iterable[RunRecord], ended: list[Item], task_attribute: str | None, source_attribute: str | None
) -> list[Item]:
    """Drain `ended`, which a forecaster fills while `runs` are read, and label its items from their runs.

    An item comes with its agent as its source, and a hash of its first user message, if any, as its task.
    """
    items: list[Item] = []
    places: list[str] = []
    unmet = {task_attribute, source_attribute} - {None}
    for number, run in enumerate(runs):
        labels = {
            name: str(run.labels[name]) for name in (task_attribute, source_attribute) if name in run.labels
        }
        unmet -= labels.keys()
        for item in ended:
            item.task = labels.get(task_attribute, item.task or f"run {number}")
            item.source = labels.get(source_attribute, item.source)
            items.append(item)
            places.append(f"run {number}")
        ended.clear()
    if not items:
        raise TooFewRuns("no run has ended with token counts for all its LLM calls")
    if unmet:
        raise TooFewRuns(f"no run's closing span has the attribute {min(map(str, unmet))}")
    # A job that always starts with the same message has nothing but its runs to be split by.
    if task_attribute is None and len({item.task for item in items}) < FEWEST_TASKS:
        for item, place in zip(items, places, strict=True):
            item.task = place
    return items
