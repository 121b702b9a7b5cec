"""The HTTP server: where it listens, and whom it lets in."""

import contextlib
import logging
from collections.abc import AsyncIterator
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from panstream.daemon.context import Context
from panstream.daemon.reloading.reloader import Reloader
from panstream.daemon.threads import JobThread
from panstream.daemon.web.access import following
from panstream.daemon.web.downloads import Downloads
from panstream.daemon.web.listener import Listener
from panstream.daemon.web.routes import PROBES, Routes, admitted

log = logging.getLogger(__name__)

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@contextlib.asynccontextmanager
async def serving(context: Context, reloader: Reloader) -> AsyncIterator[None]:
    listen, tls = context.config.http.listen, following(lambda: context.access)
    # A workbook takes seconds, for which the pages do not wait.
    thread, for_rows = JobThread("pages"), JobThread("downloads")
    routes = Routes(context, reloader, thread, Downloads(context, for_rows))
    runner: web.AppRunner
    listener = Listener(lambda: cast(web.Server, runner.server)(), tls)
    app = _make_app(context, routes, listener)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(thread.close)
        stack.callback(for_rows.close)
        stack.push_async_callback(runner.cleanup)
        address = await stack.enter_async_context(listener.listening(listen, "http.listen"))
        url = f"{'https' if tls else 'http'}://{address}"
        log.info("serving %s/metrics and a status page at %s/", url, url)
        yield


def _challenge(request: web.Request) -> web.Response:
    """Asks for the token. A browser is not made to prompt when a script's password is outdated."""
    is_outdated = "X-Requested-With" in request.headers and "Authorization" in request.headers
    schemes = ["Bearer"] if is_outdated else ["Basic", "Bearer"]
    return web.Response(
        status=401,
        text="The token is needed, as a bearer token or as the password of any user name.\n",
        headers=[("WWW-Authenticate", f'{scheme} realm="panstream"') for scheme in schemes],
    )


def _make_app(context: Context, routes: Routes, listener: Listener) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        listener.note_request(request.transport)
        # A browser adds the password to another site's form too. It gives every POST an origin.
        if request.method == "POST" and "Origin" in request.headers:
            return web.Response(status=403, text="A web page may not post to panstream.\n")
        if request.path not in PROBES and not admitted(context, request):
            return _challenge(request)
        try:
            response = await handler(request)
        except web.HTTPException as refusal:
            refusal.headers.update(_HEADERS)
            raise
        except Exception:
            log.exception("cannot answer a request")  # aiohttp's own log is off
            raise
        response.headers.update(_HEADERS)
        return response

    app = web.Application(middlewares=[guard])
    app.add_routes(routes.table())
    return app
