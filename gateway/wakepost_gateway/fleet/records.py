"""The records that the fleet stores in the database. They follow the conventions of `store.records`."""

from typing import Literal

from wakepost_gateway.store.records import Codec, Record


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


COMMAND_ENTRIES = Codec(list[CommandEntry])
ACTIVITY = Codec(ActivityRecord)
