"""Puts the keeper together, and runs it until it is stopped."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import AsyncIterator
from typing import cast

from aiohttp import web
from cryptography import x509

from panstream.daemon.web.access import Access, following
from panstream.daemon.web.listener import Listener
from panstream.errors import ConfigError, PanstreamError
from panstream.keeper.folder import Folder
from panstream.keeper.keeper import Keeper
from panstream.keeper.metrics import Metrics
from panstream.keeper.routes import STORAGE_ERRORS, Routes
from panstream.keeper.settings import Settings
from panstream.state import hygiene

log = logging.getLogger(__name__)

# The token and the certificate are read again this often, and at SIGHUP.
_CHORE_SECONDS = 15


async def serve(settings: Settings, access: Access) -> None:
    loop, stopping, reloading = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    loop.add_signal_handler(signal.SIGHUP, reloading.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    gc.freeze()  # each reading collects garbage, and need not walk the imported modules
    try:
        folder = Folder(settings.folder)
    except STORAGE_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise PanstreamError(f"cannot use {settings.folder} (--dir): {cause}") from None
    metrics = Metrics(has_certificate=bool(access.tls))
    metrics.contacted.set_to_current_time()
    routes = Routes(Keeper(folder), access, metrics)
    with contextlib.closing(folder), contextlib.closing(routes):
        await routes.tidy()
        async with _listening(settings, routes):
            chores = asyncio.create_task(_do_chores(settings, routes, metrics, reloading))
            tasks = [chores, asyncio.ensure_future(stopping.wait())]
            done, others = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in others:
                task.cancel()
            done.pop().result()


@contextlib.asynccontextmanager
async def _listening(settings: Settings, routes: Routes) -> AsyncIterator[None]:
    app = web.Application()
    app.add_routes(routes.table())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=False)
    await runner.setup()
    tls = following(lambda: routes.access)
    routes.listener = Listener(lambda: cast(web.Server, runner.server)(), tls)
    try:
        async with routes.listener.listening(settings.http.listen, "--listen") as address:
            log.info("keeping %s at %s://%s", settings.folder, "https" if tls else "http", address)
            yield
    finally:
        await runner.cleanup()


async def _do_chores(
    settings: Settings, routes: Routes, metrics: Metrics, reloading: asyncio.Event
) -> None:
    fault = None
    while True:
        try:
            routes.access = settings.load_access()
            if settings.http.tls and metrics.certificate_ends:
                first, *_ = x509.load_pem_x509_certificates(
                    settings.http.tls.cert_file.read_bytes()
                )
                metrics.certificate_ends.set(first.not_valid_after_utc.timestamp())
            fault = None
        except (ConfigError, OSError, ValueError) as error:
            if fault != str(error):
                log.warning("%s; the token and the certificate stay as they were", error)
            fault = str(error)
        metrics.reloaded.set(not fault)
        await routes.tidy()
        hygiene.scrub()  # for what a connection that was cut off may have left
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reloading.wait(), _CHORE_SECONDS)
        reloading.clear()
