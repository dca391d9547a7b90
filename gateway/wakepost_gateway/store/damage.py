"""What a salvage leaves in the new database, for the core to act on. Storing it lets it survive a crash."""

from wakepost_gateway.store.records import Record
from wakepost_gateway.store.table import Table


class DamageRecord(Record):
    kept_as: str  # The path of the damaged file.
    lost_keys: list[str]
    lost_unnamed: bool  # Whether more may be lost than `lost_keys` says.
    lost_messages: int  # How many messages were queued by the last commits, if those are missing.


DAMAGE = Table("damage/", DamageRecord)  # Deleted once the operator has been told.
NEEDS_REPAIR = Table("needs-repair", bool)  # Deleted once `delivery/repair.py` has run, at the next start.
