"""How often things go wrong at each level of `--faults`, and the drawing of those faults from the seed."""

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from wakepost_gateway.config.units import Duration
from wakepost_tools.sim import events
from wakepost_tools.sim.scenario import YEAR_S, Level, Scenario

CYCLE_INTERVALS = 100  # Rates are counted in reporting intervals, so that a short, quick run gets its share.
LONGEST_SPELL_INTERVALS = 20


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


def draw_events(scenario: Scenario) -> list[events.AnyEvent]:
    """The faults that befall the site as a whole, and the commands that an operator sends meanwhile."""
    faults, random = LEVELS[scenario.faults], dice(scenario.seed, "events")
    interval_s = min(group.interval for group in scenario.groups)

    def moments(per_cycle: float) -> Iterator[Duration]:
        at = 0.0
        while per_cycle:
            at += random.expovariate(per_cycle / (CYCLE_INTERVALS * interval_s))
            if at >= scenario.duration:
                return
            yield Duration(at)

    def spell() -> Duration:
        return Duration(any_scale(random, 1, LONGEST_SPELL_INTERVALS * interval_s))

    def toss() -> bool:
        return random.random() < 0.5

    rate = faults.each_site_fault
    drawn: list[events.AnyEvent] = []
    drawn += [events.Outage(at=at, duration=spell(), silent=toss()) for at in moments(rate)]
    drawn += [events.SessionLoss(at=at, retained=toss()) for at in moments(rate / 2)]
    drawn += [events.GatewayCrash(at=at, duration=spell()) for at in moments(rate)]
    drawn += [events.GatewayPowerCut(at=at, duration=spell()) for at in moments(rate)]
    drawn += [events.DiskFull(at=at, duration=spell()) for at in moments(rate / 2)]
    drawn += [events.PowerCut(at=at, duration=spell()) for at in moments(rate / 4)]
    for at in moments(rate / 2):
        by = Duration(any_scale(random, 1, YEAR_S))
        drawn.append(events.ClockStep(at=at, duration=spell(), by=by, backwards=toss()))

    for group in scenario.groups:
        for name in group.names():
            if random.random() < faults.failure:
                drawn.append(events.Failure(at=Duration(random.uniform(0, scenario.duration)), devices=name))
            for at in moments(faults.commands * interval_s / group.interval):
                command = random.choice(["status", "read", "read", "reboot"])
                expiry = Duration(round(any_scale(random, group.interval / 4, 30 * group.interval)) + 1)
                drawn.append(events.Command(at=at, devices=name, command=command, expiry=expiry))
            for at in moments(faults.configs * interval_s / group.interval):
                config = {"interval_s": max(1, round(group.interval * random.choice([0.8, 1, 1.25])))}
                drawn.append(events.Configure(at=at, devices=name, config=config))
    return drawn
