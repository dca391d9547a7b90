"""What comes down: config, and commands, which run at most once and leave their reply with the session."""

import json
from binascii import crc32

from wakepost_node import const
from wakepost_node.config import check_config
from wakepost_node.mqtt.properties import CORRELATION_DATA, RESPONSE_TOPIC
from wakepost_node.payload import describe, encode, members
from wakepost_node.reporting.state import BUILT_IN_COMMANDS, state
from wakepost_node.sensing import sensors

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.device import Device
    from wakepost_node.mqtt.client import Message
    from wakepost_node.reporting.session import Session

_MAX_REPLY = const(2048)


async def receive(device: "Device", session: "Session", message: "Message") -> None:
    if message.topic == device.settings.prefix + b"config":
        _take_config(device, message.payload)
    elif message.topic == device.settings.prefix + b"command":
        await _obey(device, session, message)


async def _obey(device: "Device", session: "Session", message: "Message") -> None:
    correlation = message.properties.get(CORRELATION_DATA)
    # With no correlation data, only the broker's own redelivery can be recognised.
    identity = crc32(correlation) if correlation else crc32(message.payload, message.packet_id)
    if (correlation or message.dup) and identity in session.obeyed:
        return
    request = _request(message.payload)
    name = request.get("command")
    topic = message.properties.get(RESPONSE_TOPIC, b"")
    reply = session.begin_command(
        identity, topic, correlation, _reply(name, "error", '"interrupted by a reset"')
    )
    device.board.note("command", correlation)
    try:
        reply.payload = _reply(name, "result", await _run(device, name, request))
    except Exception as error:
        reply.payload = _reply(name, "error", encode(describe(error)))
    session.store()


def _request(payload: bytes) -> "dict[str, Any]":
    """JSON, or a bare name. Anything else is a request with no name."""
    word = payload.strip()
    if word.replace(b"_", b"").isalpha():
        return {"command": word.decode()}
    try:
        request = _parse(payload)
    except ValueError:
        return {}
    if isinstance(request, str):
        return {"command": request}
    return request if isinstance(request, dict) and isinstance(request.get("command"), str) else {}


def _reply(name: str | None, key: str, value: str) -> str:
    """`value` is JSON."""
    reply = {"command": encode(name and name[:40]), "ok": encode(key == "result")}
    if value != "null":
        reply[key] = value
    text = "{%s}" % members(reply)
    if len(text) > _MAX_REPLY:
        raise ValueError("it ran, but its result is over %d characters" % _MAX_REPLY)
    return text


async def _run(device: "Device", name: str | None, request: "dict[str, Any]") -> str:
    """Returns the result as JSON."""
    if name == "status":
        return encode(state(device))
    if name == "read":
        return "{%s}" % members(await device.sample())
    if name == "reboot":
        device.restart = True
        return "null"
    if name == "set":
        return encode(_set_output(device, request.get("output"), request.get("value")))
    if name in device.settings.commands:
        return encode(await device.board.load(str(name)).run(device.board, request))
    if name is None:
        raise ValueError('expected JSON such as {"command":"status"}')
    known = ", ".join(sorted(list(BUILT_IN_COMMANDS) + device.settings.commands))
    raise ValueError("no such command; there are: " + known)


def _set_output(device: "Device", name: object, value: object) -> dict[str, bool]:
    outputs = device.settings.outputs
    if not isinstance(name, str) or name not in outputs:
        raise ValueError("no output '%s'; there are: %s" % (name, ", ".join(sorted(outputs)) or "none"))
    if value not in (0, 1):
        raise ValueError("value must be true or false")
    device.board.pins.write(outputs[name], int(bool(value)))
    device.notes.outputs[name] = bool(value)
    device.changed()
    return {name: bool(value)}


def _take_config(device: "Device", payload: bytes) -> None:
    try:
        config = _parse(payload) if payload else {}
        check_config(config, sensors.measured(device))
    except ValueError as error:
        device.set_error("config", describe(error))
        return
    if config != device.notes.config:
        periods = (device.config["interval_s"], device.config.get("sample_s"))
        device.notes.config = config
        device.changed()
        device.configure()
        if periods != (device.config["interval_s"], device.config.get("sample_s")):
            # Both grids start again together, so that one wake can serve both.
            device.memory.sample_at = device.memory.report_at = device.board.time_ms() + 10**9
    device.set_error("config", None)


def _parse(payload: bytes) -> "Any":
    try:
        return json.loads(payload.decode().lstrip("\ufeff"))
    except (ValueError, RuntimeError):  # the second is for nesting that outruns the stack
        raise ValueError("not valid JSON")
