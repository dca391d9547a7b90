"""`wakepost status`."""

import json
from typing import Any

import click

from wakepost_gateway.config.units import format_size
from wakepost_tools.api import Api
from wakepost_tools.operate.output import ago, payload_text, plural, print_json, print_table, roughly, say

SHOWN = 50
EVERY_DEVICE = 10**9


def show_gateway(api: Api, show_all: bool, as_json: bool) -> None:
    status = api.get("status")
    listing = api.get("devices", limit=EVERY_DEVICE if show_all or as_json else SHOWN)
    counts, devices = listing["counts"], listing["devices"]
    if as_json:
        print_json(status | {"counts": counts, "devices": devices})
        return
    say(
        f"{status['site']}: up {roughly(status['uptime_s'])}, {plural(status['clients'], 'client')} connected"
    )
    for problem in status["problems"]:
        say(f"! {problem['text']}", "red" if problem["level"] == "critical" else "yellow")
    if not status["problems"]:
        say("All is well.", "green")

    click.echo()
    statuses = [
        f"{counts[name]:,} {name}"
        for name in ("awake", "asleep", "overdue", "offline", "new")
        if counts[name]
    ]
    say(f"{plural(counts['all'], 'device')}: {', '.join(statuses)}" if devices else "No devices yet.")
    _print_devices(devices)
    if len(devices) < counts["all"]:
        say(f"... and {counts['all'] - len(devices):,} more, which --all lists.")
    if status["uplink"] is not None:
        click.echo()
        _print_uplink(status["uplink"])


def show_device(api: Api, name: str, as_json: bool) -> None:
    device = api.get("device", name=name)
    if as_json:
        print_json(device)
        return
    _print_devices([device])
    click.echo()
    for part, error in device["errors"].items():
        say(f"! {part}: {error}", "yellow")
    for part in ("state", "config", "diagnostics"):
        if device[part]:
            waits = " (waits for the next wake)" if part == "config" and device["config_waits"] else ""
            say(f"{part}: {json.dumps(device[part], ensure_ascii=False)}{waits}")
    commands = [
        (
            ago(each["age_s"]),
            each["outcome"],
            payload_text(each),
            payload_text(each["reply"]) if each["reply"] else "",
        )
        for each in device["commands"]
    ]
    events = [
        (ago(each["age_s"]), each["kind"], each["reason"], each["text"])
        for each in api.get("events", client=name, limit=5)["events"]
    ]
    for headings, rows in [("SENT OUTCOME COMMAND REPLY", commands), ("WHEN EVENT REASON DETAIL", events)]:
        if rows:
            click.echo()
            print_table(headings.split(), rows)


def _print_devices(devices: list[dict[str, Any]]) -> None:
    headings = ("DEVICE", "STATUS", "SEEN", "NEXT WAKE", "BATTERY", "SIGNAL", "TROUBLE", "READINGS")
    print_table(headings, [_device_row(device) for device in devices])


def _device_row(device: dict[str, Any]) -> tuple[str, ...]:
    wake_s, units = device["wake_in_s"], device["units"]
    troubles = [f"{field} {level}" for field, level in device["alarms"].items()]
    return (
        device["name"],
        device["status"],
        ago(device["seen_age_s"]),
        "" if wake_s is None else f"in {roughly(wake_s)}" if wake_s >= 0 else f"{roughly(wake_s)} late",
        "" if device["battery"] is None else f"{device['battery']:.2f} V",
        "" if device["signal"] is None else f"{device['signal']:g} dBm",
        ", ".join([*troubles, *[f"{part} error" for part in device["errors"]]]),
        ", ".join(
            f"{name} {value} {units.get(name, '')}".strip() for name, value in device["readings"].items()
        ),
    )


def _print_uplink(uplink: dict[str, Any]) -> None:
    state = "connected" if uplink["state"] == "connected" else "down"
    say(f"Uplink to {uplink['url']}: {state} for {roughly(uplink['since_s'])}")
    if failure := uplink["failure"]:
        say(f"Last failure, {ago(failure['ago_s'])}: {failure['text']}")
    budget = f" of {format_size(uplink['budget'])}" if uplink["budget"] else ""
    spool = f"{format_size(uplink['spool_bytes'])} of {format_size(uplink['spool_limit'])}"
    say(f"This month: {format_size(uplink['month_bytes'])}{budget}. Spool: {spool}.")
    rows = [
        (
            each["name"],
            f"{each['waiting']:,}",
            format_size(each["waiting_bytes"]),
            roughly(each["oldest_s"] or 0),
        )
        for each in uplink["types"]
        if each["waiting"]
    ]
    print_table(("BACKLOG", "MESSAGES", "SIZE", "OLDEST"), rows)
    if not rows:
        say("No backlog.")
