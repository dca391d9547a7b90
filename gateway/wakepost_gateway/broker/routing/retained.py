"""Retained messages: the last one on each topic (section 3.3.1.3). They are held in memory, and saved to disk."""

from functools import partial
from sys import intern
from typing import Final

from mypy_extensions import mypyc_attr

from wakepost_gateway.delivery.records import message_from, message_record
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.tree import TopicTree
from wakepost_gateway.runtime.timers import Timer
from wakepost_gateway.services import Services
from wakepost_gateway.store.blobs import Blobs
from wakepost_gateway.store.records import RETAINED
from wakepost_gateway.store.table import BytesTable

RESERVE_PERCENT: Final = 10  # Wills cannot be retried, so they may exceed the size limit by this much.
SLOT_OVERHEAD_BYTES: Final = 250  # Roughly what a message costs in memory, beyond its own size.
NODE_BYTES: Final = 250  # Roughly what a node of the topic tree costs in memory.

# Payloads that many topics share. The record of such a topic has an empty topic, and the payload's id as its payload.
SHARED_PAYLOADS: Final = BytesTable("retained-payload/")


@mypyc_attr(acyclic=True)
class Slot:
    """Holds one topic's retained message.

    A new subscription works through a list of slots over several turns, and so sends each topic's latest
    message. `message` becomes None if the topic is deleted meanwhile.
    """

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.message: Message | None = None
        self.payload_id = ""  # Set if the payload is in `SHARED_PAYLOADS`.
        self.size = 0
        self.version = 0  # That of `RetainedMessages` when this message was stored.
        self.is_unsaved = False


class RetainedMessages:
    def __init__(self, services: Services, max_bytes: int) -> None:
        self._services = services
        self._max_bytes = max_bytes
        self._slots: dict[str, Slot] = {}
        self._unsaved: list[Slot] = []
        self._expiry_timers: dict[str, Timer] = {}  # By topic.
        self.tree: TopicTree[Slot] = TopicTree()
        self._slot_bytes = 0
        self._topic_bytes = 0  # The tree holds a second copy of each topic.
        # Rises with each message stored. It starts from the clock, so that it also rises across a restart.
        self.version: int = int(services.clock.now * 1_000_000)
        self._shared = Blobs(services.journal, SHARED_PAYLOADS)
        self._load()

    @property
    def count(self) -> int:
        return len(self._slots)

    @property
    def size(self) -> int:
        """Roughly how many bytes of memory are in use. This is what counts against the limit."""
        return self._slot_bytes + NODE_BYTES * self.tree.nodes

    def get(self, topic: str) -> Message | None:
        slot = self._slots.get(topic)
        return None if slot is None else slot.message

    def is_unchanged_since(self, topic: str, version: int) -> bool:
        slot = self._slots.get(topic)
        return slot is not None and slot.version <= version

    def matching(self, topic_filter: str) -> list[Message]:
        return [slot.message for slot in self.tree.topics_matching(topic_filter) if slot.message is not None]

    def check_room(self, message: Message, last_slot: Slot | None, use_reserve: bool) -> None:
        """Raises `Refusal` if retaining the message would exceed the size limit. See `store` for `last_slot`."""
        slot = self._find(message.topic, last_slot)
        growth = message.size + SLOT_OVERHEAD_BYTES + (NODE_BYTES if slot is None else -slot.size)
        if not message.payload or growth <= 0:
            return
        reserve = self._max_bytes * RESERVE_PERCENT // 100 if use_reserve else 0
        if self.size + growth > self._max_bytes + reserve:
            raise Refusal(reasons.QUOTA_EXCEEDED, "retained messages fill limits.retained_size")
        memory = self._services.memory
        if memory.stored + growth > (memory.stored_limit if use_reserve else memory.payload_limit):
            raise Refusal(reasons.QUOTA_EXCEEDED, "limits.memory has no room for more retained messages")

    def store(self, message: Message, last_slot: Slot | None) -> Slot | None:
        """Returns the topic's slot. Passing that as `last_slot` next time saves looking it up among many."""
        if not len(message.payload):  # [MQTT-3.3.1-6]
            self._delete(message.topic)
            return None
        slot = self.store_in_memory(message, last_slot)
        if not slot.is_unsaved:
            slot.is_unsaved = True
            self._unsaved.append(slot)
        self._services.journal.touch(self)
        self._services.memory.unsaved += message.size
        return slot

    def share_payload(self, topic: str) -> None:
        """Call it after `store`, in the same turn, to save that payload only once for all the topics that have it."""
        slot = self._slots.get(topic)
        if slot is not None and slot.message is not None:
            self._set_payload_id(slot, self._shared.add(slot.message.payload))

    def save(self) -> None:
        """The journal calls this before a commit, so a topic that changed many times is encoded only once."""
        slots, self._unsaved = self._unsaved, []
        for slot in slots:
            slot.is_unsaved = False
            if slot.message is not None:
                record = message_record(slot.message)
                if slot.payload_id:
                    record = ("", bytes.fromhex(slot.payload_id), record[2], record[3], record[4], record[5])
                RETAINED.put(self._services.journal, slot.topic, record)

    def store_in_memory(self, message: Message, last_slot: Slot | None = None) -> Slot:
        """Retains a message without saving it to disk."""
        slot = self._find(message.topic, last_slot)
        if slot is None:
            slot = self._slots[message.topic] = Slot(message.topic)
            self.tree.add(message.topic, slot)
            self._topic_bytes += len(message.topic)
        elif slot.payload_id:
            self._set_payload_id(slot, "")
        message.topic = slot.topic  # They are equal, and one copy is enough.
        size = message.size + SLOT_OVERHEAD_BYTES
        self._slot_bytes += size - slot.size
        self.version += 1
        slot.message, slot.size, slot.version = message, size, self.version
        self._services.memory.retained = self.size + self._topic_bytes
        if message.expires_at != NEVER or self._expiry_timers:
            self._set_expiry(slot.topic, message.expires_at)
        return slot

    def _find(self, topic: str, last_slot: Slot | None) -> Slot | None:
        return (
            last_slot if last_slot is not None and last_slot.message is not None else self._slots.get(topic)
        )

    def _load(self) -> None:
        journal = self._services.journal
        shared = dict(SHARED_PAYLOADS.scan(journal))
        for topic, record in RETAINED.scan(journal):
            if record[0]:
                self.store_in_memory(message_from(record))
            elif (payload_id := record[1].hex()) in shared:
                message = message_from(
                    (topic, shared[payload_id], record[2], record[3], record[4], record[5])
                )
                self._set_payload_id(self.store_in_memory(message), payload_id)
            else:
                journal.discard_damaged(RETAINED.prefix + topic)
        self._shared.delete_unused()

    def _set_payload_id(self, slot: Slot, payload_id: str) -> None:
        self._shared.replace_references([slot.payload_id], [payload_id])
        slot.payload_id = intern(payload_id)

    def _set_expiry(self, topic: str, expires_at: float) -> None:
        timers = self._expiry_timers
        if expires_at != NEVER:
            if topic not in timers:
                timers[topic] = self._services.timers.new(partial(self._delete, topic))
            timers[topic].set(expires_at)
        elif topic in timers:
            timers.pop(topic).discard()

    def _delete(self, topic: str) -> None:
        slot = self._slots.pop(topic, None)
        if slot is not None:
            self.tree.remove(topic)
            self._slot_bytes -= slot.size
            self._topic_bytes -= len(topic)
            self._services.memory.retained = self.size + self._topic_bytes
            slot.message = None
            self._set_payload_id(slot, "")
            self._set_expiry(topic, NEVER)
            RETAINED.delete(self._services.journal, topic)
