"""Checks the gateway's view of its fleet, which the dashboard and the API show, against what the devices really did."""

from collections.abc import Iterator

from msgspec import json

from wakepost_gateway.fleet.commands import MAX_ENTRIES
from wakepost_gateway.fleet.fleet import Fleet
from wakepost_tools.sim.observe.ledger import UPLINK
from wakepost_tools.sim.observe.reports import DeviceReports
from wakepost_tools.sim.virtual import greedy
from wakepost_tools.sim.virtual.cloud import SentCommand
from wakepost_tools.sim.virtual.site import Site


def check_fleet(site: Site) -> None:
    """Records a "fleet" violation for each difference. It lets no time pass, so it cannot change a run's results."""
    core = site.gateway.core
    assert core is not None
    core.begin_turn()
    fleet = core.fleet
    if wrong := sorted((fleet.names() - {greedy.NAME}) ^ site.links.keys()):
        site.ledger.violation("fleet", UPLINK, f"the gateway's list of devices lacks or invents {wrong}")
    commands: dict[str, dict[bytes, SentCommand]] = {name: {} for name in site.links}
    for correlation, command in site.cloud.commands.items():
        commands[command.device][correlation] = command
    for name, link in site.links.items():
        for text in (
            *_reading_differences(fleet, name, link.reports, site.gateway.started_at),
            *_alarm_differences(fleet, name, link.reports),
            *_command_differences(fleet, name, link.reports, commands[name]),
        ):
            site.ledger.violation("fleet", name, text)


def _reading_differences(fleet: Fleet, name: str, reports: DeviceReports, started_at: float) -> Iterator[str]:
    payload, accepted_at = reports.last_accepted("telemetry")
    # The fleet saves readings only every few minutes, so a restart may bring back an older one.
    if payload is None or accepted_at < started_at or not reports.is_acknowledged("telemetry"):
        return
    if fleet.condition(name).status == "new":
        yield "the device has reported, and the gateway shows it as new"
    sent = {
        field: value for field, value in json.decode(payload).items() if field not in ("seq", "time", "age_s")
    }
    shown = fleet.latest(name).values
    if any(shown.get(field) != value for field, value in sent.items() if isinstance(value, int | float)):
        yield f"the gateway shows the reading {shown}, and the last one sent was {sent}"


def _alarm_differences(fleet: Fleet, name: str, reports: DeviceReports) -> Iterator[str]:
    if not (reports.is_acknowledged("alarm") and reports.is_acknowledged("state")):
        return
    levels = json.decode(reports.last_accepted("state")[0] or b"{}").get("alarms", {})
    levels |= {alarm["field"]: alarm["level"] for alarm in map(json.decode, reports.alarms_since_state)}
    active = {field: level for field, level in levels.items() if level != "ok"}
    if (shown := fleet.condition(name).alarms or {}) != active:
        yield f"the gateway shows the alarms {shown}, and the device reported {active}"


def _command_differences(
    fleet: Fleet, name: str, reports: DeviceReports, sent: dict[bytes, SentCommand]
) -> Iterator[str]:
    entries = fleet.commands.of(name)
    answered = {entry.id for entry in entries if entry.outcome == "answered"}
    for correlation in sorted(answered - reports.answered_commands):
        yield f"the gateway shows an answer to command {correlation!r}, and the device sent none"
    logged = {entry.id for entry in entries}
    for correlation, command in sent.items():
        may_be_trimmed = correlation not in logged and len(entries) >= MAX_ENTRIES
        if command.answered and correlation not in answered and not may_be_trimmed:
            yield f"command {correlation!r} was answered, and the gateway does not show that"
