"""Keeps each pack until a receipt says that it has been unpacked, and resends those that never were.

The broker's acknowledgement proves nothing: it may have no subscriber but a logger, or may forget its queues. A pack
is resent when `unpack` asks, or when its receipt is overdue though a later pack has one. If receipts stop altogether,
resending would waste bytes. So the gateway raises a problem and publishes the empty dictionary, which any `unpack`
answers by asking for what it has missed.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import MsgspecError, json, structs

from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.packs import Dictionary, Pack
from wakepost_gateway.bridge.packs.receipt import MAX_RECEIPT_BYTES, Receipt
from wakepost_gateway.bridge.records import (
    UNCONFIRMED,
    UNCONFIRMED_MESSAGES,
    UnconfirmedRecord,
    UplinkMetadata,
)
from wakepost_gateway.bridge.spool.spool import Spool, UplinkMessage
from wakepost_gateway.bridge.uplink.dictionaries import Dictionaries
from wakepost_gateway.client.backoff import backoff_s
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

PROBLEM = "unpack"
PROBLEM_TEXT = (
    "Packs are not being confirmed, so the gateway keeps them. Start `wakepost unpack` in the cloud, "
    "or check its version, its log and its rights"
)
MAX_PACKS, MAX_BYTES = 20_000, 64_000_000  # Beyond these, no pack is made, and messages wait in the spool.
RECEIPT_WAIT_PACK_AGES, MAX_RECEIPT_WAIT_S = 4, 3600  # So that five small packs share one receipt.
# It doubles with each resend of a pack, and with each unanswered question.
TIMEOUT_S, MAX_TIMEOUT_S = (60, 3600)
GROUP_WAIT_S = 1.5  # Before resending on request, wait for the receipts of the group's other members.
SENDS_TO_ALERT = 3
MAX_QOS_0_BYTES = 1000
RESENDS_IN_MEMORY = 8


@dataclass(slots=True)
class KeptPack:
    metadata: UplinkMetadata
    size: int
    sends: int = 0
    # Both are NEVER while the pack waits to be sent, or is in flight.
    sent_at: float = NEVER
    due_at: float = NEVER


class UnconfirmedPacks:
    def __init__(
        self,
        services: Services,
        settings: BridgeSettings,
        site: str,
        meter: Meter,
        spool: Spool,
        in_flight: list[UplinkMessage],
        send_soon: Callable[[], None],
    ) -> None:
        """`site` is the cloud's name for it."""
        self._services = services
        self._clock = services.clock
        self._site = site
        self._meter = meter
        self._spool = spool
        self._send_soon = send_soon
        self._needs_receipts = settings.pack_receipts
        # For `unpack` to publish.
        self._seconds_a_message = 1 / (settings.limits.publishes_a_second or NEVER)
        self._receipt_wait_s = round(min(RECEIPT_WAIT_PACK_AGES * settings.pack_age, MAX_RECEIPT_WAIT_S))
        self._dictionaries = Dictionaries(self._receipt_wait_s)
        self._steady_gap_s = max(1, settings.pack_age / 2)
        self._last_pack_at = -NEVER
        self._unacknowledged: set[str] = set()  # The packs sent at QoS 0 since the cloud last answered one.
        self._resends: deque[str] = deque()  # Ids. The packs are read from the disk a few at a time.
        self._connected = False
        self._announced = False  # Whether the cloud has been sent a dictionary, as far as we know.
        self._confirmed_sent_at = -NEVER  # When the latest of the confirmed packs had been sent.
        self._requested_at = -NEVER  # When `unpack` last asked for a resend.
        self._next_question_at = 0.0
        self._questions = 0  # Since the last confirmation.
        self._job = SlicedJob(services.timers, services.clock, self._review)
        self.packs: dict[str, KeptPack] = {}  # By id, in hexadecimal.
        self._message_count = 0  # In all of those.
        self._restore(in_flight + spool.all_retries())
        if not self._needs_receipts:
            self._resend([each for each in self.packs.values() if each.sent_at != NEVER])
        if not (self._needs_receipts and self.packs):
            services.problems.resolve(PROBLEM)

    @property
    def full(self) -> bool:
        return len(self.packs) >= MAX_PACKS or self._spool.unconfirmed_bytes >= MAX_BYTES

    def attach(self, session_kept: bool) -> None:
        """A connection has opened. Receipts and requests may have been missed while there was none."""
        self._connected = True
        self._announced &= session_kept
        sent = [each for each in self.packs.values() if each.sent_at != NEVER]
        if sent and (not self._announced or any(each.due_at <= self._clock.now for each in sent)):
            self._ask(sent[0].metadata)
        for kept in sent:
            kept.due_at = max(kept.due_at, self._clock.now + TIMEOUT_S)
        self._job.run_soon()

    def detach(self) -> None:
        self._connected = False
        self._resend([self.packs[each] for each in self._unacknowledged])

    def keep(self, pack: UplinkMessage, contents: Pack) -> UplinkMessage:
        """Stores a new pack, and returns the form in which to send it first."""
        delivery, message = pack.delivery, pack.delivery.message
        payload = message.payload
        if self._needs_receipts:
            payload = self._dictionaries.shrink(contents, payload)
            if not self._announced:
                self._ask(pack.metadata)
            elif (dictionary := self._dictionaries.renew()) is not None:
                self._publish(dictionary, pack.metadata)
        saved_bytes = pack.metadata.saved_bytes + len(message.payload) - len(payload)
        metadata = structs.replace(pack.metadata, pack_id=contents.id.hex(), saved_bytes=saved_bytes)
        self._store(UplinkMessage(delivery, metadata))
        # A PUBACK would be a quarter of a small pack's cost, and its receipt says more. But a backlog needs
        # acknowledgements for flow control.
        is_steady = self._clock.now - self._last_pack_at >= self._steady_gap_s
        qos = 0 if is_steady and len(payload) < min(len(message.payload), MAX_QOS_0_BYTES) else delivery.qos
        self._last_pack_at = self._clock.now
        smaller = Message(message.topic, payload, qos)
        smaller.batch = message.batch
        return UplinkMessage(Delivery(smaller, qos), metadata)

    def take_back(self, pack: UplinkMessage) -> UplinkMessage | None:
        """Stops keeping a pack that the cloud refuses, and returns it in format 1. None means that it is gone."""
        if not (pack_id := pack.metadata.pack_id):
            return pack
        if (original := self._load(pack_id)) is None:
            return None
        self._remove(pack_id)
        return UplinkMessage(original.delivery, structs.replace(original.metadata, pack_id=""))

    def on_accepted(self, pack: UplinkMessage) -> None:
        """The pack was acknowledged, or has left at QoS 0. One that an earlier version sent is only now stored."""
        metadata = pack.metadata
        if not metadata.pack_id:
            metadata = self.keep(pack, packs.decode(pack.delivery.message.payload)).metadata
        if (kept := self.packs.get(metadata.pack_id)) is None:
            return
        if not self._needs_receipts:
            self._confirm(kept)
            return
        if pack.delivery.qos:
            self._unacknowledged.clear()
        else:
            self._unacknowledged.add(metadata.pack_id)
        is_small = pack.delivery.message.payload.startswith(packs.SMALL_MAGIC)
        wait_s = self._receipt_wait_s * is_small + 2 * self._seconds_a_message * metadata.pack_count
        kept.sent_at, kept.due_at = self._clock.now, self._clock.now + wait_s + _timeout_s(kept.sends)
        kept.sends += 1
        self._job.run_by(kept.due_at)

    def on_receipt(self, payload: bytes) -> None:
        try:
            receipt = json.decode(payload[:MAX_RECEIPT_BYTES], type=Receipt)
        except (MsgspecError, ValueError, RecursionError) as error:
            self._services.events.emit("refusal", f"ignored a receipt for packs: {error}")
            return
        for kept in self._named_in(receipt):
            self._confirm(kept)
        if not self._dictionaries.on_receipt(receipt):
            self._announced = False
        if receipt.resend:
            self._requested_at = self._clock.now
        self._job.run_soon()

    def report_problem(self) -> None:
        self._services.problems.report(PROBLEM, "critical" if self.full else "warning", PROBLEM_TEXT)

    def load_resends(self) -> None:
        """Moves the next few packs that must be resent among their type's retries."""
        while self._resends:
            if (kept := self.packs.get(self._resends[0])) is not None:
                if len(self._spool.type_queue(kept.metadata.type).retries) >= RESENDS_IN_MEMORY:
                    return
                if (pack := self._load(kept.metadata.pack_id)) is not None:
                    self._spool.add_retry(pack)
            self._resends.popleft()

    def _restore(self, on_their_way: list[UplinkMessage]) -> None:
        """Loads the stored packs. One that damage has destroyed is replaced from a copy, or counted as lost."""
        journal = self._services.journal
        expected = UNCONFIRMED_MESSAGES.get(journal) or 0
        copies = {each.metadata.pack_id: each for each in on_their_way if each.metadata.pack_id}
        for pack_id, record in UNCONFIRMED.scan(journal):
            kept = self._add(record)
            if copies.pop(pack_id, None) is None:
                kept.sent_at, kept.due_at = self._clock.now, self._clock.now + TIMEOUT_S
        if self._message_count < expected:
            for copy in copies.values():
                if not copy.delivery.message.payload.startswith(packs.SMALL_MAGIC):
                    self._store(copy)
            self._services.log.count_lost(max(0, expected - self._message_count))
        if self._message_count != expected:
            UNCONFIRMED_MESSAGES.put(journal, "", self._message_count)

    def _review(self) -> bool:
        if not self._connected or not self._needs_receipts:
            return False
        now, resend_at = self._clock.now + 0.001, self._requested_at + GROUP_WAIT_S
        requested_at = self._requested_at if now >= resend_at else -NEVER
        self._resend(
            [
                each
                for each in self.packs.values()
                if each.sent_at <= requested_at
                or (each.due_at <= now and each.sent_at < self._confirmed_sent_at)
            ]
        )
        overdue = next((each for each in self.packs.values() if each.due_at <= now), None)
        if overdue is not None and now >= self._next_question_at:
            self.report_problem()
            self._questions += 1
            self._ask(overdue.metadata)
        elif any(each.sends >= SENDS_TO_ALERT for each in self.packs.values()):
            self.report_problem()
        self._job.run_by(
            min((each.due_at for each in self.packs.values() if each.due_at > now), default=NEVER)
        )
        self._job.run_by(NEVER if overdue is None else self._next_question_at)
        self._job.run_by(resend_at if resend_at > now else NEVER)
        return False

    def _resend(self, lost: list[KeptPack]) -> None:
        for kept in sorted(lost, key=lambda each: (each.metadata.serial, each.metadata.pack_id)):
            kept.sent_at = kept.due_at = NEVER
            self._unacknowledged.discard(kept.metadata.pack_id)
            self._resends.append(kept.metadata.pack_id)
        self.load_resends()
        if lost:
            self._send_soon()

    def _ask(self, beside: UplinkMetadata) -> None:
        self._next_question_at = self._clock.now + _timeout_s(self._questions)
        if self._needs_receipts:
            self._publish(self._dictionaries.start_again(), beside)

    def _publish(self, dictionary: Dictionary, beside: UplinkMetadata) -> None:
        """It goes with the priority and the budget of the pack `beside`, and replaces one that still waits."""
        self._announced, type_queue = True, self._spool.type_queue(beside.type)
        if type_queue.retries and type_queue.retries[0].metadata.is_dictionary:
            self._spool.take_retry(type_queue)
        delivery = Delivery(Message(f"{self._site}/dictionary", dictionary.payload, 1, True), 1, True)
        metadata = UplinkMetadata(beside.type, -1, self._clock.now, is_dictionary=True)
        self._spool.add_retry(UplinkMessage(delivery, metadata))
        self._send_soon()

    def _named_in(self, receipt: Receipt) -> list[KeptPack]:
        ranges = [range(int(first, 16), int(first, 16) + count) for first, count in receipt.done]
        numbers = [(int(pack_id, 16), kept) for pack_id, kept in self.packs.items()]
        return [kept for number, kept in numbers if any(number in each for each in ranges)]

    def _confirm(self, kept: KeptPack) -> None:
        metadata = kept.metadata
        self._remove(metadata.pack_id)
        self._meter.counters(metadata.type).delivered += metadata.pack_count
        self._meter.record.saved_by_packing += metadata.saved_bytes
        if kept.sends == 1 and kept.sent_at != NEVER:  # Otherwise the receipt may be for an earlier copy.
            self._confirmed_sent_at = max(self._confirmed_sent_at, kept.sent_at)
        self._questions, self._next_question_at = 0, self._clock.now + TIMEOUT_S
        if self._services.problems.get(PROBLEM) and all(
            each.sends < SENDS_TO_ALERT for each in self.packs.values()
        ):
            self._services.problems.resolve(PROBLEM)

    def _load(self, pack_id: str) -> UplinkMessage | None:
        if (kept := self.packs.get(pack_id)) is None:
            return None
        if (record := UNCONFIRMED.get_expected(self._services.journal, pack_id)) is None:
            self._services.log.count_lost(kept.metadata.pack_count)
            self._remove(pack_id)
            return None
        return UplinkMessage(
            Delivery(Message(record.topic, record.payload, record.qos), record.qos), record.metadata
        )

    def _store(self, pack: UplinkMessage) -> None:
        message, journal = pack.delivery.message, self._services.journal
        record = UnconfirmedRecord(pack.metadata, message.topic, message.payload, pack.delivery.qos)
        self._add(record)
        UNCONFIRMED.put(journal, pack.metadata.pack_id, record)
        UNCONFIRMED_MESSAGES.put(journal, "", self._message_count)

    def _add(self, record: UnconfirmedRecord) -> KeptPack:
        self._spool.type_queue(record.metadata.type)  # Its type may have been removed from the settings.
        self._spool.unconfirmed_bytes += len(record.payload)
        self._message_count += record.metadata.pack_count
        kept = self.packs[record.metadata.pack_id] = KeptPack(record.metadata, len(record.payload))
        return kept

    def _remove(self, pack_id: str) -> None:
        kept = self.packs.pop(pack_id)
        self._spool.unconfirmed_bytes -= kept.size
        self._message_count -= kept.metadata.pack_count
        self._unacknowledged.discard(pack_id)
        UNCONFIRMED.delete(self._services.journal, pack_id)
        UNCONFIRMED_MESSAGES.put(self._services.journal, "", self._message_count)


def _timeout_s(attempts: int) -> float:
    return backoff_s(TIMEOUT_S, attempts, MAX_TIMEOUT_S)
