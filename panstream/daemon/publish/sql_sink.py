"""The sink that writes rows to a database."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

from panstream.config.sinks import SqlSinkConfig
from panstream.release import Release
from panstream.report.rows.sql import DatabaseError, RowTable
from panstream.state.published import Published

Result = TypeVar("Result")

_ANSWER_SECONDS = 30


class SqlSink:
    def __init__(self, config: SqlSinkConfig) -> None:
        self._table = RowTable(config)

    async def send(self, line: str) -> None:
        await _answered(lambda: self._table.add(Release.from_json(line)))

    async def read_back(self) -> list[Published]:
        return await _answered(self._table.read_back)

    async def close(self) -> None:
        """Does nothing, since no connection stays open."""


async def _answered(request: Callable[[], Result]) -> Result:
    """Runs a request on a thread that can be left behind, since a frozen server never answers."""
    done: concurrent.futures.Future[Result] = concurrent.futures.Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(request())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, name="sql", daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(done), _ANSWER_SECONDS)
    except TimeoutError:
        raise DatabaseError(f"no answer in {_ANSWER_SECONDS} s") from None
