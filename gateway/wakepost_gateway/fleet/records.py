"""What the fleet keeps on disk, in the manner of `store.records`."""

from typing import Literal

from wakepost_gateway.store.records import Codec, Record


class ActivityRecord(Record):
    """`fleet/trace/DEVICE`"""

    heard_at: float
    telemetry: bytes
    telemetry_at: float
    count: bytes
    diagnostics: bytes
    diagnostics_at: float
    state_at: float
    alarms: dict[str, str] | None


class CommandEntry(Record):
    """`fleet/commands/DEVICE` holds a list of these, in the order that they were settled."""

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
