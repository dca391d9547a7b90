"""A simulated board: the hardware that the firmware runs on, and its cycle of waking, sleeping and losing power."""

import math
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, Final, cast

from wakepost_node.settings import Settings
from wakepost_tools.sim.device.disk import Disk
from wakepost_tools.sim.device.flash import Flash
from wakepost_tools.sim.device.pins import Pins
from wakepost_tools.sim.device.power import PowerLost, PowerMeter, PowerSupply, battery_volts
from wakepost_tools.sim.device.signals import Noise, SignalGenerator
from wakepost_tools.sim.device.updates import Program
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES, Ledger
from wakepost_tools.sim.observe.trace import Trace
from wakepost_tools.sim.scenario.events import (
    Configure,
    DeviceEvent,
    Failure,
    FlashDamage,
    HeatWave,
    PowerCut,
    Replacement,
)
from wakepost_tools.sim.scenario.faults import (
    FAULT_LEVELS,
    INTERVAL_FACTORS,
    FaultRates,
    log_uniform,
    seeded_random,
)
from wakepost_tools.sim.scenario.group_setup import GroupSetup
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.scenario.schema import YEAR_S
from wakepost_tools.sim.swap import Swap

if TYPE_CHECKING:
    from wakepost_node.board import Link

Wake = Callable[["Board"], Awaitable[int]]

RTC_BYTES: Final = 2048
YEAR_2000_MS: Final = 946_684_800_000
# Of the bytecode, and so of `import_ms`. Only a wake that joins is charged for it.
REPORTING_CODE_SHARE: Final = 1 / 3
ERASE_S: Final = 0.045  # To erase a block of flash; a guess.
STEPS_IN_A_LONG_WAKE: Final = 200
WATCHDOG_MS: Final = 60_000
# The share of the random cuts in a wake that are only brownouts. RTC memory and the clock survive those.
RESET_SHARE: Final = 0.25
# A device that samples faster than this may gather readings in RTC memory for as long, by its own clock.
GATHER_S: Final = 60


class Board:
    link: "Link"  # Set by `SimulatedLink`, before the board runs.

    def __init__(
        self, plan: Plan, setup: GroupSetup, values: dict[str, Any], ledger: Ledger, swap: Swap
    ) -> None:
        """`values` are the contents of the device's `wakepost.json`."""
        scenario, events = plan.scenario, plan.events_for(setup, values["name"])
        self.setup = setup
        self.import_ms, self._work_ms = setup.profile.import_ms, setup.profile.work_ms
        self.values = values
        self.settings = Settings(values)
        if self.settings.types == setup.parsed_settings.types:  # Sharing them saves 1 kB a board.
            self.settings.types = setup.parsed_settings.types
        self.name = self.settings.name
        self.ledger = ledger
        self.device_ledger = ledger.add_device(self.name)
        self.runtime = ledger.runtime
        self.trace: Trace | None = None
        self.faults = FAULT_LEVELS[scenario.faults]
        self.sensor_random = seeded_random(scenario.seed, self.name)  # Also for its firmware.
        # The label is part of the seed: another word would change the results of every run.
        self.fault_random = seeded_random(scenario.seed, f"{self.name} luck")  # Also for its link.
        self.flash = Flash(swap, self.check_power, self._store_file)
        self.program = Program(values, self._change_program) if plan.updatable else None
        self._program_changed = True  # Since it was last read.
        self.on_trial = False
        noise = Noise(self.sensor_random)
        self.pins = Pins(self.runtime, setup, noise)
        self.meter = PowerMeter(setup.profile.currents, setup.battery)
        self.supply = PowerSupply(_power_cuts(events, ledger.ends_at))
        self._replacements_at = sorted(each.at for each in events if isinstance(each, Replacement))
        self._damage_at = sorted(each.at for each in events if isinstance(each, FlashDamage))
        self._gathers = _shortest_sample_s(self.settings, events, self.faults) < GATHER_S
        self._signals = {}
        for field, signal in setup.signals.items():
            heat_waves = [each for each in events if isinstance(each, HeatWave) and each.field == field]
            self._signals[field] = SignalGenerator(signal, f"{scenario.seed} {field}", noise, heat_waves)
        self._clock_rate = 1 + self.fault_random.uniform(-1, 1) * self.faults.drift
        self._clock_offset_ms = 0.0
        self._memory = b""
        self._startup_ticks = 0, 0, 0
        self.wakes = 0
        self.woke_at: float | None = None  # None while it sleeps.
        self.stopped_at: float | None = None

    async def run(
        self, wake: Wake, start_at: float, boot_ms: int | None, abort_connection: Callable[[], None]
    ) -> None:
        """Powers on at `start_at`, then wakes and sleeps until the board fails permanently.

        Each wake first takes `boot_ms`, if given. `abort_connection` is called whenever the power fails.
        """
        runtime = self.runtime
        await runtime.sleep(start_at)
        self._power_on()
        while self.stopped_at is None:
            try:
                await self._deep_sleep(await self._wake(wake, boot_ms))
                continue
            except PowerLost:
                abort_connection()
            # Compiled, an `await` in the handler would chain every later exception of the run to this one.
            await self._lose_power()

    def check_power(self) -> None:
        """Raises `PowerLost` if the power has failed. Call it before each action that has a lasting effect."""
        self.supply.step(self.runtime.now)

    def draw_fault(self, probability: float, fault: str) -> bool:
        """Decides at random whether this fault happens now. If so, counts and traces it."""
        if not probability or not self.runtime.faults_enabled or self.fault_random.random() >= probability:
            return False
        self.ledger.faults[fault] += 1
        self.log(fault)
        return True

    def log(self, text: str) -> None:
        """Adds a line to the trace, if this device is traced."""
        if self.trace:
            self.trace.event(self.name, text)

    def measure(self, field: str) -> float:
        """The current value of a field's signal, for `SimulatedDriver`."""
        now = self.runtime.now
        return self._signals[field].value(now, self.runtime.epoch + now)

    def _store_file(self, name: str, content: bytes) -> None:
        flash = self.flash
        if self.draw_fault(self.faults.cut_in_flash_write, "power cut in a flash write"):
            if (left := self.fault_random.choice(flash.interrupted_outcomes(name, content))) is not None:
                flash.put(name, left)
            self.supply.cut_now()
        flash.put(name, content)
        self.device_ledger.file_written(name)

    def _change_program(self, change: Callable[[], None]) -> None:
        self._program_changed = True
        self.check_power()
        is_cut = self.draw_fault(self.faults.cut_in_flash_write, "power cut in a flash write")
        if not is_cut or self.fault_random.random() < 0.5:
            change()
        if is_cut:
            self.supply.cut_now()

    # The firmware's `Board` interface.

    def build(self) -> str | None:
        return self.program.build if self.program else None

    def disk(self) -> Disk:
        assert self.program
        return self.program.disk

    def ticks_ms(self) -> int:
        return int(self.runtime.now * 1000)

    def startup_ticks(self) -> tuple[int, int, int]:
        return self._startup_ticks

    def time_ms(self) -> int:
        return int(self.runtime.now * 1000 + self._clock_offset_ms)

    def set_time_ms(self, unix_ms: int) -> None:
        self.check_power()
        self._clock_offset_ms = unix_ms - self.runtime.now * 1000

    async def sleep_ms(self, duration_ms: float) -> None:
        await self.runtime.sleep(min(duration_ms / 1000, self.supply.fails_at - self.runtime.now))
        self.check_power()

    def read_memory(self) -> bytes:
        return self._memory

    def write_memory(self, data: bytes) -> None:
        self.check_power()
        if len(data) > RTC_BYTES:
            raise ValueError("buffer too long")
        self._memory = data

    def random(self, below: int) -> int:
        return int(self.sensor_random.random() * below)

    def unload_overlays(self) -> None:
        pass

    def load(self, name: str) -> Any:
        if self.program and self.program.behaviour == "broken-driver":
            raise ValueError("the update broke it")
        return self.setup.modules[name]

    def note(self, event: str, detail: object) -> None:
        if self.trace:
            self.trace.note(self.name, event, detail)
        if event in SEQUENCED_TYPES:
            self.device_ledger.made(event, cast(int, detail))
            used_share = self.meter.used_share(self.runtime.now)
            self.pins.battery_v = battery_volts(used_share)
            if used_share >= 1:
                self.log("the battery is empty")
                self.supply.fail_permanently(self.runtime.now)
        elif event == "dropped":
            self.device_ledger.lost_from_flash("overflow", *cast(tuple[str, int, int], detail))
        elif event == "offset":
            self.device_ledger.offset_chosen(*cast(tuple[int, int], detail))
        elif event == "command":
            self.device_ledger.commands_run.append((cast(bytes | None, detail), self.runtime.now))
        elif event == "error":
            self.ledger.errors[str(detail)] += 1

    # Waking, sleeping and losing power.

    async def _wake(self, wake: Wake, boot_ms: int | None) -> int:
        self.check_power()
        self.wakes += 1
        self.woke_at = self.runtime.now
        self.meter.switch("boot", self.woke_at)
        self.log("wakes")
        if self.draw_fault(self.faults.power_cut, "device power cut"):
            self.supply.steps_until_cut = log_uniform(self.fault_random, 1, STEPS_IN_A_LONG_WAKE) // 1
        reset_ms, import_ms, erases = self.ticks_ms(), self.import_ms, self.flash.erases
        self._startup_ticks = reset_ms, reset_ms, reset_ms
        if boot_ms is not None:
            self._startup_ticks = reset_ms, reset_ms + boot_ms, reset_ms + boot_ms + import_ms
            await self.sleep_ms(boot_ms + import_ms + self._work_ms)
            self.meter.move_time("boot", "import", import_ms / 1000 * (1 - REPORTING_CODE_SHARE))
            self.meter.move_time("boot", "sleep", import_ms / 1000 * REPORTING_CODE_SHARE)
            self.meter.move_time("boot", "sample", self._work_ms / 1000)
        self.meter.switch("sample", self.runtime.now)
        sleep_ms = await (self._run_program(self.program, wake) if self.program else wake(self))
        self.meter.move_time("sleep", "sample", (self.flash.erases - erases) * ERASE_S)
        if self.trace:
            self.trace.sleep(self.name, sleep_ms)
        return sleep_ms

    async def _run_program(self, program: Program, wake: Wake) -> int:
        """What `main.py` does around a wake."""
        if self._program_changed or self.on_trial:  # Any other boot only reads the same files again.
            self._program_changed = False
            program.boot()
            self.on_trial = program.disk.running
            if program.values != self.values:
                self.values, self.settings = program.values, Settings(program.values)
        if program.behaviour == "hang":
            await self.sleep_ms(WATCHDOG_MS)
            return 1
        if program.behaviour == "crash":
            return program.disk.finish(WATCHDOG_MS, ImportError("the update is broken"))
        return program.disk.finish(await wake(self), None)

    async def _deep_sleep(self, duration_ms: int) -> None:
        began_at = self.runtime.now
        self.woke_at = None
        self.meter.switch("sleep", began_at)
        # A cut was drawn for this wake, which ended before that step.
        if self.supply.steps_until_cut < math.inf:
            raise PowerLost
        interrupted_at = min(self.pins.next_change_at(), self.supply.fails_at)
        ends_at = min(began_at + duration_ms / 1000 / self._clock_rate, interrupted_at)
        await self.runtime.sleep(ends_at - began_at)
        self._clock_offset_ms += (self.runtime.now - began_at) * 1000 * (self._clock_rate - 1)
        while self._damage_at and self._damage_at[0] <= self.runtime.now and self.flash.files:
            del self._damage_at[0]
            self._damage_flash()
        if self.draw_fault(self.faults.clock_step, "device clock step"):
            self._clock_offset_ms += self.fault_random.choice([-1000, 1000]) * log_uniform(
                self.fault_random, 1, YEAR_S
            )

    def _damage_flash(self) -> None:
        name = self.flash.damage(self.fault_random)
        self.log(f"its file {name} is damaged")
        kind, _, first_seq = name.partition(".")
        if kind in SEQUENCED_TYPES:
            firsts = [int(each.partition(".")[2]) for each in self.flash.files if each.startswith(f"{kind}.")]
            end = min((each for each in firsts if each > int(first_seq)), default=math.inf)
            self.device_ledger.lost_from_flash("damage", kind, int(first_seq), end - 1)

    async def _lose_power(self) -> None:
        runtime, woke_at = self.runtime, self.woke_at
        now = runtime.now
        self.woke_at = None
        self.meter.switch("sleep", now)
        restored_at = self.supply.restore(now)
        # A cut may take only what the interrupted wake made, and what a fast sampler gathered before it. The
        # board's clock may have been stepped back meanwhile, so allow twice the time for that.
        self.device_ledger.memory_lost((now if woke_at is None else woke_at) - 2 * GATHER_S * self._gathers)
        if restored_at == now and woke_at is not None and self.fault_random.random() < RESET_SHARE:
            self.log("resets, and keeps RTC memory")
            return
        self.log("loses power" if restored_at < math.inf else "stops permanently")
        if restored_at == math.inf:
            self.stopped_at = self.meter.stopped_at = now
            return
        await runtime.sleep(restored_at - now + self.fault_random.random())
        self._power_on()

    def _power_on(self) -> None:
        while self._replacements_at and self._replacements_at[0] <= self.runtime.now:
            del self._replacements_at[0]
            self.log("is replaced by a new board")
            self.flash.clear()
            if self.program:
                self.program.reset()
                self._program_changed = True
            self.device_ledger.replaced()
        self._memory = b""
        self._clock_offset_ms = YEAR_2000_MS - self.runtime.now * 1000
        self.pins.power_on()


def _power_cuts(events: list[DeviceEvent], run_ends_at: float) -> Iterator[tuple[float, float]]:
    """The start and end of each. A cut ends with the run at the latest, and a failure never ends."""
    for event in events:
        if isinstance(event, PowerCut):
            yield event.at, min(event.at + event.duration, run_ends_at)
        elif isinstance(event, Failure):
            yield event.at, math.inf
        elif isinstance(event, Replacement) and event.at < run_ends_at:
            yield event.at, event.at + 1


def _shortest_sample_s(settings: Settings, events: list[DeviceEvent], faults: FaultRates) -> float:
    configs = [settings.config, *(each.config for each in events if isinstance(each, Configure))]
    periods_s: list[float] = [
        each[key] for each in configs for key in ("interval_s", "sample_s") if key in each
    ]
    if faults.configs:
        periods_s.append(settings.config["interval_s"] * min(INTERVAL_FACTORS))
    return min(periods_s)
