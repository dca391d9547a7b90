"""The API of the fleet: listing devices, one device in full, its commands and its settings."""

import heapq
from http import HTTPStatus
from operator import attrgetter
from typing import Annotated, Any, Literal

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
from wakepost_gateway.web.api.messages import payload_json
from wakepost_gateway.web.api.request import ApiError, ApiRequest, Arguments, slices

COMMANDS_SHOWN = 50
CONFIG_OVERHEAD_BYTES = 16  # Of the packet, around its topic and payload.

_SORT_FIELDS = {
    "status": "status",
    "seen": "seen_at",
    "wake": "due_at",
    "battery": "battery",
    "signal": "signal",
}


class Listing(Arguments):
    search: str = ""
    only: Literal["all", "trouble", "alarm", "error"] | Status = "all"
    sort: Literal["trouble", "name", "status", "seen", "wake", "battery", "signal"] = "trouble"
    reverse: bool = False
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0)] = 100


class Named(Arguments):
    name: str


class NewCommand(Arguments):
    device: str
    command: Annotated[str, Meta(min_length=1)]
    arguments: dict[str, Any] = field(default_factory=dict)
    expiry_s: Annotated[float, Meta(ge=1, lt=2**32)] | None = None


class CommandQuery(Arguments):
    device: str
    id: str | None = None


class Changes(Arguments):
    device: str
    changes: dict[str, Any]


async def list_devices(call: ApiRequest) -> object:
    listing = await call.arguments(Listing)
    survey = await call.site.snapshots.survey(call)
    found = survey.only(listing.only)
    if wanted := listing.search.strip().casefold():
        found = [each for each in found if wanted in each.name.casefold()]
    page = _first(found, listing, listing.offset + listing.limit)[listing.offset :]
    rows = [_row(call, each.name) async for part in slices(call.gateway, page) for each in part]
    return {"counts": survey.counts, "found": len(found), "devices": rows}


async def show_device(call: ApiRequest) -> object:
    name = (await call.arguments(Named)).name
    _check_known(call, name)
    fleet, session = call.fleet, call.broker.sessions.by_client.get(name)
    config = read_object(fleet.retained(name, "config"))
    series: dict[str, list[tuple[float | None, float]]] = {}
    for reading in fleet.history(name) or [fleet.latest(name)]:
        for key, value in reading.values.items():
            series.setdefault(key, []).append((call.age_s(reading.at), value))
    return _row(call, name) | {
        "registered": name in call.broker.authenticator.accounts.devices,
        "state": read_object(fleet.retained(name, "state")),
        "diagnostics": read_object(fleet.activity_of(name).diagnostics),
        "config": config,
        "config_waits": bool(config) and (session is None or session.queued > 0),
        "history": series,
        "commands": [_command(call, entry) for entry in fleet.commands.of(name)[:COMMANDS_SHOWN]],
    }


async def remove_device(call: ApiRequest) -> object:
    return {"known": await call.gateway.remove_device((await call.arguments(Named)).name)}


async def list_commands(call: ApiRequest) -> object:
    query = await call.arguments(CommandQuery)
    _check_known(call, query.device)
    entries = call.fleet.commands.of(query.device)
    return {"commands": [_command(call, each) for each in entries if query.id in (None, each.id.hex())]}


async def send_command(call: ApiRequest) -> object:
    new = await call.arguments(NewCommand)
    _check_known(call, new.device)
    taken = call.fleet.state(new.device).commands
    if taken is not None and new.command not in taken:
        raise UserError(f"{new.device} has no command {new.command!r}. It takes: {', '.join(taken)}.")
    if "command" in new.arguments:
        raise UserError("An argument cannot be named 'command'.")
    condition, kind = call.fleet.condition(new.device), call.broker.types["command"]
    expiry_s = new.expiry_s or max(kind.expiry or 0, _time_to_arrive_s(call, condition, wakes=2))
    identity = call.broker.services.host.random.randbytes(8)
    message = Message(
        f"{call.fleet.site}/{new.device}/command",
        json.encode({"command": new.command, **new.arguments}),
        kind.qos,
        False,
        Properties([(CORRELATION_DATA, identity)]).encode(),
        float(call.clock.now + expiry_s),
    )
    answer = {"id": identity.hex(), "expires_in_s": round(expiry_s, 3), **_outlook(call, condition)}
    if expiry_s < (needed_s := _time_to_arrive_s(call, condition, wakes=1)):
        answer["warning"] = (
            f"The command expires in {format_duration(round(expiry_s))}, but {new.device} may sleep for "
            f"another {format_duration(round(needed_s))}, so it may never arrive."
        )
    call.check_write(message.topic)
    call.broker.publish(message, call.identity)
    await call.durable()
    return answer


async def configure(call: ApiRequest) -> object:
    change = await call.arguments(Changes)
    name, fleet = change.device, call.fleet
    _check_known(call, name)
    topic, session = f"{fleet.site}/{name}/config", call.broker.sessions.by_client.get(name)
    call.check_write(topic)
    standing = settings.standing(fleet.retained(name, "config"), fleet.retained(name, "state"))
    config = settings.changed(standing, change.changes, fleet.state(name))
    message = Message(topic, json.encode(config, order="sorted"), 1, True)
    size = len(topic.encode()) + len(message.payload) + CONFIG_OVERHEAD_BYTES
    if session is not None and size > session.maximum_packet_size:
        raise UserError(f"That makes {size} bytes, and {name} takes at most {session.maximum_packet_size}.")
    answer = {"config": config, **_outlook(call, fleet.condition(name))}
    call.broker.publish(message, call.identity)
    await call.durable()
    return answer


def _check_known(call: ApiRequest, name: str) -> None:
    call.check_read(f"{call.fleet.site}/{name}/+")
    if not call.fleet.knows(name):
        raise ApiError(HTTPStatus.NOT_FOUND, f"There is no device {name!r}. `wakepost status` lists them.")


def _first(found: list[Condition], listing: Listing, count: int) -> list[Condition]:
    """The start of the order asked for. Ties go by name, and devices with no value come last."""
    if listing.sort == "name":
        return (found[::-1] if listing.reverse else found)[:count]
    if listing.sort == "trouble":
        return (heapq.nsmallest if listing.reverse else heapq.nlargest)(count, found, attrgetter("urgency"))
    key = attrgetter(_SORT_FIELDS[listing.sort])
    known = [each for each in found if key(each) is not None]
    first = (heapq.nlargest if listing.reverse else heapq.nsmallest)(count, known, key)
    return first if len(first) == count else (first + [each for each in found if key(each) is None])[:count]


def _row(call: ApiRequest, name: str) -> dict[str, Any]:
    condition, state, latest = call.fleet.condition(name), call.fleet.state(name), call.fleet.latest(name)
    return {
        "name": name,
        **_outlook(call, condition),
        "seen_age_s": call.age_s(condition.seen_at),
        "interval_s": condition.interval_s,
        "battery": condition.battery,
        "signal": condition.signal,
        "alarms": condition.alarms or {},
        "errors": condition.errors or {},
        "readings": latest.values,
        "readings_age_s": call.age_s(latest.at) if latest.values else None,
        "units": (state.sensors or {}) | (state.counters or {}),
        "commands_queued": len(call.broker.commands.held.get(name, ())),
    }


def _outlook(call: ApiRequest, condition: Condition) -> dict[str, Any]:
    return {"status": condition.status, "wake_in_s": call.left_s(condition.due_at)}


def _time_to_arrive_s(call: ApiRequest, condition: Condition, wakes: int) -> float:
    """How long a command must live to see that many wakes, or 0 if nothing is known of them."""
    interval_s = condition.interval_s
    if interval_s is None or (condition.status == "awake" and wakes == 1):
        return 0
    left_s = -1 if condition.due_at is None else condition.due_at - call.clock.now
    first_s = max(left_s, 0) if condition.status == "asleep" else interval_s
    return first_s + (wakes - 1) * interval_s + grace_s(interval_s)


def _command(call: ApiRequest, entry: CommandEntry) -> dict[str, Any]:
    readable = entry.reply_topic and call.identity.may_subscribe(entry.reply_topic)
    return {
        "id": entry.id.hex(),
        **payload_json(entry.payload, MAX_PAYLOAD_BYTES),
        "from_cloud": entry.from_cloud,
        "age_s": call.age_s(entry.sent_at),
        "outcome": entry.outcome,
        "expires_in_s": call.left_s(entry.expires_at) if entry.outcome == "queued" else None,
        "reply": payload_json(entry.reply, MAX_PAYLOAD_BYTES) if readable else None,
    }
