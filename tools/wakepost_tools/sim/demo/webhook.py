"""A webhook on this machine, which stands in for the phone that the demo's gateway notifies."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from wakepost_gateway.config.notify import NotifySettings


class Webhook:
    def __init__(self) -> None:
        self.on_title: Callable[[str], None] = lambda _: None

    @asynccontextmanager
    async def listening(self, host: str) -> AsyncIterator[NotifySettings]:
        """Yields the `[[notify]]` table that sends alarms here."""
        app = web.Application()
        app.router.add_post("/", self._receive)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, 0).start()
            yield NotifySettings(url=f"json://{host}:{runner.addresses[0][1]}/", name="demo", kinds=["alarm"])
        finally:
            await runner.cleanup()

    async def _receive(self, request: web.Request) -> web.Response:
        self.on_title(str((await request.json())["title"]))
        return web.Response()
