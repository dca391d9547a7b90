"""Makes a request happen once, however often it is sent, if it carries an `Idempotency-Key` header.

The answers are kept only in memory. An endpoint whose effect must not be repeated even after a restart also derives
what it stores from `ApiRequest.unique_id`.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web
from msgspec import json

from wakepost_gateway.web.api.request import ApiRequest
from wakepost_gateway.web.errors import ApiError

MAX_ANSWERS_BYTES = 2_000_000  # Past this, the oldest answers are forgotten.
ANSWER_OVERHEAD_BYTES = 400


class Answer(NamedTuple):
    request_digest: bytes
    body: bytes


class IdempotencyCache:
    """The answers to the latest successful requests. A request that failed is run again when it is repeated."""

    def __init__(self) -> None:
        self._answers: dict[bytes, Answer] = {}
        self._running: dict[bytes, asyncio.Event] = {}
        self._size = 0

    async def once(
        self, request: ApiRequest, run: Callable[[], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if request.http.method == "GET" or not request.idempotency_key:
            return await run()
        key = request.unique_id()
        while key in self._running:
            await self._running[key].wait()
        if key in self._answers:
            return await _replay(request.http, self._answers[key])
        self._running[key] = asyncio.Event()
        try:
            request.gateway.driver.turn()
            response = await run()
            if isinstance(response, web.Response) and isinstance(response.body, bytes):
                digest = hashlib.sha256(_request_line(request.http) + await request.http.read())
                self._remember(key, Answer(digest.digest(), response.body))
            return response
        finally:
            self._running.pop(key).set()

    def _remember(self, key: bytes, answer: Answer) -> None:
        while self._size > MAX_ANSWERS_BYTES:
            oldest = self._answers.pop(next(iter(self._answers)))
            self._size -= len(oldest.body) + ANSWER_OVERHEAD_BYTES
        self._answers[key] = answer
        self._size += len(answer.body) + ANSWER_OVERHEAD_BYTES


async def _replay(http: web.Request, answer: Answer) -> web.Response:
    digest = hashlib.sha256(_request_line(http))
    async for chunk in http.content.iter_any():
        digest.update(chunk)
    if digest.digest() != answer.request_digest:
        raise ApiError(
            HTTPStatus.UNPROCESSABLE_ENTITY, "This Idempotency-Key belongs to another request. Use a new one."
        )
    body = json.encode(json.decode(answer.body) | {"repeated": True})
    return web.Response(body=body, content_type="application/json")


def _request_line(http: web.Request) -> bytes:
    return f"{http.method} {http.path} {http.query_string}\n".encode(errors="replace")
