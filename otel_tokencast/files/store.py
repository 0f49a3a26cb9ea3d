"""Gathers each trace's spans, however far apart they lie, in bounded memory."""

import pickle
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from otel_tokencast.files import limits
from otel_tokencast.files.errors import InputError
from otel_tokencast.files.saved import SavedSpan

_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA cache_size = -16384;
PRAGMA journal_mode = OFF;
CREATE TABLE groups (key TEXT UNIQUE, size INTEGER, postponed TEXT);
CREATE TABLE pieces (key TEXT, source INTEGER, data BLOB);
CREATE INDEX pieces_by_key ON pieces (key);
"""


class Store:
    """An unnamed SQLite database: in memory while small, then in a temporary file that it deletes."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._alone = 0

    def close(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM groups").fetchone()[0])

    def add_spans(self, source: int, spans: Iterable[SavedSpan]) -> None:
        traces = defaultdict(list)
        for saved in spans:
            traces[saved.span.trace_id].append(saved)
        for trace_id, pieces in traces.items():
            self._add(f"{trace_id:032x}", source, pieces)

    def add_alone(self, source: int, item: object) -> None:
        self._alone += 1
        self._add(f"#{self._alone}", source, item)

    def _add(self, key: str, source: int, item: object) -> None:
        data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        self._db.execute("INSERT INTO pieces VALUES (?, ?, ?)", (key, source, data))
        self._db.execute(
            "INSERT INTO groups VALUES (?, ?, NULL) ON CONFLICT (key) DO UPDATE SET size = size + excluded.size",
            (key, len(data)),
        )

    def __iter__(self) -> Iterator[tuple[list[int], list[Any]]]:
        """Each trace's sources and pieces, in the order the traces first appeared."""
        for key, size in self._db.execute("SELECT key, size FROM groups ORDER BY rowid"):
            if size > limits.TRACE_SIZE:
                raise InputError(f"trace {key} is over the limit of {limits.TRACE_SIZE // limits.MIB} MiB")
            rows = self._db.execute("SELECT source, data FROM pieces WHERE key = ? ORDER BY rowid", (key,))
            loaded = [(source, pickle.loads(data)) for source, data in rows]
            yield [source for source, _ in loaded], [item for _, item in loaded]
