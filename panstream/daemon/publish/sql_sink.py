"""The sink that writes rows to a database."""

import asyncio
import concurrent.futures
import threading

from panstream.config.sinks import SqlSinkConfig
from panstream.release import Release
from panstream.report.rows.sql import DatabaseError, RowTable

_ANSWER_SECONDS = 30


class SqlSink:
    def __init__(self, config: SqlSinkConfig) -> None:
        self._table = RowTable(config)

    async def send(self, line: str) -> None:
        """A frozen server never answers, so each try has a thread that can be left behind."""
        done: concurrent.futures.Future[None] = concurrent.futures.Future()
        done.set_running_or_notify_cancel()
        threading.Thread(target=self._add, args=(line, done), name="sql", daemon=True).start()
        try:
            await asyncio.wait_for(asyncio.wrap_future(done), _ANSWER_SECONDS)
        except TimeoutError:
            raise DatabaseError(f"no answer in {_ANSWER_SECONDS} s") from None

    async def close(self) -> None:
        """Nothing stays open."""

    def _add(self, line: str, done: concurrent.futures.Future[None]) -> None:
        try:
            self._table.add(Release.from_json(line))
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)
