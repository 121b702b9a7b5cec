"""The daemon's releases as rows: a stream of CSV, or a workbook."""

import functools
import itertools
from collections.abc import AsyncIterator, Iterator

from aiohttp import web

from panstream.daemon.context import Context
from panstream.daemon.publish.notes import read_notes
from panstream.daemon.threads import JobThread
from panstream.daemon.web import parameters
from panstream.daemon.web.overview import marked
from panstream.daemon.web.parameters import NO_LIMIT, ParameterError
from panstream.daemon.web.release_words import late_windows
from panstream.errors import PanstreamError
from panstream.report.rows.row import Row, as_csv, rows_of
from panstream.report.rows.workbook import MEDIA_TYPE, as_workbook

_ROWS_PER_CHUNK = 2000
_MOST_SHEET_ROWS = 100_000


class Downloads:
    def __init__(self, context: Context, thread: JobThread) -> None:
        self._context = context
        self._thread = thread

    async def csv(self, request: web.Request) -> web.Response:
        body, headers = self._chunks(await self._rows(request)), _saved_as("panstream.csv")
        return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=headers)

    async def workbook(self, request: web.Request) -> web.Response:
        rows = await self._thread.run(_take, await self._rows(request), _MOST_SHEET_ROWS + 1)
        if len(rows) > _MOST_SHEET_ROWS:
            raise web.HTTPBadRequest(
                text=f"These are more than the {_MOST_SHEET_ROWS:,} rows that the daemon puts in "
                "a workbook. Choose a shorter period, add final=true, or download the CSV.\n"
            )
        body = await self._thread.run(as_workbook, rows)
        return web.Response(body=body, content_type=MEDIA_TYPE, headers=_saved_as("panstream.xlsx"))

    async def _rows(self, request: web.Request) -> Iterator[Row]:
        """Rows are made as they are taken, since they need many times the room of releases."""
        history = self._context.history
        try:
            selection, limit = parameters.parse(request.query.items(), NO_LIMIT)
            lines, _ = await self._thread.run(history.select, selection, limit, NO_LIMIT)
            late = late_windows(self._context.status, await self._thread.run(read_notes, history))
        except ParameterError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        except PanstreamError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
        return rows_of(marked(line, late) for line in reversed(lines))

    async def _chunks(self, rows: Iterator[Row]) -> AsyncIterator[bytes]:
        yield as_csv([])
        while chunk := await self._thread.run(_take, rows, _ROWS_PER_CHUNK):
            yield await self._thread.run(functools.partial(as_csv, chunk, header=False))


def _take(rows: Iterator[Row], count: int) -> list[Row]:
    return list(itertools.islice(rows, count))


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
