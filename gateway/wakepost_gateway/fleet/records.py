"""The records that the fleet stores, and their tables."""

from typing import Literal

from wakepost_gateway.store.records import Record
from wakepost_gateway.store.table import BytesTable, Table


class ActivityRecord(Record):
    """A device's saved `Activity`, under the key `fleet/trace/DEVICE`."""

    heard_at: float
    telemetry: bytes
    telemetry_at: float
    count: bytes
    diagnostics: bytes
    diagnostics_at: float
    state_at: float
    alarms: dict[str, str] | None
    state: bytes = b""
    count_at: float | None = None


class CommandEntry(Record):
    """One command and its outcome. The key `fleet/commands/DEVICE` holds a list, in the order that they finished."""

    id: bytes  # The correlation data.
    payload: bytes
    from_cloud: bool
    sent_at: float
    expires_at: float
    outcome: Literal["queued", "delivered", "answered", "expired", "refused", "cancelled"]
    reply_topic: str = ""
    reply: bytes = b""


class Transition(Record):
    """The beginning or the end of an alarm."""

    at: float  # On the gateway's clock.
    unix: float | None  # None while neither the device nor the gateway knows the date.
    seq: float | None = None  # This and the next two are as the device's message gave them.
    time: float | None = None
    value: float | None = None
    is_reported: bool = False  # Whether an `alarm` message told of it. If not, the gateway inferred it.


class Acknowledgement(Record):
    at: float
    unix: float | None
    user: str
    note: str


class Alarm(Record):
    """One entry in the log of alarms, under the key `fleet/alarm/ID`."""

    id: int
    device: str
    field: str
    level: str  # "high" or "low".
    limit: float | None
    began: Transition
    ended: Transition | None = None
    acknowledged: Acknowledgement | None = None


ALARMS = Table("fleet/alarm/", Alarm, "entry in the alarm log", named=False)
LAST_ALARM_ID = Table("last-alarm-id", int)
COMMAND_ENTRIES = Table("fleet/commands/", list[CommandEntry], "command history")
ACTIVITY = Table("fleet/trace/", ActivityRecord, "device's last reading")
DISCOVERY = BytesTable("fleet/discovery")  # The topic prefix and the site that discovery was built for.
