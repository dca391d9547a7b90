"""The endpoint that changes devices' settings."""

from functools import partial
from typing import Any

from msgspec import json

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet import settings
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.web.api.devices.targets import (
    Prepared,
    Targets,
    next_wake,
    read_targets,
    send_to_many,
    send_to_one,
)
from wakepost_gateway.web.api.request import ApiRequest
from wakepost_gateway.web.api.transfers import Transfers

CONFIG_OVERHEAD_BYTES = 16  # What a PUBLISH packet adds to its topic and payload.


class ConfigChanges(Targets, kw_only=True):
    changes: dict[str, Any]


async def configure(transfers: Transfers, request: ApiRequest) -> object:
    change = await read_targets(transfers, request, ConfigChanges)
    prepare = partial(_prepare, request, change.changes)
    if change.device is None:
        return await send_to_many(request, await request.select(change), prepare)
    return await send_to_one(request, change.device, prepare)


def _prepare(request: ApiRequest, changes: dict[str, Any], name: str) -> Prepared:
    fleet = request.fleet
    topic, session = request.topic(name, "config"), request.broker.sessions.by_client.get(name)
    request.check_write(topic)
    base = settings.base_config(fleet.retained(name, "config"), fleet.retained(name, "state"))
    config = settings.apply_changes(base, changes, fleet.state(name))
    message = Message(topic, json.encode(config, order="sorted"), 1, True)
    size = len(topic.encode()) + len(message.payload) + CONFIG_OVERHEAD_BYTES
    if session is not None and size > session.maximum_packet_size:
        raise UserError(
            f"The config would be {size} bytes, but {name} accepts at most {session.maximum_packet_size}."
        )
    send = partial(fleet.send_config, name, message, request.identity)
    return send, {"config": config, **next_wake(request, fleet.condition(name))}
