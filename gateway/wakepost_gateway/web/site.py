"""The web application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from wakepost_gateway.app import Gateway
from wakepost_gateway.errors import UserError


@web.middleware
async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except UserError as error:
        return web.json_response({"error": str(error)}, status=400)


@asynccontextmanager
async def running(gateway: Gateway, local: bool) -> AsyncIterator[web.Server]:
    async def reload(request: web.Request) -> web.Response:
        gateway.reload()
        return web.json_response({})

    async def remove(request: web.Request) -> web.Response:
        return web.json_response({"known": await gateway.remove_device(request.query["name"])})

    app = web.Application(middlewares=[explain])
    app.add_routes([web.post("/api/reload", reload), web.delete("/api/device", remove)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    assert runner.server is not None
    try:
        yield runner.server
    finally:
        await runner.cleanup()
