"""The two ways for messages to wait: all of them in order, or only the latest on each topic."""

from hashlib import blake2b
from itertools import islice

from msgspec import msgpack

from wakepost_gateway.bridge.records import LATEST, LatestRecord
from wakepost_gateway.delivery.log import message_from, message_record
from wakepost_gateway.delivery.origins import FromSpool
from wakepost_gateway.delivery.queue import OVERHEAD_BYTES, Delivery, Queue
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import NUMBER

MAX_PEEKED_BYTES = 1_000_000


def digest(message: Message) -> bytes:
    content = msgpack.encode((message.topic, message.payload, message.properties))
    return blake2b(content, digest_size=12).digest()


def arrived_at(delivery: Delivery) -> float:
    assert isinstance(delivery.origin, FromSpool)
    return delivery.origin.arrived_at


class Backlog:
    """The queue's open deliveries are those that have been looked at. None of them has been sent."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue

    @property
    def size(self) -> int:
        return self.queue.size

    def growth(self, message: Message) -> int:
        return message.size + OVERHEAD_BYTES

    def add(self, message: Message, qos: int, now: float) -> bool:
        """Returns whether it took the place of another."""
        self.queue.append(Delivery(message, qos, message.retain, b"", FromSpool(round(now * 10) / 10)))
        return False

    def head(self) -> Delivery:
        """Something must be waiting."""
        return self.queue.open[self.queue.oldest] if self.queue.open else self.queue.take()

    def peek(self, count: int) -> list[Delivery]:
        queue = self.queue
        for _ in range(min(count - len(queue.open), queue.waiting)):
            if queue.open_size >= MAX_PEEKED_BYTES:
                break
            queue.take()
        return list(islice(queue.open.values(), count))

    def remove(self, delivery: Delivery) -> None:
        self.queue.settle(delivery)


class Latest(Backlog):
    """The queue holds the topics that wait. Each topic's message is in a record, which a later one overwrites."""

    def __init__(self, services: Services, name: str) -> None:
        super().__init__(services.log.queue(name))
        self._journal = services.journal
        self._name = name
        self._contents = NUMBER.decode(services.journal.get(name) or NUMBER.encode(0))  # Bytes that wait.

    @property
    def size(self) -> int:
        return self.queue.size + self._contents

    def growth(self, message: Message) -> int:
        record = self._get(message.topic)
        if record is not None and record.waiting:
            return message.size - message_from(record.message).size
        return message.size + len(message.topic) + OVERHEAD_BYTES

    def add(self, message: Message, qos: int, now: float) -> bool:
        old = self._get(message.topic)
        replaced = message_from(old.message) if old is not None and old.waiting else None
        if replaced is None:
            super().add(Message(message.topic, b""), qos, now)
        self._resize(message.size - (0 if replaced is None else replaced.size))
        self._put(LatestRecord(message_record(message), qos, now, True, b"" if old is None else old.in_cloud))
        return replaced is not None

    def head(self) -> Delivery:
        record = LATEST.decode(self._journal.get(self._key(super().head().message.topic)))
        message = message_from(record.message)
        return Delivery(message, record.qos, message.retain, b"", FromSpool(record.arrived_at))

    def remove(self, delivery: Delivery) -> None:
        """Takes what `head` gave."""
        super().remove(super().head())
        self._resize(-delivery.message.size)
        record = LATEST.decode(self._journal.get(self._key(delivery.message.topic)))
        record.waiting = False
        if record.in_cloud != digest(delivery.message):
            record.in_cloud = b""
            delivery.message.batch = self._journal.require()  # Or a crash would revive the old belief.
        self._put(record)

    def is_in_cloud(self, message: Message) -> bool:
        record = self._get(message.topic)
        return record is not None and message.expires_at == NEVER and record.in_cloud == digest(message)

    def is_current(self, topic: str, payload: bytes) -> bool:
        """Whether a message that has left is still the last on its topic."""
        record = self._get(topic)
        return record is not None and not record.waiting and record.message[1] == payload

    def delivered(self, topic: str, payload: bytes) -> None:
        if self.is_current(topic, payload):
            record = LATEST.decode(self._journal.get(self._key(topic)))
            message = message_from(record.message)
            if message.retain and payload:
                record.in_cloud = digest(message)
                self._put(record)
            else:
                self._journal.delete(self._key(topic))

    def doubt(self, topic: str) -> bool:
        """Forgets what the cloud retains on a topic. Returns whether a message waits for it."""
        record = self._get(topic)
        if record is not None and record.in_cloud:
            record.in_cloud = b""
            self._put(record)
        return record is not None and record.waiting

    def _key(self, topic: str) -> str:
        return f"{self._name}/{topic}"

    def _get(self, topic: str) -> LatestRecord | None:
        data = self._journal.get(self._key(topic))
        return None if data is None else LATEST.decode(data)

    def _put(self, record: LatestRecord) -> None:
        self._journal.put(self._key(record.message[0]), LATEST.encode(record))

    def _resize(self, change: int) -> None:
        self._contents += change
        self._journal.put(self._name, NUMBER.encode(self._contents))
