"""The receiver's half of QoS 1 and 2 (section 4.3), used by the broker's sessions and by the bridge."""

from typing import Final

from mypy_extensions import i64

from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import PUBACK, PUBCOMP, PUBREC, Ack, Publish
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.runtime.memory import SMALL_BYTES, MemoryBudget
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import UNRELEASED

PACKET_ID_BYTES: Final = 80  # Roughly what an identifier costs in memory while it waits for PUBREL.


class Inbound:
    """Acknowledges one session's incoming messages.

    A QoS 2 message is forwarded as it arrives. Its packet identifier is kept until PUBREL, to detect a duplicate.
    """

    def __init__(self, journal: Journal | None, name: str, memory: MemoryBudget | None = None) -> None:
        self._memory = memory or MemoryBudget()
        self._memory_bytes = 0
        self._journal = journal  # None if the session ends with its connection.
        self._name = name
        self._stored = False
        self.unreleased: dict[int, None] = {}  # The packet identifiers that wait for PUBREL.

    def restore(self, packet_ids: list[int]) -> None:
        """Loads its record from the table `UNRELEASED`."""
        self.unreleased = dict.fromkeys(packet_ids)
        self._stored = True
        self._count_memory()

    def check_room(self) -> None:
        """Raises `Refusal` if the memory budget has no room for another QoS 2 exchange. A few always fit."""
        if self._memory_bytes > SMALL_BYTES and self._memory.stored > self._memory.stored_limit:
            raise Refusal(
                reasons.QUOTA_EXCEEDED, "limits.memory has no room for more unreleased QoS 2 messages"
            )

    def is_duplicate(self, publish: Publish) -> bool:
        """Whether this QoS 2 message already arrived. If so, acknowledge it but do not forward it [MQTT-4.3.3-10]."""
        return publish.qos == 2 and publish.packet_id in self.unreleased

    def hold_until_committed(self, publish: Publish) -> None:
        """Call before forwarding a message. Subscribers then get a QoS 2 message only once its identifier is stored.

        Otherwise, after a crash, the sender's retry would not be detected and they would get it twice.
        """
        if publish.qos == 2 and self._journal is not None:
            publish.message.batch = self._journal.require()

    def acknowledge(self, channel: Channel, publish: Publish, reason: i64 = 0, detail: str = "") -> None:
        """Acknowledges or refuses a message of QoS 1 or 2, once its batch is on disk."""
        if reason < reasons.FAILURE:
            channel.wait_for(publish.message.batch)
            if publish.qos == 2:
                self.unreleased[publish.packet_id] = None
                self._count_memory()
                self._wait_for_commit(channel)
        ack = Ack(PUBACK if publish.qos == 1 else PUBREC, publish.packet_id, reason, detail)
        if not channel.send(ack):
            ack.detail = ""
            channel.send(ack)

    def release(self, channel: Channel, packet_id: int) -> None:
        """Handles PUBREL. The sender may reuse the identifier after PUBCOMP, so its removal is committed first."""
        known = packet_id in self.unreleased
        self.unreleased.pop(packet_id, None)
        self._count_memory()
        self._wait_for_commit(channel)
        channel.send(Ack(PUBCOMP, packet_id, 0 if known else reasons.PACKET_IDENTIFIER_NOT_FOUND))

    def clear(self) -> None:
        """Deletes all state, when the session ends."""
        self.unreleased.clear()
        self._count_memory()
        self.save()

    def save(self) -> None:
        if self._journal is not None and self.unreleased:
            UNRELEASED.put(self._journal, self._name, list(self.unreleased))
        elif self._journal is not None and self._stored:
            UNRELEASED.delete(self._journal, self._name)
        self._stored = bool(self.unreleased)

    def _count_memory(self) -> None:
        size = PACKET_ID_BYTES * len(self.unreleased)
        self._memory.sessions += size - self._memory_bytes
        self._memory_bytes = size

    def _wait_for_commit(self, channel: Channel) -> None:
        if self._journal is not None:
            self._journal.touch(self)
            channel.wait_for(self._journal.require())
