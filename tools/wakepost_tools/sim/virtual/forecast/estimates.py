"""Estimates monthly data use, battery life and flash life from what a run counted."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from wakepost_tools.sim.device.board import Board
from wakepost_tools.sim.device.flash import BLOCK_BYTES
from wakepost_tools.sim.device.power import HOUR_S, PHASES, PROCESSOR_PHASES, RADIO_PHASES
from wakepost_tools.sim.results import GroupResult, Phase, UplinkResult, rounded
from wakepost_tools.sim.scenario.group_setup import GroupSetup
from wakepost_tools.sim.scenario.links import link_name
from wakepost_tools.sim.scenario.schema import DAY_S, MONTH_S, YEAR_S
from wakepost_tools.sim.virtual.site import Site


def estimate_group(site: Site, setup: GroupSetup) -> GroupResult:
    links = [site.links[name] for name in setup.group.names()]
    boards = [link.board for link in links]
    drawn_mah: Counter[str] = Counter()
    for board in boards:
        drawn_mah.update(board.meter.drawn_mah(board.runtime.now))
    running_s = sum(map(_running_s, boards))
    erases_per_s = sum(board.flash.erases for board in boards) / running_s
    erases_in_life = setup.profile.flash_kb * 1024 / BLOCK_BYTES * setup.profile.flash_cycles
    battery_lives_s = [_battery_life_s(board) for board in boards if setup.battery and board.wakes]
    wakes, joins = sum(board.wakes for board in boards), sum(link.joins for link in links)

    def seconds_in(phases: Iterable[str]) -> float:
        return sum(board.meter.seconds_in(phases) for board in boards)

    def share(uses: Iterable[str]) -> float:
        return round(sum(drawn_mah[use] for use in uses) / drawn_mah.total(), 3)

    return GroupResult(
        name=setup.group.name,
        devices=len(boards),
        board=setup.profile.name,
        link=link_name(setup.group.link),
        stopped=sum(board.stopped_at is not None for board in boards),
        bytes_a_month=round(sum(link.path.billed_bytes for link in links) / running_s * MONTH_S),
        wakes_a_day=rounded(wakes / running_s * DAY_S),
        radio_s_a_day=rounded(seconds_in(RADIO_PHASES) / running_s * DAY_S),
        awake_s_a_day=rounded(seconds_in(PHASES) / running_s * DAY_S),
        flash_erases_a_day=rounded(erases_per_s * DAY_S),
        flash_life_years=rounded(erases_in_life / erases_per_s / YEAR_S) if erases_per_s else None,
        mean_current_ua=rounded(drawn_mah.total() * HOUR_S / running_s * 1000),
        charge_share={
            "sleep": share(["sleep"]),
            "processor": share(PROCESSOR_PHASES),
            "radio": share(RADIO_PHASES),
            "self_discharge": share(["self_discharge"]),
        },
        battery_life_days=rounded(fmean(battery_lives_s) / DAY_S) if battery_lives_s else None,
        shortest_battery_life_days=rounded(min(battery_lives_s) / DAY_S) if battery_lives_s else None,
        phases={
            phase: Phase(
                rounded(seconds_in([phase]) * 1000 / max(joins if phase in RADIO_PHASES else wakes, 1)),
                share([phase]),
            )
            for phase in PHASES
        },
    )


def estimate_uplink(site: Site, largest_backlog: int) -> UplinkResult:
    path, status = site.uplink.path, site.bridge_status()
    total, readings = path.billed_bytes, site.ledger.arrived["telemetry"]
    return UplinkResult(
        link=link_name(site.plan.scenario.uplink),
        mqtt_bytes=path.mqtt_bytes,
        bytes=total,
        bytes_a_month=round(total / site.plan.scenario.duration * MONTH_S),
        bytes_a_reading=rounded(total / readings) if readings else None,
        connections=site.uplink.connections,
        largest_backlog=largest_backlog,
        budget_spent=status is not None and status.budget_spent,
        pacing=None if status is None else status.pacing,
    )


def _running_s(board: Board) -> float:
    return max(board.runtime.now if board.stopped_at is None else board.stopped_at, 0.001)


def _battery_life_s(board: Board) -> float:
    return _running_s(board) / board.meter.used_share(board.runtime.now)
