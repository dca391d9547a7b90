"""Finds the settings that would lengthen a group's battery life, by running one of its devices with each."""

import io
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from typing import Any

from msgspec import structs

from wakepost_gateway.config.units import Duration, format_duration
from wakepost_node import cycle
from wakepost_node.config import MAX_INTERVAL_S
from wakepost_tools.sim.device.power import HOUR_S, self_discharge_ma
from wakepost_tools.sim.results import Advice, GroupResult
from wakepost_tools.sim.scenario.group_setup import GroupSetup
from wakepost_tools.sim.scenario.links import LinkChoice
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.scenario.schema import DAY_S, Group, Scenario
from wakepost_tools.sim.virtual.site import Site

MIN_GAIN = 0.25
WARM_UP_REPORTS = 2  # The first ones scan for a network and subscribe.
MEASURED_REPORTS = 24
MAX_WAKES = 1500  # In one trial. A group with more than this between two reports gets no advice.


def advise(scenario: Scenario, setup: GroupSetup, result: GroupResult) -> list[Advice]:
    """Each single change that lengthens battery life by at least `MIN_GAIN`, the best first."""
    group = setup.group
    wakes_a_report = max(result.wakes_a_day / DAY_S, 1 / (group.sample or group.interval)) * group.interval
    reports = min(MEASURED_REPORTS, int(MAX_WAKES / wakes_a_report), 2 + int(DAY_S / group.interval))
    awake_share = sum(phase.charge_share for phase in result.phases.values())
    if not setup.battery or not reports or awake_share < MIN_GAIN / (1 + MIN_GAIN):
        return []
    leak_ma = self_discharge_ma(setup.battery)
    present_ma = _mean_current_ma(scenario, group, reports) + leak_ma
    found = []
    for setting, change in _changes(setup):
        gain = present_ma / (_mean_current_ma(scenario, _changed(setup, change), reports) + leak_ma) - 1
        if gain >= MIN_GAIN:
            found.append(Advice(setting, round(gain, 2)))
    return sorted(found, key=lambda advice: -advice.gain)


def _changes(setup: GroupSetup) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each change as a scenario spells it, and as fields of a `Group`."""
    group, link = setup.group, setup.link
    if group.mode == "connected":
        yield 'mode = "sleep"', {"mode": "sleep"}
        return
    if link.dhcp and (group.lease or 0) < DAY_S:
        yield 'lease = "1d"', {"lease": Duration(DAY_S)}
    if link.psm and not group.psm:
        yield "psm = true", {"psm": True}
    if group.tls == "certificate":
        yield "tls = true", {"tls": True}
    if group.cautious:
        yield "cautious = false", {"cautious": False}
    for key, seconds, limit in (
        ("interval", group.interval, MAX_INTERVAL_S),
        ("sample", group.sample, group.interval),
    ):
        if seconds and 2 * seconds <= limit:
            yield f'{key} = "{format_duration(2 * seconds)}"', {key: Duration(2 * seconds)}


def _changed(setup: GroupSetup, change: dict[str, Any]) -> Group:
    """A time to join that the user measured holds for the present settings, so it loses what the change saves."""
    group = structs.replace(setup.group, **change)
    if isinstance(group.link, LinkChoice) and group.link.join is not None:
        saved_s = setup.group.routine_join_s(setup.link) - group.routine_join_s(setup.link)
        group.link = structs.replace(group.link, join=Duration(max(group.link.join - saved_s, 0)))
    return group


def _mean_current_ma(scenario: Scenario, group: Group, reports: int) -> float:
    """Of one device, with no faults, events or alarms, and with no battery to run out."""
    group = structs.replace(group, devices=1, battery="mains", thresholds={}, commands=[])
    start_s, end_s = WARM_UP_REPORTS * group.interval, (WARM_UP_REPORTS + reports) * group.interval
    trial = structs.replace(scenario, groups=[group], events=[], faults="none", duration=Duration(end_s))
    # The user's sensor files may print.
    with redirect_stdout(io.StringIO()), closing(Site(Plan(trial), cycle.wake)) as site:
        (link,) = site.links.values()
        drawn_mah = []
        for until_s in start_s, end_s:
            site.scheduler.run(until_s)
            drawn_mah.append(sum(link.board.meter.drawn_mah(until_s).values()))
    return (drawn_mah[1] - drawn_mah[0]) * HOUR_S / (end_s - start_s)
