"""The recent published releases, for the API and the status page.

They are public, and nothing depends on them. The owner writes them beside the state, where the next
owner and every standby find them.
"""

import contextlib
import json
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from panstream.clock import to_ms
from panstream.errors import PanstreamError
from panstream.release import Release

log = logging.getLogger(__name__)

MOST_BYTES = 64 << 20

_SCHEMA = """
CREATE TABLE IF NOT EXISTS releases (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, query TEXT, members TEXT,
    final INTEGER, as_of_ms INTEGER, size INTEGER, line TEXT
);
CREATE INDEX IF NOT EXISTS by_query ON releases (query, number, size);
"""
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


@dataclass(frozen=True)
class Selection:
    """None matches anything."""

    query: str | None = None
    group: Mapping[str, str] = field(default_factory=dict)
    total: bool | None = None
    final: bool | None = None
    since_ms: int | None = None
    until_ms: int | None = None
    before: int | None = None


class Page(NamedTuple):
    """Newest first."""

    lines: list[str]
    # As `Selection.before`, it gives the next page.
    rest: int | None


class History:
    """Every method blocks."""

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._path = folder / "history.sqlite"
        self._most_bytes = most_bytes

    def add(self, releases: Iterable[tuple[Release, str]]) -> None:
        """Takes each with its text, once. A failure is only logged: the sinks must go on."""
        rows = [_row(release, line) for release, line in releases]
        try:
            try:
                self._insert(rows)
            except sqlite3.DatabaseError as error:
                if not getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                    raise
                log.warning("%s is damaged; starting a new history of releases", self._path)
                self._path.unlink()
                self._insert(rows)
        except (sqlite3.Error, OSError) as error:
            log.warning("cannot add %d releases to %s: %s", len(rows), self._path, error)

    def select(self, selection: Selection, most_releases: int, most_bytes: int) -> Page:
        """A page has at least one release, however large, if any matches."""
        clauses = _clauses(selection)
        where = " AND ".join(["1", *(clause for clause, _ in clauses)])
        statement = f"SELECT number, line FROM releases WHERE {where} ORDER BY number DESC"
        lines: list[str] = []
        last = None
        try:
            if not self._path.exists():
                return Page(lines, None)
            with self._connection() as database:
                if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                    return Page(lines, None)
                rows = database.execute(statement, [value for _, value in clauses])
                with contextlib.closing(rows):
                    for number, line in rows:
                        most_bytes -= len(line)
                        if lines and (len(lines) == most_releases or most_bytes < 0):
                            return Page(lines, last)
                        lines.append(line)
                        last = number
        except (sqlite3.Error, OSError) as error:
            raise PanstreamError(f"cannot read {self._path}: {error}") from None
        return Page(lines, None)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        uri = self._path.absolute().as_uri() + "?mode=rw"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database, database:
            database.execute("PRAGMA temp_store = MEMORY")
            yield database

    def _insert(self, rows: list[tuple[object, ...]]) -> None:
        # Closing any descriptor of the file would drop the locks that a reading thread holds.
        with contextlib.suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        with self._connection() as database:
            database.executescript(_SCHEMA)
            database.executemany("INSERT OR IGNORE INTO releases VALUES (NULL,?,?,?,?,?,?,?)", rows)
            self._trim(database)

    def _trim(self, database: sqlite3.Connection) -> None:
        """The query that takes the most room gives way, so a busy one crowds out no other."""
        sizes = dict(database.execute("SELECT query, sum(size) FROM releases GROUP BY query"))
        while sum(sizes.values()) > self._most_bytes:
            query = max(sizes, key=sizes.__getitem__)
            oldest = "SELECT number, size FROM releases WHERE query = ? ORDER BY number LIMIT 1"
            number, size = database.execute(oldest, [query]).fetchone()
            database.execute("DELETE FROM releases WHERE number = ?", [number])
            sizes[query] -= size


def _row(release: Release, line: str) -> tuple[object, ...]:
    members = "".join(map(_member, release.group.items()))
    as_of_ms = to_ms(datetime.fromisoformat(str(release.as_of)))
    return release.id, release.query, members, release.final, as_of_ms, len(line.encode()), line


def _member(pair: tuple[str, str]) -> str:
    """JSON holds no line break, so one pair is never found inside another."""
    return f"\n{json.dumps(pair)}\n"


def _clauses(selection: Selection) -> list[tuple[str, object]]:
    clauses: list[tuple[str, object]] = [
        ("query = ?", selection.query),
        ("(members = '') = ?", selection.total),
        ("final = ?", selection.final),
        ("as_of_ms >= ?", selection.since_ms),
        ("as_of_ms < ?", selection.until_ms),
        ("number < ?", selection.before),
        *(("instr(members, ?)", _member(pair)) for pair in selection.group.items()),
    ]
    return [(clause, value) for clause, value in clauses if value is not None]
