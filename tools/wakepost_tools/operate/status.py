"""`wakepost status`: prints the state of the gateway, its devices and its uplink."""

import json
from collections.abc import Iterable
from typing import Any

import click

from wakepost_gateway.config.units import format_size, plural
from wakepost_gateway.fleet.selector import Selector
from wakepost_tools.api import NO_LIMIT, Api
from wakepost_tools.operate.output import (
    ago,
    outcome_text,
    payload_text,
    print_json,
    print_json_with_devices,
    print_line,
    print_table,
    rounded_duration,
)
from wakepost_tools.operate.problems import print_problems
from wakepost_tools.operate.rollouts import print_rollouts

MAX_DEVICES_SHOWN = 50
_HEADINGS = "DEVICE,GROUPS,STATUS,SEEN,NEXT WAKE,BATTERY,SIGNAL,BUILD,WAITS FOR,TROUBLE,READINGS"


def show_gateway(api: Api, show_all: bool, as_json: bool) -> None:
    status = api.get("status")
    listing, devices = api.get_list("devices", limit=NO_LIMIT if show_all or as_json else MAX_DEVICES_SHOWN)
    counts = listing["counts"]
    if as_json:
        print_json_with_devices(status | {"counts": counts}, devices)
        return
    print_line(
        f"{status['site']}: up {rounded_duration(status['uptime_s'])}, {plural(status['clients'], 'client')} connected"
    )
    memory = status["memory"]
    print_line(f"Memory: {format_size(memory['used'])} of {format_size(memory['limit'])}")
    print_problems(status["problems"])

    click.echo()
    _print_counts(counts)
    _print_devices(devices)
    if not show_all and counts["all"] > MAX_DEVICES_SHOWN:
        print_line(f"... and {counts['all'] - MAX_DEVICES_SHOWN:,} more, which --all lists.")
    if running := [each for each in api.get("rollouts")["rollouts"] if each["unfinished"]]:
        click.echo()
        print_rollouts(running)
    if status["uplink"] is not None:
        click.echo()
        _print_uplink(status["uplink"])


def show_devices(api: Api, selector: Selector, as_json: bool) -> None:
    listing, devices = api.get_list("devices", limit=NO_LIMIT, fresh=True, **selector.as_arguments())
    if as_json:
        print_json_with_devices({"counts": listing["counts"]}, devices)
    else:
        _print_counts(listing["counts"])
        _print_devices(devices)


def show_device(api: Api, name: str, as_json: bool) -> None:
    device = api.get("device", name=name)
    if as_json:
        print_json(device)
        return
    _print_devices([device])
    click.echo()
    for part, error in device["errors"].items():
        print_line(f"! {part}: {error}", "yellow")
    if (update := device["update"]) and update["cause"] and "update" not in device["errors"]:
        print_line(f"! update {update['phase']}: {update['cause']}", "yellow")
    for part in ("state", "config", "diagnostics"):
        if device[part]:
            pending_note = " (waits for the next wake)" if part == "config" and device["config_waits"] else ""
            print_line(f"{part}: {json.dumps(device[part], ensure_ascii=False)}{pending_note}")
    commands = [
        (
            ago(each["age_s"]),
            outcome_text(each),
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


def _print_counts(counts: dict[str, int]) -> None:
    statuses = [
        f"{counts[name]:,} {name}"
        for name in ("awake", "asleep", "overdue", "offline", "new")
        if counts[name]
    ]
    print_line(
        f"{plural(counts['all'], 'device')}: {', '.join(statuses)}" if counts["all"] else "No devices yet."
    )


def _print_devices(devices: Iterable[dict[str, Any]]) -> None:
    print_table(_HEADINGS.split(","), map(_device_row, devices))


def _device_row(device: dict[str, Any]) -> tuple[str, ...]:
    units = device["units"]
    alarms = [f"{field} {level}" for field, level in device["alarms"].items()]
    errors = {part: f"{part} error" for part in device["errors"]}
    if (update := device["update"]) and not update["queued"]:
        errors["update"] = f"update {update['phase']}"
    return (
        device["name"],
        ",".join(device["groups"]),
        device["status"],
        ago(device["seen_age_s"]),
        _next_wake(device["wake_in_s"]),
        "" if device["battery"] is None else f"{device['battery']:.2f} V",
        "" if device["signal"] is None else f"{device['signal']:g} dBm",
        device["build"] or "",
        _waits_for(device),
        ", ".join([*alarms, *errors.values()]),
        ", ".join(
            f"{name} {value} {units.get(name, '')}".strip() for name, value in device["readings"].items()
        ),
    )


def _next_wake(wake_in_s: float | None) -> str:
    if wake_in_s is None:
        return ""
    return f"in {rounded_duration(wake_in_s)}" if wake_in_s >= 0 else f"{rounded_duration(wake_in_s)} late"


def _waits_for(device: dict[str, Any]) -> str:
    update = device["update"]
    waits = [
        update and update["queued"] and f"update ({update['phase']})",
        device["config_waits"] and "settings",
        device["needs_usb"] and "USB (once)",
    ]
    return ", ".join(filter(None, waits))


def _print_uplink(uplink: dict[str, Any]) -> None:
    state = "connected" if uplink["state"] == "connected" else "down"
    print_line(f"Uplink to {uplink['url']}: {state} for {rounded_duration(uplink['since_s'])}")
    if failure := uplink["failure"]:
        print_line(f"Last failure, {ago(failure['ago_s'])}: {failure['text']}")
    budget = f" of {format_size(pacing['allowance'])}" if (pacing := uplink["pacing"]) else ""
    spool = f"{format_size(uplink['spool_bytes'])} of {format_size(uplink['spool_limit'])}"
    print_line(f"This month: {format_size(uplink['month_bytes'])}{budget}. Spool: {spool}.")
    if pacing:
        print_line(f"Budget: {pacing['text']}.")
    rows = [
        (
            each["name"],
            f"{each['waiting']:,}",
            format_size(each["waiting_bytes"]),
            rounded_duration(each["oldest_s"] or 0),
        )
        for each in uplink["types"]
        if each["waiting"]
    ]
    print_table(("BACKLOG", "MESSAGES", "SIZE", "OLDEST"), rows)
    if not rows:
        print_line("No backlog.")
