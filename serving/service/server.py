"""Starts and stops `afra serve`."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing

import uvloop
from aiohttp import web
from yarl import URL

from afra.schemas.errors import InputError
from afra.schemas.files import Location, locate
from afra.serving.service.access import check_address
from afra.serving.service.routes import Routes
from afra.serving.service.service import Service
from afra.storage.memory import release_memory

log = logging.getLogger(__name__)

GRACE_SECONDS = 3.0  # aiohttp waits this long for calls under way, and as long again before it cancels them


def serve(
    folder: Location,
    host: str,
    port: int,
    on_ready: Callable[[list[str]], None],
    *,
    store: str | None = None,
    backend: str | None = None,
    token: str | None = None,
) -> None:
    """Runs until SIGINT or SIGTERM. `on_ready` gets each model's URL."""
    check_address(host, token)
    gc.freeze()  # or each full collection would pause the requests to walk all of TensorFlow's modules
    sys.setswitchinterval(0.0005)  # by default, a request waits 5 ms whenever it meets a thread that does chores

    async def until_stopped(service: Service) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with listening(service, host, port, token) as address:
            on_ready([f"{address}/v1/models/{name}" for name in sorted(service.models.models)])
            log.info(f"Try it in a browser: {address}/")
            await stop.wait()

    with closing(Service(locate(folder), store, backend)) as service:
        release_memory()
        uvloop.run(until_stopped(service))


@asynccontextmanager
async def listening(
    service: Service, host: str, port: int, token: str | None = None, poll_seconds: float = 1
) -> AsyncIterator[str]:
    """Gives the server's address. On leaving, calls under way get a few seconds to finish."""
    async with AsyncExitStack() as stack:
        workers = ThreadPoolExecutor(max(4, os.cpu_count() or 1))
        stack.callback(workers.shutdown, cancel_futures=True)
        # Without decompression, the limit on a body bounds what a call can make the server hold.
        app = Routes(service, workers, token).application()
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=GRACE_SECONDS)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        for chore in (service.follow_runs, service.keep_store):
            thread = threading.Thread(target=_repeat, args=(chore, poll_seconds, service.stopping))
            thread.start()
            stack.push_async_callback(asyncio.to_thread, thread.join)
        stack.callback(service.stopping.set)
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))


def _repeat(chore: Callable[[], None], seconds: float, stopping: threading.Event) -> None:
    while not stopping.wait(seconds):
        chore()
