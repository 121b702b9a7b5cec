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
    *("first_day", "last_day", "timezone", "cap"),
]
FIRST_COLUMNS = COLUMNS[:13]


def _cell(name, value):
    if value in (None, ""):
        return None
    if name in ("window_start", "window_end", "as_of"):
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if name in ("first_day", "last_day"):
        return str(value).removesuffix(" 00:00:00")
    if name == "final":
        return value in (True, "true")
    return float(value) if name in ("k", "value", "low", "high", "cap") else value


def plain(rows, names=COLUMNS):
    return [{name: _cell(name, x) for name, x in zip(names, row, strict=True)} for row in rows]


def from_csv(text, groups=()):
    """`groups` are the columns that are expected after the fixed ones."""
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    assert header == [*COLUMNS, *groups]
    return plain(rows, header)


def from_arrow(table, groups=()):
    assert table.column_names == [*COLUMNS, *groups]
    return plain((row.values() for row in table.to_pylist()), table.column_names)


def run(url, statement):
    """One statement and its rows, or a script that ends in a semicolon."""
    if url.startswith("postgresql"):
        return execute(url, statement)
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
        is_script = statement.rstrip().endswith(";")
        return (database.executescript if is_script else database.execute)(statement).fetchall()


def from_database(url, table="panstream_releases", columns=COLUMNS):
    """No rows until the table exists."""
    names = ", ".join(f'r."{name}"' for name in columns)
    statement = f"SELECT {names} FROM {table} AS r"
    with contextlib.suppress(psycopg.errors.UndefinedTable, sqlite3.OperationalError):
        return plain(run(url, statement), columns)
    return []
