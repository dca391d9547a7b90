"""Large requests and answers, which take turns so that their memory is bounded and MQTT clients are still served."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import TypeVar

from aiohttp import web
from msgspec import json

from wakepost_gateway.errors import UserError
from wakepost_gateway.net.pacing import paced
from wakepost_gateway.web.api.request import ApiRequest

MAX_TRANSFERS = 4
STALLED_S = 3  # A transfer that waits this long for its client is ended, but only if all places are taken.
CHUNK_BYTES = 65_536

T = TypeVar("T")


class Transfers:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(MAX_TRANSFERS)

    async def send_list(
        self, request: ApiRequest, fields: Mapping[str, object], name: str, items: Iterable[object]
    ) -> web.StreamResponse:
        """Streams a JSON object of `fields` and, under `name`, the list of `items`, which are made one at a time.

        Each item has a line to itself, so that a client can read them one at a time too. None is left out: with it,
        a search that finds little can still pause for other clients.
        """
        async with self._places:
            response = await start_response(request, "application/json")
            chunk, separator = bytearray(json.encode({**fields, name: []}).removesuffix(b"]}")), b"\n"
            async for item in paced(request.driver, items):
                if item is None:
                    continue
                chunk += separator
                chunk += json.encode(item)
                separator = b",\n"
                if len(chunk) >= CHUNK_BYTES:
                    await self._unless_stalled(request, response.write(chunk))
                    chunk = bytearray()
            await self._unless_stalled(request, response.write(chunk + b"\n]}\n"))
            return response

    async def send_file(
        self,
        request: ApiRequest,
        headers: dict[str, str],
        chunks: AsyncIterator[bytes],
        check: Callable[[], None],
    ) -> web.StreamResponse:
        """Streams `chunks`, and calls `check` before each.

        An error before the first byte is answered as usual. A later one breaks the connection, so that the client
        cannot take a part of the file for the whole.
        """
        async with self._places:
            request.driver.turn()
            response = web.StreamResponse(headers={**headers, "X-Accel-Buffering": "no"})
            try:
                async for chunk in chunks:
                    check()
                    if chunk:
                        await response.prepare(request.http)
                        await self._unless_stalled(request, response.write(chunk))
            except UserError:
                if not response.prepared or request.http.transport is None:
                    raise
                request.http.transport.abort()
            return response

    async def read_arguments(self, request: ApiRequest, schema: type[T], max_bytes: int) -> T:
        """Like `ApiRequest.arguments`, for a body that may be large."""
        request.http = request.http.clone(client_max_size=max_bytes)
        async with self._places:
            arguments = await self._unless_stalled(request, request.arguments(schema))
        request.driver.turn()
        return arguments

    async def _unless_stalled(self, request: ApiRequest, step: Awaitable[T]) -> T:
        watch = asyncio.create_task(self._abort_when_stalled(request))
        try:
            return await step
        finally:
            watch.cancel()

    async def _abort_when_stalled(self, request: ApiRequest) -> None:
        while (transport := request.http.transport) is not None:
            await asyncio.sleep(STALLED_S)
            if self._places.locked():
                transport.abort()


async def start_response(request: ApiRequest, content_type: str) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type, "X-Accel-Buffering": "no"})
    await response.prepare(request.http)
    return response
