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
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

from panstream.clock import SYSTEM_CLOCK, Clock, to_datetime, to_ms
from panstream.errors import PanstreamError
from panstream.release import Release
from panstream.report.days import local_window

log = logging.getLogger(__name__)

MOST_BYTES = 64 << 20

# An earlier version may be writing the same file, so a table never gains a column.
_TABLES = {
    "releases": "number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, query TEXT, "
    "members TEXT, final INTEGER, as_of_ms INTEGER, size INTEGER, line TEXT",
    # When each query's last release was made.
    "made": "query TEXT PRIMARY KEY, number INTEGER, made_ms INTEGER",
    # These two belong to `notes`.
    "late": "query TEXT, start_ms INTEGER, share REAL, PRIMARY KEY (query, start_ms)",
    "due": "query TEXT PRIMARY KEY, due_ms INTEGER",
}
_SCHEMA = (
    "".join(f"CREATE TABLE IF NOT EXISTS {name} ({body});" for name, body in _TABLES.items())
    + "CREATE INDEX IF NOT EXISTS by_query ON releases (query, number, size);"
)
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
    # The first and the last day, by each release's own calendar, on which its count may end.
    from_day: date | None = None
    to_day: date | None = None
    before: int | None = None
    # Whether it is an entry of a list.
    entry: bool | None = None


class ReleasePage(NamedTuple):
    """Some releases, newest first, and where the older ones go on."""

    lines: list[str]
    # As `Selection.before`, it gives the next page.
    rest: int | None


class LastRelease(NamedTuple):
    release: Release
    # None if the version that stored it did not note the time.
    made_ms: int | None


class _StoredRelease(NamedTuple):
    as_of_ms: int
    number: int
    size: int


class ReleaseHistory:
    """Stores recent releases in SQLite, and finds them again. Every method blocks."""

    def __init__(
        self, folder: Path, most_bytes: int = MOST_BYTES, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._path = folder / "history.sqlite"
        self._most_bytes, self._clock = most_bytes, clock
        # Why the last attempt to write failed, if it did.
        self.failure: str | None = None

    def add(self, releases: Iterable[tuple[Release, str]]) -> None:
        """Stores each release once. A failure is only logged, since the sinks must go on."""
        rows = [_row(release, line) for release, line in releases]
        if failure := self.write(lambda database: self._insert(database, rows)):
            log.warning("cannot add %d releases to %s: %s", len(rows), self._path, failure)

    def write(self, change: Callable[[sqlite3.Connection], None]) -> str | None:
        """Makes a change, in a new file if this one is damaged. Returns the cause of a failure."""
        try:
            try:
                self._write(change)
            except sqlite3.DatabaseError as error:
                if not getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                    raise
                log.warning("%s is damaged; starting a new history of releases", self._path)
                self._path.unlink()
                self._write(change)
        except (sqlite3.Error, OSError) as error:
            self.failure = f"cannot write to {self._path}: {error}"
            return str(error)
        self.failure = None
        return None

    def select(self, selection: ReleaseFilter, most_releases: int, most_bytes: int) -> ReleasePage:
        """Gives a page of releases, with at least one, however large, if any matches."""
        where, values = _where(selection)
        lines: list[str] = []
        last = None
        statement = f"SELECT number, line FROM releases WHERE {where} ORDER BY number DESC"
        with self.reading() as database, contextlib.closing(database.cursor()) as rows:
            for number, line in rows.execute(statement, values):
                most_bytes -= len(line)
                if lines and (len(lines) == most_releases or most_bytes < 0):
                    return ReleasePage(lines, last)
                lines.append(line)
                last = number
        return ReleasePage(lines, None)

    def released_ms(self) -> dict[str, int]:
        """The `as_of` of the newest release of each query, whether or not it still exists."""
        with self.reading() as database:
            return dict(database.execute("SELECT query, max(as_of_ms) FROM releases GROUP BY 1"))

    def last_releases(self) -> dict[str, LastRelease]:
        """The release that each query made last."""
        statement = (
            "SELECT releases.query, line, made_ms FROM releases LEFT JOIN made USING (number) "
            "WHERE number IN (SELECT max(number) FROM releases GROUP BY query)"
        )
        with self.reading() as database:
            rows = database.execute(statement).fetchall()
        return {query: LastRelease(Release.from_json(line), at_ms) for query, line, at_ms in rows}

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
        with self.reading() as database:
            database.execute("BEGIN")
            for number, query, settled, as_of_ms, size in database.execute(statement, values * 2):
                shelves[query, settled].append(_StoredRelease(as_of_ms, number, size))
            kept, cut = _share_out(shelves, most_bytes)
            line = "SELECT line FROM releases WHERE number = ?"
            return [database.execute(line, [entry.number]).fetchone()[0] for entry in kept], cut

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Opens the history for reading. A table or a file that is not there yet reads as empty."""
        try:
            with self._connection("rw" if self._path.exists() else "memory") as database:
                present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
                for name in _TABLES.keys() - present:
                    database.execute(f"CREATE TEMP TABLE {name} ({_TABLES[name]})")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise PanstreamError(f"cannot read {self._path}: {error}") from None

    @contextlib.contextmanager
    def _connection(self, mode: str) -> Iterator[sqlite3.Connection]:
        uri = f"{self._path.absolute().as_uri()}?mode={mode}"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database, database:
            database.execute("PRAGMA temp_store = MEMORY")
            database.create_function("last_day", 1, _last_day)
            yield database

    def _write(self, change: Callable[[sqlite3.Connection], None]) -> None:
        # Closing any descriptor of the file would drop the locks that a reading thread holds.
        with contextlib.suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        with self._connection("rw") as database:
            database.executescript(f"BEGIN IMMEDIATE; {_SCHEMA}")
            change(database)

    def _insert(self, database: sqlite3.Connection, rows: list[tuple[object, ...]]) -> None:
        (before,) = database.execute("SELECT coalesce(max(number), 0) FROM releases").fetchone()
        database.executemany("INSERT OR IGNORE INTO releases VALUES (NULL,?,?,?,?,?,?,?)", rows)
        added = "FROM releases WHERE number > ?"
        database.execute(
            f"REPLACE INTO made SELECT query, max(number), ? {added} GROUP BY query",
            [self._clock.now_ms() // 1000 * 1000, before],
        )
        database.execute(f"DELETE FROM due WHERE query IN (SELECT query {added})", [before])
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


def _last_day(line: str) -> str:
    """The last day that a release has counted, as the page names it."""
    release = Release.from_json(line)
    return str(to_datetime(local_window(release.window, release.as_of).as_of_ms - 1).date())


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
        ("last_day(line) >= ?", selection.from_day and str(selection.from_day)),
        ("last_day(line) <= ?", selection.to_day and str(selection.to_day)),
        ("number < ?", selection.before),
        *(("instr(members, ?)", _member(pair)) for pair in selection.group.items()),
    ]
    given = [(clause, value) for clause, value in clauses if value is not None]
    return " AND ".join(["1", *(clause for clause, _ in given)]), [value for _, value in given]
