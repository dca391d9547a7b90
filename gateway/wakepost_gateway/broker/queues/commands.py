"""Commands: the messages on `<site>/<device>/command`.

Each is held here, outside any session, until its device acknowledges it or it expires. A command therefore reaches
a device that has not subscribed yet, or whose session has been lost.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Final, Literal

from wakepost_gateway.broker.auth.identity import CLOUD, Identity
from wakepost_gateway.broker.auth.response_grants import ResponseGrants
from wakepost_gateway.broker.queues.consumer import Consumer
from wakepost_gateway.broker.queues.drops import Drops
from wakepost_gateway.broker.routing.router import Route, Router
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.delivery.origins import FromCommand
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.delivery.records import message_from, message_record
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Message, Publish
from wakepost_gateway.mqtt.properties import (
    CORRELATION_DATA,
    RESPONSE_TOPIC,
    SUBSCRIPTION_IDENTIFIER,
    Properties,
    decode_properties,
)
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.wire import MAX_VARINT
from wakepost_gateway.runtime.timers import Timer
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import COMMAND, LAST_COMMAND_NUMBER, CommandRecord

CLOCK_RETRY_S: Final = 10  # How often to retry commands that wait for the wall clock to be trusted.
COMMAND_OVERHEAD_BYTES: Final = 600  # Roughly what a held command costs in memory, beyond its own size.
# Allowed for in the size of a command whose device has yet to subscribe.
LONGEST_SUBSCRIPTION_ID: Final = Properties([(SUBSCRIPTION_IDENTIFIER, MAX_VARINT)]).encode()
# A command's key ends in its number. Adding this gives a new key that sorts in the same place among the others.
RENAMED: Final = "+"

Outcome = Literal["queued", "delivered", "expired", "refused", "cancelled"]


class Command:
    def __init__(self, key: str, record: CommandRecord, message: Message, expiry_timer: Timer) -> None:
        self.key = key  # The key of its record in the store. Its deliveries carry this in their `origin`.
        self.record = record
        self.device: str = record.device
        self.message = message
        self.expiry_timer = expiry_timer


class Commands:
    def __init__(
        self,
        services: Services,
        limits: Limits,
        router: Router,
        response_grants: ResponseGrants,
        drops: Drops,
        consumers: Mapping[str, Consumer],
    ) -> None:
        """`consumers` is a live view of the sessions, by client identifier. A device's identifier is its name."""
        self._services = services
        self._limits = limits
        self._router = router
        self._response_grants = response_grants
        self._drops = drops
        self._consumers = consumers
        self.held: dict[str, dict[str, Command]] = {}  # By device, then by key, oldest first.
        self.listeners: list[Callable[[Command, Outcome], None]] = []
        self._held_bytes = 0
        self._last_number = LAST_COMMAND_NUMBER.get(services.journal) or 0
        self._clock_retry = services.timers.new(self._dispatch_all)
        for name, record in sorted(COMMAND.scan(services.journal)):
            # The counter may have been damaged.
            self._last_number = max(self._last_number, int(name.rstrip(RENAMED)))
            message = message_from(record.message)
            if record.accepted_at > services.clock.now + 1:  # Damage has reset the gateway's clock.
                left_s = _wall_time_left_s(record, services.clock.unix())
                message.expires_at = services.clock.now + (left_s or 0)
            self._hold(COMMAND.prefix + name, record, message)

    def accept(self, message: Message, route: Route, sender: Identity) -> None:
        """Stores a new command and sends it if its device is ready, or raises `Refusal`.

        A command without Correlation Data is given some, which the device uses to recognise a duplicate.
        """
        properties = decode_properties(message.properties)
        if not properties.binary(CORRELATION_DATA):
            properties = properties.without(CORRELATION_DATA)
            properties.add(CORRELATION_DATA, self._services.host.random.randbytes(8))
            message.properties = properties.encode()
        self._check_limits(message, route)
        clock, unix_time = self._services.clock, self._services.clock.unix()
        record = CommandRecord(
            route.device,
            message_record(message),
            clock.now,
            None if unix_time is None else unix_time + message.expires_at - clock.now,
            self._response_grants.grantable_topic(properties.text(RESPONSE_TOPIC), route.device, sender),
            sender is CLOUD,
        )
        message.batch = self._services.journal.require()
        self._last_number += 1
        LAST_COMMAND_NUMBER.put(self._services.journal, "", self._last_number)
        key = f"{COMMAND.prefix}{self._last_number:012}"
        self._notify_listeners(self._store(key, record, message), "queued")
        if route.command_target is not None and isinstance(route.command_target.subscriber, Consumer):
            self.dispatch(route.command_target.subscriber)

    def dispatch(self, consumer: Consumer) -> None:
        """Sends a device its commands, but only while they can go at once, so that none waits in its session."""
        if consumer.client_id not in self.held or not consumer.ready:
            return
        in_flight = {
            each.origin.key for each in consumer.unacknowledged() if isinstance(each.origin, FromCommand)
        }
        for command in self._sendable(consumer.client_id):
            options = self._router.route(command.message.topic).command_target
            if options is None or not consumer.ready:
                return
            if command.key not in in_flight:
                delivery = options.new_delivery(command.message)
                delivery.origin = FromCommand(command.key)
                record = command.record
                if not record.sent:
                    record.sent = True
                    COMMAND.put(self._services.journal, command.key.removeprefix(COMMAND.prefix), record)
                self._response_grants.grant(command.device, record.answer_topic, record.from_cloud)
                consumer.flow.outbound.push(delivery)

    def withdraw_stale(self, consumer: Consumer, delivery: Delivery) -> None:
        """Stops a resumed session from resending an unacknowledged command, unless that may go now."""
        if not isinstance(delivery.origin, FromCommand) or delivery.released:
            return
        command = self.held.get(consumer.client_id, {}).get(delivery.origin.key)
        if command is not None and command in self._sendable(command.device):
            delivery.message = command.message
            return
        consumer.flow.outbound.withdraw(delivery)
        if command is not None:
            # Store it under a new key, or the end of the withdrawn delivery would mark it as delivered.
            self._remove(command)
            self._store(command.key + RENAMED, command.record, command.message)
            commands = self.held[command.device]
            self.held[command.device] = {key: commands[key] for key in sorted(commands)}

    def on_settled(self, device: str, key: str, reason: int) -> None:
        """A command has been acknowledged, has been refused, or has expired."""
        command = self.held.get(device, {}).get(key)
        if command is None:
            return
        self._remove(command)
        if reason < reasons.FAILURE:
            self._notify_listeners(command, "delivered")
            return
        self._drops.count_command(device, reason)
        self._notify_listeners(command, "expired" if reason == EXPIRED else "refused")

    def cancel(self, device: str) -> None:
        for command in list(self.held.get(device, {}).values()):
            self.withdraw(command)

    def withdraw(self, command: Command) -> None:
        self._remove(command)
        self._notify_listeners(command, "cancelled")

    def _check_limits(self, message: Message, route: Route) -> None:
        device, target = route.device, route.command_target
        limits, consumer = self._limits, self._consumers.get(device)
        if len(self.held.get(device, {})) >= limits.commands:
            raise Refusal(reasons.QUOTA_EXCEEDED, f"{limits.commands} commands already wait for {device}")
        if self._held_bytes + message.size > limits.command_size:
            raise Refusal(reasons.QUOTA_EXCEEDED, "waiting commands fill limits.command_size")
        memory = self._services.memory
        # A few commands may use the reserve, so that retained messages cannot stop an operator from sending one.
        are_few = 2 * (memory.commands + message.size) < memory.stored_limit - memory.payload_limit
        if memory.stored + message.size > (memory.stored_limit if are_few else memory.payload_limit):
            raise Refusal(reasons.QUOTA_EXCEEDED, "limits.memory has no room for more commands")
        packet = Publish(message, 1, False, 1)
        packet.expiry_s = 0  # Any value will do: this makes the size include the expiry property.
        packet.subscription_ids = LONGEST_SUBSCRIPTION_ID if target is None else target.subscription_ids
        if consumer is not None and (size := len(encode(packet))) > consumer.maximum_packet_size:
            detail = f"the command is {size} bytes, and {device} takes at most {consumer.maximum_packet_size}"
            raise Refusal(reasons.IMPLEMENTATION_SPECIFIC_ERROR, detail)

    def _sendable(self, device: str) -> list[Command]:
        """A device's commands that are known not to have expired, up to the first that waits for the wall clock.

        After a reboot without a trusted wall clock, the gateway does not know how long it was off. A command from
        before then waits until the wall clock is trusted, which then corrects its expiry time. Later commands wait
        behind it, or the device would end up obeying the older one.
        """
        clock = self._services.clock
        sendable: list[Command] = []
        for command in self.held.get(device, {}).values():
            record, message = command.record, command.message
            if record.accepted_at < clock.unmeasured_gap_at:
                if record.expires_unix is None:
                    continue  # No clock can tell its age, so it will never be sent.
                left_s = _wall_time_left_s(record, clock.unix())
                if left_s is None:
                    self._clock_retry.set(min(self._clock_retry.due_at, clock.now + CLOCK_RETRY_S))
                    break
                message.expires_at = min(message.expires_at, clock.now + left_s)
                command.expiry_timer.set(message.expires_at)
            if message.expires_at > clock.now:
                sendable.append(command)
        return sendable

    def _dispatch_all(self) -> None:
        for device in list(self.held):
            if (consumer := self._consumers.get(device)) is not None:
                self.dispatch(consumer)

    def _store(self, key: str, record: CommandRecord, message: Message) -> Command:
        self._services.memory.unsaved += message.size
        COMMAND.put(self._services.journal, key.removeprefix(COMMAND.prefix), record)
        return self._hold(key, record, message)

    def _hold(self, key: str, record: CommandRecord, message: Message) -> Command:
        timer = self._services.timers.new(partial(self.on_settled, record.device, key, EXPIRED))
        timer.set(message.expires_at)
        command = self.held.setdefault(record.device, {})[key] = Command(key, record, message, timer)
        self._count(message.size + COMMAND_OVERHEAD_BYTES)
        return command

    def _remove(self, command: Command) -> None:
        command.expiry_timer.discard()
        self._count(-command.message.size - COMMAND_OVERHEAD_BYTES)
        del self.held[command.device][command.key]
        if not self.held[command.device]:
            del self.held[command.device]
        COMMAND.delete(self._services.journal, command.key.removeprefix(COMMAND.prefix))

    def _count(self, size: int) -> None:
        self._held_bytes += size
        self._services.memory.commands += size

    def _notify_listeners(self, command: Command, outcome: Outcome) -> None:
        for listener in self.listeners:
            listener(command, outcome)


def _wall_time_left_s(record: CommandRecord, unix_time: float | None) -> float | None:
    """Returns the time until a command expires by the wall clock, or None if the wall clock cannot tell.

    More time left than the command had when it was accepted means that the clock is wrong, even if it is trusted.
    """
    if unix_time is None or record.expires_unix is None:
        return None
    left_s: float = record.expires_unix - unix_time
    return left_s if record.accepted_at + left_s <= message_from(record.message).expires_at + 1 else None
