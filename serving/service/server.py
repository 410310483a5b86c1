"""TF Serving's REST protocol on aiohttp, for machines without Docker."""

import asyncio
import gc
import logging
import os
import re
import signal
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec
import uvloop
from aiohttp import web
from yarl import URL

from afra.schemas.errors import InputError
from afra.schemas.files import Location, locate
from afra.serving.service import rest
from afra.serving.service.model_store import ModelStore

log = logging.getLogger(__name__)

MAX_BODY = 16 * 2**20
_PATH = re.compile(r"/v1/models/([^/:]+)(?:/versions/(\d{1,19}))?(|/metadata|:classify|:predict)")
_CALLS = {":classify": rest.classify, ":predict": rest.predict}


def serve(folder: Location, host: str, port: int, on_ready: Callable[[list[str]], None]) -> None:
    """Runs until SIGINT or SIGTERM. `on_ready` gets each model's URL."""
    gc.freeze()  # or each full collection would pause the requests to walk all of TensorFlow's modules
    store = ModelStore(locate(folder))

    async def until_stopped() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with listening(store, host, port) as address:
            on_ready([f"{address}/v1/models/{name}" for name in sorted(store.models)])
            await stop.wait()

    uvloop.run(until_stopped())


@asynccontextmanager
async def listening(store: ModelStore, host: str, port: int, poll_seconds: float = 1) -> AsyncIterator[str]:
    """Gives the server's address. On leaving, requests under way are answered first."""
    async with AsyncExitStack() as stack:
        # Models run outside the event loop, so that a large batch does not hold up the other clients.
        workers = stack.enter_context(ThreadPoolExecutor(max(2, os.cpu_count() or 1)))

        async def handle(request: web.Request) -> web.Response:
            try:
                return await _answer(request, store, workers)
            except InputError as error:
                return _error(400, str(error))
            except web.HTTPRequestEntityTooLarge:
                return _error(413, f"the body is past the limit of {MAX_BODY:,} bytes")
            except ConnectionError:
                raise
            except Exception as error:
                log.exception(f"{request.raw_path} failed")
                return _error(500, str(error))

        app = web.Application(client_max_size=MAX_BODY + 1)
        app.router.add_route("*", "/{path:.*}", handle)
        # Without decompression, MAX_BODY bounds what a request can make the server hold.
        runner = web.AppRunner(app, access_log=None, auto_decompress=False)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        stack.callback(asyncio.create_task(_watch(store, poll_seconds)).cancel)
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))


async def _watch(store: ModelStore, seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await asyncio.to_thread(store.refresh)
        except Exception as error:  # the loaded models go on answering through a fault of the storage
            log.warning(f"Cannot look for new versions in {store.folder}: {error}")


async def _answer(request: web.Request, store: ModelStore, workers: ThreadPoolExecutor) -> web.Response:
    path = _PATH.fullmatch(request.path)
    if not path or request.method != ("POST" if path[3] in _CALLS else "GET"):
        code = 400 if request.path.startswith("/v1/") else 404
        return _error(code, f"Malformed request: {request.method} {request.path}")
    name, version, call = path.groups()
    served = store.models.get(name)
    if not served or (version and int(version) != served.version):
        wanted = f"Specific({name}, {version})" if version else f"Latest({name})"
        known = ", ".join(f"version {model.version} of {key}" for key, model in store.models.items())
        return _error(404, f"Servable not found for request: {wanted}; serving {known}")
    if call not in _CALLS:
        return _json(200, rest.metadata(name, served.version, served.model) if call else rest.status(served.version))
    if (request.content_length or 0) > MAX_BODY:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
    body = await request.read()
    return _json(200, await asyncio.get_running_loop().run_in_executor(workers, _CALLS[call], served.model, body))


def _json(code: int, body: bytes) -> web.Response:
    return web.Response(status=code, body=body, content_type="application/json")


def _error(code: int, message: str) -> web.Response:
    return _json(code, msgspec.json.encode({"error": message.encode(errors="replace").decode()}))
