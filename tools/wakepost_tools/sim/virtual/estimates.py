"""From what a run counted to what a month costs, and how long batteries and flash will last."""

from collections import Counter
from statistics import fmean

from wakepost_tools.sim.device.board import Board
from wakepost_tools.sim.device.flash import BLOCK
from wakepost_tools.sim.device.power import HOUR_S
from wakepost_tools.sim.results import GroupResult, UplinkResult, rounded
from wakepost_tools.sim.scenario.design import Design
from wakepost_tools.sim.scenario.links import link_name
from wakepost_tools.sim.scenario.schema import DAY_S, MONTH_S, YEAR_S
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.site import Site


def estimate_group(site: Site, design: Design) -> GroupResult:
    links = [site.links[name] for name in design.group.names()]
    boards = [link.board for link in links]
    drawn_mah: Counter[str] = Counter()
    for board in boards:
        drawn_mah.update(board.meter.drawn_mah(board.world.now))
    lived_s = sum(map(_lived_s, boards))
    erases_a_s = sum(board.flash.erases for board in boards) / lived_s
    erases_in_life = design.profile.flash_kb * 1024 / BLOCK * design.profile.flash_cycles
    lives_s = [_battery_life_s(board) for board in boards if design.battery and board.wakes]
    return GroupResult(
        name=design.group.name,
        devices=len(boards),
        board=design.profile.name,
        link=link_name(design.group.link),
        stopped=sum(board.died_at is not None for board in boards),
        bytes_a_month=round(sum(map(_bytes, links)) / lived_s * MONTH_S),
        radio_s_a_day=rounded(sum(board.meter.radio_s for board in boards) / lived_s * DAY_S),
        awake_s_a_day=rounded(sum(board.meter.awake_s for board in boards) / lived_s * DAY_S),
        flash_erases_a_day=rounded(erases_a_s * DAY_S),
        flash_life_years=rounded(erases_in_life / erases_a_s / YEAR_S) if erases_a_s else None,
        mean_current_ua=rounded(drawn_mah.total() * HOUR_S / lived_s * 1000),
        charge_share={use: round(mah / drawn_mah.total(), 3) for use, mah in drawn_mah.items()},
        battery_life_days=rounded(fmean(lives_s) / DAY_S) if lives_s else None,
        shortest_battery_life_days=rounded(min(lives_s) / DAY_S) if lives_s else None,
    )


def estimate_uplink(site: Site, largest_backlog: int) -> UplinkResult:
    line, status = site.uplink.line, site.bridge_status()
    total, readings = line.up + line.down, site.ledger.arrived["telemetry"]
    return UplinkResult(
        link=link_name(site.plan.scenario.uplink),
        mqtt_bytes=line.mqtt,
        bytes=total,
        bytes_a_month=round(total / site.plan.scenario.duration * MONTH_S),
        bytes_a_reading=rounded(total / readings) if readings else None,
        connections=site.uplink.connections,
        largest_backlog=largest_backlog,
        budget_spent=status is not None and status.budget_spent,
    )


def _bytes(link: VirtualLink) -> int:
    return link.line.up + link.line.down


def _lived_s(board: Board) -> float:
    return max(board.world.now if board.died_at is None else board.died_at, 0.001)


def _battery_life_s(board: Board) -> float:
    return _lived_s(board) / board.meter.spent(board.world.now)
