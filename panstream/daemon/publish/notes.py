"""What the processes that read note in the history, so that every process can show it."""

import contextlib
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field

from panstream.daemon.publish.history import ReleaseHistory
from panstream.errors import PanstreamError

Marks = Mapping[tuple[str, int], float]

_MOST_MARKS_OF_A_QUERY = 400
# The API gives no more of a share, so no more is stored.
_SHARE_DIGITS = 4


@dataclass(frozen=True)
class Notes:
    # The share of late records by query and window start, where it is above 1%.
    late: Marks = field(default_factory=dict)
    # When the next release is due, for each query that has an open window.
    due_ms: Mapping[str, int] = field(default_factory=dict)


def worst_marks(stored: Marks, own: Marks) -> dict[tuple[str, int], float]:
    """Keeps each window's higher share, since a sharded worker knows only its own shards'."""
    return dict(stored) | {
        key: max(round(share, _SHARE_DIGITS), stored.get(key, 0)) for key, share in own.items()
    }


def read_notes(history: ReleaseHistory) -> Notes:
    with history.reading() as database:
        return _read(database)


def write_notes(history: ReleaseHistory, own: Notes, *, alone: bool) -> None:
    """Adds what one process knows, if that is news. Unless it is `alone`, others do so too."""

    def change(database: sqlite3.Connection) -> None:
        notes = _merged(database, own, alone=alone)
        database.execute("DELETE FROM late")
        database.execute("DELETE FROM due")
        marks = [(*key, share) for key, share in notes.late.items()]
        database.executemany("INSERT INTO late VALUES (?,?,?)", marks)
        database.executemany("INSERT INTO due VALUES (?,?)", notes.due_ms.items())

    with contextlib.suppress(PanstreamError), history.reading() as database:
        if not history.failure and _merged(database, own, alone=alone) == _read(database):
            return
    history.write(change)


def _read(database: sqlite3.Connection) -> Notes:
    marks = database.execute("SELECT query, start_ms, share FROM late")
    late = {(query, start_ms): share for query, start_ms, share in marks}
    return Notes(late, dict(database.execute("SELECT query, due_ms FROM due")))


def _merged(database: sqlite3.Connection, own: Notes, *, alone: bool) -> Notes:
    late = _newest(worst_marks(_read(database).late, own.late))
    if alone:
        return Notes(late, own.due_ms)
    # A worker goes on to its next window whether or not the merger has released the last.
    unmet = "SELECT query, due_ms FROM due LEFT JOIN made USING (query) WHERE "
    due_ms = dict(database.execute(unmet + "made_ms IS NULL OR made_ms < due_ms"))
    return Notes(late, due_ms | {q: min(ms, due_ms.get(q, ms)) for q, ms in own.due_ms.items()})


def _newest(marks: Marks) -> Marks:
    starts: dict[str, list[int]] = {}
    for query, start_ms in sorted(marks):
        starts.setdefault(query, []).append(start_ms)
    keys = ((query, at) for query, own in starts.items() for at in own[-_MOST_MARKS_OF_A_QUERY:])
    return {key: marks[key] for key in keys}
