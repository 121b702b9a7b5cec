"""Rows from each way out, read back with other code than wrote them, in one form."""

import contextlib
import csv
import io
import sqlite3
from datetime import UTC, datetime

import psycopg

from tests.support.servers.postgres import execute

COLUMNS = [
    *("release_id", "query", "group", "window_start", "window_end", "as_of", "final"),
    *("statistic", "k", "value", "low", "high", "flags"),
]


def _cell(name, value):
    if value in (None, ""):
        return None
    if name in ("window_start", "window_end", "as_of"):
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if name == "final":
        return value in (True, "true")
    return float(value) if name in ("k", "value", "low", "high") else value


def plain(rows):
    return [{name: _cell(name, x) for name, x in zip(COLUMNS, row, strict=True)} for row in rows]


def from_csv(text):
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    assert header == COLUMNS
    return plain(rows)


def from_arrow(table):
    assert table.column_names == COLUMNS
    return plain(row.values() for row in table.to_pylist())


def from_database(url, table="panstream_releases"):
    """No rows until the table exists."""
    names = ", ".join(f'"{name}"' for name in COLUMNS)
    statement = f"SELECT {names} FROM {table}"
    with contextlib.suppress(psycopg.errors.UndefinedTable, sqlite3.OperationalError):
        if url.startswith("postgresql"):
            return plain(execute(url, statement))
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
            return plain(database.execute(statement))
    return []
