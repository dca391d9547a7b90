"""The records that the fleet stores, and their tables."""

from typing import Literal

from wakepost_gateway.store.table import BytesTable, Record, Table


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


COMMAND_ENTRIES = Table("fleet/commands/", list[CommandEntry], "command history")
ACTIVITY = Table("fleet/trace/", ActivityRecord, "device's last reading")
DISCOVERY = BytesTable("fleet/discovery")  # The topic prefix and the site that discovery was built for.
