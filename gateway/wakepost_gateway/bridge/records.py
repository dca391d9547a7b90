"""The records that the bridge stores, and their tables.

The bridge also has these queues:

- `bridge/spool/TYPE` and `bridge/latest/TYPE` hold what waits to be sent, and the same names with `/DEVICE` hold one
  device's overflow: see `FairQueue`. A delivery's origin is a `FromSpool`.
- `bridge/wire` holds what is in flight, and `bridge/again` what waits to be retried. A delivery's origin is a
  `FromUplink`, which holds its `UplinkMetadata`.
"""

from hashlib import blake2b

from msgspec import field, json, msgpack

from wakepost_gateway.delivery.origins import FromUplink, Origin
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.store.records import MessageRecord, Record
from wakepost_gateway.store.table import BytesTable, Table


def digest(message: Message) -> bytes:
    """Identifies a message by its content, for records that need not hold all of it."""
    content = msgpack.encode((message.topic, message.payload, message.properties))
    return blake2b(content, digest_size=12).digest()


class UplinkMetadata(Record):
    """What the bridge needs to know about a message that it has prepared for the cloud. It is stored as JSON."""

    type: str
    serial: int  # Rises in the order of first sending, so that retries keep that order.
    arrived_at: float
    pack_count: int = 0  # How many messages it holds, or 0 if it is not a pack.
    latest_only: bool = False  # Whether a later message on its topic supersedes it.
    local_topic: str = ""  # Empty unless the topic was remapped.
    saved_bytes: int = 0  # By packing. They are counted once the pack has arrived.
    pack_id: str = ""  # In hexadecimal, once the pack is stored as an `UnconfirmedRecord`.
    is_dictionary: bool = False

    @property
    def own_count(self) -> int:
        """How many messages it stands for, apart from those that an `UnconfirmedRecord` holds."""
        return 0 if self.pack_id or self.is_dictionary else self.pack_count or 1

    def to_origin(self) -> FromUplink:
        return FromUplink(json.encode(self).decode())

    @staticmethod
    def from_origin(origin: Origin | None) -> "UplinkMetadata":
        assert isinstance(origin, FromUplink)
        return json.decode(origin.metadata, type=UplinkMetadata)


class UnconfirmedRecord(Record):
    """`bridge/unconfirmed/ID`: a pack in format 1, which is kept until `unpack` confirms it."""

    metadata: UplinkMetadata
    topic: str
    payload: bytes
    qos: int


class LatestRecord(Record):
    """`bridge/latest/TYPE/TOPIC`: the latest message on a topic of a `latest_only` type."""

    message: MessageRecord
    qos: int
    arrived_at: float
    waiting: bool  # Whether it has yet to be sent.
    cloud_digest: bytes  # Of the message that the cloud retains on this topic. Empty if that is unknown.


class SessionRecord(Record):
    """`bridge/session`: what the bridge knows of its session in the cloud."""

    established: bool = False  # Whether this database has ever had a session.
    unverified: bool = False  # A CONNECT was sent, and we have not learned whether it found the old session.
    filters: dict[str, int] = field(default_factory=dict)  # Each granted topic filter, with its options.
    # The setting under which retained messages were sent.
    remap: dict[str, str] = field(default_factory=dict)
    resyncing: bool = False  # `RetainedResync` has started and not finished.


class RefusedRecord(Record):
    """`bridge/refused/NUMBER`: a message that was set aside, with its local topic."""

    type: str
    message: MessageRecord
    pack_count: int  # This and the next are as in `UplinkMetadata`.
    latest_only: bool
    downward: bool  # It came from the cloud, and the local broker refused it.
    reason: int
    text: str
    refused_at: float
    device: str = ""  # Whose share of the spool it counts against.

    @property
    def message_count(self) -> int:
        return self.pack_count or 1


class RefusedIndex(Record):
    """`bridge/refused`: the refused records are numbered from `first` to below `next`, with gaps."""

    first: int = 1
    next: int = 1
    count: int = 0
    size: int = 0
    device_sizes: dict[str, int] = field(default_factory=dict)
    type_counts: dict[str, int] = field(default_factory=dict)  # Of records.
    # The same, with a pack counted as its messages.
    type_messages: dict[str, int] = field(default_factory=dict)


class PurgeRecord(Record):
    """`bridge/purge/QUEUE`: the devices whose messages are being deleted from a common queue."""

    devices: list[str] = field(default_factory=list)
    end: int = 0  # The position at which the pass for the first of them ends.


class SharesRecord(Record):
    """`bridge/shares`: the bytes sent for each device in one month of the budget."""

    month: str = ""
    sent: dict[str, list[int]] = field(default_factory=dict)  # At the lower priorities, and at the first.


class TypeCounters(Record):
    """One message type's part of the `MeterRecord`."""

    month_bytes: int = 0
    total_bytes: int = 0
    delivered: int = 0
    expired: int = 0
    superseded: int = 0
    dropped: int = 0


class MeterRecord(Record):
    """`bridge/meter`"""

    month: str = ""  # The ISO date on which the budget's month began.
    month_bytes: int = 0
    total_bytes: int = 0
    saved_by_aliases: int = 0
    saved_by_packing: int = 0
    types: dict[str, TypeCounters] = field(default_factory=dict)
    # On the gateway's clock, and 0 until they have been set.
    month_starts_at: float = 0
    month_ends_at: float = 0
    counted_from: float = 0  # When `month_bytes` began to count: the start of the month, or of the gateway.


class UsageSample(Record):
    """The meter's totals at one time. It is part of the `BudgetRecord`."""

    at: float
    bytes: int
    delivered: int
    waiting: int


class BudgetRecord(Record):
    """`bridge/budget`"""

    # The time and the bytes at which the schedule was last started anew.
    origin: tuple[float, int] | None = None
    samples: list[UsageSample] = field(default_factory=list)  # An hour apart, oldest first.


APPLIED = BytesTable("bridge/applied/")  # By topic, the digest of the last config that came down.
BUDGET = Table("bridge/budget", BudgetRecord)
# On the gateway's clock. It is absent while the bridge is connected.
DOWN_SINCE = Table("bridge/down", float)
LATEST = Table("bridge/latest/", LatestRecord, "latest value for the cloud")
LATEST_BYTES = Table("bridge/latest/", int)  # By type alone, the size of the `LatestRecord`s that wait.
METER = Table("bridge/meter", MeterRecord, "count of the uplink's bytes")
PURGES = Table("bridge/purge/", PurgeRecord)
RECEIPTS = Table("bridge/receipts", dict[int, bytes])  # Digests by packet identifier. See `Downlink`.
REFUSED = Table("bridge/refused/", RefusedRecord, "refused message")
REFUSED_INDEX = Table("bridge/refused", RefusedIndex)
SESSION = Table("bridge/session", SessionRecord)
SHARES = Table("bridge/shares", SharesRecord)
UNCONFIRMED = Table("bridge/unconfirmed/", UnconfirmedRecord, "pack of messages", named=False)
UNCONFIRMED_MESSAGES = Table("bridge/unconfirmed", int)  # How many those packs hold, for counting a loss.
