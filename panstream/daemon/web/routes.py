"""The HTTP endpoints."""

import json
from collections.abc import Sequence

import msgspec
from aiohttp import web

from panstream.daemon.context import Context
from panstream.daemon.publish.notes import Notes, read_notes
from panstream.daemon.reloading.reloader import Reloader
from panstream.daemon.threads import JobThread
from panstream.daemon.web import overview, parameters
from panstream.daemon.web.downloads import Downloads
from panstream.daemon.web.health import health
from panstream.daemon.web.metrics import Metrics
from panstream.daemon.web.parameters import ParameterError
from panstream.daemon.web.release_words import late_windows
from panstream.daemon.web.shared import read_shared
from panstream.daemon.web.verdict import verdict
from panstream.errors import PanstreamError
from panstream.release import Window
from panstream.report.days import instant_ms
from panstream.report.health import render_health
from panstream.report.html import CONTENT_SECURITY_POLICY

# These need no token, since a kubelet has none to send.
PROBES = ("/-/healthy", "/-/ready")
_MOST_ANSWER_BYTES = 4 << 20


class _ReleaseWindow(msgspec.Struct):
    id: str
    query: str
    window: Window


def admitted(context: Context, request: web.Request) -> bool:
    authorization = request.headers.get("Authorization", "")
    return context.access.admits(authorization) or context.access.admits_password(authorization)


class Routes:
    """Answers each path. Slow answers are made on `thread`, so that they hold up nothing else."""

    def __init__(
        self, context: Context, reloader: Reloader, thread: JobThread, downloads: Downloads
    ) -> None:
        self._downloads = downloads
        self._context = context
        self._reloader = reloader
        self._thread = thread
        self._metrics = Metrics(context.status)

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._page),
            web.get("/health", self._health),
            web.get("/api/v1/releases", self._releases),
            web.get("/api/v1/releases.csv", self._downloads.csv),
            web.get("/api/v1/releases.xlsx", self._downloads.workbook),
            web.get("/metrics", self._scrape),
            web.get("/-/healthy", self._healthy),
            web.get("/-/ready", self._ready),
            web.post("/-/reload", self._reload),
        ]

    async def _scrape(self, request: web.Request) -> web.Response:
        body, content_type = self._metrics.scrape(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _healthy(self, _: web.Request) -> web.Response:
        return web.Response(text="panstream is healthy.\n")

    async def _ready(self, request: web.Request) -> web.Response:
        if problem := self._context.status.problem:
            reason = f": {problem}" if admitted(self._context, request) else "."
            return web.Response(status=503, text=f"panstream is not ready{reason}\n")
        return web.Response(text="panstream is ready.\n")

    async def _reload(self, _: web.Request) -> web.Response:
        if not self._context.config.http.enable_reload:
            return web.Response(status=403, text="Set http.enable_reload: true, or send SIGHUP.\n")
        outcome = await self._reloader.reload("http")
        return web.Response(status=200 if outcome.succeeded else 500, text=outcome.text)

    async def _releases(self, request: web.Request) -> web.Response:
        try:
            selection, limit = parameters.parse(request.query.items())
            select = self._context.history.select
            lines, rest = await self._thread.run(select, selection, limit, _MOST_ANSWER_BYTES)
            notes = await self._thread.run(read_notes, self._context.history)
        except ParameterError as error:
            return web.json_response({"error": str(error)}, status=400)
        except PanstreamError as error:
            return web.json_response({"error": str(error)}, status=503)
        cursor = json.dumps(None if rest is None else str(rest))
        body = f'"releases":[{",".join(lines)}],"next":{cursor}{self._late(lines, notes)}'
        return web.json_response(text=f"{{{body}}}")

    def _late(self, lines: Sequence[str], notes: Notes) -> str:
        """Tells beside each release, which never changes, what came too late for it."""
        if not (late := late_windows(self._context.status, notes)):
            return ""
        subjects = (msgspec.json.decode(line, type=_ReleaseWindow) for line in lines)
        shares = {x.id: late.get((x.query, instant_ms(x.window.start or ""))) for x in subjects}
        marked = {name: share for name, share in shares.items() if share}
        return f',"late":{json.dumps(marked)}' if marked else ""

    async def _page(self, request: web.Request) -> web.Response:
        context, status = self._context, self._context.status
        try:
            given = parameters.parse_page(request.query.items())
        except ParameterError as error:
            return web.Response(status=400, text=f"{error}\n")
        shared = await self._thread.run(read_shared, context.config, context.history)
        wanted = overview.PageRequest(
            context.config,
            verdict(context.config, status, shared),
            late_windows(status, shared.notes),
            shared.spending,
            given,
        )
        return _html(*await self._thread.run(overview.page, context.history, wanted))

    async def _health(self, _: web.Request) -> web.Response:
        context = self._context
        shared = await self._thread.run(read_shared, context.config, context.history)
        return _html(200, render_health(health(context.config, context.status, shared)))


def _html(status: int, page: str) -> web.Response:
    policy = {"Content-Security-Policy": CONTENT_SECURITY_POLICY}
    return web.Response(status=status, text=page, content_type="text/html", headers=policy)
