"""How often things go wrong at each level of `--faults`, and the drawing of those faults from the seed."""

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from wakepost_gateway.config.units import Duration
from wakepost_node.config import MAX_INTERVAL_S
from wakepost_tools.sim.scenario import events
from wakepost_tools.sim.scenario.schema import YEAR_S, Group, Level, Scenario

CYCLE_INTERVALS = 100  # Rates are counted in reporting intervals, so that a short, quick run gets its share.
MAX_SPELL_INTERVALS = 20


class Faults(NamedTuple):
    # The chance in each wake, or for each connection or write.
    power_cut: float = 0.0
    cut_in_flash_write: float = 0.0
    clock_step: float = 0.0
    failed_join: float = 0.0
    broken_link: float = 0.0
    broken_uplink: float = 0.0
    # For each device.
    drift: float = 0.0  # The most that its clock runs fast or slow in sleep.
    failure: float = 0.0  # The chance that it stops for good during the run.
    # How many in a cycle.
    each_site_fault: float = 0.0
    # Likewise, for each device. These are not faults, but they give the faults something to break.
    commands: float = 0.0
    configs: float = 0.0  # Each changes the interval a little.


LEVELS: dict[Level, Faults] = {
    "none": Faults(),
    "mild": Faults(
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
    "harsh": Faults(
        power_cut=0.03,
        cut_in_flash_write=0.03,
        clock_step=0.003,
        failed_join=0.05,
        broken_link=0.15,
        broken_uplink=0.9,
        drift=0.05,
        failure=0.05,
        each_site_fault=2,
        commands=8,
        configs=1,
    ),
}


def dice(seed: int, purpose: str) -> Random:
    """Each part has its own stream, so that a change to one leaves the others' draws alone."""
    return Random(f"{seed} {purpose}")


def any_scale(random: Random, least: float, most: float) -> float:
    """As likely to fall between 1 and 10 as between 100 and 1,000."""
    return least * math.exp(random.random() * math.log(max(most, least) / least))


def draw_faults(scenario: Scenario) -> list[events.AnyEvent]:
    """Those that befall the site as a whole, and the devices that fail for good."""
    faults, random = LEVELS[scenario.faults], dice(scenario.seed, "events")
    interval_s = min(group.interval for group in scenario.groups)

    def moments(share: float) -> Iterator[Duration]:
        return _moments(random, share * faults.each_site_fault, interval_s, scenario.duration)

    def spell() -> Duration:
        return Duration(any_scale(random, 1, MAX_SPELL_INTERVALS * interval_s))

    def toss() -> bool:
        return random.random() < 0.5

    drawn: list[events.AnyEvent] = []
    drawn += [events.Outage(at=at, duration=spell(), silent=toss()) for at in moments(1)]
    drawn += [events.SessionLoss(at=at, retained=toss()) for at in moments(0.5)]
    drawn += [events.GatewayCrash(at=at, duration=spell()) for at in moments(1)]
    drawn += [events.GatewayPowerCut(at=at, duration=spell()) for at in moments(1)]
    drawn += [events.DiskFull(at=at, duration=spell()) for at in moments(0.5)]
    drawn += [events.PowerCut(at=at, duration=spell()) for at in moments(0.25)]
    for at in moments(0.5):
        by = Duration(any_scale(random, 1, YEAR_S))
        drawn.append(events.ClockStep(at=at, duration=spell(), by=by, backwards=toss()))
    for group in scenario.groups:
        for name in group.names():
            if random.random() < faults.failure:
                drawn.append(events.Failure(at=Duration(random.uniform(0, scenario.duration)), devices=name))
    return drawn


def draw_orders(scenario: Scenario, group: Group) -> Iterator[events.Command | events.Configure]:
    """What an operator sends to a group meanwhile, in order of time."""
    faults, random = LEVELS[scenario.faults], dice(scenario.seed, f"orders for {group.name}")
    orders = faults.commands + faults.configs
    for at in _moments(random, orders * group.devices, group.interval, scenario.duration):
        name = group.name_of(random.randint(1, group.devices))
        if random.uniform(0, orders) < faults.configs:
            interval_s = min(max(1, round(group.interval * random.choice([0.8, 1, 1.25]))), MAX_INTERVAL_S)
            yield events.Configure(at=at, devices=name, config={"interval_s": interval_s})
        else:
            command = random.choice(["status", "read", "read", "reboot"])
            expiry = Duration(round(any_scale(random, group.interval / 4, 30 * group.interval)) + 1)
            yield events.Command(at=at, devices=name, command=command, expiry=expiry)


def _moments(random: Random, per_cycle: float, interval_s: float, until: float) -> Iterator[Duration]:
    at = 0.0
    while per_cycle and (at := at + random.expovariate(per_cycle / CYCLE_INTERVALS / interval_s)) < until:
        yield Duration(at)
