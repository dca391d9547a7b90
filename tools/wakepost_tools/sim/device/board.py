"""A simulated board: what the firmware runs over, and its life of waking, sleeping and losing power."""

import math
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, cast

from wakepost_node.settings import Settings
from wakepost_tools.sim.device.flash import Flash
from wakepost_tools.sim.device.pins import Pins
from wakepost_tools.sim.device.power import ASLEEP, AWAKE, Meter, PowerLost, Supply, volts
from wakepost_tools.sim.device.radio import Radio
from wakepost_tools.sim.device.signals import Source
from wakepost_tools.sim.observe.ledger import NUMBERED, Ledger
from wakepost_tools.sim.observe.trace import Trace
from wakepost_tools.sim.scenario.design import Design
from wakepost_tools.sim.scenario.events import DeviceEvent, Failure, HeatWave, PowerCut
from wakepost_tools.sim.scenario.faults import LEVELS, any_scale, dice
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.scenario.schema import YEAR_S

Wake = Callable[["Board"], Awaitable[int]]

RTC_BYTES = 2048
YEAR_2000_MS = 946_684_800_000
STEPS_IN_A_LONG_WAKE = 200
RESET_SHARE = 0.25  # Of the cuts that a fuse makes: a brownout, which RTC memory and the clock survive.


class Board:
    link: Radio  # Fitted by whoever runs the board.

    def __init__(self, plan: Plan, design: Design, values: dict[str, Any], ledger: Ledger) -> None:
        """`values` are its `wakepost.json`."""
        scenario, events = plan.scenario, plan.events_for(design, values["name"])
        self.design = design
        self.values = values
        self.settings = Settings(values)
        self.name = self.settings.name
        self.ledger = ledger
        self.book = ledger.open_book(self.name)
        self.world = ledger.world
        self.trace: Trace | None = None
        self.faults = LEVELS[scenario.faults]
        self.chance = dice(scenario.seed, self.name)  # For its sensors and its firmware.
        self.rng = dice(scenario.seed, f"{self.name} luck")  # For its faults and its link.
        self.flash = Flash(self)
        self.pins = Pins(self.world, design, self.chance, lambda: volts(self._spent))
        self.meter = Meter(design.profile.currents, design.battery)
        self.supply = Supply(_power_cuts(events, ledger.ends_at))
        self._sources = {}
        for field, signal in design.signals.items():
            waves = [each for each in events if isinstance(each, HeatWave) and each.field == field]
            self._sources[field] = Source(signal, f"{scenario.seed} {field}", self.chance, waves)
        self._clock_rate = 1 + self.rng.uniform(-1, 1) * self.faults.drift
        self._clock_offset_ms = 0.0
        self._memory = b""
        self._spent = 0.0
        self._powered_at = 0.0
        self.wakes = 0
        self.woke_at: float | None = None  # None while it sleeps.
        self.died_at: float | None = None

    async def run(self, wake: Wake, start_at: float) -> None:
        """Ends only if the board fails for good."""
        world = self.world
        await world.sleep(start_at)
        self._power_on()
        while self.died_at is None:
            try:
                await self._deep_sleep(await self._wake(wake))
            except PowerLost:
                await self._lose_power()

    def step(self) -> None:
        """Called ahead of each act that leaves a mark. Raises `PowerLost`."""
        self.supply.step(self.world.now)

    def strikes(self, odds: float, fault: str) -> bool:
        if not odds or not self.world.stormy or self.rng.random() >= odds:
            return False
        self.ledger.faults[fault] += 1
        self.tell(fault)
        return True

    def tell(self, text: str) -> None:
        if self.trace:
            self.trace.event(self.name, text)

    def measure(self, field: str) -> float:
        now = self.world.now
        return self._sources[field].value(now, self.world.epoch + now)

    # The firmware's `Board`.

    def ticks_ms(self) -> int:
        return int(self.world.now * 1000)

    def time_ms(self) -> int:
        return int(self.world.now * 1000 + self._clock_offset_ms)

    def set_time_ms(self, unix_ms: int) -> None:
        self.step()
        self._clock_offset_ms = unix_ms - self.world.now * 1000

    async def sleep_ms(self, duration_ms: float) -> None:
        await self.world.sleep(min(duration_ms / 1000, self.supply.fails_at - self.world.now))
        self.step()

    def read_memory(self) -> bytes:
        return self._memory

    def write_memory(self, data: bytes) -> None:
        self.step()
        if len(data) > RTC_BYTES:
            raise ValueError("buffer too long")
        self._memory = bytes(data)

    def random(self, below: int) -> int:
        return int(self.chance.random() * below)

    def load(self, name: str) -> Any:
        return self.design.modules[name]

    def note(self, event: str, detail: object) -> None:
        if self.trace:
            self.trace.note(self.name, event, detail)
        if event in NUMBERED:
            self.book.made(event, cast(int, detail))
            self._spent = self.meter.spent(self.world.now)
            if self._spent >= 1:
                self.tell("the battery is empty")
                self.supply.fail_for_good(self.world.now)
        elif event == "dropped":
            self.book.overflowed(*cast(tuple[str, int, int], detail))
        elif event == "command":
            self.book.commands_run.append((cast(bytes | None, detail), self.world.now))
        elif event == "error":
            self.ledger.errors[str(detail)] += 1

    # Its life.

    async def _wake(self, wake: Wake) -> int:
        self.step()
        self.wakes += 1
        self.woke_at = self.world.now
        self.meter.switch(AWAKE, self.woke_at)
        self.tell("wakes")
        if self.strikes(self.faults.power_cut, "device power cut"):
            self.supply.fuse = int(any_scale(self.rng, 1, STEPS_IN_A_LONG_WAKE))
        await self.link.boot()
        sleep_ms = await wake(self)
        if self.trace:
            self.trace.sleep(self.name, sleep_ms)
        return sleep_ms

    async def _deep_sleep(self, duration_ms: int) -> None:
        began = self.world.now
        self.woke_at = None
        self.meter.switch(ASLEEP, began)
        if self.supply.fuse < math.inf:  # The wake was too short for it.
            raise PowerLost
        ends = min(
            began + duration_ms / 1000 / self._clock_rate, self.pins.next_change_at(), self.supply.fails_at
        )
        await self.world.sleep(ends - began)
        self._clock_offset_ms += (self.world.now - began) * 1000 * (self._clock_rate - 1)
        if self.strikes(self.faults.clock_step, "device clock step"):
            self._clock_offset_ms += self.rng.choice([-1000, 1000]) * any_scale(self.rng, 1, YEAR_S)

    async def _lose_power(self) -> None:
        world, woke_at = self.world, self.woke_at
        now = world.now
        self.link.drop()
        self.woke_at = None
        self.meter.switch(ASLEEP, now)
        back_at = self.supply.restore(now)
        if back_at == now and woke_at is not None and self.rng.random() < RESET_SHARE:
            self.tell("resets, and keeps RTC memory")
            self.book.lost_memory(woke_at)
            return
        self.tell("loses power" if back_at < math.inf else "stops for good")
        self.book.lost_memory(self._powered_at)
        if back_at == math.inf:
            self.died_at = self.meter.stopped_at = now
            return
        await world.sleep(back_at - now + self.rng.random())
        self._power_on()

    def _power_on(self) -> None:
        self._powered_at = self.world.now
        self._memory = b""
        self._clock_offset_ms = YEAR_2000_MS - self.world.now * 1000
        self.pins.power_on()


def _power_cuts(events: list[DeviceEvent], healed_at: float) -> Iterator[tuple[float, float]]:
    for event in events:
        if isinstance(event, PowerCut):
            yield event.at, min(event.at + event.duration, healed_at)
        elif isinstance(event, Failure):
            yield event.at, math.inf
