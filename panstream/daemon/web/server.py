"""The HTTP server: where it listens, and whom it lets in."""

import contextlib
import logging
import os
import ssl
from collections.abc import AsyncIterator
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from panstream.daemon.context import Context
from panstream.daemon.reloading.reloader import Reloader
from panstream.daemon.threads import JobThread
from panstream.daemon.web.listener import Listener
from panstream.daemon.web.routes import PROBES, Routes, admitted
from panstream.errors import PanstreamError

log = logging.getLogger(__name__)

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@contextlib.asynccontextmanager
async def serving(context: Context, reloader: Reloader) -> AsyncIterator[None]:
    listen, tls = context.config.http.listen, _following_reloads(context)
    thread = JobThread("pages")
    runner: web.AppRunner
    listener = Listener(lambda: cast(web.Server, runner.server)(), tls)
    app = _make_app(context, Routes(context, reloader, thread), listener)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(thread.close)
        stack.push_async_callback(runner.cleanup)
        try:
            address = await stack.enter_async_context(listener.listening(listen))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise PanstreamError(f"cannot listen on {listen} (http.listen): {cause}") from None
        url = f"{'https' if tls else 'http'}://{address}"
        log.info("serving %s/metrics and a status page at %s/", url, url)
        yield


def _make_app(context: Context, routes: Routes, listener: Listener) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        listener.note_request(request.transport)
        if request.path not in PROBES and not admitted(context, request):
            challenge = {"WWW-Authenticate": 'Bearer realm="panstream"'}
            return web.Response(status=401, text="A bearer token is needed.\n", headers=challenge)
        try:
            response = await handler(request)
        except web.HTTPException:
            raise
        except Exception:
            log.exception("cannot answer a request")  # aiohttp's own log is off
            raise
        response.headers.update(_HEADERS)
        return response

    app = web.Application(middlewares=[guard])
    app.add_routes(routes.table())
    return app


def _following_reloads(context: Context) -> ssl.SSLContext | None:
    """Makes a TLS context whose every handshake takes the certificate that was loaded last."""

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        assert context.access.tls
        connection.context = context.access.tls

    if first := context.access.tls:
        first.sni_callback = choose
    return first
