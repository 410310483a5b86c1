"""Maps HTTP to the calls: paths, bodies within limits, threads, and errors as JSON."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from importlib.resources import files
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from afra.schemas.errors import InputError
from afra.serving.service.access import refusal
from afra.serving.service.backend import BackendError
from afra.serving.service.calls import browse, changes, tf_serving
from afra.serving.service.calls.recommend import recommend
from afra.serving.service.model_store import NotServedError
from afra.serving.service.service import Service
from afra.serving.service.stores.store import StoreError

log = logging.getLogger(__name__)

MAX_BODY = 16 * 2**20
MAX_BODIES = 256 * 2**20  # of all calls under way
BODY_SECONDS = 30

_MODEL = r"/v1/models/{name:[^/:]+}{version:(/versions/\d{1,19})?}"
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}

_Handler = Callable[[web.Request, bytes], Awaitable[web.Response]]


class _Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Routes:
    """Calls run in threads, so that a large batch or a slow store does not hold up the other clients."""

    def __init__(self, service: Service, workers: Executor, token: str | None) -> None:
        self._service, self._workers, self._token = service, workers, token
        self._held_bytes = 0

    def application(self) -> web.Application:
        app, service, workers, writer = web.Application(), self._service, self._workers, self._service.writer

        def add(method: str, path: str, name: str, handler: _Handler, holds_customers: bool = False) -> None:
            app.router.add_route(method, path, self._guarded(name, handler, holds_customers))

        def add_live(method: str, path: str, name: str, threads: Executor, call: Callable, given: Callable) -> None:
            async def handler(request: web.Request, body: bytes) -> web.Response:
                return await _in_thread(threads, lambda: msgspec.json.encode(call(service, given(request, body))))

            add(method, path, name, handler, holds_customers=True)

        add_live("POST", "/v1/recommend", "recommend", workers, recommend, _body)
        add_live("POST", "/v1/events", "events", writer, changes.post_events, _body)
        add_live("POST", "/v1/items", "items", writer, changes.post_items, _body)
        add_live("DELETE", "/v1/users/{user_id:(?s:.+)}", "delete", writer, changes.delete_user, _user_id)
        for path, call in (("shop", browse.shop), ("items", browse.items), ("history", browse.history)):
            add_live("GET", f"/v1/{path}", "browse", workers, call, _query)
        add("POST", _MODEL + ":{call:classify|predict}", "predict", self._predict)
        add("GET", _MODEL + "{metadata:(/metadata)?}", "status", self._describe)
        add("GET", "/metrics", "metrics", self._metrics)
        # These tell nothing of the shop, and a probe or a browser cannot send the token.
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        for path in _PAGE:
            app.router.add_get(path, _page)
        add("*", "/{path:(?s:.*)}", "unknown", _malformed)
        return app

    def _guarded(
        self, name: str, handler: _Handler, holds_customers: bool
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        metrics = self._service.metrics
        seconds = metrics.seconds.labels(name)

        async def guarded(request: web.Request) -> web.Response:
            start, body = time.perf_counter(), bytearray()
            try:
                if refused := refusal(request, self._token, holds_customers):
                    raise _Refused(*refused)
                await self._receive(request, body)
                return await handler(request, bytes(body))
            except ConnectionError:
                raise
            except Exception as error:
                reply = _failure(request, error)
                metrics.errors.labels(name, reply.status).inc()
                return reply
            finally:
                self._held_bytes -= len(body)
                seconds.observe(time.perf_counter() - start)

        return guarded

    async def _receive(self, request: web.Request, body: bytearray) -> None:
        too_large = f"the body is past the limit of {MAX_BODY:,} bytes"
        if (request.content_length or 0) > MAX_BODY:
            raise _Refused(413, too_large)

        async def read() -> None:
            while chunk := await request.content.readany():
                body.extend(chunk)
                self._held_bytes += len(chunk)
                if len(body) > MAX_BODY:
                    raise _Refused(413, too_large)
                if self._held_bytes > MAX_BODIES:
                    raise _Refused(503, "too many large calls are under way: try again")

        try:
            await (read() if request.content.is_eof() else asyncio.wait_for(read(), BODY_SECONDS))
        except asyncio.TimeoutError:
            raise _Refused(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None

    async def _predict(self, request: web.Request, body: bytes) -> web.Response:
        served = self._service.models.get(*_model(request))
        call = tf_serving.classify if request.match_info["call"] == "classify" else tf_serving.predict
        return await _in_thread(self._workers, lambda: call(served.model, body))

    async def _describe(self, request: web.Request, body: bytes) -> web.Response:
        served = self._service.models.get(*_model(request))
        if request.match_info["metadata"]:
            return _json(200, tf_serving.metadata(served.name, served.version, served.model))
        return _json(200, tf_serving.status(served.version))

    async def _metrics(self, request: web.Request, body: bytes) -> web.Response:
        self._service.report()
        text = generate_latest(self._service.metrics.registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _health(self, request: web.Request) -> web.Response:
        """200 with the store down too: lists still come, and a restart would not help."""
        store = "none" if self._service.store is None else "up" if self._service.store_is_up else "down"
        return _json(200, msgspec.json.encode({"status": "degraded" if store == "down" else "ok", "store": store}))

    async def _readiness(self, request: web.Request) -> web.Response:
        model = self._service.models.get().model
        try:
            await asyncio.get_running_loop().run_in_executor(self._workers, model.recommend, [{"k": 1}])
        except BackendError:
            return _error(503, "the backend gives no list")
        return await self._health(request)


def _body(request: web.Request, body: bytes) -> bytes:
    return body


def _query(request: web.Request, body: bytes) -> Any:
    return request.query


def _user_id(request: web.Request, body: bytes) -> str:
    return request.match_info["user_id"]


def _model(request: web.Request) -> tuple[str, int | None]:
    version = request.match_info["version"].rpartition("/")[2]
    return request.match_info["name"], int(version) if version else None


async def _page(request: web.Request) -> web.Response:
    name, content_type = _PAGE[request.path]
    text = (files("afra.serving.service.page") / name).read_text("utf-8")
    return web.Response(text=text, content_type=content_type, headers=_PAGE_HEADERS)


async def _malformed(request: web.Request, body: bytes) -> web.Response:
    raise _Refused(
        400 if request.path.startswith("/v1/") else 404, f"Malformed request: {request.method} {request.path}"
    )


async def _in_thread(threads: Executor, call: Callable[[], bytes]) -> web.Response:
    return _json(200, await asyncio.get_running_loop().run_in_executor(threads, call))


def _failure(request: web.Request, error: Exception) -> web.Response:
    match error:
        case _Refused():
            return _error(error.status, str(error))
        case NotServedError():
            return _error(404, str(error))
        case InputError():
            return _error(400, str(error))
        case StoreError():
            return _error(503, f"the store is not available, so try again later: {error}")
        case BackendError():
            return _error(502, str(error))
    log.error(f"{request.method} {request.match_info.route.resource} failed", exc_info=error)  # a path may name a user
    return _error(500, str(error))


def _json(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")


def _error(status: int, message: str) -> web.Response:
    reply = _json(status, msgspec.json.encode({"error": message.encode(errors="replace").decode()}))
    if status == 401:
        reply.headers["WWW-Authenticate"] = "Bearer"
    return reply
