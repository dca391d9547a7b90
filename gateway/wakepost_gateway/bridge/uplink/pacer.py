"""Under a budget, decides when the messages that may wait are sent, and tells the operator how the month is going.

They go in rounds: all that waits, in one write, as far as the window allows. The next round starts when that one has
been acknowledged and the budget's schedule has caught up. First priority never waits for a round.
"""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from wakepost_gateway.bridge.budget import HOUR_S, RESERVE, Budget
from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.spool.spool import Spool, TypeQueue
from wakepost_gateway.bridge.status import BUDGET_PROBLEM, BudgetState, BudgetStatus
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.config.bridge import MONTH_S
from wakepost_gateway.config.units import format_duration, format_size
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

DAY_S = 86_400
REVIEW_EVERY_S = 60
BEFORE_PING_S = 0.05  # Waiting messages go this long before a ping is due, which makes the ping needless.
BEFORE_EXPIRY_S = 60
ROUND_TIMEOUT_S = 5  # A message that the cloud ignores delays the next round by no more than this.
FULL_ROUND_BYTES = 4000  # A round of this size spends little on headers.
BACKLOG_BYTES = 16_000  # In the spool. This much is sure to fill a round. A small spool allows less.
PACKED_MESSAGE_BYTES = 5

# Connecting may cost this share of the budget's pace, and may save it up for this long.
CONNECTING_SHARE, CONNECTING_SAVED_S = 0.25, 6 * 3600
HANDSHAKE_BYTES = 5000  # What a connection costs beyond this is put down to its messages.
MAX_RECONNECT_WAIT_S = 1800


class Round(NamedTuple):
    due_at: float
    max_bytes: float


UNPACED = Round(0, math.inf)


class Pacer:
    def __init__(self, services: Services, meter: Meter, budget: Budget, spool: Spool) -> None:
        self._clock = services.clock
        self._problems = services.problems
        self._meter = meter
        self._budget = budget
        self._spool = spool
        self._connecting_paid_until = -NEVER
        self.round_sent_at = -NEVER
        SlicedJob(services.timers, services.clock, self._review, REVIEW_EVERY_S).run_soon()

    def next_round(self, connection: ClientConnection, unacknowledged: bool) -> Round:
        """`unacknowledged` says whether any of the last round is still in flight."""
        budget, now = self._budget, self._clock.now
        if budget.spent:
            return Round(now + REVIEW_EVERY_S, 0)
        due_at = budget.due_at()
        if due_at > now and (borrow_at := self._borrow_at(connection)) < due_at:
            due_at = min(due_at, max(borrow_at, budget.due_at(FULL_ROUND_BYTES, borrow=True)))
        earliest = self.round_sent_at + ROUND_TIMEOUT_S if unacknowledged else 0
        # In place of a ping, one message goes even if nothing is spare.
        return Round(max(earliest, min(due_at, instead_of_ping_at(connection))), max(1, budget.spare_bytes()))

    def reconnect_at(self, connection_bytes: int) -> float:
        """A connection or an attempt has ended. Returns when the budget allows the next."""
        now, rate = self._clock.now, CONNECTING_SHARE * self._budget.bytes_a_second
        paid_until = max(self._connecting_paid_until, now - CONNECTING_SAVED_S)
        paid_until += min(connection_bytes, HANDSHAKE_BYTES) / rate
        self._connecting_paid_until = min(paid_until, now + MAX_RECONNECT_WAIT_S)
        return self._connecting_paid_until

    def status(self, next_round_at: float) -> BudgetStatus:
        budget, now, held = self._budget, self._clock.now, self._count_held()
        needed, ends_in_s = budget.needed_bytes(held), self._meter.record.month_ends_at - now
        wait_s = ends_in_s if budget.spent else next_round_at - now
        state, text = self._describe(needed, held > 0 and wait_s > ROUND_TIMEOUT_S)
        return BudgetStatus(
            state=state,
            text=text,
            allowance=budget.allowance,
            reserve=budget.reserve,
            needed=needed,
            held=held,
            next_send_in_s=wait_s if held and wait_s > 0 else None,
            month_ends_in_s=ends_in_s,
        )

    def _held_queues(self) -> list[TypeQueue]:
        return [each for each in self._spool.type_queues.values() if not each.urgent]

    def _count_held(self) -> int:
        """Leaves out the messages of devices that are over their share, which have a problem of their own."""
        return sum(backlog.queue.unpaused()[0] for each in self._held_queues() for backlog in each.backlogs)

    def _borrow_at(self, connection: ClientConnection) -> float:
        """When there is a reason to run ahead of the schedule: a full round, or a message that would expire."""
        queues = self._held_queues()
        backlogs = [backlog for each in queues if (backlog := each.next_backlog())]
        unpacked = sum(each.ordered.queue.unpaused()[0] for each in queues if not each.packed)
        size = sum(backlog.queue.unpaused()[1] for backlog in backlogs)
        if size >= min(BACKLOG_BYTES, self._spool.limit / 4) or unpacked >= connection.receive_maximum:
            return 0
        return min((each.head().message.expires_at for each in backlogs), default=NEVER) - BEFORE_EXPIRY_S

    def _review(self) -> bool:
        self._meter.update_month()
        self._budget.review(self._count_held())
        status = self.status(NEVER)
        if status.state in ("within", "holding"):
            self._problems.resolve(BUDGET_PROBLEM)
        else:
            self._problems.report(
                BUDGET_PROBLEM, "critical" if self._budget.spent else "warning", status.text
            )
        return True

    def _describe(self, needed: int | None, holding: bool) -> tuple[BudgetState, str]:
        budget, advice = self._budget, "" if needed is None else f". {self._advice(needed)}"
        # A month that fits ends with nothing but the reserve left, so that is no news in its last hour.
        if budget.exceeded or (budget.spent and budget.borrowing):
            reserve = "and so is its reserve" if budget.exceeded else "apart from its reserve"
            return "exceeded" if budget.exceeded else "spent", (
                f"This month's {format_size(budget.allowance)} is spent, {reserve}. "
                f"Alarms, replies and commands still go, and all else waits until {self._next_month()}{advice}"
            )
        if budget.reserve_overdrawn:
            text = "Alarms, replies and commands have spent the reserve. They still go, and leave less for the rest"
            return "short", text + advice
        if needed is not None:
            text = f"The traffic does not fit the budget of {format_size(budget.monthly_bytes)}, so it falls behind"
            return "short", text + advice
        backlog_s = (self._backlog_bytes() - budget.spare_bytes()) / budget.bytes_a_second
        if holding and backlog_s > HOUR_S:
            unit_s = HOUR_S if backlog_s < DAY_S else DAY_S
            duration = format_duration(round(backlog_s / unit_s) * unit_s)
            return "behind", (
                f"At the budget's pace, the backlog will take about {duration} to send. "
                "Alarms, replies and commands go at once"
            )
        if holding:
            return (
                "holding",
                "Messages are gathered and sent together. Alarms, replies and commands go at once",
            )
        return "within", "The traffic is within the budget"

    def _next_month(self) -> str:
        if (unix := self._clock.unix()) is None:
            return "the next month"
        starts_at = round(unix + self._meter.record.month_ends_at - self._clock.now, -1)
        return f"{datetime.fromtimestamp(starts_at, UTC):%Y-%m-%d}"

    def _backlog_bytes(self) -> int:
        """Roughly what the held messages will cost to send."""
        return sum(
            count * PACKED_MESSAGE_BYTES if each.is_packed(backlog) else size
            for each in self._held_queues()
            for backlog in each.backlogs
            for count, size in [backlog.queue.unpaused()]
        )

    def _advice(self, needed: int) -> str:
        """The changes that would each make the traffic fit, with a tenth to spare."""
        budget, enough = self._budget, float(f"{1.1 * needed:.2g}")
        changes = [f"a budget of {format_size(enough)}"]
        keep_alive_bytes = budget.keep_alive_bytes_a_second * MONTH_S / (1 - RESERVE)
        if budget.monthly_bytes > 1.5 * keep_alive_bytes:
            share = (budget.monthly_bytes - keep_alive_bytes) / (1.1 * needed - keep_alive_bytes)
            changes.append(f"{min(95, 5 * math.ceil(20 * (1 - share)))}% fewer messages")
            types = self._meter.record.types
            used = [each for each in self._held_queues() if each.name in types]
            busiest = max(used, key=lambda each: types[each.name].month_bytes, default=None)
            # Packing saves at least four fifths of a message's bytes.
            if (
                busiest is not None
                and busiest.intake is busiest.ordered
                and not busiest.packed
                and share > 0.2
            ):
                changes.append(f"pack = true under [types.{busiest.name}]")
        return f"It would fit with {', or with '.join(changes)}"


def instead_of_ping_at(connection: ClientConnection) -> float:
    """An exchange costs the same headers whatever it carries, so what waits is sent at this time, and no ping is."""
    return connection.next_ping_at - BEFORE_PING_S
