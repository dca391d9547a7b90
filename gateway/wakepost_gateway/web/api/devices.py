"""Endpoints for devices: the list, one device's details, its commands and its settings."""

import heapq
from collections.abc import Iterator
from http import HTTPStatus
from operator import attrgetter
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, field, json

from wakepost_gateway.config.units import format_duration
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet import settings
from wakepost_gateway.fleet.commands import MAX_PAYLOAD_BYTES
from wakepost_gateway.fleet.fleet import Condition, Status, grace_s
from wakepost_gateway.fleet.payloads import read_object
from wakepost_gateway.fleet.records import CommandEntry
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, Properties
from wakepost_gateway.web.api.fleet_snapshot import SnapshotCache
from wakepost_gateway.web.api.messages import payload_json
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers
from wakepost_gateway.web.errors import ApiError

MAX_COMMANDS_SHOWN = 50
CONFIG_OVERHEAD_BYTES = 16  # What a PUBLISH packet adds to its topic and payload.

_SORT_FIELDS = {
    "status": "status",
    "seen": "seen_at",
    "wake": "due_at",
    "battery": "battery",
    "signal": "signal",
}


class DeviceQuery(Arguments):
    search: str = ""
    only: Literal["all", "trouble", "alarm", "error"] | Status = "all"
    sort: Literal["trouble", "name", "status", "seen", "wake", "battery", "signal"] = "trouble"
    reverse: bool = False
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0)] = 100


class DeviceName(Arguments):
    name: str


class Removal(DeviceName):
    purge: bool = False


class NewCommand(Arguments):
    device: str
    command: Annotated[str, Meta(min_length=1)]
    arguments: dict[str, Any] = field(default_factory=dict)
    expiry_s: Annotated[float, Meta(ge=1, lt=2**32)] | None = None


class CommandQuery(Arguments):
    device: str
    id: str | None = None


class ConfigChanges(Arguments):
    device: str
    changes: dict[str, Any]


async def list_devices(
    snapshots: SnapshotCache, transfers: Transfers, request: ApiRequest
) -> web.StreamResponse:
    query = await request.arguments(DeviceQuery)
    snapshot = await snapshots.visible_to(request)
    found = snapshot.only(query.only)
    if search := query.search.strip().casefold():
        found = [each for each in found if search in each.name.casefold()]
    page = _first_sorted(found, query, query.offset + query.limit)[query.offset :]
    rows = (_summary_json(request, each.name) for each in page)
    return await transfers.send_list(
        request, {"counts": snapshot.counts, "found": len(found)}, "devices", rows
    )


async def show_device(request: ApiRequest) -> object:
    name = (await request.arguments(DeviceName)).name
    _check_device(request, name)
    fleet, session = request.fleet, request.broker.sessions.by_client.get(name)
    config = read_object(fleet.retained(name, "config"))
    series: dict[str, list[tuple[float | None, float]]] = {}
    for reading in fleet.history(name) or [fleet.latest(name)]:
        for key, value in reading.values.items():
            series.setdefault(key, []).append((request.age_s(reading.at), value))
    return _summary_json(request, name) | {
        "registered": name in request.broker.authenticator.accounts.devices,
        "state": read_object(fleet.retained(name, "state")),
        "diagnostics": read_object(fleet.activity_of(name).diagnostics),
        "config": config,
        "config_waits": bool(config) and (session is None or session.queued > 0),
        "history": series,
        "commands": [_command_json(request, entry) for entry in fleet.commands.of(name)[:MAX_COMMANDS_SHOWN]],
    }


async def remove_device(request: ApiRequest) -> object:
    removal = await request.arguments(Removal)
    return {"known": await request.gateway.remove_device(removal.name, removal.purge)}


async def list_commands(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    query = await request.arguments(CommandQuery)
    _check_device(request, query.device)

    def rows() -> Iterator[dict[str, Any]]:
        for entry in request.fleet.commands.of(query.device):
            if query.id in (None, entry.id.hex()):
                yield _command_json(request, entry)

    return await transfers.send_list(request, {}, "commands", rows())


async def send_command(request: ApiRequest) -> object:
    new = await request.arguments(NewCommand)
    _check_device(request, new.device)
    supported = request.fleet.state(new.device).commands
    if supported is not None and new.command not in supported:
        raise UserError(f"{new.device} has no command {new.command!r}. It takes: {', '.join(supported)}.")
    if "command" in new.arguments:
        raise UserError("An argument cannot be named 'command'.")
    condition, command_type = request.fleet.condition(new.device), request.broker.types["command"]
    expiry_s = new.expiry_s or max(command_type.expiry or 0, _expiry_needed_s(request, condition, wakes=2))
    command_id = request.broker.services.host.random.randbytes(8)
    message = Message(
        f"{request.fleet.site}/{new.device}/command",
        json.encode({"command": new.command, **new.arguments}),
        command_type.qos,
        False,
        Properties([(CORRELATION_DATA, command_id)]).encode(),
        float(request.clock.now + expiry_s),
    )
    result = {"id": command_id.hex(), "expires_in_s": round(expiry_s, 3), **_next_wake(request, condition)}
    if expiry_s < (needed_s := _expiry_needed_s(request, condition, wakes=1)):
        result["warning"] = (
            f"The command expires in {format_duration(round(expiry_s))}, but {new.device} may sleep for "
            f"another {format_duration(round(needed_s))}, so it may never arrive."
        )
    request.check_write(message.topic)
    request.broker.publish(message, request.identity)
    await request.wait_for_commit()
    return result


async def configure(request: ApiRequest) -> object:
    change = await request.arguments(ConfigChanges)
    name, fleet = change.device, request.fleet
    _check_device(request, name)
    topic, session = f"{fleet.site}/{name}/config", request.broker.sessions.by_client.get(name)
    request.check_write(topic)
    base = settings.base_config(fleet.retained(name, "config"), fleet.retained(name, "state"))
    config = settings.apply_changes(base, change.changes, fleet.state(name))
    message = Message(topic, json.encode(config, order="sorted"), 1, True)
    size = len(topic.encode()) + len(message.payload) + CONFIG_OVERHEAD_BYTES
    if session is not None and size > session.maximum_packet_size:
        raise UserError(
            f"The config would be {size} bytes, but {name} accepts at most {session.maximum_packet_size}."
        )
    result = {"config": config, **_next_wake(request, fleet.condition(name))}
    request.broker.publish(message, request.identity)
    await request.wait_for_commit()
    return result


def _check_device(request: ApiRequest, name: str) -> None:
    """Raises `ApiError` unless the user may see the device and it exists."""
    request.check_read(f"{request.fleet.site}/{name}/+")
    if not request.fleet.knows(name):
        raise ApiError(HTTPStatus.NOT_FOUND, f"There is no device {name!r}. `wakepost status` lists them.")


def _first_sorted(found: list[Condition], query: DeviceQuery, count: int) -> list[Condition]:
    """The first `count` devices in the requested order. Ties stay sorted by name, and missing values come last."""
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
        **_next_wake(request, condition),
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
        "commands_queued": len(request.broker.commands.held.get(name, ())),
    }


def _next_wake(request: ApiRequest, condition: Condition) -> dict[str, Any]:
    return {"status": condition.status, "wake_in_s": request.remaining_s(condition.due_at)}


def _expiry_needed_s(request: ApiRequest, condition: Condition, wakes: int) -> float:
    """The expiry that lets a command last for the device's next `wakes` wakes, or 0 if its schedule is unknown."""
    interval_s = condition.interval_s
    if interval_s is None or (condition.status == "awake" and wakes == 1):
        return 0
    remaining_s = -1 if condition.due_at is None else condition.due_at - request.clock.now
    first_s = max(remaining_s, 0) if condition.status == "asleep" else interval_s
    return first_s + (wakes - 1) * interval_s + grace_s(interval_s)


def _command_json(request: ApiRequest, entry: CommandEntry) -> dict[str, Any]:
    readable = entry.reply_topic and request.identity.may_subscribe(entry.reply_topic)
    return {
        "id": entry.id.hex(),
        **payload_json(entry.payload, MAX_PAYLOAD_BYTES),
        "from_cloud": entry.from_cloud,
        "age_s": request.age_s(entry.sent_at),
        "outcome": entry.outcome,
        "expires_in_s": request.remaining_s(entry.expires_at) if entry.outcome == "queued" else None,
        "reply": payload_json(entry.reply, MAX_PAYLOAD_BYTES) if readable else None,
    }
