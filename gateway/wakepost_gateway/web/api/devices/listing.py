"""Endpoints for devices: the list, and one device's details."""

import heapq
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta

from wakepost_gateway.fleet import settings
from wakepost_gateway.fleet.fleet import Condition, Status
from wakepost_gateway.fleet.payloads import read_object
from wakepost_gateway.fleet.selector import Selector, searcher
from wakepost_gateway.net.pacing import paced
from wakepost_gateway.web.api.devices.commands import command_json
from wakepost_gateway.web.api.devices.rollouts import update_json
from wakepost_gateway.web.api.devices.snapshot import SnapshotCache
from wakepost_gateway.web.api.devices.targets import next_wake, read_targets
from wakepost_gateway.web.api.history import recent_series
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers

MAX_COMMANDS_SHOWN = 50

_SORT_FIELDS = {
    "status": "status",
    "seen": "seen_at",
    "wake": "due_at",
    "battery": "battery",
    "signal": "signal",
}


class DeviceQuery(Selector, kw_only=True):
    search: str = ""
    build: str | None = None
    only: (
        Literal["all", "trouble", "alarm", "error", "config_waits", "update_waits", "needs_usb"] | Status
    ) = "all"
    sort: Literal["trouble", "name", "status", "seen", "wake", "battery", "signal"] = "trouble"
    reverse: bool = False
    fresh: bool = False
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0)] = 100


class DeviceName(Arguments):
    name: str


class Removal(DeviceName):
    purge: bool = False


class Removals(Arguments):
    names: list[str]
    purge: bool = False


async def list_devices(
    snapshots: SnapshotCache, transfers: Transfers, request: ApiRequest
) -> web.StreamResponse:
    query = await request.arguments(DeviceQuery)
    snapshot = await snapshots.visible_to(request, query.fresh)
    groups = request.broker.authenticator.accounts.groups
    sizes = {
        group: size
        async for group in paced(request.driver, groups)
        if (size := len(snapshot.names & groups[group]))
    }
    if query.devices or query.group:
        chosen = await request.on_thread(partial(query.pick, snapshot.names, groups))
        snapshot = await snapshot.narrowed(request.gateway, chosen.__contains__)
    found = await request.on_thread(partial(_matching, snapshot.only(query.only), query))
    page = (await request.on_thread(partial(_first_sorted, found, query)))[query.offset :]
    rows = (_summary_json(request, each.name) for each in page)
    fields = {"counts": snapshot.counts, "groups": sizes, "builds": snapshot.builds, "found": len(found)}
    return await transfers.send_list(request, fields, "devices", rows)


async def show_device(request: ApiRequest) -> object:
    name = (await request.arguments(DeviceName)).name
    request.check_device(name)
    fleet, series = request.fleet, await recent_series(request, name)
    config = read_object(fleet.retained(name, "config"))
    return _summary_json(request, name) | {
        "registered": name in request.broker.authenticator.accounts.devices,
        "state": read_object(fleet.retained(name, "state")),
        "diagnostics": read_object(fleet.activity_of(name).diagnostics),
        "config": config,
        "settings": settings.base_config(fleet.retained(name, "config"), fleet.retained(name, "state")),
        "may_command": request.may_write(request.topic(name, "command")),
        "may_configure": request.may_write(request.topic(name, "config")),
        "history": series,
        "commands": [
            command_json(request, name, entry) for entry in fleet.commands.of(name)[:MAX_COMMANDS_SHOWN]
        ],
    }


async def remove_device(request: ApiRequest) -> object:
    removal = await request.arguments(Removal)
    return {"known": bool(await request.gateway.remove_devices([removal.name], removal.purge))}


async def remove_devices(transfers: Transfers, request: ApiRequest) -> object:
    removals = await read_targets(transfers, request, Removals)
    return {"known": await request.gateway.remove_devices(removals.names, removals.purge)}


def _matching(found: list[Condition], query: DeviceQuery) -> list[Condition]:
    if search := query.search.strip().casefold():
        matches = searcher(search)
        found = [each for each in found if matches(each.name.casefold())]
    return [each for each in found if each.build == query.build] if query.build else found


def _first_sorted(found: list[Condition], query: DeviceQuery) -> list[Condition]:
    """The devices up to the end of the requested page. Ties stay sorted by name, and missing values come last."""
    count = query.offset + query.limit
    if query.sort == "name":
        return (found[::-1] if query.reverse else found)[:count]
    if query.sort == "trouble":
        return (heapq.nsmallest if query.reverse else heapq.nlargest)(count, found, attrgetter("urgency"))
    key = attrgetter(_SORT_FIELDS[query.sort])
    with_value = [each for each in found if key(each) is not None]
    first = (heapq.nlargest if query.reverse else heapq.nsmallest)(count, with_value, key)
    return first if len(first) == count else (first + [each for each in found if key(each) is None])[:count]


def _summary_json(request: ApiRequest, name: str) -> dict[str, Any]:
    condition, state, latest = (
        request.fleet.condition(name),
        request.fleet.state(name),
        request.fleet.latest(name),
    )
    return {
        "name": name,
        "groups": request.broker.authenticator.accounts.groups_of(name),
        **next_wake(request, condition),
        "seen_age_s": request.age_s(condition.seen_at),
        "interval_s": condition.interval_s,
        "battery": condition.battery,
        "signal": condition.signal,
        "alarms": condition.alarms or {},
        "errors": settings.explained_errors(
            condition.errors or {}, request.fleet.retained(name, "config"), state
        ),
        "readings": latest.values,
        "readings_age_s": request.age_s(latest.at) if latest.values else None,
        "units": (state.sensors or {}) | (state.counters or {}),
        "build": condition.build,
        "needs_usb": condition.needs_usb,
        "update": update_json(request, name),
        "config_waits": condition.config_waits,
        "commands_queued": len(request.broker.commands.held.get(name, ())),
    }
