"""`--report`: one self-contained HTML page."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from wakepost_gateway import VERSION
from wakepost_gateway.config.units import format_duration, format_size, plural
from wakepost_gateway.errors import UserError
from wakepost_tools.sim.observe.trace import format_run_time
from wakepost_tools.sim.output.charts import Band, Chart, draw
from wakepost_tools.sim.output.summary import (
    Section,
    format_days,
    format_seconds,
    headline,
    sections,
)
from wakepost_tools.sim.results import Results
from wakepost_tools.sim.scenario import events
from wakepost_tools.sim.scenario.links import LinkProfile, link_name, link_profile
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.virtual.run import Outcome
from wakepost_tools.sim.virtual.timeline import Timeline

MAX_BANDS = 200


def write_report(path: Path, plan: Plan, outcome: Outcome) -> None:
    try:
        path.write_text(page(plan, outcome), encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def page(plan: Plan, outcome: Outcome) -> str:
    results, timeline = outcome.results, outcome.timeline
    title = escape(plan.scenario.title or "Simulated fleet")
    bands = _bands(plan)
    tables = [*sections(results), _boards(plan), _links(plan)]
    shading = "Shaded: the uplink, the gateway or its disk was out. " if bands else ""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{Path(__file__).with_name("report.css").read_text(encoding="utf-8")}</style>
<header><h1>{title}</h1><p>{escape(headline(results))}</p></header>
{_check_results(results)}
<div class="tiles">{"".join(_tiles(results))}</div>
<div class="grid">{"".join(draw(chart, timeline.times, bands) for chart in _charts(timeline))}</div>
<p class="note">{shading}The charts end with the run, before the queues were left to drain.</p>
<div class="grid">{"".join(map(_section, tables))}</div>
<footer>Wakepost {VERSION} ran its real firmware, broker, bridge and store in virtual time.</footer>
</html>
"""


def _check_results(results: Results) -> str:
    if not results.violations:
        if results.uplink and (pacing := results.uplink.pacing) and pacing.falls_short:
            return f'<p class="checks bad">All checks passed. {escape(pacing.text)}.</p>'
        return '<p class="checks">All checks passed</p>'
    items = [f"{format_run_time(each.at_s)} {each.device}: {each.text}" for each in results.violations]
    listed = "".join(f"<li>{escape(item)}</li>" for item in items)
    return f'<div class="checks bad">{plural(len(items), "violation")}<ul>{listed}</ul></div>'


def _tiles(results: Results) -> Iterator[str]:
    assert results.groups and results.uplink
    share = results.delivered * 10_000 // max(results.readings, 1) / 100  # Never rounded up to 100.
    causes = {"cut by power on the device": results.cut_by_power, "for other reasons": results.lost}
    rest = f"{results.delivered:,} arrived, {results.lost + results.cut_by_power:,} lost"
    if results.cut_by_power:
        rest += f" ({', '.join(f'{count:,} {cause}' for cause, count in causes.items() if count)})"
    if results.pending:
        rest += f", {results.pending:,} pending"
    latency = results.latency_s.get("telemetry")
    lives = [(group.battery_life_days, group.name) for group in results.groups if group.battery_life_days]
    days, shortest_group = min(lives, default=(None, ""))
    for label, figure, detail in (
        ("Delivered", f"{share:g}%", f"of {plural(results.readings, 'reading')}: {rest}"),
        ("Latency", format_seconds(latency.p50) if latency else "-", "the median, from sensor to cloud"),
        ("Uplink", format_size(results.uplink.bytes_a_month), "a month, estimated"),
        (
            "Battery",
            format_days(days),
            f"estimated, for the group {shortest_group}" if lives else "all are on mains",
        ),
    ):
        yield f"<div><h2>{label}</h2><b>{figure}</b><span>{escape(detail)}</span></div>"


def _charts(timeline: Timeline) -> Iterator[Chart]:
    waiting = {"on devices": timeline.waiting_on_devices, "in the gateway": timeline.in_spool}
    yield Chart("Messages waiting", dict(waiting), lambda count: f"{count:,.0f}")
    latency = {"median": timeline.median_latency_s, "worst": timeline.worst_latency_s}
    yield Chart("Latency of readings as they arrive", dict(latency), format_duration, logarithmic=True)
    spent = {"with TCP/IP and TLS": timeline.uplink_bytes, "MQTT alone": timeline.uplink_mqtt_bytes}
    yield Chart("Uplink bytes so far", dict(spent), format_size)
    if timeline.battery_percent:
        left = timeline.battery_percent
        yield Chart("Battery left, estimated", dict(left), lambda percent: f"{percent:.4g}%", from_zero=False)


def _bands(plan: Plan) -> list[Band]:
    shaded = events.Outage | events.GatewayCrash | events.GatewayPowerCut | events.DiskFull
    faults = [event for event in plan.scripted_events + plan.random_events if isinstance(event, shaded)]
    longest = sorted(faults, key=lambda event: -event.duration)[:MAX_BANDS]
    return [
        Band(
            event.at, event.at + event.duration, f"{events.kind_of(event)}, {format_seconds(event.duration)}"
        )
        for event in longest
        if event.at < plan.scenario.duration
    ]


def _boards(plan: Plan) -> Section:
    rows = [["", "asleep", "awake", "radio", "sending", "usable charge"]]
    notes = []
    for name, setup in plan.setups.items():
        profile, battery = setup.profile, setup.battery
        currents = profile.currents
        milliamps = [f"{each:g} mA" for each in (currents.awake_ma, currents.radio_ma, currents.transmit_ma)]
        charge = f"{battery.capacity_mah * battery.usable_percent / 100:,.0f} mAh" if battery else "mains"
        rows.append([name, f"{currents.sleep_ua:g} µA", *milliamps, charge])
        notes.append(f"{name}: {profile.name}, which computes for {setup.tls_ms} ms in a TLS handshake.")
    return Section("Board assumptions", rows, notes)


def _links(plan: Plan) -> Section:
    def row(name: str, kind: str, link: LinkProfile, join: str) -> list[str]:
        return [
            name,
            kind,
            format_seconds(link.delay),
            f"{link.rate_kbps:,g} kbit/s",
            f"{link.loss_percent:g}%",
            join,
        ]

    rows = [["", "link", "delay", "rate", "loss", "to join"]]
    for name, setup in plan.setups.items():
        join = format_seconds(setup.group.routine_join_s(setup.link))
        rows.append(row(name, link_name(setup.group.link), setup.link, join))
    rows.append(row("uplink", link_name(plan.scenario.uplink), link_profile(plan.scenario.uplink), "-"))
    return Section("Link assumptions", rows, [])


def _section(section: Section) -> str:
    if len(section.rows) < 2 and not section.notes:
        return ""
    rows = ["".join(f"<th>{escape(cell)}</th>" for cell in headings) for headings in section.rows[:1]]
    rows += [
        "".join(
            f'<td data-heading="{escape(heading)}">{escape(cell)}</td>'
            for heading, cell in zip(section.rows[0], row, strict=True)
        )
        for row in section.rows[1:]
    ]
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    notes = "".join(f'<p class="note">{escape(note)}</p>' for note in section.notes)
    return f"<section><h2>{escape(section.title)}</h2><table>{table}</table>{notes}</section>"
