"""Endpoints that send commands to devices, and list their outcomes."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, field, json

from wakepost_gateway.broker.queues.commands import COMMAND_OVERHEAD_BYTES
from wakepost_gateway.config.units import format_duration, format_size
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.commands import MAX_PAYLOAD_BYTES
from wakepost_gateway.fleet.fleet import Condition, grace_s
from wakepost_gateway.fleet.payloads import read_object
from wakepost_gateway.fleet.records import CommandEntry
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, Properties
from wakepost_gateway.net.pacing import paced
from wakepost_gateway.web.api.devices.targets import (
    Prepared,
    Targets,
    next_wake,
    read_targets,
    send_to_many,
    send_to_one,
)
from wakepost_gateway.web.api.messages import payload_json
from wakepost_gateway.web.api.request import ApiRequest
from wakepost_gateway.web.api.transfers import Transfers


class NewCommand(Targets, kw_only=True):
    command: Annotated[str, Meta(min_length=1)]
    arguments: dict[str, Any] = field(default_factory=dict)
    expiry_s: Annotated[float, Meta(ge=1, lt=2**32)] | None = None


class CommandQuery(Targets, kw_only=True):
    id: str | None = None


async def list_commands(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    query = await request.arguments(CommandQuery)
    names = await _selected_names(request, query)

    def rows() -> Iterator[dict[str, Any] | None]:
        for name in names:
            yield None
            for entry in request.fleet.commands.of(name):
                if query.id in (None, entry.id.hex()):
                    yield {"device": name, **command_json(request, name, entry)}

    return await transfers.send_list(request, {}, "commands", rows())


async def send_command(transfers: Transfers, request: ApiRequest) -> object:
    new = await read_targets(transfers, request, NewCommand)
    if "command" in new.arguments:
        raise UserError("An argument cannot be named 'command'.")
    payload = json.encode({"command": new.command, **new.arguments})
    command_id = request.unique_id(payload)
    prepare = partial(_prepare, request, new, command_id, payload)
    if new.device is not None:
        return {"id": command_id.hex(), **await send_to_one(request, new.device, prepare)}
    names = await request.select(new)
    if names and not _was_sent(request, names[0], command_id):
        _check_room(request, names, len(payload) + len(_properties(command_id)))
    return {"id": command_id.hex(), **await send_to_many(request, names, prepare)}


async def withdraw_commands(request: ApiRequest) -> object:
    """A command that has gone to its device is left alone, since it may have run."""
    query = await request.arguments(CommandQuery)
    names = await _selected_names(request, query)
    async for name in paced(request.driver, names):
        request.check_write(request.topic(name, "command"))
    request.broker.check_disk()
    withdrawn = already_sent = 0
    async for name in paced(request.driver, names):
        for command in request.fleet.commands.held(name, query.id):
            if command.record.sent:
                already_sent += 1
            else:
                request.broker.commands.withdraw(command)
                withdrawn += 1
    await request.wait_for_commit()
    return {"withdrawn": withdrawn, "already_sent": already_sent}


def command_json(request: ApiRequest, device: str, entry: CommandEntry) -> dict[str, Any]:
    held = request.fleet.commands.held(device, entry.id.hex()) if entry.outcome == "queued" else []
    readable = entry.reply_topic and request.identity.may_read_all(entry.reply_topic)
    return {
        "id": entry.id.hex(),
        **payload_json(entry.payload, MAX_PAYLOAD_BYTES),
        "from_cloud": entry.from_cloud,
        "age_s": request.age_s(entry.sent_at),
        "outcome": entry.outcome,
        "failed": read_object(entry.reply).get("ok") is False,
        "unacknowledged": any(each.record.sent for each in held),
        "expires_in_s": request.remaining_s(entry.expires_at) if entry.outcome == "queued" else None,
        "reply": payload_json(entry.reply, MAX_PAYLOAD_BYTES) if readable else None,
    }


async def _selected_names(request: ApiRequest, query: Targets) -> list[str]:
    return await request.select(query) if query.device is None else [request.check_device(query.device)]


def _prepare(request: ApiRequest, new: NewCommand, command_id: bytes, payload: bytes, name: str) -> Prepared:
    supported = request.fleet.state(name).commands
    if supported is not None and new.command not in supported:
        raise UserError(f"{name} has no command {new.command!r}. It takes: {', '.join(supported)}.")
    condition, command_type = request.fleet.condition(name), request.broker.types["command"]
    expiry_s = new.expiry_s or max(command_type.expiry or 0, _expiry_needed_s(request, condition, wakes=2))
    message = Message(
        request.topic(name, "command"),
        payload,
        command_type.qos,
        False,
        _properties(command_id),
        float(request.clock.now + expiry_s),
    )
    result = {"expires_in_s": round(expiry_s, 3), **next_wake(request, condition)}
    if expiry_s < (needed_s := _expiry_needed_s(request, condition, wakes=1)):
        result["warning"] = (
            f"The command expires in {format_duration(round(expiry_s))}, but {name} may sleep for "
            f"another {format_duration(round(needed_s))}, so it may never arrive."
        )
    request.check_write(message.topic)
    if _was_sent(request, name, command_id):
        return None, result | {"repeated": True}
    return partial(request.broker.publish, message, request.identity), result


def _properties(command_id: bytes) -> bytes:
    return Properties([(CORRELATION_DATA, command_id)]).encode()


def _was_sent(request: ApiRequest, name: str, command_id: bytes) -> bool:
    """Whether an earlier copy of this request has sent the command to this device."""
    earlier = request.fleet.commands.of(name) if request.idempotency_key else []
    return any(each.id == command_id for each in earlier)


def _check_room(request: ApiRequest, names: list[str], content_bytes: int) -> None:
    """Refuses at once a command that `limits.command_size` would let only some of the devices have."""
    each_bytes = COMMAND_OVERHEAD_BYTES + len(f"{request.fleet.site}//command") + content_bytes
    needed = len(names) * each_bytes + sum(map(len, names))
    limit, used = request.broker.limits.command_size, request.broker.services.memory.commands
    if used + needed > limit:
        taken = f", of which waiting commands take {format_size(used)}" if used else ""
        raise UserError(
            f"Nothing was sent, because this command needs {format_size(needed)} for {len(names):,} devices, "
            f"and limits.command_size is {format_size(limit)}{taken}. Send it to fewer devices at a time, "
            "or raise that limit in wakepost.toml and restart the gateway."
        )


def _expiry_needed_s(request: ApiRequest, condition: Condition, wakes: int) -> float:
    """The expiry that lets a command last for the device's next `wakes` wakes, or 0 if its schedule is unknown."""
    interval_s = condition.interval_s
    if interval_s is None or (condition.status == "awake" and wakes == 1):
        return 0
    remaining_s = -1 if condition.due_at is None else condition.due_at - request.clock.now
    first_s = max(remaining_s, 0) if condition.status == "asleep" else interval_s
    return first_s + (wakes - 1) * interval_s + grace_s(interval_s)
