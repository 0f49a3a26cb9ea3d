from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from otel_tokencast.config import Config
from otel_tokencast.files.errors import InputError, Malformed
from otel_tokencast.files.formats import read_contents
from otel_tokencast.files.saved import whole_trace
from otel_tokencast.files.sources import Paths, find_sources, open_source
from otel_tokencast.files.store import Store
from otel_tokencast.runs.record import RunRecord
from otel_tokencast.spans import Span

Progress = Callable[[str, int, int], None]  # the stage, how much of it is done, and its total


def read_traces(paths: Paths, *, progress: Progress | None = None) -> Iterator[list[Span]]:
    with closing(Store()) as store:
        for number, source in enumerate(find_sources(paths)):
            try:
                with open_source(source, lambda _: None) as (head, stream):
                    for content in read_contents(head, stream):
                        store.add_spans(number, content)
            except Malformed as error:
                raise InputError(f"{source.name}: {error.place}: {error}") from None
        for _, pieces in store:
            yield whole_trace(chain.from_iterable(pieces))


def read_runs(
    paths: Paths,
    config: Config,
    *,
    forecaster: Any = None,
    steps: bool = True,
    text: bool = False,
    progress: Progress | None = None,
) -> Iterator[RunRecord]:
    from otel_tokencast.runs.replay import Replay

    replay = Replay(config, forecaster, steps=steps, text=text)
    for spans in read_traces(paths, progress=progress):
        yield from replay.feed(spans)
    yield from replay.finish()
