"""Moves messages from the spool to the wire as the window opens, and deals with how each one ends."""

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import RefusedRecord
from wakepost_gateway.bridge.spool.refused import Refused
from wakepost_gateway.bridge.spool.spool import Spool, TypeQueue, UplinkMessage
from wakepost_gateway.bridge.uplink.builder import MessageBuilder, changed
from wakepost_gateway.bridge.uplink.in_flight import InFlight
from wakepost_gateway.bridge.uplink.poison_detector import BAN_S, CONTROL_BYTES, PoisonDetector
from wakepost_gateway.bridge.uplink.scheduler import Scheduler
from wakepost_gateway.client.connection import ClientConnection, explain
from wakepost_gateway.client.rate_limiter import RateLimiter
from wakepost_gateway.client.status import Failure
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.delivery.log import message_record
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.services import Services

MESSAGES_A_TURN = 2000
PASSING_BYTES = 256_000  # Of memory, for each type that does not spool.
URGENT_BYTES = 1000  # What first priority may have in flight beyond a full window.
NEXT_TURN_S = 0.001
ASK_MONTH_EVERY_S = 600
UNHEARD_PAUSE_S = 3600  # At most. Each try costs a whole pack.

# Refusals that say "not now", and those that may: these are given a few tries.
BUSY = (
    reasons.SERVER_UNAVAILABLE,
    reasons.SERVER_BUSY,
    reasons.PACKET_IDENTIFIER_IN_USE,
    reasons.MESSAGE_RATE_TOO_HIGH,
    reasons.QUOTA_EXCEEDED,
)
VAGUE = (reasons.UNSPECIFIED_ERROR, reasons.IMPLEMENTATION_SPECIFIC_ERROR)
VAGUE_TRIES = 4


class Sender:
    def __init__(
        self, services: Services, settings: BridgeSettings, types: TypeTable, meter: Meter, refused: Refused
    ) -> None:
        self._services = services
        self._meter = meter
        self._refused = refused
        self._scheduler = Scheduler(services)
        self.wire = InFlight(services, meter, RateLimiter(services.clock, settings.limits), self._settled)
        self.spool = Spool(
            services, types, int(settings.spool_size), meter, lambda: self.wire.queue.size + refused.size
        )
        for parcel in self.wire.builder.values():
            self.spool.lane(parcel.metadata.type)
        self.builder = MessageBuilder(services, settings, types, meter)
        self.poison_detector = PoisonDetector(services, types.site)
        self.connection: ClientConnection | None = None  # Once the session on it is settled.
        self._urgent: dict[int, int] = {}  # Sizes by position, of those of first priority in flight.
        self._right_of_way: UplinkMessage | None = None  # An alarm at QoS 2, for which all else stops.
        self._may_yield = True  # Not twice with nothing else between, or alarms could starve the rest.
        self._timer = services.timers.new(self._pump)

    @property
    def sent_nothing(self) -> bool:
        """Whether there is a connection, and no message on it awaits an answer."""
        return self.connection is not None and (self.poison_detector.in_control or not self.wire.builder)

    def wake(self) -> None:
        """Sends what it can at the end of this turn, when all that the turn brought can be put in order."""
        if self.connection is not None:
            self._timer.set(self._services.clock.now)

    def can_pass(self, lane: TypeQueue) -> bool:
        """Whether a message that is not spooled has a prospect of going."""
        held = lane.rank > 0 and self._meter.spent
        return self.connection is not None and not held and lane.passing.size < PASSING_BYTES

    def attach(self, connection: ClientConnection, session_kept: bool) -> None:
        if not session_kept:
            self.wire.start_over()
        for parcel in list(self.wire.builder.values()):
            delivery = parcel.delivery
            if delivery.released:
                continue
            if delivery.message.expires_at < self._services.clock.now:
                self._withdraw(parcel, session_kept)
                self._meter.tally(parcel.metadata.type).expired += 1
            elif delivery.qos > connection.maximum_qos or delivery.retain > connection.retain_available:
                self._withdraw(parcel, False)
                self.spool.put_back(parcel)
        self.connection, self._urgent, self._right_of_way = connection, {}, None
        self.wire.attach(connection)
        self.poison_detector.opened(connection)
        self.wake()

    def detach(self, failure: Failure | None) -> None:
        connection, self.connection = self.connection, None
        if connection is None:
            return
        self._timer.cancel()
        self.spool.drop_passing()
        sent = self.wire.detach()
        if failure is None or self._services.journal.failure:
            failure = Failure("busy", "")  # It was no message's doing.
        if verdict := self.poison_detector.closed(connection, failure, [parcel.delivery for parcel in sent]):
            self._condemn(connection, sent[0], verdict)

    def _pump(self) -> None:
        connection, wire, now = self.connection, self.wire, self._services.clock.now
        if connection is None or self.poison_detector.in_control:
            return
        self._meter.turn_month()
        saved = wire.aliases.saved
        connection.channel.receive_maximum = min(
            connection.receive_maximum, self.poison_detector.most_in_flight
        )
        wire.resend(connection)
        ready = self._ready(connection)
        for _ in range(MESSAGES_A_TURN):
            if not ready or not wire.outbound.idle:
                break
            if wire.rate_limiter.next_at > now + NEXT_TURN_S:
                self._wake_at(wire.rate_limiter.next_at)
                break
            lane = self._scheduler.choose(ready)
            if not self._has_room(connection, lane):
                break
            self._scheduler.served(lane, self._send_next(connection, lane), ready)
            self._meter.bill(connection.take_byte_count())
            if lane.packing or self._scheduler.refusals or self._meter.spent or not lane.backlog():
                ready = self._ready(connection)
        else:
            self._wake_at(now + NEXT_TURN_S)
        self._meter.record.saved_by_aliases += wire.aliases.saved - saved
        self._meter.bill(connection.take_byte_count())
        connection.update_timer()

    def _ready(self, connection: ClientConnection) -> list[TypeQueue]:
        """The lanes that have something to send now. For the others it sets the timer."""
        now, ready = self._services.clock.now, []
        for lane in self.spool.lanes.values():
            backlog = lane.backlog()
            if backlog is None and not lane.again:
                continue
            due_at = 0 if lane.again or backlog is None else self.builder.due_at(lane, backlog, connection)
            if lane.rank and self._meter.spent:
                due_at = now + ASK_MONTH_EVERY_S
            elif lane.name in self._scheduler.refusals:  # One at a time, until it has caught up.
                alone = all(parcel.metadata.type != lane.name for parcel in self.wire.builder.values())
                due_at = max(due_at, self._scheduler.paused_until[lane.name]) if alone else NEVER
            if due_at <= now + NEXT_TURN_S:
                ready.append(lane)
            else:
                self._wake_at(due_at)
        return ready

    def _has_room(self, connection: ClientConnection, lane: TypeQueue) -> bool:
        window = connection.window
        if lane.rank == 0:
            return window.used_bytes < window.limit_bytes or (
                lane.qos > 0 and sum(self._urgent.values()) < URGENT_BYTES
            )
        ahead = self._right_of_way
        if ahead is not None and ahead.delivery.position in self._urgent and not ahead.delivery.released:
            return False  # Its PUBREL should find the link empty.
        return window.used_bytes * (2 if lane.packing else 1) < window.limit_bytes

    def _send_next(self, connection: ClientConnection, lane: TypeQueue) -> int:
        """Returns the bytes that it sent, if any."""
        parcel = self._take(connection, lane)
        if parcel is None:
            return 0
        topic = parcel.delivery.message.topic
        if fault := self.builder.topic_fault(topic):
            self._set_aside(parcel, reasons.TOPIC_NAME_INVALID, fault)
            return 0
        if verdict := self.poison_detector.ban_on(topic):
            self._set_aside(parcel, verdict.reason, verdict.text)
            return 0
        position = self.wire.queue.tail
        size = self.wire.send(connection, parcel)
        if lane.rank:
            self._may_yield = True
        elif position in self.wire.builder:
            self._urgent[position] = size
            if self._may_yield and self.wire.builder[position].delivery.qos == 2:
                self._right_of_way, self._may_yield = self.wire.builder[position], False
        return size

    def _take(self, connection: ClientConnection, lane: TypeQueue) -> UplinkMessage | None:
        if lane.again:
            parcel = self.spool.take_again(lane)
            if parcel.metadata.latest and not lane.latest.is_current(
                parcel.local_topic, parcel.delivery.message.payload
            ):
                self._meter.tally(lane.name).superseded += 1
                return None
            return parcel
        backlog = lane.backlog()
        assert backlog is not None
        taken = self.builder.take(lane, backlog, connection, self.wire.queue.tail)
        self.wire.aliases.coming = self.builder.coming
        return taken

    def _wake_at(self, at: float) -> None:
        self._timer.set(min(at, self._timer.due_at))

    def _settled(self, parcel: UplinkMessage, reason: int, detail: str) -> None:
        delivery, metadata = parcel
        lane = self.spool.lane(metadata.type)
        self._urgent.pop(delivery.position, None)
        if delivery.sent_on and self.connection is not None:
            self.poison_detector.acknowledged(delivery)
            self.connection.made_progress = True
        else:
            self.poison_detector.withdrawn(delivery)
        if reason in BUSY or (reason in VAGUE and self._scheduler.refusals[lane.name] < VAGUE_TRIES):
            self._scheduler.slow_down(lane)
            self.spool.put_back(parcel)
            return
        if metadata.packed and reason == reasons.NO_MATCHING_SUBSCRIBERS:
            self._keep_unheard(lane, parcel)
            return
        self._scheduler.accepted(lane)
        if reason < reasons.FAILURE:
            self._meter.tally(lane.name).delivered += metadata.packed or 1
            if metadata.latest:
                lane.latest.delivered(parcel.local_topic, delivery.message.payload)
        elif reason == EXPIRED:
            self._meter.tally(lane.name).expired += 1
        elif reason == reasons.PACKET_TOO_LARGE and metadata.packed > 1:
            self._halve(parcel)
        else:
            self._set_aside(parcel, reason, f"the cloud refuses it: {explain(reason, detail)}")

    def _condemn(self, connection: ClientConnection, culprit: UplinkMessage, verdict: Failure) -> None:
        connection.made_progress = True
        self._withdraw(culprit, True)
        if culprit.metadata.packed > 1 and culprit.delivery.message.size > CONTROL_BYTES:
            self._halve(culprit)
        else:
            self._set_aside(culprit, verdict.reason, verdict.text)
        if not connection.timed_out:
            # The cloud read no further. More of this type may fail, and must not hold up the others.
            self._scheduler.slow_down(self.spool.lane(culprit.metadata.type), BAN_S)
            for parcel in list(self.wire.builder.values()):
                if parcel.metadata.type == culprit.metadata.type and not parcel.delivery.released:
                    self._withdraw(parcel, True)
                    self.spool.put_back(parcel)

    def _keep_unheard(self, lane: TypeQueue, parcel: UplinkMessage) -> None:
        """The cloud has thrown a pack away, and the consumers of its topics never knew. So it is not delivered."""
        if not self._scheduler.refusals[lane.name]:
            text = "nothing in the cloud subscribes to packs, so they wait here. Start `wakepost unpack`"
            self._services.events.emit("alert", text, "", reasons.NO_MATCHING_SUBSCRIBERS)
        self._scheduler.slow_down(lane, UNHEARD_PAUSE_S)
        self.spool.put_back(parcel)

    def _withdraw(self, parcel: UplinkMessage, cloud_may_hold: bool) -> None:
        self.wire.withdraw(parcel, cloud_may_hold)
        self.poison_detector.withdrawn(parcel.delivery)

    def _halve(self, parcel: UplinkMessage) -> None:
        for half in reversed(self.builder.halves(parcel)):
            self.spool.put_back(half)

    def _set_aside(self, parcel: UplinkMessage, reason: int, text: str) -> None:
        delivery, metadata = parcel
        message = changed(delivery.message, parcel.local_topic, delivery.message.properties)
        message.qos, now = delivery.qos, self._services.clock.now
        self._refused.add(
            RefusedRecord(
                metadata.type,
                message_record(message),
                metadata.packed,
                metadata.latest,
                False,
                reason,
                text,
                now,
            )
        )
        self.spool.recount()
