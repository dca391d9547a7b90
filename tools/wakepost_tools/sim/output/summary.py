"""A run's results in words and tables, for the terminal and for the report."""

from typing import NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from wakepost_gateway.config.units import format_duration, format_size, plural
from wakepost_gateway.process.logs import printable
from wakepost_tools.sim.results import GroupResult, Results
from wakepost_tools.sim.scenario.schema import DAY_S

MAX_ERRORS = 3
LOSS_CAUSES = {
    "power": "a power cut on the device",
    "overflow": "a full backlog on the device",
    "damage": "damage to a device's flash",
    "replaced": "a board that was replaced",
    "card": "damage to the gateway's card",
    "expiry": "their expiry",
    "type": "a type that does not promise delivery",
    "unknown": "no known cause",
}


class Section(NamedTuple):
    """A table with notes under it. The first row holds the column headings."""

    title: str
    rows: list[list[str]]
    notes: list[str]


def headline(results: Results) -> str:
    faults = "no" if results.faults == "none" else results.faults
    duration = format_duration(round(results.duration_s, 1))
    return f"{plural(results.devices, 'device')} for {duration}, {faults} faults, seed {results.seed}"


def sections(results: Results) -> list[Section]:
    found = [_delivery(results), _latency(results)]
    if results.groups:
        found += [_devices(results.groups), _charge(results.groups), _uplink(results)]
    return [*found, _faults(results)]


def print_summary(console: Console, title: str, results: Results) -> None:
    console.print(Text.assemble((f"{printable(title)}: " if title else "", "bold"), headline(results)))
    for section in sections(results):
        if len(section.rows) > 1:
            console.print()
            console.print(_table(section))
        elif section.notes:
            console.print(f"\n{section.title}", style="bold cyan", markup=False)
        for note in section.notes:
            console.print(Padding(Text(printable(note)), (0, 0, 0, 2), expand=False))


def format_seconds(seconds: float) -> str:
    """Formats a duration to two or three digits, in the unit that suits it."""
    for unit, size, limit in ("ms", 0.001, 1), ("s", 1, 120), ("min", 60, 7200), ("h", 3600, 2 * DAY_S):
        if seconds < limit:
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {unit}"
    return format_days(seconds / DAY_S)


def format_days(days: float | None) -> str:
    if days is None:
        return "-"
    if days < 100:
        return f"{days:.{0 if days >= 10 else 1}f} days"
    if days < 730:
        return f"{days / 30.4:.1f} months"
    return f"{days / 365:.1f} years" if days < 36_500 else "100+ years"


def _table(section: Section) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(Text(section.title, "not dim bold cyan"), min_width=22)
    for heading in section.rows[0][1:]:
        table.add_column(Text(heading), justify="right", overflow="fold")
    for label, *cells in section.rows[1:]:
        table.add_row(Text(f"  {label}"), *map(Text, cells))
    return table


def _delivery(results: Results) -> Section:
    rows = [["", "made", "delivered", "pending", "lost", "cut by power", "duplicates"]]
    notes = []
    for kind, each in results.messages.items():
        counts = each.made, each.delivered, each.pending, each.lost, each.cut_by_power, each.duplicates
        rows.append([kind, *(f"{count:,}" for count in counts)])
        losses = each.lost_to | ({"power": each.cut_by_power} if each.cut_by_power else {})
        notes += [
            f"{plural(count, f'{kind} message')} {'was' if count == 1 else 'were'} lost to {LOSS_CAUSES[cause]}."
            for cause, count in losses.items()
        ]
    if results.commands and (commands := results.commands).sent:
        note = f"{plural(commands.sent, 'command')} sent, {commands.run:,} run"
        note += f", {commands.answered - commands.interrupted:,} answered."
        if commands.interrupted:
            note += f" {commands.interrupted:,} did not run because of a reset, and the device said so."
        notes.append(note)
    return Section("Delivery", rows, notes)


def _latency(results: Results) -> Section:
    rows = [["", "median", "90%", "99%", "worst"]]
    rows += [
        [kind, *map(format_seconds, (each.p50, each.p90, each.p99, each.max))]
        for kind, each in results.latency_s.items()
    ]
    return Section("Latency", rows, [])


def _devices(groups: list[GroupResult]) -> Section:
    rows = [["", "link", "data a month", "radio a day", "flash life", "battery life"]]
    for group in groups:
        rows.append(
            [
                f"{group.name} ({group.devices:,})",
                group.link,
                format_size(group.bytes_a_month),
                format_seconds(group.radio_s_a_day),
                format_days(group.flash_life_years and group.flash_life_years * 365),
                format_days(group.battery_life_days),
            ]
        )
    notes = [
        f"{group.name}: {plural(group.stopped, 'device')} stopped permanently."
        for group in groups
        if group.stopped
    ]
    notes += [
        f"{group.name}: with {advice.setting}, the battery would last {advice.gain:.0%} longer."
        for group in groups
        for advice in group.advice
    ]
    return Section("Each device, estimated", rows, notes)


def _charge(groups: list[GroupResult]) -> Section:
    phases = [phase for phase in groups[0].phases if any(group.phases[phase].ms for group in groups)]
    rows = [["", *phases, "sleep", "leak"]]
    for group in groups:
        shares = [group.phases[phase].charge_share for phase in phases]
        shares += [group.charge_share["sleep"], group.charge_share["self_discharge"]]
        rows.append([group.name, *(f"{share:.0%}" for share in shares)])
        rows.append(
            ["  in a wake", *(format_seconds(group.phases[phase].ms / 1000) for phase in phases), "", ""]
        )
    note = "Leak is self-discharge. Most of the times are guesses: calibrate them from a board's diagnostics."
    return Section("Where the charge goes", rows, [note])


def _uplink(results: Results) -> Section:
    uplink = results.uplink
    assert uplink is not None
    each = "-" if uplink.bytes_a_reading is None else format_size(uplink.bytes_a_reading)
    rows = [
        ["", "link", "data a month", "a reading", "largest backlog"],
        ["gateway", uplink.link, format_size(uplink.bytes_a_month), each, f"{uplink.largest_backlog:,}"],
    ]
    notes = [] if uplink.pacing is None else [f"{uplink.pacing.text}."]
    notes.append("Data is as billed, with TCP/IP and TLS. Estimates rest on the board and link profiles.")
    return Section("Uplink, estimated", rows, notes)


def _faults(results: Results) -> Section:
    notes = []
    if results.faults_injected:
        notes.append(", ".join(f"{name} {count:,}" for name, count in results.faults_injected.items()) + ".")
    if results.offline_notices:
        notes.append(
            f"The cloud was notified {plural(results.offline_notices, 'time')} that a device was offline."
        )
    for text, count in list(results.device_errors.items())[:MAX_ERRORS]:
        notes.append(f"Devices reported {plural(count, 'time')}: {text}")
    return Section("Faults", [], notes)
