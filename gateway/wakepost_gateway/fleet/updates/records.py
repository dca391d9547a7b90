"""The records of updates and rollouts, and their tables."""

from typing import Literal

from wakepost_gateway.store.records import Record
from wakepost_gateway.store.table import BytesTable, Table

Phase = Literal[
    "not reported", "held", "waiting", "downloading", "low battery", "trial", "retrying",
    "confirmed", "up to date", "rolled back", "failed", "left out", "cancelled",
]  # fmt: skip
FAILURES = ("rolled back", "failed", "left out")
ENDED = ("confirmed", "up to date", "cancelled", *FAILURES)


class Progress(Record):
    """How far one device is with one update."""

    serial: int
    update_id: str  # Of its package. A revert has no package, and gives the id of the update that it undoes.
    size: int  # Of its package, or 0 for a revert.
    before: str  # The id of the description that it was built for,
    after: str  # and of what it makes of that one.
    phase: Phase
    cause: str = ""
    received: int = 0
    replaced: str = ""  # The id of the board's description when the trial began. A revert returns to it.


class BoardRecord(Record):
    """A board's updates, under the key `fleet/board/DEVICE`."""

    queue: list[Progress]
    last: Progress | None = None  # The latest that has ended.
    confirmed: Progress | None = None  # The one that can be reverted.
    description: str = ""  # Its id.
    revision: int = 0  # As in the device's `state`, when that description was last known to be right.
    serial: int = 0  # The highest that the board has had or been given.


Stage = Literal["queuing", "running", "stopped", "cancelled"]


class Offer(Record):
    """What a rollout has for the boards with one description: the ids of a package and of the description after it."""

    update_id: str
    after: str


class RolloutRecord(Record):
    """One update for many devices, under the key `fleet/rollout/NUMBER`."""

    summary: str
    started_at: float
    canary: int  # How many devices must confirm it before the rest may have it.
    stage: Stage
    # By the id of a description, for as long as a device may yet need one. None is for boards that are up to date.
    offers: dict[str, Offer | None]
    reverts: int = 0  # The number of the rollout that this one undoes.


class RolloutMember(Record):
    """One device's part in a rollout, under the key `fleet/rollout-member/NUMBER/DEVICE`."""

    position: int
    serial: int  # It is 0 until the update is in the device's queue.
    phase: Phase
    cause: str = ""
    is_behind: bool = False  # Whether the update failed, and the device has confirmed none since.


ROLLOUT = Table("fleet/rollout/", RolloutRecord, "rollout")
ROLLOUT_MEMBER = Table("fleet/rollout-member/", RolloutMember, "device's part in a rollout")
BOARDS = Table("fleet/board/", BoardRecord, "device's queue of updates")
UPDATE_FILES = BytesTable("fleet/update-file/")  # Packages and descriptions, by the start of their SHA-256.
