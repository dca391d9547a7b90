"""A stored history of each device's latest commands, with their outcomes and replies.

Commands that are still queued live in the broker. They are added here once they are delivered, expire or fail.
"""

from collections.abc import Callable

from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.broker.queues.commands import Command, Outcome
from wakepost_gateway.fleet.records import COMMAND_ENTRIES, CommandEntry
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, decode_properties

MAX_ENTRIES = 20
MAX_ID_BYTES = 64
MAX_PAYLOAD_BYTES = 4096


class CommandLog:
    def __init__(self, broker: Broker, is_device: Callable[[str], bool]) -> None:
        self._broker = broker
        self._journal = broker.services.journal
        self._is_device = is_device
        broker.commands.listeners.append(self._on_outcome)
        broker.response_grants.listeners.append(self._on_response)
        broker.watch(f"{broker.types.site}/+/reply", self._on_reply)

    def of(self, device: str) -> list[CommandEntry]:
        """A device's queued and finished commands, newest first."""
        finished = self._read(device)
        queued = [entry for entry in self._queued(device) if not _is_among(entry, finished)]
        return sorted(finished + queued, key=lambda entry: entry.sent_at)[::-1]

    def held(self, device: str, command_id: str | None = None) -> list[Command]:
        """The commands that a device has yet to acknowledge, or only those with this hexadecimal identifier."""
        held = self._broker.commands.held.get(device, {}).values()
        return [each for each in held if command_id in (None, _correlation_id(each.message).hex())]

    def forget(self, device: str) -> None:
        COMMAND_ENTRIES.delete(self._journal, device)

    def _on_outcome(self, command: Command, outcome: Outcome) -> None:
        if outcome != "queued" and self._is_device(command.device):
            entry, finished = _entry(command, outcome), self._read(command.device)
            if not _is_among(entry, finished):  # The reply can arrive before the final acknowledgement.
                self._write(command.device, [*finished, entry])

    def _on_reply(self, message: Message) -> None:
        self._on_response(self._broker.types.device_of(message.topic), message)

    def _on_response(self, device: str, message: Message) -> None:
        if not (correlation_id := _correlation_id(message)) or not self._is_device(device):
            return
        finished = self._read(device)
        entry = next((each for each in reversed(finished) if each.id == correlation_id), None)
        if entry is None:
            if not (held := self.held(device, correlation_id.hex())):
                return
            finished.append(entry := _entry(held[0], "queued"))
        entry.outcome = "answered"
        entry.reply_topic, entry.reply = message.topic, message.payload[:MAX_PAYLOAD_BYTES]
        self._write(device, finished)

    def _queued(self, device: str) -> list[CommandEntry]:
        return [_entry(each, "queued") for each in self.held(device)]

    def _read(self, device: str) -> list[CommandEntry]:
        return COMMAND_ENTRIES.get(self._journal, device) or []

    def _write(self, device: str, entries: list[CommandEntry]) -> None:
        COMMAND_ENTRIES.put(self._journal, device, entries[-MAX_ENTRIES:])


def _correlation_id(message: Message) -> bytes:
    return (decode_properties(message.properties).binary(CORRELATION_DATA) or b"")[:MAX_ID_BYTES]


def _entry(command: Command, outcome: Outcome) -> CommandEntry:
    message, record = command.message, command.record
    payload = message.payload[:MAX_PAYLOAD_BYTES]
    return CommandEntry(
        _correlation_id(message), payload, record.from_cloud, record.accepted_at, message.expires_at, outcome
    )


def _is_among(entry: CommandEntry, others: list[CommandEntry]) -> bool:
    return any(other.id == entry.id and other.sent_at == entry.sent_at for other in others)
