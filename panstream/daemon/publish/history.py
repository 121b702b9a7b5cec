"""The recent published releases, for the API and the pages.

They are public, and nothing depends on them. The owner writes them beside the state, where the next
owner and every standby find them.
"""

import contextlib
import itertools
import json
import logging
import sqlite3
from collections import defaultdict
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
# Each step of a count of events stands by itself, though only a window's last one is final.
_SETTLED = """(final OR instr(line, '"events":{"step"') > 0)"""
_ENTRY = """(instr(line, '},"top":') > 0)"""
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


@dataclass(frozen=True)
class ReleaseFilter:
    """Which releases to give. A field that is None matches anything."""

    query: str | None = None
    group: Mapping[str, str] = field(default_factory=dict)
    total: bool | None = None
    final: bool | None = None
    since_ms: int | None = None
    until_ms: int | None = None
    before: int | None = None
    # Whether it is an entry of a list.
    entry: bool | None = None


class ReleasePage(NamedTuple):
    """Some releases, newest first, and where the older ones go on."""

    lines: list[str]
    # As `Selection.before`, it gives the next page.
    rest: int | None


class _StoredRelease(NamedTuple):
    as_of_ms: int
    number: int
    size: int


class ReleaseHistory:
    """Stores recent releases in SQLite, and finds them again. Every method blocks."""

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._path = folder / "history.sqlite"
        self._most_bytes = most_bytes

    def add(self, releases: Iterable[tuple[Release, str]]) -> None:
        """Stores each release once. A failure is only logged, since the sinks must go on."""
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

    def select(self, selection: ReleaseFilter, most_releases: int, most_bytes: int) -> ReleasePage:
        """Gives a page of releases, with at least one, however large, if any matches."""
        where, values = _where(selection)
        lines: list[str] = []
        last = None
        statement = f"SELECT number, line FROM releases WHERE {where} ORDER BY number DESC"
        with self._reading() as database, contextlib.closing(database.cursor()) as rows:
            for number, line in rows.execute(statement, values):
                most_bytes -= len(line)
                if lines and (len(lines) == most_releases or most_bytes < 0):
                    return ReleasePage(lines, last)
                lines.append(line)
                last = number
        return ReleasePage(lines, None)

    def released_ms(self) -> dict[str, int]:
        """The `as_of` of the newest release of each query, whether or not it still exists."""
        with self._reading() as database:
            return dict(database.execute("SELECT query, max(as_of_ms) FROM releases GROUP BY 1"))

    def windows(self, selection: ReleaseFilter, most_bytes: int) -> tuple[list[str], list[str]]:
        """Gives releases oldest first, without the interim releases of windows that have closed.

        Where they do not all fit, the largest queries lose their oldest, and are named.
        """
        where, values = _where(selection)
        statement = (
            f"WITH closed AS (SELECT query, max(as_of_ms) AS closed_ms FROM releases "
            f"WHERE final AND {where} GROUP BY 1) "
            f"SELECT number, query, {_SETTLED}, as_of_ms, size FROM releases "
            f"LEFT JOIN closed USING (query) WHERE {where} "
            f"AND ({_SETTLED} OR closed_ms IS NULL OR as_of_ms > closed_ms) ORDER BY as_of_ms DESC"
        )
        shelves: defaultdict[tuple[str, bool], list[_StoredRelease]] = defaultdict(list)
        with self._reading() as database:
            database.execute("BEGIN")
            for number, query, settled, as_of_ms, size in database.execute(statement, values * 2):
                shelves[query, settled].append(_StoredRelease(as_of_ms, number, size))
            kept, cut = _share_out(shelves, most_bytes)
            line = "SELECT line FROM releases WHERE number = ?"
            return [database.execute(line, [entry.number]).fetchone()[0] for entry in kept], cut

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        """Opens the history for reading, or an empty one until the first release is written."""
        try:
            if self._path.exists():
                with self._connection() as database:
                    if database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                        yield database
                        return
            with contextlib.closing(sqlite3.connect(":memory:")) as empty:
                empty.executescript(_SCHEMA)
                yield empty
        except (sqlite3.Error, OSError) as error:
            raise PanstreamError(f"cannot read {self._path}: {error}") from None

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
        """Deletes old releases of the query that takes most room, so none crowds out another."""
        sizes = dict(database.execute("SELECT query, sum(size) FROM releases GROUP BY query"))
        while sum(sizes.values()) > self._most_bytes:
            query = max(sizes, key=sizes.__getitem__)
            oldest = "SELECT number, size FROM releases WHERE query = ? ORDER BY number LIMIT 1"
            number, size = database.execute(oldest, [query]).fetchone()
            database.execute("DELETE FROM releases WHERE number = ?", [number])
            sizes[query] -= size


def _share_out(
    shelves: Mapping[tuple[str, bool], list[_StoredRelease]], room: int
) -> tuple[list[_StoredRelease], list[str]]:
    """Shares the room out: each shelf gets an equal part of what the smaller ones leave."""
    kept: list[_StoredRelease] = []
    cut = []
    by_size = sorted(shelves.items(), key=lambda pair: sum(entry.size for entry in pair[1]))
    for place, ((query, settled), entries) in enumerate(by_size):
        share, used = room // (len(by_size) - place), 0
        # The groups of one moment stay together.
        for _, moment in itertools.groupby(entries, key=lambda entry: entry.as_of_ms):
            together = list(moment)
            size = sum(entry.size for entry in together)
            if used and used + size > share:
                cut += [query] * settled
                break
            kept += together
            used += size
        room -= used
    return sorted(kept), cut


def _row(release: Release, line: str) -> tuple[object, ...]:
    members = "".join(map(_member, release.group.items()))
    as_of_ms = to_ms(datetime.fromisoformat(str(release.as_of)))
    return release.id, release.query, members, release.final, as_of_ms, len(line.encode()), line


def _member(pair: tuple[str, str]) -> str:
    """Spells a pair between line breaks, which JSON lacks, so none is found inside another."""
    return f"\n{json.dumps(pair)}\n"


def _where(selection: ReleaseFilter) -> tuple[str, list[object]]:
    clauses: list[tuple[str, object]] = [
        ("query = ?", selection.query),
        ("(members = '') = ?", selection.total),
        (f"{_ENTRY} = ?", selection.entry),
        ("final = ?", selection.final),
        ("as_of_ms >= ?", selection.since_ms),
        ("as_of_ms < ?", selection.until_ms),
        ("number < ?", selection.before),
        *(("instr(members, ?)", _member(pair)) for pair in selection.group.items()),
    ]
    given = [(clause, value) for clause, value in clauses if value is not None]
    return " AND ".join(["1", *(clause for clause, _ in given)]), [value for _, value in given]
