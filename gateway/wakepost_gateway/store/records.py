"""What the broker keeps on disk. Each record is a MessagePack array, under the key in its docstring.

A field may be added at the end with a default. Any other change needs a new `database.FORMAT` and a migration.
Times are on the gateway's own clock.
"""

from typing import Generic, TypeVar, cast

from msgspec import Struct, msgpack

R = TypeVar("R")

# Topic, payload, QoS, retain, properties, and when it expires. A tuple, since these are made by the million.
MessageRecord = tuple[str, bytes, int, bool, bytes, float | None]
# Segment and index of the message, then QoS, retain, subscription identifiers and origin of the delivery.
DeliveryRecord = tuple[int, int, int, bool, bytes, str]


class MissingRecordError(LookupError):
    """One record names another that is not there: the store is damaged."""


class Record(Struct, array_like=True, gc=False):
    pass


class ClockRecord(Record):
    """`clock`"""

    boot_id: str
    monotonic: float
    now: float
    unix_offset: float | None
    unmeasured_gap_at: float


class QueueRecord(Record):
    """`queue/NAME`. Its pages are `page/NAME/FIRST POSITION`, and name messages in `segment/NUMBER`."""

    first_page: int
    taken: int
    tail: int
    size: int
    open: list[int]
    released: list[int]


class WillRecord(Record):
    message: MessageRecord
    delay_s: int
    expiry_s: int


class SessionRecord(Record):
    """`session/CLIENT ID`"""

    owner: str
    durable: bool
    expiry_s: int
    connected: bool
    seen_at: float
    maximum_packet_size: int
    will: WillRecord | None


class SubscriptionRecord(Record):
    """`subscription/LENGTH OF CLIENT ID/CLIENT ID/FILTER`"""

    client_id: str
    topic_filter: str
    options: int
    identifier: int
    replaying: bool


class CommandRecord(Record):
    """`command/NUMBER`"""

    device: str
    message: MessageRecord
    accepted_at: float
    expires_unix: float | None
    answer_topic: str
    from_cloud: bool


class GrantRecord(Record):
    """`grants/DEVICE` holds a list of these."""

    topic: str
    to_cloud: bool
    until: float


class Codec(Generic[R]):
    def __init__(self, kind: type[R]) -> None:
        self._decoder = msgpack.Decoder(kind)

    def encode(self, record: R) -> bytes:
        return msgpack.encode(record)

    def decode(self, data: bytes | None) -> R:
        """A record that is missing is as damaged as one that is garbled: both raise `msgspec.DecodeError`."""
        return self._decoder.decode(data or b"")


CLOCK = Codec(ClockRecord)
COMMAND = Codec(CommandRecord)
GRANTS = Codec(list[GrantRecord])
MESSAGE = Codec(cast(type[MessageRecord], MessageRecord))
NUMBER = Codec(int)
NUMBERS = Codec(list[int])
PAGE = Codec(list[DeliveryRecord])
QUEUE = Codec(QueueRecord)
SEGMENT = Codec(list[MessageRecord])
SESSION = Codec(SessionRecord)
SUBSCRIPTION = Codec(SubscriptionRecord)
