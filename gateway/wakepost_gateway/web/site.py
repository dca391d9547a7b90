"""The web application: every route, and the checks and headers that they all share."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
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
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.web.api import devices, events, metrics, overview, topics, uplink
from wakepost_gateway.web.api.fleet_snapshot import SnapshotCache
from wakepost_gateway.web.api.request import ApiError, ApiRequest, Arguments
from wakepost_gateway.web.guard import Guard

MAX_BODY_BYTES = 64_000  # But for a publish, which may be as large as a packet.
MAX_LINE_LENGTH = 200_000  # The longest topic, with each byte escaped.
MAX_CONNECTIONS = 200
IDLE_S = 75

Endpoint = Callable[[ApiRequest], Awaitable[object]]

STATIC = Path(__file__).with_name("static")
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    # No script but our own runs, and none can turn a string into markup.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "wakepost",
}


class Credentials(Arguments):
    name: str
    password: str


async def log_in(call: ApiRequest) -> object:
    credentials = await call.arguments(Credentials)
    return {"token": await call.site.guard.log_in(call.request, credentials.name, credentials.password)}


async def log_out(call: ApiRequest) -> object:
    call.site.guard.log_out(call.request)
    return {}


async def reload(call: ApiRequest) -> object:
    call.gateway.reload()
    return {}


FOR_ANYONE: dict[str, Endpoint] = {
    "GET /healthz": overview.health,
    "POST /api/login": log_in,
    "POST /api/logout": log_out,
}
FOR_USERS: dict[str, Endpoint] = {
    "GET /metrics": metrics.scrape,
    "GET /api/status": overview.status,
    "GET /api/events": events.list_events,
    "GET /api/devices": devices.list_devices,
    "GET /api/device": devices.show_device,
    "GET /api/commands": devices.list_commands,
    "POST /api/commands": devices.send_command,
    "POST /api/config": devices.configure,
    "GET /api/uplink": uplink.show,
    "GET /api/refused": uplink.list_refused,
    "POST /api/refused/retry": uplink.retry,
    "POST /api/refused/discard": uplink.discard,
    "GET /api/topics": topics.branch,
    "GET /api/retained": topics.list_retained,
    "DELETE /api/retained": topics.clear_retained,
    "POST /api/publish": topics.publish,
    "GET /api/messages": topics.listen,
}
FOR_THE_OWNER: dict[str, Endpoint] = {
    "POST /api/reload": reload,
    "DELETE /api/device": devices.remove_device,
}


class Site:
    """What one listener serves. With no settings it is the Unix socket's."""

    def __init__(self, gateway: Gateway, settings: WebSettings | None) -> None:
        self.gateway = gateway
        self.guard = Guard(gateway, settings)
        self.snapshots = SnapshotCache(gateway)
        self.listeners = 0
        self.app = web.Application(middlewares=[self._explain], client_max_size=MAX_BODY_BYTES)
        self.app.on_response_prepare.append(_add_headers)
        for route, endpoint in (FOR_ANYONE | FOR_USERS | ({} if settings else FOR_THE_OWNER)).items():
            method, path = route.split()
            self.app.router.add_route(method, path, partial(self._answer, endpoint, route in FOR_ANYONE))
        for file in STATIC.rglob("*.*"):
            url_path = "/" + file.relative_to(STATIC).as_posix().removesuffix("index.html")
            self.app.router.add_get(url_path, partial(_file, file))

    async def _answer(self, endpoint: Endpoint, is_open: bool, request: web.Request) -> web.StreamResponse:
        self.guard.check_origin(request)
        identity = ANONYMOUS if is_open else await self.guard.identify(request)
        answer = await endpoint(ApiRequest(self, request, identity))
        return answer if isinstance(answer, web.StreamResponse) else _json(answer)

    @web.middleware
    async def _explain(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self.guard.check_host(request)
            return await handler(request)
        except UserError as error:
            return _json({"error": str(error)}, error.status if isinstance(error, ApiError) else 400)
        except ProtocolError as error:
            return _json({"error": f"Refused: {error.detail}."}, _status_of(error.reason_code))
        except web.HTTPClientError as error:
            return _json(
                {"error": f"{error.reason}: {request.method} {request.rel_url.raw_path}"}, error.status
            )
        except ConnectionError:
            return web.Response()  # Nobody is left to answer.


@asynccontextmanager
async def running(
    gateway: Gateway, settings: WebSettings | None
) -> AsyncIterator[Callable[[], web.RequestHandler]]:
    """Yields the protocol factory for a listener."""
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(
        Site(gateway, settings).app,
        access_log=None,
        shutdown_timeout=0.05,
        keepalive_timeout=IDLE_S,
        max_line_size=MAX_LINE_LENGTH,
        auto_decompress=False,
    )
    await runner.setup()
    server = runner.server
    assert server is not None

    def accept() -> web.RequestHandler:
        """The oldest connections make way, so idle ones can neither lock people out nor starve the broker."""
        for oldest in server.connections[: 1 - MAX_CONNECTIONS]:
            if oldest.transport is not None:
                oldest.transport.abort()
        return server()

    try:
        yield accept
    finally:
        await runner.cleanup()


def _json(answer: object, status: int = 200) -> web.Response:
    challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
    return web.Response(
        body=json.encode(answer), status=status, headers=challenge, content_type="application/json"
    )


def _status_of(reason: int) -> HTTPStatus:
    statuses = {
        reasons.NOT_AUTHORIZED: HTTPStatus.FORBIDDEN,
        reasons.QUOTA_EXCEEDED: HTTPStatus.SERVICE_UNAVAILABLE,
    }
    return statuses.get(reason, HTTPStatus.BAD_REQUEST)


async def _file(file: Path, request: web.Request) -> web.StreamResponse:
    return web.FileResponse(file, headers={"Content-Type": f"{CONTENT_TYPES[file.suffix]}; charset=utf-8"})


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Garbage from the network must not be able to fill the log with tracebacks."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | UnicodeEncodeError))
