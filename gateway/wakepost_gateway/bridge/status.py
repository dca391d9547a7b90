"""The bridge's status. The HTTP API serves these structs as JSON, so their field names are public."""

from typing import Literal

from msgspec import Struct

from wakepost_gateway.client.status import Failure, State
from wakepost_gateway.config.types import Direction, Priority

BUDGET_PROBLEM = "budget"  # The key of the problem that every state from "behind" on raises.

BudgetState = Literal[
    "within",  # Nothing is being held.
    "holding",  # Messages wait to be sent together, and the month will fit.
    "behind",  # A backlog will take over an hour to send at the budget's pace.
    "short",  # The traffic does not fit, so the backlog grows.
    "spent",  # Only the reserve is left.
    "exceeded",  # The reserve is spent too.
]


class TypeStatus(Struct):
    name: str
    way: Direction
    priority: Priority
    waiting: int  # Messages that the cloud has not acknowledged or, if packed, confirmed.
    waiting_bytes: int
    oldest_s: float | None
    month_bytes: int
    # The rest count from when the data folder was created.
    total_bytes: int
    delivered: int
    expired: int
    superseded: int
    dropped: int  # Mostly messages of a type with `spool = false` that arrived while disconnected.


class BudgetStatus(Struct):
    state: BudgetState
    text: str  # The state in words, with what would fit if the traffic does not.
    allowance: int  # This month's budget, which is prorated in the gateway's first month.
    reserve: int  # The part of that which is kept for alarms, replies and commands.
    needed: int | None  # The budget that the recent traffic needs, if it does not fit.
    held: int  # Messages that may wait, and do.
    next_send_in_s: float | None
    month_ends_in_s: float

    @property
    def falls_short(self) -> bool:
        return self.state in ("short", "spent", "exceeded")


class BridgeStatus(Struct):
    """Byte counts are as a carrier bills them. The totals also include connecting and keep-alive."""

    state: State
    url: str  # In use, or next to be tried.
    since_s: float  # How long it has been connected, or disconnected.
    retry_in_s: float | None
    failure: Failure | None  # The latest, even if the bridge has reconnected since.
    connections: int  # Since the gateway started.
    types: list[TypeStatus]
    waiting: int
    unconfirmed: int  # Those of them that have been sent in packs, for which no receipt has come yet.
    spool_bytes: int
    spool_limit: int
    refusing: list[Priority]  # The priorities for which the spool is full.
    refused: int  # Messages that are set aside.
    month: str  # The day on which the budget's month began, or "" before the date is known.
    month_bytes: int
    total_bytes: int
    budget: int | None
    budget_spent: bool
    pacing: BudgetStatus | None
    saved_by_aliases: int
    saved_by_packing: int


class RefusedMessage(Struct):
    number: int
    type: str
    topic: str
    size: int
    preview: str  # The start of the payload, or how many messages a pack holds.
    reason: int  # An MQTT reason code, or 0.
    text: str
    ago_s: float
    messages: int  # More than 1 for a pack.
