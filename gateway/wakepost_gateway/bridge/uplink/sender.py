"""Sends messages from the spool while the window has room, and acts on the cloud's response to each."""

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import RefusedRecord
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.bridge.spool.refused import RefusedStore
from wakepost_gateway.bridge.spool.spool import Spool, TypeQueue, UplinkMessage
from wakepost_gateway.bridge.uplink.builder import MessageBuilder, copy_with
from wakepost_gateway.bridge.uplink.in_flight import InFlight
from wakepost_gateway.bridge.uplink.pacer import ROUND_TIMEOUT_S, UNPACED, Pacer, Round
from wakepost_gateway.bridge.uplink.poison_detector import BLOCK_S, MAX_PROBE_BYTES, PoisonDetector
from wakepost_gateway.bridge.uplink.scheduler import Scheduler
from wakepost_gateway.bridge.uplink.unconfirmed import UnconfirmedPacks
from wakepost_gateway.client.connection import ClientConnection, explain
from wakepost_gateway.client.rate_limiter import RateLimiter
from wakepost_gateway.client.status import Failure
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.delivery.queue import OVERHEAD_BYTES
from wakepost_gateway.delivery.records import message_record
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

MESSAGES_PER_SLICE = 2000
MAX_UNSPOOLED_BYTES = 256_000  # In memory, for each type with `spool = false`.
URGENT_EXTRA_BYTES = 1000  # First priority may have this much in flight even when the window is full.
NEXT_TURN_S = 0.001
MAX_NO_SUBSCRIBER_PAUSE_S = 3600  # Long, since each retry costs a whole pack.

# A message that is refused with one of these is retried for as long as it takes.
TEMPORARY_ERRORS = (
    reasons.SERVER_UNAVAILABLE,
    reasons.SERVER_BUSY,
    reasons.PACKET_IDENTIFIER_IN_USE,
    reasons.MESSAGE_RATE_TOO_HIGH,
    reasons.QUOTA_EXCEEDED,
)
# These may or may not be temporary, so they get a few retries.
UNSPECIFIC_ERRORS = (reasons.UNSPECIFIED_ERROR, reasons.IMPLEMENTATION_SPECIFIC_ERROR)
MAX_UNSPECIFIC_RETRIES = 4


class Sender:
    def __init__(
        self,
        services: Services,
        settings: BridgeSettings,
        types: TypeTable,
        meter: Meter,
        refused: RefusedStore,
    ) -> None:
        self._services = services
        self._meter = meter
        self._refused = refused
        self._scheduler = Scheduler(services)
        rate_limiter = RateLimiter(services.clock, settings.limits, metered=meter.budget is not None)
        self.in_flight = InFlight(services, meter, rate_limiter, self._on_settled)
        self._connection: ClientConnection | None = None  # Set once the session is ready.
        self.spool = Spool(
            services, types, int(settings.spool_size), meter, self.in_flight.queue, refused, self.send_soon
        )
        for outgoing in self.in_flight.messages.values():
            self.spool.type_queue(outgoing.metadata.type)  # Its type may have been removed from the settings.
        self.builder = MessageBuilder(
            services, settings, types, meter, self.in_flight.aliases, self.spool.budget_shares
        )
        site, in_flight = Remap(settings.remap).up(types.site), list(self.in_flight.messages.values())
        self.unconfirmed = UnconfirmedPacks(
            services, settings, site, meter, self.spool, in_flight, self.send_soon
        )
        has_packs = any(each.pack for each in types) or any(
            each.metadata.pack_count for each in in_flight + self.spool.all_retries()
        )
        needs_receipts = settings.pack_receipts and (has_packs or len(self.unconfirmed.packs) > 0)
        self.receipts_topic = f"{site}/receipts" if needs_receipts else None
        self.pacer = None if meter.budget is None else Pacer(services, meter, meter.budget, self.spool)
        self.poison_detector = PoisonDetector(services, types.site)
        self._urgent_sizes: dict[int, int] = {}  # Of the first-priority messages in flight, by position.
        # An urgent QoS 2 message. Lower priorities pause until its PUBREC, so that its PUBREL is not queued behind
        # them. They must send something between two such pauses, or a stream of alarms could starve them.
        self._paused_for: UplinkMessage | None = None
        self._may_pause = True
        self._job = SlicedJob(services.timers, services.clock, self._send_slice, NEXT_TURN_S)

    @property
    def connected_and_idle(self) -> bool:
        """Whether there is a connection, and no message sent on it awaits a response."""
        return self._connection is not None and (self.poison_detector.probing or not self.in_flight.messages)

    def send_soon(self) -> None:
        """Sends at the end of this turn, so that all the messages that arrive in it go in order of priority."""
        if self._connection is not None:
            self._job.run_soon()

    def on_receipt(self, payload: bytes) -> None:
        """Any receipt shows that `unpack` runs, so packs that had no subscriber need wait no longer."""
        self.unconfirmed.on_receipt(payload)
        for type_queue in self.spool.type_queues.values():
            if any(each.metadata.pack_count for each in type_queue.retries):
                self._scheduler.resume(type_queue)

    def count_bytes(self, connection: ClientConnection) -> None:
        self._meter.add_bytes(connection.take_byte_count(), exchange_ended=not connection.window.used_bytes)

    def next_round(self) -> Round:
        """When messages below first priority may next be sent, and how many bytes of them."""
        if self.pacer is None or self._connection is None:
            return UNPACED
        return self.pacer.next_round(self._connection, len(self.in_flight.messages) > len(self._urgent_sizes))

    def reconnect_at(self, closed: ClientConnection) -> float:
        """The earliest time for the next connection. The budget delays it only if nothing urgent waits."""
        if self.pacer is None:
            return 0
        at, queues = self.pacer.reconnect_at(closed.counted_bytes), self.spool.type_queues
        waiting = [each for each in queues.values() if each.retries or each.next_backlog()]
        waiting += [queues[each.metadata.type] for each in self.in_flight.messages.values()]
        return 0 if any(each.urgent for each in waiting) else at

    def accepts_unspooled(self, type_queue: TypeQueue, message: Message) -> bool:
        """Whether a message of a type with `spool = false` can be sent soon. If not, it is dropped."""
        queue, device = type_queue.unspooled.queue, type_queue.device_of(message.topic)
        over_budget = (not type_queue.urgent and self._meter.budget_spent) or queue.is_paused(device)
        # A device that has used its turn cannot take the room that the common queue needs.
        used_bytes = (
            queue.common.size if queue.is_common(device, message.size + OVERHEAD_BYTES) else queue.size
        )
        has_room = used_bytes < MAX_UNSPOOLED_BYTES
        return self._connection is not None and not over_budget and has_room

    def attach(self, connection: ClientConnection, session_kept: bool) -> None:
        """Starts on a new connection, first withdrawing what has expired or needs features that it lacks."""
        if not session_kept:
            self.in_flight.on_session_lost()
        for outgoing in list(self.in_flight.messages.values()):
            delivery = outgoing.delivery
            if delivery.released:
                continue
            if delivery.message.expires_at < self._services.clock.now:
                self._withdraw(outgoing, release_id=session_kept)
                self._meter.counters(outgoing.metadata.type).expired += 1
            elif delivery.qos > connection.maximum_qos or delivery.retain > connection.retain_available:
                self._withdraw(outgoing, release_id=False)
                self.spool.add_retry(outgoing)
        self._connection, self._urgent_sizes, self._paused_for = connection, {}, None
        self.in_flight.attach(connection)
        self.poison_detector.on_open(connection)
        self.unconfirmed.attach(session_kept)
        self.send_soon()

    def detach(self, failure: Failure | None) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        self.spool.drop_unspooled()
        self.unconfirmed.detach()
        sent = self.in_flight.detach()
        if failure is None or self._services.journal.failure:
            failure = Failure("busy", "")  # We closed it ourselves, and "busy" counts against no message.
        if cause := self.poison_detector.on_close(connection, failure, [each.delivery for each in sent]):
            self._quarantine(connection, sent[0], cause)

    def _send_slice(self) -> bool:
        """Sends up to `MESSAGES_PER_SLICE`, and returns whether it reached that limit."""
        connection, in_flight, now = self._connection, self.in_flight, self._services.clock.now
        if connection is None or self.poison_detector.probing:
            return False
        self.count_bytes(connection)
        saved_before, reached_limit = in_flight.aliases.saved_bytes, False
        connection.channel.receive_maximum = min(
            connection.receive_maximum, self.poison_detector.max_in_flight
        )
        in_flight.resend(connection)
        if self._meter.budget is not None:
            connection.ping_postponed_until = self._meter.budget.due_at()
        held_until, room = self.next_round()
        ready, after_urgent = self._ready_queues(connection, held_until), bool(self._urgent_sizes)
        for _ in range(MESSAGES_PER_SLICE):
            if not ready or not in_flight.outbound.idle:
                break
            if in_flight.rate_limiter.next_at > now + NEXT_TURN_S:
                self._job.run_by(in_flight.rate_limiter.next_at)
                break
            chosen = self._scheduler.choose(ready)
            if not self._has_room(connection, chosen):
                break
            # One write is one TLS record, which the cloud cannot read until all of it has arrived. So an urgent
            # PUBLISH or PUBREL is written before the backlog can join it.
            if after_urgent and not chosen.urgent and not connection.channel.has_room(1):
                break
            after_urgent = chosen.urgent
            size = self._send_next(connection, chosen, UNPACED.max_bytes if chosen.urgent else room)
            self._scheduler.on_sent(chosen, size, ready)
            if self.pacer is not None and not chosen.urgent:
                self.pacer.round_sent_at, room = now, room - size
                if room <= 0:
                    held_until = now + ROUND_TIMEOUT_S
            # Only in these cases can sending have changed which queues are ready.
            if (
                chosen.packed
                or chosen.retries
                or self._scheduler.pauses
                or room <= 0
                or not chosen.next_backlog()
            ):
                ready = self._ready_queues(connection, held_until)
        else:
            reached_limit = True
        self._meter.record.saved_by_aliases += in_flight.aliases.saved_bytes - saved_before
        connection.update_timer()
        return reached_limit

    def _ready_queues(self, connection: ClientConnection, held_until: float) -> list[TypeQueue]:
        """Returns the queues that have something to send now, and schedules a run for those that will later."""
        now, ready = self._services.clock.now, []
        for type_queue in self.spool.type_queues.values():
            name, backlog = type_queue.name, type_queue.next_backlog()
            if type_queue.retries:
                due_at = self._allowed_at(type_queue.retries[0])
            elif backlog is not None and not (type_queue.is_packed(backlog) and self.unconfirmed.full):
                due_at = self.builder.due_at(type_queue, backlog, connection)
            else:
                continue
            if not type_queue.urgent:
                due_at = max(due_at, held_until)
            if name in self._scheduler.pauses:  # A throttled type has one message in flight at a time.
                busy = any(each.metadata.type == name for each in self.in_flight.messages.values())
                due_at = NEVER if busy else max(due_at, self._scheduler.paused_until[name])
            if due_at <= now + NEXT_TURN_S:
                ready.append(type_queue)
            else:
                self._job.run_by(due_at)
        return ready

    def _allowed_at(self, outgoing: UplinkMessage) -> float:
        """When the cloud's limit on retained messages lets this one go."""
        delivery = outgoing.delivery
        return self.in_flight.rate_limiter.retained_at(delivery.message.topic) if delivery.retain else 0

    def _has_room(self, connection: ClientConnection, type_queue: TypeQueue) -> bool:
        window = connection.window
        if type_queue.urgent:
            return window.used_bytes < window.limit_bytes or (
                type_queue.qos > 0 and sum(self._urgent_sizes.values()) < URGENT_EXTRA_BYTES
            )
        urgent = self._paused_for
        if (
            urgent is not None
            and urgent.delivery.position in self._urgent_sizes
            and not urgent.delivery.released
        ):
            return False
        # A pack waits until half the window is free, since small packs compress badly.
        return window.used_bytes * (2 if type_queue.packed else 1) < window.limit_bytes

    def _send_next(self, connection: ClientConnection, type_queue: TypeQueue, room: float) -> int:
        """Returns the bytes sent, which are 0 if the next message was skipped, put off or set aside."""
        outgoing = self._take_next(connection, type_queue, room)
        if outgoing is None:
            return 0
        topic = outgoing.delivery.message.topic
        if error := self.builder.topic_error(topic):
            self._set_aside(outgoing, reasons.TOPIC_NAME_INVALID, error)
            return 0
        if cause := self.poison_detector.blocked(topic):
            self._set_aside(outgoing, cause.reason, cause.text)
            return 0
        if self._allowed_at(outgoing) > self._services.clock.now + NEXT_TURN_S:
            self.spool.add_retry(outgoing)
            return 0
        if outgoing.metadata.pack_count and not outgoing.metadata.pack_id:
            outgoing = self.unconfirmed.keep(outgoing, self.builder.contents(outgoing))
        position = self.in_flight.queue.tail
        size = self.in_flight.send(connection, outgoing)
        if not type_queue.urgent:
            self._may_pause = True
        elif (sent := self.in_flight.messages.get(position)) is not None:
            self._urgent_sizes[position] = size
            if self._may_pause and sent.delivery.qos == 2:
                self._paused_for, self._may_pause = sent, False
        return size

    def _take_next(
        self, connection: ClientConnection, type_queue: TypeQueue, room: float
    ) -> UplinkMessage | None:
        self.in_flight.aliases.topic_repeats = False
        if type_queue.retries:
            outgoing = self.spool.take_retry(type_queue)
            self.unconfirmed.load_resends()
            if outgoing.metadata.pack_id and outgoing.metadata.pack_id not in self.unconfirmed.packs:
                return None  # An earlier copy has been confirmed.
            payload = outgoing.delivery.message.payload
            if outgoing.metadata.latest_only and not type_queue.latest.is_current(
                outgoing.local_topic, payload
            ):
                self._meter.counters(type_queue.name).superseded += 1
                return None
            return outgoing
        backlog = type_queue.next_backlog()
        assert backlog is not None
        return self.builder.take(type_queue, backlog, connection, self.in_flight.queue.tail, room)

    def _on_settled(self, outgoing: UplinkMessage, reason: int, detail: str) -> None:
        """A delivery has ended. By the reason code, the message is counted, retried, split or set aside."""
        delivery, metadata = outgoing
        type_queue = self.spool.type_queue(metadata.type)
        self._urgent_sizes.pop(delivery.position, None)
        if delivery.sent_on and self._connection is not None:
            self.poison_detector.on_acknowledged(delivery)
            self._connection.made_progress = True
        else:
            self.poison_detector.on_withdrawn(delivery)
        if reason in TEMPORARY_ERRORS or (
            reason in UNSPECIFIC_ERRORS and self._scheduler.pauses[metadata.type] < MAX_UNSPECIFIC_RETRIES
        ):
            self._scheduler.throttle(type_queue)
            self.spool.add_retry(outgoing)
            return
        if metadata.pack_count and reason == reasons.NO_MATCHING_SUBSCRIBERS:
            self._retry_unsubscribed_pack(type_queue, outgoing)
            return
        if not (metadata.is_dictionary and type_queue.retries):  # It says nothing about the packs behind it.
            self._scheduler.relax(type_queue)
        if reason < reasons.FAILURE and metadata.pack_count:
            self.unconfirmed.on_accepted(outgoing)
        elif reason < reasons.FAILURE:
            self._meter.counters(metadata.type).delivered += metadata.own_count
            if metadata.latest_only:
                type_queue.latest.mark_delivered(outgoing.local_topic, delivery.message.payload)
        elif reason == EXPIRED:
            self._meter.counters(metadata.type).expired += 1
        elif reason == reasons.PACKET_TOO_LARGE and metadata.pack_count > 1:
            self._retry_in_halves(outgoing)
        else:
            self._set_aside(outgoing, reason, f"the cloud refuses it: {explain(reason, detail)}")

    def _quarantine(self, connection: ClientConnection, poison: UplinkMessage, cause: Failure) -> None:
        """Sets a poison message aside. A large pack is split instead, since its size may be the cause."""
        connection.made_progress = True
        self._withdraw(poison, release_id=True)
        if poison.metadata.pack_count > 1 and poison.delivery.message.size > MAX_PROBE_BYTES:
            self._retry_in_halves(poison)
        else:
            self._set_aside(poison, cause.reason, cause.text)
        if not connection.timed_out:
            # The cloud closed without reading the later messages. Others of this type may be poison too, so they go
            # back to the spool and are throttled, which lets the other types through.
            self._scheduler.throttle(self.spool.type_queue(poison.metadata.type), BLOCK_S)
            for outgoing in list(self.in_flight.messages.values()):
                if outgoing.metadata.type == poison.metadata.type and not outgoing.delivery.released:
                    self._withdraw(outgoing, release_id=True)
                    self.spool.add_retry(outgoing)

    def _retry_unsubscribed_pack(self, type_queue: TypeQueue, pack: UplinkMessage) -> None:
        """The cloud discarded a pack that had no subscriber, so the messages in it have reached nobody."""
        self.unconfirmed.report_problem()
        self._scheduler.throttle(type_queue, MAX_NO_SUBSCRIBER_PAUSE_S)
        self.spool.add_retry(pack)

    def _retry_in_halves(self, pack: UplinkMessage) -> None:
        original = self.unconfirmed.take_back(pack)
        halves = [] if original is None else self.builder.split_pack(original)
        for half in reversed(halves):  # Of equal serials, the last one added goes first.
            self.spool.add_retry(half)

    def _withdraw(self, outgoing: UplinkMessage, release_id: bool) -> None:
        self.in_flight.withdraw(outgoing, release_id)
        self.poison_detector.on_withdrawn(outgoing.delivery)

    def _set_aside(self, outgoing: UplinkMessage, reason: int, text: str) -> None:
        if outgoing.metadata.is_dictionary:
            self._services.events.emit("alert", f"packs must do without a dictionary: {text}", "", reason)
            return
        if (original := self.unconfirmed.take_back(outgoing)) is None:
            return
        delivery, metadata = original
        message = copy_with(delivery.message, original.local_topic, delivery.message.properties)
        message.qos = delivery.qos
        device = "" if metadata.pack_count else self.spool.type_queue(metadata.type).device_of(message.topic)
        self._refused.add(
            RefusedRecord(
                type=metadata.type,
                message=message_record(message),
                pack_count=metadata.pack_count,
                latest_only=metadata.latest_only,
                downward=False,
                reason=reason,
                text=text,
                refused_at=self._services.clock.now,
                device=device,
            )
        )
        self.spool.invalidate_size()
