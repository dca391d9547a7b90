"""Endpoints for the bridge: its status, and listing, retrying or discarding the messages that the cloud refused."""

import asyncio
from bisect import bisect
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from wakepost_gateway.bridge.bridge import Bridge
from wakepost_gateway.bridge.records import RefusedRecord
from wakepost_gateway.bridge.spool.refused import PREVIEW_BYTES, RefusedStore, Removal
from wakepost_gateway.delivery.records import message_from
from wakepost_gateway.net.pacing import paced
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers
from wakepost_gateway.web.errors import ApiError

MAX_SEARCHED = 50_000  # A search reads from the disk, so it covers only this many of the oldest messages.
REMOVAL_POLL_S = 0.02

Number = Annotated[int, Meta(ge=0, lt=2**60)]


class Filter(Arguments, kw_only=True):
    type: str | None = None
    search: str = ""

    def selects(self, record: RefusedRecord) -> bool:
        if self.type not in (None, record.type):
            return False
        message = message_from(record.message)
        preview = b"" if record.pack_count else message.payload[:PREVIEW_BYTES]
        text = f"{message.topic}\n{record.text}\n{preview.decode(errors='backslashreplace')}"
        return self.search.strip().casefold() in text.casefold()


class Page(Filter, kw_only=True):
    after: Number = 0
    offset: Number = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Selection(Filter, kw_only=True):
    numbers: list[Number] | None  # None selects every message that passes the filter.
    through: Number | None = None  # From a listing, so that what was refused since then is left alone.


class Matches(Struct):
    found: int
    found_by_type: dict[str, int]  # With each pack counted as its messages.
    through: int  # The highest number that was considered.
    is_complete: bool = True


async def show(request: ApiRequest) -> object:
    return _bridge(request).status()


async def list_refused(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    page, refused = await request.arguments(Page), _bridge(request).refused
    matches = await _search(request, refused, page) if page.search.strip() else _count(refused, page.type)
    numbers: list[int] = []
    skip, wanted = page.offset, min(page.limit, matches.found - page.offset)
    if wanted > 0:
        async for number, record in _records(request, refused, page.after + 1, matches.through):
            if page.selects(record) and (skip := skip - 1) < 0:
                numbers.append(number)
                if len(numbers) == wanted:
                    break
    listed = filter(None, map(refused.describe, numbers))
    readable = (each for each in listed if request.identity.may_read_all(each.topic))
    fields = {
        "total": refused.count,
        "types": refused.type_messages,
        **asdict(matches),
        "may_change": request.identity.may_write(f"{request.fleet.site}/#"),
    }
    return await transfers.send_list(request, fields, "messages", readable)


async def retry(request: ApiRequest) -> object:
    selection, numbers = await _selected(request)
    return await _finish(request, _bridge(request).refused.retry(numbers, selection.selects))


async def discard(request: ApiRequest) -> object:
    selection, numbers = await _selected(request)
    return await _finish(request, _bridge(request).refused.discard(numbers, selection.selects))


def _count(refused: RefusedStore, type_name: str | None) -> Matches:
    by_type = {name: count for name, count in refused.type_messages.items() if type_name in (None, name)}
    return Matches(sum(refused.type_counts[name] for name in by_type), by_type, refused.numbers.stop - 1)


async def _search(request: ApiRequest, refused: RefusedStore, wanted: Filter) -> Matches:
    matches, searched = Matches(0, Counter(), refused.numbers.stop - 1), 0
    async for number, record in _records(request, refused, 0, matches.through):
        if (searched := searched + 1) > MAX_SEARCHED:
            matches.through, matches.is_complete = number - 1, False
            break
        if wanted.selects(record):
            matches.found += 1
            matches.found_by_type[record.type] += record.message_count
    return matches


async def _records(
    request: ApiRequest, refused: RefusedStore, first: int, last: int
) -> AsyncIterator[tuple[int, RefusedRecord]]:
    """Reads them one at a time, since each may be large and the list may change in between."""
    async for number in paced(request.driver, range(max(first, refused.numbers.start), last + 1)):
        if (record := refused.get(number)) is not None:
            yield number, record


async def _selected(request: ApiRequest) -> tuple[Selection, Sequence[int]]:
    """Also checks that the user may write to the whole site, as retrying and discarding require."""
    if not request.identity.may_write(site := f"{request.fleet.site}/#"):
        raise ApiError(
            HTTPStatus.FORBIDDEN, f"You may not write to {site}: {request.identity.describe_rights()}."
        )
    selection = await request.arguments(Selection)
    numbers = _bridge(request).refused.numbers if selection.numbers is None else sorted(selection.numbers)
    return selection, numbers if selection.through is None else numbers[: bisect(numbers, selection.through)]


async def _finish(request: ApiRequest, removal: Removal) -> object:
    while not removal.is_done:
        await request.wait_for_commit()
        await asyncio.sleep(REMOVAL_POLL_S)
    await request.wait_for_commit()
    return {"count": removal.count, "outcomes": removal.outcomes}


def _bridge(request: ApiRequest) -> Bridge:
    """Raises `ApiError` if there is no bridge, or the user may not read the whole site."""
    if request.bridge is None:
        advice = "Add a [bridge] section to wakepost.toml to carry messages to a cloud."
        raise ApiError(HTTPStatus.NOT_FOUND, f"This gateway has no uplink. {advice}")
    request.check_read(f"{request.fleet.site}/#")
    return request.bridge
