"""Retained messages: the last one on each topic (section 3.3.1.3)."""

from functools import partial
from typing import Final

from wakepost_gateway.delivery.log import message_from, message_record
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.tree import TopicTree
from wakepost_gateway.runtime.timers import Timer
from wakepost_gateway.services import Services
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import MESSAGE

RESERVE_SHARE: Final = 10  # Wills may go a tenth over the limit.
# Roughly what memory holds for each message beyond its own size, and for each node of the tree of topics.
SLOT_BYTES: Final = 250
NODE_BYTES: Final = 250


class Slot:
    """A topic's retained message, or None once it has been deleted."""

    def __init__(self, journal: Journal, topic: str) -> None:
        self._journal = journal
        self.topic = topic
        self.message: Message | None = None
        self.size = 0
        self.timer: Timer | None = None

    def save(self) -> None:
        if self.message is not None:
            self._journal.put(f"retained/{self.topic}", MESSAGE.encode(message_record(self.message)))


class Retained:
    def __init__(self, services: Services, size_limit: int) -> None:
        self._services = services
        self._size_limit = size_limit
        self._slots: dict[str, Slot] = {}
        self.tree: TopicTree[Slot] = TopicTree()
        self._slots_size = 0
        for _, data in services.journal.scan("retained/"):
            self.hold(message_from(MESSAGE.decode(data)))

    @property
    def count(self) -> int:
        return len(self._slots)

    @property
    def size(self) -> int:
        return self._slots_size + NODE_BYTES * self.tree.nodes

    def get(self, topic: str) -> Message | None:
        slot = self._slots.get(topic)
        return None if slot is None else slot.message

    def matching(self, topic_filter: str) -> list[Message]:
        return [slot.message for slot in self.tree.topics_matching(topic_filter) if slot.message is not None]

    def check_room(self, message: Message, reserved: bool) -> None:
        slot = self._slots.get(message.topic)
        growth = message.size + SLOT_BYTES + (NODE_BYTES if slot is None else -slot.size)
        limit = self._size_limit + (self._size_limit // RESERVE_SHARE if reserved else 0)
        if message.payload and growth > 0 and self.size + growth > limit:
            raise Refusal(reasons.QUOTA_EXCEEDED, "retained messages fill limits.retained_size")

    def store(self, message: Message) -> None:
        if message.payload:
            self._services.journal.touch(self.hold(message))
        else:  # [MQTT-3.3.1-6]
            self._delete(message.topic)

    def hold(self, message: Message) -> Slot:
        """Retains in memory alone."""
        slot = self._slots.get(message.topic)
        if slot is None:
            slot = self._slots[message.topic] = Slot(self._services.journal, message.topic)
            self.tree.set(message.topic, slot)
        size = message.size + SLOT_BYTES
        self._slots_size += size - slot.size
        slot.message, slot.size = message, size
        if slot.timer is None and message.expires_at != NEVER:
            slot.timer = self._services.timers.new(partial(self._delete, message.topic))
        if slot.timer is not None:
            slot.timer.set(message.expires_at)
        return slot

    def _delete(self, topic: str) -> None:
        slot = self._slots.pop(topic, None)
        if slot is not None:
            self.tree.remove(topic)
            self._slots_size -= slot.size
            slot.message = None
            if slot.timer is not None:
                slot.timer.discard()
            self._services.journal.delete(f"retained/{topic}")
