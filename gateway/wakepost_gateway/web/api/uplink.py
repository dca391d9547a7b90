"""The API of the bridge: how it is doing, and the messages that the cloud refused."""

from http import HTTPStatus
from typing import Annotated

from msgspec import Meta

from wakepost_gateway.bridge.bridge import Bridge
from wakepost_gateway.mqtt.topics import matches
from wakepost_gateway.store.accounts import User
from wakepost_gateway.web.api.request import ApiError, ApiRequest, Arguments


class Page(Arguments):
    after: Annotated[int, Meta(ge=0, lt=2**60)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Choice(Arguments):
    numbers: list[Annotated[int, Meta(ge=0, lt=2**60)]] | None  # None for all of them.


async def show(call: ApiRequest) -> object:
    return _bridge(call).status()


async def list_refused(call: ApiRequest) -> object:
    page, bridge = await call.arguments(Page), _bridge(call)
    messages = bridge.refused.page(page.after, page.limit)
    readable = [each for each in messages if call.identity.may_subscribe(each.topic)]
    return {"total": bridge.refused.count, "messages": readable}


async def retry(call: ApiRequest) -> object:
    numbers = await _chosen(call)
    count = _bridge(call).refused.retry(numbers)
    await call.durable()
    return {"count": count}


async def discard(call: ApiRequest) -> object:
    numbers = await _chosen(call)
    count = _bridge(call).refused.discard(numbers)
    await call.durable()
    return {"count": count}


async def _chosen(call: ApiRequest) -> list[int] | None:
    account, site = call.identity.account, f"{call.fleet.site}/#"
    if isinstance(account, User) and not any(matches(allowed, site) for allowed in account.write):
        raise ApiError(
            HTTPStatus.FORBIDDEN, f"You may not write to {site}: {call.identity.describe_rights()}."
        )
    return (await call.arguments(Choice)).numbers


def _bridge(call: ApiRequest) -> Bridge:
    if call.bridge is None:
        advice = "Add a [bridge] section to wakepost.toml to carry messages to a cloud."
        raise ApiError(HTTPStatus.NOT_FOUND, f"This gateway has no uplink. {advice}")
    call.check_read(f"{call.fleet.site}/#")
    return call.bridge
