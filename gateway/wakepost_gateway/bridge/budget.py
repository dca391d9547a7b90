"""The monthly budget: how many bytes may have been spent by now, and whether the traffic fits.

The schedule is a straight line from no bytes at the start of the month to the whole budget, less a reserve, at its end.
Messages that may wait are held while the bytes spent are above that line. The more of them that gather, the more share
one exchange's headers, so the wait settles at the shortest that fits, with nothing to estimate.
"""

from wakepost_gateway.bridge.records import BUDGET, BudgetRecord, MeterRecord, UsageSample
from wakepost_gateway.config.bridge import EXCHANGE_BYTES, PING_AFTER, BridgeSettings
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.services import Services

RESERVE = 0.05  # Of the budget, for alarms, replies and commands.
HEAD_START_BYTES = 10_000  # The schedule starts at this, which pays for connecting.
# Holding a backlog saves nothing, since it fills its segments anyway. So it may run ahead of the schedule by this
# share of what is left of the month's bytes.
BORROWABLE = 0.03
HOUR_S = 3600
SETTLING_S = 600  # A new gateway's first messages are no guide to its traffic.
MAX_SAMPLES = 48


class Budget:
    def __init__(
        self, services: Services, settings: BridgeSettings, types: TypeTable, meter: MeterRecord
    ) -> None:
        assert settings.budget is not None
        self._clock = services.clock
        self._journal = services.journal
        self._meter = meter
        self._never_held = [each.name for each in types if each.way == "down" or each.priority == "first"]
        self._record = BUDGET.get(services.journal) or BudgetRecord()
        self.monthly_bytes = int(settings.budget)
        self.keep_alive_bytes_a_second = EXCHANGE_BYTES / (PING_AFTER * settings.keep_alive_s)

    @property
    def allowance(self) -> int:
        """This month's budget. It is prorated if the month began before the gateway did."""
        meter = self._meter
        share = (meter.month_ends_at - meter.counted_from) / (meter.month_ends_at - meter.month_starts_at)
        return round(self.monthly_bytes * min(share, 1))

    @property
    def reserve(self) -> int:
        return round(RESERVE * self.allowance)

    @property
    def spent(self) -> bool:
        """Whether only the reserve is left."""
        return self._paced_bytes >= self._limit

    @property
    def exceeded(self) -> bool:
        return self._meter.month_bytes > self.allowance

    @property
    def reserve_overdrawn(self) -> bool:
        """Whether what is never held has spent more than the reserve, and put the month ahead of an even pace."""
        meter = self._meter
        progress = (self._clock.now - meter.counted_from) / (meter.month_ends_at - meter.counted_from)
        return self._never_held_bytes > self.reserve and meter.month_bytes > self.allowance * (
            progress + RESERVE
        )

    @property
    def borrowing(self) -> bool:
        """Whether spending is further ahead of the schedule than holding alone would leave it."""
        return self.due_at() > self._clock.now + HOUR_S

    @property
    def bytes_a_second(self) -> float:
        """The slope of the schedule."""
        at, size = self._origin
        return max(self._limit - size, 1) / (self._meter.month_ends_at - at)

    def due_at(self, size: int = 0, borrow: bool = False) -> float:
        """When the schedule will have `size` bytes to spare. That is next month at the latest."""
        at, first_bytes = self._schedule_start(borrow)
        wanted, ends_at = self._paced_bytes + size, self._meter.month_ends_at
        if wanted >= self._limit:
            return ends_at
        if wanted <= first_bytes:
            return 0
        return at + (ends_at - at) * (wanted - first_bytes) / (self._limit - first_bytes)

    def spare_bytes(self) -> float:
        """How many bytes could be spent now, with borrowing. It is negative if too many have been."""
        at, first_bytes = self._schedule_start(borrow=True)
        progress = (self._clock.now - at) / (self._meter.month_ends_at - at)
        return first_bytes + (self._limit - first_bytes) * progress - self._paced_bytes

    def needed_bytes(self, waiting: int) -> int | None:
        """The budget that the recent traffic needs, or None if it fits. `waiting` counts the messages in the spool."""
        now, samples = self._sample(waiting), self._record.samples
        if not samples or (elapsed_s := now.at - samples[0].at) < HOUR_S or self.due_at() <= now.at:
            return None
        spent_bytes, delivered = now.bytes - samples[0].bytes, now.delivered - samples[0].delivered
        # Keep-alive is paid for whatever is sent. The rest grows with the messages.
        bytes_a_message = max(0, spent_bytes - self.keep_alive_bytes_a_second * elapsed_s) / max(delivered, 1)
        behind_s = self.due_at() - now.at + waiting * bytes_a_message / self.bytes_a_second
        needed_a_second = (spent_bytes + (waiting - samples[0].waiting) * bytes_a_message) / elapsed_s
        if behind_s < HOUR_S or needed_a_second <= self.bytes_a_second:
            return None
        meter = self._meter
        whole_month = needed_a_second * (meter.month_ends_at - meter.month_starts_at) / (1 - RESERVE)
        this_month = self.monthly_bytes + (needed_a_second - self.bytes_a_second) * (
            meter.month_ends_at - now.at
        )
        return round(max(whole_month, this_month))

    def review(self, waiting: int) -> None:
        """Call it every minute or so. It takes an hourly sample for `needed_bytes`, and spreads out a large debt."""
        record, now = self._record, self._clock.now
        due_at = record.samples[-1].at + HOUR_S if record.samples else self._meter.counted_from + SETTLING_S
        if now >= due_at:
            record.samples = [*record.samples, self._sample(waiting)][-MAX_SAMPLES:]
            BUDGET.put(self._journal, "", record)
        if not self.spent and self.spare_bytes() < -BORROWABLE * self.allowance - HEAD_START_BYTES:
            # The budget was lowered, or bytes that are never held have overdrawn it. Start a new line from here.
            record.origin = now, self._paced_bytes
            BUDGET.put(self._journal, "", record)

    @property
    def _limit(self) -> int:
        return self.allowance - self.reserve

    @property
    def _paced_bytes(self) -> int:
        """The month's bytes, less those that the reserve has paid for. Half of it is kept until the rest is spent."""
        return self._meter.month_bytes - min(self._never_held_bytes, self.reserve // 2)

    @property
    def _never_held_bytes(self) -> int:
        types = self._meter.types
        return sum(types[name].month_bytes for name in self._never_held if name in types)

    @property
    def _origin(self) -> tuple[float, int]:
        """The time and the bytes from which the schedule runs."""
        counted_from, origin = self._meter.counted_from, self._record.origin
        return origin if origin is not None and origin[0] >= counted_from else (counted_from, 0)

    def _schedule_start(self, borrow: bool) -> tuple[float, float]:
        at, size = self._origin
        left = self._limit - size
        return at, size + min(HEAD_START_BYTES, left / 2) + borrow * BORROWABLE * left

    def _sample(self, waiting: int) -> UsageSample:
        delivered = sum(each.delivered for each in self._meter.types.values())
        return UsageSample(self._clock.now, self._meter.total_bytes, delivered, waiting)
