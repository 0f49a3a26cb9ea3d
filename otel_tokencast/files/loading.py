"""The first pass: every source is read and checked before any result comes out."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from otel_tokencast.files.errors import InputError, Malformed, NotTraces
from otel_tokencast.files.formats import read_contents
from otel_tokencast.files.sources import Source, open_source
from otel_tokencast.files.store import Store

READING = "Reading"

Progress = Callable[[str, int, int], None]  # the stage, how much of it is done, and its total or 0
Warn = Callable[[str], None]

_TRACE_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".otlp", ".pb", ".binpb", ".proto", ".protobuf"})


@contextmanager
def loaded(sources: list[Source], progress: Progress, warn: Warn) -> Iterator[tuple[Store, set[int]]]:
    """A store with the content of the sources, and the numbers of those that had any."""
    total = sum(source.size for source in sources) if all(s.size or s.in_folder for s in sources) else 0
    done = 0

    def on_read(size: int) -> None:
        progress(READING, done + size, total)

    try:
        with closing(Store([source.name for source in sources])) as store:
            used = set()
            for number, source in enumerate(sources):
                if _load(source, number, store, on_read, warn):
                    used.add(number)
                done += source.size
            yield store, used
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot keep a temporary file ({error}); point TMPDIR at free space") from None


def _load(source: Source, number: int, store: Store, on_read: Callable[[int], None], warn: Warn) -> bool:
    found = False
    try:
        with open_source(source, on_read) as (head, stream):
            for content in filter(None, read_contents(head, stream)):
                store.add(number, content)
                found = True
        if not found:
            raise NotTraces("no run: the file has no spans or steps" if head else "no run: the file is empty")
    except Malformed as error:
        message = ": ".join(filter(None, (source.name, error.place, str(error))))
        if found or not source.in_folder or not _is_bystander(source, error):
            raise InputError(message) from None
        warn(f"skipped {message}")
    return found


def _is_bystander(source: Source, error: Malformed) -> bool:
    """A folder may hold a README or a report, but a damaged trace file in it is still an error."""
    suffixes = Path(source.path.lower()).suffixes
    return isinstance(error, NotTraces) or _TRACE_SUFFIXES.isdisjoint(suffixes)
