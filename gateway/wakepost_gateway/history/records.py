"""The history's records: those in `wakepost.db` that wait to be archived, and those in `history.db`."""

from typing import Final

from msgspec import field

from wakepost_gateway.store.records import Record
from wakepost_gateway.store.table import Table

FORMAT: Final = 1  # Of the records in `history.db`.

# A row's time source says which clock dated it. Any higher number stands for one period in which the gateway's clock
# was not trusted. That period's rows are moved together once the true time is known.
DEVICE_CLOCK: Final = 0
GATEWAY_CLOCK: Final = 1
ESTIMATED: Final = -1  # From such a period that ended in a reboot, and moved as well as could be.


class InboxPage(Record):
    """`history/page/NUMBER`: messages as they arrived."""

    unix_offset: float  # Unix time minus the gateway's clock.
    time_source: int
    messages: list[tuple[str, bytes, float]]  # Topic, payload, and the arrival on the gateway's clock.


class InboxState(Record):
    """`history/inbox`"""

    first_page: int = 0
    unix_offset: float = 0.0
    time_source: int = GATEWAY_CLOCK
    unmeasured_gap_at: float = -1.0  # The clock's, when `unix_offset` was chosen.
    # By time source: the seconds to add to its rows, and the `unix_offset` of one that a reboot has ended.
    corrections: dict[int, int] = field(default_factory=dict)
    interrupted: dict[int, float] = field(default_factory=dict)


INBOX_PAGE = Table("history/page/", InboxPage, "block of readings for the history", named=False)
INBOX_STATE = Table("history/inbox", InboxState)


class ArchiveState(Record):
    """`state`"""

    format: int = FORMAT
    next_page: int = 0  # Every earlier page of the inbox is in the archive.
    expired_at: float = 0.0  # The date by which old rows were last deleted.
    end_page: int = 0  # Nothing in the archive comes from this page, or a later one.


class DeviceRecord(Record):
    """`device/NAME/info`"""

    units: dict[str, str] = field(default_factory=dict)  # Every field that it has sent.
    # The `seq` and a checksum of its latest messages.
    recent: list[tuple[int, int]] = field(default_factory=list)
    newest: float = 0.0  # The time of the reading that arrived last.
    next_page: int = 0  # Its messages in earlier pages of the inbox are in the archive.
    # For each time source whose rows have yet to be moved, the time of the first.
    estimated_from: dict[int, float] = field(default_factory=dict)


class FieldSummary(Record):
    """One field of a block. `count` and the figures after it cover only the values that are numbers."""

    unit: str
    count: int = 0
    lowest: float = 0.0
    highest: float = 0.0
    total: float = 0.0


class Block(Record):
    """`device/NAME/SERIES/DAY/NUMBER`: consecutive rows of one device, within one UTC day."""

    first: float  # The times of its first and last rows.
    last: float
    sample_s: float | None  # How often the device said that it samples.
    time_sources: list[int]
    fields: dict[str, FieldSummary]
    data: bytes  # The compressed columns: see `blocks.py`.


ARCHIVE_STATE = Table("state", ArchiveState)
DEVICE = Table("device/", DeviceRecord)
BLOCK = Table("device/", Block)
