"""The two ways in which messages wait for the cloud: all of them in order, or only the latest on each topic."""

from wakepost_gateway.bridge.records import LATEST, LATEST_BYTES, LatestRecord, digest
from wakepost_gateway.bridge.spool.fair_queue import FairQueue
from wakepost_gateway.delivery.origins import FromSpool
from wakepost_gateway.delivery.queue import LOST, OVERHEAD_BYTES, Delivery
from wakepost_gateway.delivery.records import message_from, message_record
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.services import Services


def arrived_at(delivery: Delivery) -> float:
    if delivery.message is LOST:
        return 0.0
    assert isinstance(delivery.origin, FromSpool)
    return delivery.origin.arrived_at


class Backlog:
    """Every message, with each device's in order of arrival."""

    def __init__(self, queue: FairQueue) -> None:
        self.queue = queue

    @property
    def size(self) -> int:
        return self.queue.size

    def growth(self, message: Message) -> int:
        """By how many bytes adding a message would change `size`."""
        return message.size + OVERHEAD_BYTES

    def add(self, message: Message, qos: int, device: str, now: float) -> bool:
        """Returns whether the message superseded another."""
        self.queue.append(
            Delivery(message, qos, message.retain, b"", FromSpool(round(now * 10) / 10)), device
        )
        return False

    def head(self) -> Delivery:
        """The next message to send, which stays in the backlog. The queue must be ready."""
        return self._resolve(self.queue.head())

    def heads(self) -> list[Delivery]:
        """See `FairQueue.heads`."""
        return [self._resolve(each) for each in self.queue.heads()]

    def remove(self, delivery: Delivery) -> None:
        self.queue.remove(self._release(delivery))

    def remove_head(self, head: Delivery) -> list[Delivery]:
        """See `FairQueue.remove_head`."""
        return [self._resolve(each) for each in self.queue.remove_head(self._release(head))]

    def _resolve(self, entry: Delivery) -> Delivery:
        """The message that an entry of the queue stands for."""
        return entry

    def _release(self, delivery: Delivery) -> Delivery:
        """Notes that a message from `_resolve` is leaving, and returns its entry in the queue."""
        return delivery


class LatestDelivery(Delivery):
    """A topic's latest message, with the entry of the queue that stands for it."""

    def __init__(self, entry: Delivery, message: Message, qos: int, arrived_at: float) -> None:
        super().__init__(message, qos, message.retain, b"", FromSpool(arrived_at))
        self.entry = entry


class LatestBacklog(Backlog):
    """Only the latest message on each topic.

    The queue holds just the topics, in order. Each topic's message is in a `LatestRecord`, which a later message
    overwrites. The record also says what the cloud retains, so that a reconnect can skip unchanged state.
    """

    def __init__(self, services: Services, queue: FairQueue, type_name: str) -> None:
        super().__init__(queue)
        self._journal = services.journal
        self._name = type_name
        self._message_bytes = LATEST_BYTES.get(services.journal, self._name) or 0  # Of waiting records.
        self._damaged = services.log.repaired
        self._requeue_after_damage()

    @property
    def size(self) -> int:
        return self.queue.size + self._message_bytes

    def growth(self, message: Message) -> int:
        record = self._get(message.topic)
        if record is not None and record.waiting:
            return message.size - message_from(record.message).size
        return message.size + len(message.topic) + OVERHEAD_BYTES

    def add(self, message: Message, qos: int, device: str, now: float) -> bool:
        old = self._get(message.topic)
        replaced = message_from(old.message) if old is not None and old.waiting else None
        if replaced is None:
            super().add(Message(message.topic, b""), qos, device, now)
        self._resize(message.size - (0 if replaced is None else replaced.size))
        self._put(
            LatestRecord(message_record(message), qos, now, True, b"" if old is None else old.cloud_digest)
        )
        return replaced is not None

    def remove(self, delivery: Delivery) -> None:
        super().remove(delivery)
        self._requeue_after_damage()

    def remove_head(self, head: Delivery) -> list[Delivery]:
        following = super().remove_head(head)
        self._requeue_after_damage()
        return following

    def _requeue_after_damage(self) -> None:
        """Once the queue is empty, queues each record that the cloud may lack, since its entry may have been lost."""
        # Bytes that are left over show damage from before the last restart.
        if (self._damaged or self._message_bytes) and not self.queue.length:
            self._damaged, self._message_bytes = False, 0
            for _, stored in list(LATEST.scan(self._journal, f"{self._name}/")):
                record = self._get(topic := stored.message[0])
                if record is not None and (record.waiting or not record.cloud_digest):
                    record.waiting = True
                    self._put(record)
                    super().add(Message(topic, b""), record.qos, "", record.arrived_at)
                    self._message_bytes += message_from(record.message).size
            self._resize(0)

    def _resolve(self, entry: Delivery) -> Delivery:
        record = None if entry.message is LOST else self._get(entry.message.topic)
        if record is None or not record.waiting:
            return LatestDelivery(entry, LOST, 0, 0.0)
        return LatestDelivery(entry, message_from(record.message), record.qos, record.arrived_at)

    def _release(self, delivery: Delivery) -> Delivery:
        assert isinstance(delivery, LatestDelivery)
        record = self._get(delivery.message.topic)
        if record is None or not record.waiting:
            self._damaged = True
            return delivery.entry
        self._resize(-delivery.message.size)
        record.waiting = False
        if record.cloud_digest != digest(delivery.message):
            record.cloud_digest = b""
            # Commit before sending, or a restart would assume that the cloud still retains the old value.
            delivery.message.batch = self._journal.require()
        self._put(record)
        return delivery.entry

    def is_retained_in_cloud(self, message: Message) -> bool:
        record = self._get(message.topic)
        return record is not None and message.expires_at == NEVER and record.cloud_digest == digest(message)

    def is_current(self, topic: str, payload: bytes) -> bool:
        """Whether a message that has left the backlog is still the latest on its topic."""
        record = self._get(topic)
        return record is not None and not record.waiting and record.message[1] == payload

    def is_waiting(self, topic: str) -> bool:
        record = self._get(topic)
        return record is not None and record.waiting

    def mark_delivered(self, topic: str, payload: bytes) -> None:
        """Records what the cloud now retains on the topic. If it retains nothing, the record is deleted."""
        if self.is_current(topic, payload) and (record := self._get(topic)) is not None:
            message = message_from(record.message)
            if message.retain and payload:
                record.cloud_digest = digest(message)
                self._put(record)
            else:
                LATEST.delete(self._journal, self._key(topic))

    def forget_cloud_value(self, topic: str) -> None:
        record = self._get(topic)
        if record is not None and record.cloud_digest:
            record.cloud_digest = b""
            self._put(record)

    def _key(self, topic: str) -> str:
        return f"{self._name}/{topic}"

    def _get(self, topic: str) -> LatestRecord | None:
        return LATEST.get(self._journal, self._key(topic))

    def _put(self, record: LatestRecord) -> None:
        LATEST.put(self._journal, self._key(record.message[0]), record)

    def _resize(self, change: int) -> None:
        self._message_bytes += change
        LATEST_BYTES.put(self._journal, self._name, self._message_bytes)
