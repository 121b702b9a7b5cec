"""Rows in a table of PostgreSQL or SQLite."""

from pathlib import Path
from typing import Any

import sqlalchemy as sql

from panstream.config.sinks import SqlSinkConfig
from panstream.release import Release
from panstream.report.days import instant_ms
from panstream.report.rows.row import TIMES, Row, rows_of
from panstream.state.published import Published

_CONNECT_SECONDS = 10


class DatabaseError(OSError):
    """A failure of the database, to be retried. Its text holds no password and no statement."""


class RowTable:
    """The SQL table of rows. Each method blocks, on a connection of its own."""

    def __init__(self, config: SqlSinkConfig) -> None:
        url = config.connection_url
        self._file = Path(url.database or "") if url.drivername == "sqlite" else None
        if not self._file:
            url = url.set(query={"connect_timeout": str(_CONNECT_SECONDS), **url.query})
        self._engine = sql.create_engine(url, poolclass=sql.NullPool)
        self._table = _table(config.table)

    def check(self) -> bool:
        """Whether the table exists. It changes nothing."""
        if self._file and not self._file.exists():
            return False
        try:
            with self._engine.connect() as connection:
                found = sql.inspect(connection).has_table(self._table.name, self._table.schema)
                if found:
                    connection.execute(self._table.select().limit(0))
                return found
        except sql.exc.SQLAlchemyError as error:
            raise _cause(error) from None

    def read_back(self) -> list[Published]:
        """Each window's latest releases. Rows have no sequence, so that is a lower bound."""
        if not self.check():
            return []
        columns = self._table.c
        window = columns.query, columns.window_start, columns.final
        latest = sql.func.max(columns.as_of), sql.func.count(columns.as_of.distinct())
        statement = sql.select(*window, *latest).group_by(*window)
        try:
            with self._engine.connect() as connection:
                return [
                    Published(query, instant_ms(str(start)), final, instant_ms(str(as_of)), count)
                    for query, start, final, as_of, count in connection.execute(statement)
                    if start and as_of
                ]
        except sql.exc.SQLAlchemyError as error:
            raise _cause(error) from None

    def add(self, release: Release) -> None:
        """Insert the releases that the table lacks. Each one's rows arrive in one transaction."""
        table, rows = self._table, [row._asdict() for row in rows_of([release])]
        present = sql.select(table.c.release_id).where(table.c.release_id == release.id).limit(1)
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._engine.begin() as connection:
                table.create(connection, checkfirst=True)
                if rows and not connection.scalar(present):
                    connection.execute(table.insert(), rows)
        except sql.exc.SQLAlchemyError as error:
            raise _cause(error) from None


def _table(full_name: str) -> sql.Table:
    schema, _, name = full_name.rpartition(".")
    # SQLite has no type for times, and its functions read ISO 8601.
    time = sql.DateTime(timezone=True).with_variant(sql.Text(), "sqlite")
    types: dict[str, Any] = {"final": sql.Boolean}
    types |= dict.fromkeys(TIMES, time)
    types |= dict.fromkeys(("k", "value", "low", "high"), sql.Double)
    columns = [sql.Column(field, types.get(field, sql.Text)) for field in Row._fields]
    table = sql.Table(name, sql.MetaData(), *columns, schema=schema or None)
    # This stops a writer that was given up on, but still runs, from adding the rows again.
    k = sql.func.coalesce(table.c.k, sql.literal_column("-1"))
    sql.Index(f"{name}_once", table.c.release_id, table.c.statistic, k, unique=True)
    sql.Index(f"{name}_by_time", table.c.query, table.c.statistic, table.c.window_start)
    return table


def _cause(error: sql.exc.SQLAlchemyError) -> DatabaseError:
    original = getattr(error, "orig", None) or error
    return DatabaseError(str(original).strip().partition("\n")[0])
