"""The records that the broker stores, and their tables. Times are on the gateway's own clock."""

from typing import cast

from msgspec import Struct

from wakepost_gateway.store.table import Table

# Topic, payload, QoS, retain, properties, and when it expires. A tuple, since these are made by the million.
MessageRecord = tuple[str, bytes, int, bool, bytes, float | None]
# Segment and index of the message, then QoS, retain, subscription identifiers and origin of the delivery.
DeliveryRecord = tuple[int, int, int, bool, bytes, str]


class Record(Struct, array_like=True, gc=False):
    """The base of all records. Fields are stored by position, so their names may change freely.

    A field may be added at the end with a default. Any other change needs a new `schema.FORMAT` and a migration.
    """


class ClockRecord(Record):
    """`clock`. The readings of the gateway's and the host's clocks at the last commit: see `runtime/clock.py`."""

    boot_id: str
    monotonic: float
    now: float
    unix_offset: float | None
    unmeasured_gap_at: float


class QueueRecord(Record):
    """`queue/NAME`. Its pages are `page/NAME/FIRST POSITION`, and refer to messages in `segment/NUMBER`."""

    first_page: int  # The position at which the oldest stored page starts.
    taken: int
    tail: int
    size: int
    open: list[int]  # The positions of the deliveries that are taken but not settled.
    released: list[int]  # Those of them that have reached the PUBREL step of QoS 2.
    # A state for each position from `taken` on that was sent before: see `DurableQueue.unload`.
    resends: bytes = b""


class WillRecord(Record):
    """Part of a `SessionRecord`."""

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
    replaying: bool  # Whether the retained messages that match it are still being sent.
    owner: str | None = None  # As in `SessionRecord`, so that the session can outlive damage to that.


class CommandRecord(Record):
    """`command/NUMBER`. The number may be followed by + signs: see `Commands.withdraw_stale`."""

    device: str
    message: MessageRecord
    accepted_at: float
    expires_unix: float | None
    answer_topic: str
    from_cloud: bool
    sent: bool = False  # Whether it has gone to its device at least once, and so may have run.


class GrantRecord(Record):
    """`grants/DEVICE` holds a list of these: the response topics that the device may publish to for now."""

    topic: str
    to_cloud: bool
    until: float


CLOCK = Table("clock", ClockRecord)
COMMAND = Table("command/", CommandRecord, "command")
GRANTS = Table("grants/", list[GrantRecord])
LAST_COMMAND_NUMBER = Table("commands", int)
RETAINED = Table("retained/", cast(type[MessageRecord], MessageRecord), "retained message")
SESSION = Table("session/", SessionRecord, "session")
SUBSCRIPTION = Table("subscription/", SubscriptionRecord, "subscription")
UNRELEASED = Table("inbound/", list[int])  # The QoS 2 packet identifiers that wait for PUBREL.

# The tables of `delivery/log.py`.
QUEUE = Table("queue/", QueueRecord, "queue's position")
LOG_BYTES = Table("log-bytes", int)  # The size of all pages and segments.
PAGE = Table("page/", list[DeliveryRecord], "block of queued messages", named=False)
SEGMENT = Table("segment/", list[MessageRecord], "block of queued messages", named=False)
NEXT_SEGMENT = Table("segments", int)
REFCOUNT = Table("holders/", int)  # For each segment that several pages refer to, how many do.
# For each discarded queue, the ranges of pages still to be freed.
PENDING_DELETES = Table("ruins/", list[int])
