"""`/health` and `/metrics` of `unpack`. Neither needs a login, so neither names a site or a topic."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wakepost_gateway.config.urls import Address
from wakepost_gateway.errors import UserError
from wakepost_tools.unpack.unpacker import Unpacker

HELP_TEXTS = {
    "packs": "Packs whose messages were all published",
    "messages": "Messages published",
    "repeats": "Packs dropped because they had been published before",
    "expired": "Messages that expired in their pack",
    "refused": "Packs that could not be published whole",
    "unreadable": "Small packs that were asked for again because their dictionary was missing",
    "receipts": "Receipts sent to gateways",
}


class UnpackCollector(Collector):
    def __init__(self, unpacker: Unpacker) -> None:
        self._unpacker = unpacker

    def collect(self) -> list[Metric]:
        unpacker = self._unpacker
        return [
            GaugeMetricFamily(
                "wakepost_unpack_healthy", "Whether packs are being unpacked", not unpacker.problem
            ),
            GaugeMetricFamily("wakepost_unpack_sites", "Sites that are being served", len(unpacker.sites)),
            *[
                CounterMetricFamily(f"wakepost_unpack_{name}_total", HELP_TEXTS[name], count)
                for name, count in unpacker.counts.items()
            ],
        ]


@asynccontextmanager
async def monitoring(address: Address, unpacker: Unpacker) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(UnpackCollector(unpacker))
    ProcessCollector(namespace="wakepost_unpack", registry=registry)

    async def health(request: web.Request) -> web.Response:
        if problem := unpacker.problem:
            return web.json_response({"ok": False, "problem": problem}, status=503)
        return web.json_response({"ok": True})

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/health", health), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            raise UserError(
                f"Cannot listen on {address}: {error.strerror}. Choose another with --http."
            ) from None
        yield
    finally:
        await runner.cleanup()
