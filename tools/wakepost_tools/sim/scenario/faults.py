"""How often things go wrong at each level of `--faults`, and the drawing of those faults from the seed."""

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Literal, NamedTuple, get_args

from wakepost_gateway.config.units import Duration
from wakepost_node.config import MAX_INTERVAL_S
from wakepost_tools.sim.scenario import events
from wakepost_tools.sim.scenario.schema import YEAR_S, FaultLevel, Group, Scenario

# Rates are given per cycle of this many reporting intervals, so that a short run with a short interval has faults too.
CYCLE_INTERVALS = 100
MAX_FAULT_INTERVALS = 20
INTERVAL_FACTORS = (0.8, 1, 1.25)  # A random config multiplies the interval by one of these.
GREEDY_MESSAGES = 400  # How many a random greedy device sends.


class FaultRates(NamedTuple):
    # Probabilities per wake, connection or flash write.
    power_cut: float = 0.0
    cut_in_flash_write: float = 0.0
    clock_step: float = 0.0
    failed_join: float = 0.0
    broken_link: float = 0.0
    broken_uplink: float = 0.0
    # Per device.
    drift: float = 0.0  # The most that its clock runs fast or slow in sleep.
    failure: float = 0.0  # The chance that it stops permanently during the run.
    replacement: float = 0.0  # The chance that a new board takes its name.
    flash_damage: float = 0.0  # The chance that one of its files is damaged.
    # Occurrences per cycle.
    each_site_fault: float = 0.0
    updates: float = 0.0  # Each goes to every device. Most are broken.
    # Occurrences per cycle and device. These are not faults, but traffic for the faults to disturb.
    commands: float = 0.0
    configs: float = 0.0  # Each changes the interval a little.


FAULT_LEVELS: dict[FaultLevel, FaultRates] = {
    "none": FaultRates(),
    "mild": FaultRates(
        power_cut=0.0005,
        cut_in_flash_write=0.001,
        clock_step=0.0001,
        failed_join=0.01,
        broken_link=0.01,
        broken_uplink=0.3,
        drift=0.005,
        each_site_fault=0.15,
        commands=0.5,
    ),
    "harsh": FaultRates(
        power_cut=0.03,
        cut_in_flash_write=0.03,
        clock_step=0.003,
        failed_join=0.05,
        broken_link=0.15,
        broken_uplink=0.9,
        drift=0.05,
        failure=0.05,
        replacement=0.2,
        flash_damage=0.5,
        each_site_fault=2,
        updates=2,
        commands=8,
        configs=1,
    ),
}


def seeded_random(seed: int, purpose: str) -> Random:
    """A separate random stream for each purpose, so that an extra draw in one part does not change the others."""
    return Random(f"{seed} {purpose}")


def log_uniform(random: Random, low: float, high: float) -> float:
    """A random value that is as likely to fall between 1 and 10 as between 100 and 1,000."""
    return low * math.exp(random.random() * math.log(max(high, low) / low))


def draw_faults(scenario: Scenario) -> list[events.AnyEvent]:
    """Draws the faults that affect the whole site, and those that happen to a device at most once."""
    faults, random = FAULT_LEVELS[scenario.faults], seeded_random(scenario.seed, "events")
    interval_s = min(group.interval for group in scenario.groups)

    def times(share: float) -> Iterator[Duration]:
        return _poisson_times(random, share * faults.each_site_fault, interval_s, scenario.duration)

    def duration() -> Duration:
        return Duration(log_uniform(random, 1, MAX_FAULT_INTERVALS * interval_s))

    def coin_flip() -> bool:
        return random.random() < 0.5

    drawn: list[events.AnyEvent] = []
    drawn += [events.Outage(at=at, duration=duration(), silent=coin_flip()) for at in times(1)]
    drawn += [events.SessionLoss(at=at, retained=coin_flip()) for at in times(0.5)]
    drawn += [events.GatewayCrash(at=at, duration=duration()) for at in times(1)]
    drawn += [events.GatewayPowerCut(at=at, duration=duration()) for at in times(1)]
    drawn += [events.DiskFull(at=at, duration=duration()) for at in times(0.5)]
    drawn += [events.PowerCut(at=at, duration=duration()) for at in times(0.25)]
    for at in times(0.5):
        by = Duration(log_uniform(random, 1, YEAR_S))
        drawn.append(events.ClockStep(at=at, duration=duration(), by=by, backwards=coin_flip()))
    once_per_device: list[tuple[Callable[..., events.AnyEvent], float]] = [
        (events.Failure, faults.failure),
        (events.Replacement, faults.replacement),
        (events.FlashDamage, faults.flash_damage),
    ]
    for group in scenario.groups:
        for name in group.names():
            for event, chance in once_per_device:
                if random.random() < chance:
                    drawn.append(event(at=Duration(random.uniform(0, scenario.duration)), devices=name))
    for at in times(0.25):
        lasts = duration()
        kind: Literal["alarm", "telemetry"] = "alarm" if coin_flip() else "telemetry"
        drawn.append(events.GreedyDevice(at=at, duration=lasts, type=kind, rate=GREEDY_MESSAGES / lasts))
    drawn += [events.CardDamage(at=at, duration=duration()) for at in times(0.25)]
    drawn += [events.UnpackCrash(at=at, duration=duration(), lose_state=coin_flip()) for at in times(1)]
    for at in _poisson_times(random, faults.updates, interval_s, scenario.duration):
        drawn.append(events.Update(at=at, change=random.choice(["good", *get_args(events.UpdateChange)])))
    return drawn


def draw_operator_events(scenario: Scenario, group: Group) -> Iterator[events.Command | events.Configure]:
    """Draws the commands and configs that an operator sends to a group, in order of time."""
    faults, random = FAULT_LEVELS[scenario.faults], seeded_random(scenario.seed, f"orders for {group.name}")
    per_cycle = faults.commands + faults.configs
    for at in _poisson_times(random, per_cycle * group.devices, group.interval, scenario.duration):
        name = group.name_of(random.randint(1, group.devices))
        if random.uniform(0, per_cycle) < faults.configs:
            interval_s = min(max(1, round(group.interval * random.choice(INTERVAL_FACTORS))), MAX_INTERVAL_S)
            yield events.Configure(at=at, devices=name, config={"interval_s": interval_s})
        else:
            command = random.choice(["status", "read", "read", "reboot"])
            expiry = Duration(round(log_uniform(random, group.interval / 4, 30 * group.interval)) + 1)
            yield events.Command(at=at, devices=name, command=command, expiry=expiry)


def _poisson_times(random: Random, per_cycle: float, interval_s: float, until: float) -> Iterator[Duration]:
    at = 0.0
    while per_cycle and (at := at + random.expovariate(per_cycle / CYCLE_INTERVALS / interval_s)) < until:
        yield Duration(at)
