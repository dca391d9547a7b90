"""Endpoints for the bridge: its status, and listing, retrying or discarding the messages that the cloud refused."""

from collections.abc import Callable, Iterator
from http import HTTPStatus
from itertools import islice
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from wakepost_gateway.bridge.bridge import Bridge
from wakepost_gateway.bridge.status import RefusedMessage
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers, paced
from wakepost_gateway.web.errors import ApiError


class Page(Arguments):
    after: Annotated[int, Meta(ge=0, lt=2**60)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Selection(Arguments):
    numbers: list[Annotated[int, Meta(ge=0, lt=2**60)]] | None  # None selects every refused message.


async def show(request: ApiRequest) -> object:
    return _bridge(request).status()


async def list_refused(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    page, bridge = await request.arguments(Page), _bridge(request)
    messages = islice(_refused_after(bridge, page.after), page.limit)
    readable = (each for each in messages if request.identity.may_subscribe(each.topic))
    return await transfers.send_list(request, {"total": bridge.refused.count}, "messages", readable)


async def retry(request: ApiRequest) -> object:
    numbers = await _selected_numbers(request)
    return await _remove(request, numbers, _bridge(request).refused.retry)


async def discard(request: ApiRequest) -> object:
    numbers = await _selected_numbers(request)
    return await _remove(request, numbers, _bridge(request).refused.discard)


def _refused_after(bridge: Bridge, number: int) -> Iterator[RefusedMessage]:
    """Reads them one at a time, since each may be large and the list may change in between."""
    while page := bridge.refused.page(number, 1):
        yield page[0]
        number = page[0].number


async def _remove(
    request: ApiRequest, numbers: list[int] | None, remove: Callable[[list[int] | None], int]
) -> object:
    count = remove(None) if numbers is None else 0
    async for number in paced(request, sorted(set(numbers or ()))):
        count += remove([number])
        if request.broker.services.memory.must_commit:
            await request.wait_for_commit()
    await request.wait_for_commit()
    return {"count": count}


async def _selected_numbers(request: ApiRequest) -> list[int] | None:
    """Also checks that the user may write to the whole site, as retrying and discarding require."""
    site = f"{request.fleet.site}/#"
    if not request.identity.may_write(site):
        raise ApiError(
            HTTPStatus.FORBIDDEN, f"You may not write to {site}: {request.identity.describe_rights()}."
        )
    return (await request.arguments(Selection)).numbers


def _bridge(request: ApiRequest) -> Bridge:
    """Raises `ApiError` if there is no bridge, or the user may not read the whole site."""
    if request.bridge is None:
        advice = "Add a [bridge] section to wakepost.toml to carry messages to a cloud."
        raise ApiError(HTTPStatus.NOT_FOUND, f"This gateway has no uplink. {advice}")
    request.check_read(f"{request.fleet.site}/#")
    return request.bridge
