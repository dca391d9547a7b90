"""Handles messages from the broker: applies config, and runs each command at most once."""

import json
from binascii import crc32

from wakepost_node import const
from wakepost_node.config import check_config
from wakepost_node.mqtt.properties import CORRELATION_DATA, RESPONSE_TOPIC
from wakepost_node.payload import describe, encode, members
from wakepost_node.reporting.reply import Reply
from wakepost_node.reporting.state import command_names, state
from wakepost_node.sensing.units import threshold_fields

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board
    from wakepost_node.mqtt.client import Message
    from wakepost_node.reporting.session import Session
    from wakepost_node.sensing.sampler import Sampler
    from wakepost_node.sensing.schedule import Schedule
    from wakepost_node.storage.store import Store

_MAX_REPLY_CHARACTERS = const(2048)


class Inbox:
    """Acts on one message, and leaves any reply in the session."""

    def __init__(
        self, board: "Board", store: "Store", schedule: "Schedule", sampler: "Sampler", session: "Session"
    ) -> None:
        self._board = board
        self._store = store
        self._schedule = schedule
        self._sampler = sampler
        self._session = session
        self.reboot_requested = False

    async def receive(self, message: "Message") -> None:
        prefix = self._board.settings.prefix
        if message.topic == prefix + b"config":
            self._apply_config(message.payload)
        elif message.topic == prefix + b"command":
            await self._execute(message)

    def _apply_config(self, payload: bytes) -> None:
        store, flash_state = self._store, self._store.flash_state
        try:
            overrides = _parse_json(payload) if payload else {}
            check_config(overrides, threshold_fields(self._board))
        except ValueError as error:
            store.set_error("config", describe(error))
            return
        if overrides != flash_state.overrides:
            before = flash_state.config
            flash_state.set_overrides(overrides)
            store.state_changed()
            if before["thresholds"] != flash_state.config["thresholds"]:
                self._sampler.on_new_thresholds()
            if any(before.get(key) != flash_state.config.get(key) for key in ("interval_s", "sample_s")):
                # `Schedule.clamp` brings each in to one period from the same moment, so that one wake serves both.
                far_future_ms = self._board.time_ms() + 10**9
                self._schedule.move_to(far_future_ms, far_future_ms)
        store.set_error("config", None)

    async def _execute(self, message: "Message") -> None:
        """Runs a command, unless it is a duplicate, and leaves its reply in the session for the outbox to send."""
        session = self._session
        correlation = message.properties.get(CORRELATION_DATA)
        # With no correlation data, only the broker's own redelivery can be recognised.
        identity = crc32(correlation) if correlation else crc32(message.payload, message.packet_id)
        if (correlation or message.dup) and session.has_executed(identity):
            return
        request = _parse_request(message.payload)
        name = request.get("command")
        reply = Reply(
            self._store.next_seq(),
            message.properties.get(RESPONSE_TOPIC, b"").decode(),
            correlation.hex() if correlation else None,
            _reply_payload(name, "error", '"interrupted by a reset"'),
            0,
        )
        session.record_command(identity, reply)
        self._board.note("command", correlation)
        try:
            reply.payload = _reply_payload(name, "result", await self._run(name, request))
        except Exception as error:
            reply.payload = _reply_payload(name, "error", encode(describe(error)))
        session.save()

    async def _run(self, name: str | None, request: "dict[str, Any]") -> str:
        """Returns the command's result as JSON."""
        board = self._board
        if name == "status":
            return state(board, self._store, self._sampler.battery_v)
        if name == "read":
            return "{%s}" % members(await self._sampler.sample())
        if name == "reboot":
            self.reboot_requested = True
            return "null"
        if name == "set":
            return encode(self._set_output(request.get("output"), request.get("value")))
        if name in board.settings.commands:
            return encode(await board.load(str(name)).run(board, request))
        if name is None:
            raise ValueError('expected JSON such as {"command":"status"}')
        raise ValueError("no such command; there are: " + ", ".join(command_names(board.settings)))

    def _set_output(self, name: object, value: object) -> dict[str, bool]:
        outputs = self._board.settings.outputs
        if not isinstance(name, str) or name not in outputs:
            raise ValueError("no output '%s'; there are: %s" % (name, ", ".join(sorted(outputs)) or "none"))
        if value not in (0, 1):
            raise ValueError("value must be true or false")
        self._board.pins.write(outputs[name], int(bool(value)))
        self._store.flash_state.outputs[name] = bool(value)
        self._store.state_changed()
        return {name: bool(value)}


def _parse_request(payload: bytes) -> "dict[str, Any]":
    """A command is a JSON object, or a bare name. Anything else gives an empty request."""
    word = payload.strip()
    if word.replace(b"_", b"").isalpha():
        return {"command": word.decode()}
    try:
        request = _parse_json(payload)
    except ValueError:
        return {}
    if isinstance(request, str):
        return {"command": request}
    return request if isinstance(request, dict) and isinstance(request.get("command"), str) else {}


def _parse_json(payload: bytes) -> "Any":
    try:
        return json.loads(payload.decode().lstrip("\ufeff"))
    except (ValueError, RuntimeError):  # RuntimeError is for nesting that overflows the stack
        raise ValueError("not valid JSON")


def _reply_payload(name: str | None, key: str, value: str) -> str:
    """`key` is "result" or "error", and `value` is JSON."""
    reply = {"command": encode(name and name[:40]), "ok": encode(key == "result")}
    if value != "null":
        reply[key] = value
    text = "{%s}" % members(reply)
    if len(text) > _MAX_REPLY_CHARACTERS:
        raise ValueError("it ran, but its result is over %d characters" % _MAX_REPLY_CHARACTERS)
    return text
