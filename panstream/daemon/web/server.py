"""The HTTP server: where it listens, and whom it lets in."""

import contextlib
import logging
import os
import ssl
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler

from panstream.config.values import Address
from panstream.daemon.context import Context
from panstream.daemon.reloading.reloader import Reloader
from panstream.daemon.web.routes import PROBES, Routes, admitted
from panstream.daemon.worker import Worker
from panstream.errors import PanstreamError

log = logging.getLogger(__name__)

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@contextlib.asynccontextmanager
async def serving(context: Context, reloader: Reloader) -> AsyncIterator[None]:
    listen, tls, worker = context.config.http.listen, _following_reloads(context), Worker("pages")
    app = _make_app(context, Routes(context, reloader, worker))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, listen.host or None, listen.port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise PanstreamError(f"cannot listen on {listen} (http.listen): {cause}") from None
        url = f"{'https' if tls else 'http'}://{Address(*runner.addresses[0][:2])}"
        log.info("serving %s/metrics and a status page at %s/", url, url)
        yield
    finally:
        await runner.cleanup()
        worker.close()


def _make_app(context: Context, routes: Routes) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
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
    """Each handshake takes the certificate that was loaded last."""

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        assert context.access.tls
        connection.context = context.access.tls

    if first := context.access.tls:
        first.sni_callback = choose
    return first
