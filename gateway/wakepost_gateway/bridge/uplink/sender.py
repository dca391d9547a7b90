"""Moves messages from the spool to the wire as the window opens, and deals with how each one ends."""

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import RefusedRecord
from wakepost_gateway.bridge.spool.refused import Refused
from wakepost_gateway.bridge.spool.spool import Lane, Parcel, Spool
from wakepost_gateway.bridge.uplink.builder import Parcels, changed
from wakepost_gateway.bridge.uplink.in_flight import Wire
from wakepost_gateway.bridge.uplink.poison_detector import BAN_S, CONTROL_BYTES, Inquest
from wakepost_gateway.bridge.uplink.scheduler import Scheduler
from wakepost_gateway.client.connection import Call, explain
from wakepost_gateway.client.rate_limiter import Pace
from wakepost_gateway.client.status import Failure
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.delivery.log import message_record
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.services import Runtime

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
        self, runtime: Runtime, settings: BridgeSettings, types: TypeTable, meter: Meter, refused: Refused
    ) -> None:
        self._runtime = runtime
        self._meter = meter
        self._refused = refused
        self._scheduler = Scheduler(runtime)
        self.wire = Wire(runtime, meter, Pace(runtime.clock, settings.limits), self._settled)
        self.spool = Spool(
            runtime, types, int(settings.spool_size), meter, lambda: self.wire.queue.size + refused.size
        )
        for parcel in self.wire.parcels.values():
            self.spool.lane(parcel.ticket.type)
        self.parcels = Parcels(runtime, settings, types, meter)
        self.inquest = Inquest(runtime, types.site)
        self.call: Call | None = None  # Once the session on it is settled.
        self._urgent: dict[int, int] = {}  # Sizes by position, of those of first priority in flight.
        self._right_of_way: Parcel | None = None  # An alarm at QoS 2, for which all else stops.
        self._may_yield = True  # Not twice with nothing else between, or alarms could starve the rest.
        self._timer = runtime.timers.new(self._pump)

    @property
    def sent_nothing(self) -> bool:
        """Whether there is a connection, and no message on it awaits an answer."""
        return self.call is not None and (self.inquest.in_control or not self.wire.parcels)

    def wake(self) -> None:
        """Sends what it can at the end of this turn, when all that the turn brought can be put in order."""
        if self.call is not None:
            self._timer.set(self._runtime.clock.now)

    def can_pass(self, lane: Lane) -> bool:
        """Whether a message that is not spooled has a prospect of going."""
        held = lane.rank > 0 and self._meter.spent
        return self.call is not None and not held and lane.passing.size < PASSING_BYTES

    def attach(self, call: Call, session_kept: bool) -> None:
        if not session_kept:
            self.wire.start_over()
        for parcel in list(self.wire.parcels.values()):
            delivery = parcel.delivery
            if delivery.released:
                continue
            if delivery.message.expires_at < self._runtime.clock.now:
                self._withdraw(parcel, session_kept)
                self._meter.tally(parcel.ticket.type).expired += 1
            elif delivery.qos > call.maximum_qos or delivery.retain > call.retain_available:
                self._withdraw(parcel, False)
                self.spool.put_back(parcel)
        self.call, self._urgent, self._right_of_way = call, {}, None
        self.wire.attach(call)
        self.inquest.opened(call)
        self.wake()

    def detach(self, failure: Failure | None) -> None:
        call, self.call = self.call, None
        if call is None:
            return
        self._timer.cancel()
        self.spool.drop_passing()
        sent = self.wire.detach()
        if failure is None or self._runtime.journal.failure:
            failure = Failure("busy", "")  # It was no message's doing.
        if verdict := self.inquest.closed(call, failure, [parcel.delivery for parcel in sent]):
            self._condemn(call, sent[0], verdict)

    def _pump(self) -> None:
        call, wire, now = self.call, self.wire, self._runtime.clock.now
        if call is None or self.inquest.in_control:
            return
        self._meter.turn_month()
        saved = wire.aliases.saved
        call.channel.receive_maximum = min(call.receive_maximum, self.inquest.most_in_flight)
        wire.resend(call)
        ready = self._ready(call)
        for _ in range(MESSAGES_A_TURN):
            if not ready or not wire.outbound.idle:
                break
            if wire.pace.next_at > now + NEXT_TURN_S:
                self._wake_at(wire.pace.next_at)
                break
            lane = self._scheduler.choose(ready)
            if not self._has_room(call, lane):
                break
            self._scheduler.served(lane, self._send_next(call, lane), ready)
            self._meter.bill(call.bill())
            if lane.packing or self._scheduler.refusals or self._meter.spent or not lane.backlog():
                ready = self._ready(call)
        else:
            self._wake_at(now + NEXT_TURN_S)
        self._meter.record.saved_by_aliases += wire.aliases.saved - saved
        self._meter.bill(call.bill())
        call.arm()

    def _ready(self, call: Call) -> list[Lane]:
        """The lanes that have something to send now. For the others it sets the timer."""
        now, ready = self._runtime.clock.now, []
        for lane in self.spool.lanes.values():
            backlog = lane.backlog()
            if backlog is None and not lane.again:
                continue
            due_at = 0 if lane.again or backlog is None else self.parcels.due_at(lane, backlog, call)
            if lane.rank and self._meter.spent:
                due_at = now + ASK_MONTH_EVERY_S
            elif lane.name in self._scheduler.refusals:  # One at a time, until it has caught up.
                alone = all(parcel.ticket.type != lane.name for parcel in self.wire.parcels.values())
                due_at = max(due_at, self._scheduler.paused_until[lane.name]) if alone else NEVER
            if due_at <= now + NEXT_TURN_S:
                ready.append(lane)
            else:
                self._wake_at(due_at)
        return ready

    def _has_room(self, call: Call, lane: Lane) -> bool:
        window = call.window
        if lane.rank == 0:
            return window.size < window.allowance or (
                lane.qos > 0 and sum(self._urgent.values()) < URGENT_BYTES
            )
        ahead = self._right_of_way
        if ahead is not None and ahead.delivery.position in self._urgent and not ahead.delivery.released:
            return False  # Its PUBREL should find the link empty.
        return window.size * (2 if lane.packing else 1) < window.allowance

    def _send_next(self, call: Call, lane: Lane) -> int:
        """Returns the bytes that it sent, if any."""
        parcel = self._take(call, lane)
        if parcel is None:
            return 0
        topic = parcel.delivery.message.topic
        if fault := self.parcels.topic_fault(topic):
            self._set_aside(parcel, reasons.TOPIC_NAME_INVALID, fault)
            return 0
        if verdict := self.inquest.ban_on(topic):
            self._set_aside(parcel, verdict.reason, verdict.text)
            return 0
        position = self.wire.queue.tail
        size = self.wire.send(call, parcel)
        if lane.rank:
            self._may_yield = True
        elif position in self.wire.parcels:
            self._urgent[position] = size
            if self._may_yield and self.wire.parcels[position].delivery.qos == 2:
                self._right_of_way, self._may_yield = self.wire.parcels[position], False
        return size

    def _take(self, call: Call, lane: Lane) -> Parcel | None:
        if lane.again:
            parcel = self.spool.take_again(lane)
            if parcel.ticket.latest and not lane.latest.is_current(
                parcel.local_topic, parcel.delivery.message.payload
            ):
                self._meter.tally(lane.name).superseded += 1
                return None
            return parcel
        backlog = lane.backlog()
        assert backlog is not None
        taken = self.parcels.take(lane, backlog, call, self.wire.queue.tail)
        self.wire.aliases.coming = self.parcels.coming
        return taken

    def _wake_at(self, at: float) -> None:
        self._timer.set(min(at, self._timer.due_at))

    def _settled(self, parcel: Parcel, reason: int, detail: str) -> None:
        delivery, ticket = parcel
        lane = self.spool.lane(ticket.type)
        self._urgent.pop(delivery.position, None)
        if delivery.sent_on and self.call is not None:
            self.inquest.acknowledged(delivery)
            self.call.useful = True
        else:
            self.inquest.withdrawn(delivery)
        if reason in BUSY or (reason in VAGUE and self._scheduler.refusals[lane.name] < VAGUE_TRIES):
            self._scheduler.slow_down(lane)
            self.spool.put_back(parcel)
            return
        if ticket.packed and reason == reasons.NO_MATCHING_SUBSCRIBERS:
            self._keep_unheard(lane, parcel)
            return
        self._scheduler.accepted(lane)
        if reason < reasons.FAILURE:
            self._meter.tally(lane.name).delivered += ticket.packed or 1
            if ticket.latest:
                lane.latest.delivered(parcel.local_topic, delivery.message.payload)
        elif reason == EXPIRED:
            self._meter.tally(lane.name).expired += 1
        elif reason == reasons.PACKET_TOO_LARGE and ticket.packed > 1:
            self._halve(parcel)
        else:
            self._set_aside(parcel, reason, f"the cloud refuses it: {explain(reason, detail)}")

    def _condemn(self, call: Call, culprit: Parcel, verdict: Failure) -> None:
        call.useful = True
        self._withdraw(culprit, True)
        if culprit.ticket.packed > 1 and culprit.delivery.message.size > CONTROL_BYTES:
            self._halve(culprit)
        else:
            self._set_aside(culprit, verdict.reason, verdict.text)
        if not call.timed_out:
            # The cloud read no further. More of this type may fail, and must not hold up the others.
            self._scheduler.slow_down(self.spool.lane(culprit.ticket.type), BAN_S)
            for parcel in list(self.wire.parcels.values()):
                if parcel.ticket.type == culprit.ticket.type and not parcel.delivery.released:
                    self._withdraw(parcel, True)
                    self.spool.put_back(parcel)

    def _keep_unheard(self, lane: Lane, parcel: Parcel) -> None:
        """The cloud has thrown a pack away, and the consumers of its topics never knew. So it is not delivered."""
        if not self._scheduler.refusals[lane.name]:
            text = "nothing in the cloud subscribes to packs, so they wait here. Start `wakepost unpack`"
            self._runtime.events.emit("alert", text, "", reasons.NO_MATCHING_SUBSCRIBERS)
        self._scheduler.slow_down(lane, UNHEARD_PAUSE_S)
        self.spool.put_back(parcel)

    def _withdraw(self, parcel: Parcel, cloud_may_hold: bool) -> None:
        self.wire.withdraw(parcel, cloud_may_hold)
        self.inquest.withdrawn(parcel.delivery)

    def _halve(self, parcel: Parcel) -> None:
        for half in reversed(self.parcels.halves(parcel)):
            self.spool.put_back(half)

    def _set_aside(self, parcel: Parcel, reason: int, text: str) -> None:
        delivery, ticket = parcel
        message = changed(delivery.message, parcel.local_topic, delivery.message.properties)
        message.qos, now = delivery.qos, self._runtime.clock.now
        self._refused.add(
            RefusedRecord(
                ticket.type, message_record(message), ticket.packed, ticket.latest, False, reason, text, now
            )
        )
        self.spool.recount()
