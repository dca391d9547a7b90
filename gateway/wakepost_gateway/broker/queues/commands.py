"""Commands wait for their device, not for its session: each is held until that device takes it, or it expires."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final, Literal

from wakepost_gateway.broker.auth.identity import CLOUD, Identity
from wakepost_gateway.broker.routing.router import Route
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.delivery.log import message_from, message_record
from wakepost_gateway.delivery.origins import FromCommand
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Message, Publish
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, RESPONSE_TOPIC, decode_properties
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.runtime.timers import Timer
from wakepost_gateway.store.records import COMMAND, NUMBER, CommandRecord

if TYPE_CHECKING:
    from wakepost_gateway.broker.broker import Broker

ASK_CLOCK_EVERY_S: Final = 10
OBJECT_BYTES: Final = 600  # Roughly what a held command costs in memory, beyond its own size.

Outcome = Literal["queued", "delivered", "expired", "refused", "cancelled"]


class Command:
    def __init__(self, key: str, record: CommandRecord, message: Message, timer: Timer) -> None:
        self.key = key  # Of its record, and the origin of its deliveries.
        self.record = record
        self.device: str = record.device
        self.message = message
        self.timer = timer


class Commands:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._services = broker.services
        self.held: dict[str, dict[str, Command]] = {}  # By device, then by key, oldest first.
        self.listeners: list[Callable[[Command, Outcome], None]] = []
        self._size = 0
        self._serial = NUMBER.decode(self._services.journal.get("commands") or NUMBER.encode(0))
        self._ask_clock = self._services.timers.new(self._offer_all)
        for key, data in sorted(self._services.journal.scan("command/")):
            record = COMMAND.decode(data)
            self._hold(key, record, message_from(record.message))

    def accept(self, message: Message, route: Route, sender: Identity) -> None:
        """Raises `Refusal`. Gives the message an identity, its correlation data, if it has none."""
        properties = decode_properties(message.properties)
        if not properties.binary(CORRELATION_DATA):
            properties = properties.without(CORRELATION_DATA)
            properties.add(CORRELATION_DATA, self._services.host.random.randbytes(8))
            message.properties = properties.encode()
        self._check(message, route.device)
        clock, unix = self._services.clock, self._services.clock.unix()
        record = CommandRecord(
            route.device,
            message_record(message),
            clock.now,
            None if unix is None else unix + message.expires_at - clock.now,
            self._broker.response_grants.allowed(properties.text(RESPONSE_TOPIC), route.device, sender),
            sender is CLOUD,
        )
        message.batch = self._services.journal.require()
        self._tell(self._store(record, message), "queued")
        if route.addressee is not None and isinstance(route.addressee.subscriber, Session):
            self.offer(route.addressee.subscriber)

    def offer(self, session: Session) -> None:
        """Hands over only what can be sent at once, so that no command waits in the session's queue."""
        commands = self.held.get(session.client_id)
        if commands is None or not session.idle:
            return
        offered = {each.origin.key for each in session.unsettled() if isinstance(each.origin, FromCommand)}
        for command in list(commands.values()):
            terms = self._broker.router.route(command.message.topic).addressee
            if terms is None or not session.idle:
                return
            if command.key not in offered and self._is_live(command):
                delivery = terms.delivery(command.message)
                delivery.origin = FromCommand(command.key)
                self._broker.response_grants.grant(
                    command.device, command.record.answer_topic, command.record.from_cloud
                )
                session.flow.outbound.push(delivery)

    def review(self, session: Session) -> None:
        """Before a session resumes, takes back each unacknowledged command that may have expired since."""
        for delivery in session.unsettled():
            if isinstance(delivery.origin, FromCommand) and not delivery.released:
                command = self.held.get(session.client_id, {}).get(delivery.origin.key)
                if command is not None and self._is_live(command):
                    delivery.message = command.message
                    continue
                session.flow.outbound.withdraw(delivery)
                if command is not None:  # Under a new key, the end of the withdrawn delivery leaves it held.
                    self._drop(command)
                    self._store(command.record, command.message)

    def settled(self, device: str, key: str, reason: int) -> None:
        command = self.held.get(device, {}).get(key)
        if command is None:
            return
        self._drop(command)
        if reason < reasons.FAILURE:
            self._tell(command, "delivered")
            return
        self._broker.queue_limits.count_command(device, reason)
        self._tell(command, "expired" if reason == EXPIRED else "refused")

    def cancel(self, device: str) -> None:
        for command in list(self.held.get(device, {}).values()):
            self._drop(command)
            self._tell(command, "cancelled")

    def _check(self, message: Message, device: str) -> None:
        limits, session = self._broker.limits, self._broker.sessions.by_client.get(device)
        if len(self.held.get(device, {})) >= limits.commands:
            raise Refusal(reasons.QUOTA_EXCEEDED, f"{limits.commands} commands already wait for {device}")
        if self._size + message.size > limits.command_size:
            raise Refusal(reasons.QUOTA_EXCEEDED, "waiting commands fill limits.command_size")
        packet = Publish(message, 1, False, 1)
        packet.expiry_s = 0
        if session is not None and (size := len(encode(packet))) > session.maximum_packet_size:
            detail = f"the command is {size} bytes, and {device} takes at most {session.maximum_packet_size}"
            raise Refusal(reasons.IMPLEMENTATION_SPECIFIC_ERROR, detail)

    def _is_live(self, command: Command) -> bool:
        """A command from before a blind start is of unknown age, until the wall clock can be trusted."""
        clock, record, message = self._services.clock, command.record, command.message
        if record.accepted_at < clock.unmeasured_gap_at:
            left_s = _time_left_s(record, clock.unix())
            if left_s is None:
                self._ask_clock.set(min(self._ask_clock.due_at, clock.now + ASK_CLOCK_EVERY_S))
                return False
            message.expires_at = min(message.expires_at, clock.now + left_s)
            command.timer.set(message.expires_at)
        return message.expires_at > clock.now

    def _offer_all(self) -> None:
        for device in list(self.held):
            if (session := self._broker.sessions.by_client.get(device)) is not None:
                self.offer(session)

    def _store(self, record: CommandRecord, message: Message) -> Command:
        self._serial += 1
        key = f"command/{self._serial:012}"
        self._services.journal.put("commands", NUMBER.encode(self._serial))
        self._services.journal.put(key, COMMAND.encode(record))
        return self._hold(key, record, message)

    def _hold(self, key: str, record: CommandRecord, message: Message) -> Command:
        timer = self._services.timers.new(partial(self.settled, record.device, key, EXPIRED))
        timer.set(message.expires_at)
        command = self.held.setdefault(record.device, {})[key] = Command(key, record, message, timer)
        self._size += message.size + OBJECT_BYTES
        return command

    def _drop(self, command: Command) -> None:
        command.timer.discard()
        self._size -= command.message.size + OBJECT_BYTES
        del self.held[command.device][command.key]
        if not self.held[command.device]:
            del self.held[command.device]
        self._services.journal.delete(command.key)

    def _tell(self, command: Command, outcome: Outcome) -> None:
        for listener in self.listeners:
            listener(command, outcome)


def _time_left_s(record: CommandRecord, unix: float | None) -> float | None:
    """By the wall clock. One that says that the command has yet to be sent is wrong, however trusted."""
    if unix is None or record.expires_unix is None:
        return None
    left_s: float = record.expires_unix - unix
    return left_s if record.accepted_at + left_s <= message_from(record.message).expires_at + 1 else None
