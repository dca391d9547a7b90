"""What the bridge keeps on disk, under the rules of `store/records.py`.

Its queues are `bridge/spool/TYPE`, `bridge/latest/TYPE`, `bridge/wire` and `bridge/again`. In the first two a
delivery's origin is a `FromSpool`. In the others it is a `FromUplink`, which holds its `UplinkMetadata`.
"""

from msgspec import field, json

from wakepost_gateway.delivery.origins import FromUplink, Origin
from wakepost_gateway.store.records import Codec, MessageRecord, Record


class UplinkMetadata(Record):
    """What must be remembered of a message once it has taken its form for the cloud. It is stored as JSON."""

    type: str
    serial: int  # Orders those that have to go again.
    arrived_at: float
    packed: int = 0  # How many messages it holds, if it is a pack.
    latest: bool = False
    local_topic: str = ""  # If it was remapped.

    def to_origin(self) -> FromUplink:
        return FromUplink(json.encode(self).decode())

    @staticmethod
    def from_origin(origin: Origin | None) -> "UplinkMetadata":
        assert isinstance(origin, FromUplink)
        return json.decode(origin.metadata, type=UplinkMetadata)


class LatestRecord(Record):
    """`bridge/latest/TYPE/TOPIC`"""

    message: MessageRecord
    qos: int
    arrived_at: float
    waiting: bool
    in_cloud: bytes  # A digest of what the cloud retains, if that is known.


class SessionRecord(Record):
    """`bridge/session`"""

    begun: bool = False
    in_doubt: bool = False  # A CONNECT has left, and we do not know whether it found the session.
    filters: dict[str, int] = field(default_factory=dict)  # Each that the cloud granted, with its options.
    remap: dict[str, str] = field(default_factory=dict)
    restating: bool = False  # Retained state is being queued again.


class RefusedRecord(Record):
    """`bridge/refused/NUMBER`. The message has its local topic."""

    type: str
    message: MessageRecord
    packed: int
    latest: bool
    downward: bool
    reason: int
    text: str
    at: float


class RefusedIndex(Record):
    """`bridge/refused`"""

    first: int = 1
    next: int = 1
    count: int = 0
    size: int = 0


class Tally(Record):
    month_bytes: int = 0
    total_bytes: int = 0
    delivered: int = 0
    expired: int = 0
    superseded: int = 0
    dropped: int = 0


class MeterRecord(Record):
    """`bridge/meter`"""

    month: str = ""
    month_bytes: int = 0
    total_bytes: int = 0
    saved_by_aliases: int = 0
    saved_by_packing: int = 0
    types: dict[str, Tally] = field(default_factory=dict)


LATEST = Codec(LatestRecord)
METER = Codec(MeterRecord)
RECEIPTS = Codec(dict[int, bytes])  # `bridge/receipts`: digests by packet identifier.
REFUSED = Codec(RefusedRecord)
REFUSED_INDEX = Codec(RefusedIndex)
SESSION = Codec(SessionRecord)
