"""The aiohttp application: serves the routes and the dashboard's files, with their shared checks and headers."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from msgspec import json

from wakepost_gateway.broker.auth.identity import ANONYMOUS
from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.selector import NoSuchDevices
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.net.driver import raised_in_core
from wakepost_gateway.web.api.devices.snapshot import SnapshotCache
from wakepost_gateway.web.api.request import ApiRequest
from wakepost_gateway.web.errors import ApiError
from wakepost_gateway.web.guard import Guard
from wakepost_gateway.web.idempotency import IdempotencyCache
from wakepost_gateway.web.routes import Endpoint, owner_routes, public_routes, user_routes

MAX_BODY_BYTES = 64_000  # The publish endpoint raises this to fit the largest MQTT packet.
MAX_REQUEST_LINE_BYTES = 200_000  # Fits the longest topic, with every byte percent-encoded.
MAX_CONNECTIONS = 200
KEEP_ALIVE_S = 75

STATIC = Path(__file__).with_name("static")
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    # Only the dashboard's own scripts may run, and they may not assign strings as HTML.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "wakepost",
}


class Site:
    """The application for one listening socket. `settings` is None for the Unix socket."""

    def __init__(self, gateway: Gateway, settings: WebSettings | None) -> None:
        self._gateway = gateway
        self._guard = Guard(gateway, settings)
        self._idempotency = IdempotencyCache()
        self.app = web.Application(middlewares=[self._handle_errors], client_max_size=MAX_BODY_BYTES)
        self.app.on_response_prepare.append(_add_headers)
        public = public_routes(self._guard)
        routes = public | user_routes(self._guard, SnapshotCache(gateway))
        if settings is None:
            routes |= owner_routes()
        for route, endpoint in routes.items():
            method, path = route.split()
            self.app.router.add_route(method, path, partial(self._dispatch, endpoint, route in public))
        for file in STATIC.rglob("*.*"):
            url_path = "/" + file.relative_to(STATIC).as_posix().removesuffix("index.html")
            self.app.router.add_get(url_path, partial(_serve_file, file))

    async def _dispatch(
        self, endpoint: Endpoint, is_public: bool, request: web.Request
    ) -> web.StreamResponse:
        self._guard.check_origin(request)
        identity = ANONYMOUS if is_public else await self._guard.identify(request)
        api_request = ApiRequest(self._gateway, request, identity)

        async def run() -> web.StreamResponse:
            result = await endpoint(api_request)
            return result if isinstance(result, web.StreamResponse) else _json_response(result)

        return await (run() if is_public else self._idempotency.once(api_request, run))

    @web.middleware
    async def _handle_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._guard.check_host(request)
            return await handler(request)
        except NoSuchDevices as error:
            return _json_response({"error": str(error)}, HTTPStatus.NOT_FOUND)
        except UserError as error:
            return _json_response({"error": str(error)}, error.status if isinstance(error, ApiError) else 400)
        except ProtocolError as error:
            return _json_response({"error": f"Refused: {error.detail}."}, _http_status(error.reason_code))
        except web.HTTPClientError as error:
            return _json_response(
                {"error": f"{error.reason}: {request.method} {request.rel_url.raw_path}"}, error.status
            )
        except ConnectionError:
            return web.Response()  # The client has disconnected, so this is never sent.
        except Exception as error:
            # A bug that has only spoiled an answer need not stop the gateway. One that may have spoiled a change must.
            if self._gateway.driver.changed_since_turn or (request.method != "GET" and raised_in_core(error)):
                self._gateway.driver.crash(error)
            raise


@asynccontextmanager
async def protocol_factory(
    gateway: Gateway, settings: WebSettings | None
) -> AsyncIterator[Callable[[], web.RequestHandler]]:
    """Starts the application, and yields the factory that makes an asyncio protocol for each connection."""
    logging.getLogger("aiohttp.server").addFilter(_is_server_error)
    runner = web.AppRunner(
        Site(gateway, settings).app,
        access_log=None,
        shutdown_timeout=0.05,
        keepalive_timeout=KEEP_ALIVE_S,
        max_line_size=MAX_REQUEST_LINE_BYTES,
        auto_decompress=False,
    )
    await runner.setup()
    server = runner.server
    assert server is not None

    def new_protocol() -> web.RequestHandler:
        """At the limit, drops the oldest connections, so idle ones cannot block logins or use up file descriptors."""
        for oldest in server.connections[: 1 - MAX_CONNECTIONS]:
            if oldest.transport is not None:
                oldest.transport.abort()
        return server()

    try:
        yield new_protocol
    finally:
        await runner.cleanup()


def _json_response(result: object, status: int = 200) -> web.Response:
    challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
    return web.Response(
        body=json.encode(result), status=status, headers=challenge, content_type="application/json"
    )


def _http_status(reason: int) -> HTTPStatus:
    statuses = {
        reasons.NOT_AUTHORIZED: HTTPStatus.FORBIDDEN,
        reasons.QUOTA_EXCEEDED: HTTPStatus.SERVICE_UNAVAILABLE,
    }
    return statuses.get(reason, HTTPStatus.BAD_REQUEST)


async def _serve_file(file: Path, request: web.Request) -> web.StreamResponse:
    return web.FileResponse(file, headers={"Content-Type": f"{CONTENT_TYPES[file.suffix]}; charset=utf-8"})


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _is_server_error(record: logging.LogRecord) -> bool:
    """A log filter that drops malformed requests, so that a client cannot fill the log with tracebacks."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | UnicodeEncodeError))
