"""Whether all is well, and if not, why."""

from collections.abc import Iterator
from http import HTTPStatus
from itertools import takewhile
from typing import Literal

from msgspec import Struct, field

from wakepost_gateway import VERSION
from wakepost_gateway.bridge.status import BridgeStatus
from wakepost_gateway.config.units import format_size
from wakepost_gateway.fleet.fleet import Condition
from wakepost_gateway.web.api.events import visible
from wakepost_gateway.web.api.fleet_snapshot import FleetSnapshot
from wakepost_gateway.web.api.request import ApiError, ApiRequest
from wakepost_gateway.web.guard import user_name

RECENT_S = 300
ALERTS_STAND_S = 3600
SPOOL_WARNING = 0.5
BUDGET_WARNING = 0.8


class Problem(Struct):
    level: Literal["critical", "warning"]
    text: str
    view: str  # Where the dashboard says more.
    query: dict[str, str] = field(default_factory=dict)


async def health(call: ApiRequest) -> object:
    if call.broker.services.journal.failure:
        raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "The gateway cannot write to its disk.")
    return {"ok": True}


async def status(call: ApiRequest) -> object:
    survey, broker = await call.site.snapshots.survey(call), call.broker
    sees_site = call.identity.may_subscribe(f"{call.fleet.site}/#")
    uplink = call.bridge.status() if call.bridge is not None and sees_site else None
    problems = [*_of_gateway(call), *_of_fleet(survey), *(_of_uplink(uplink) if uplink else ())]
    return {
        "site": call.fleet.site,
        "version": VERSION,
        "user": user_name(call.identity) or None,
        "uptime_s": call.age_s(broker.statistics.started_at),
        "problems": sorted(problems, key=lambda problem: problem.level != "critical"),
        "devices": survey.counts,
        "clients": broker.statistics.connected,
        "messages": sum(traffic.messages for traffic in broker.router.traffic.values()),
        "retained": broker.retained.count,
        "uplink": uplink,
    }


def _of_gateway(call: ApiRequest) -> Iterator[Problem]:
    services = call.broker.services
    if services.journal.failure:
        text = f"The disk cannot be written: {services.journal.failure}"
        yield Problem("critical", text, "events", {"kind": "alert"})
    if services.clock.unix() is None and call.gateway.config.clock == "auto":
        yield Problem("warning", "The clock is not synchronised, so devices are told no time", "events")
    newest_first, now = reversed(services.events.recent), services.clock.now
    events = visible(call, list(takewhile(lambda event: event.at > now - ALERTS_STAND_S, newest_first)))
    if alerts := sum(event.kind == "alert" for event in events):
        yield Problem("warning", f"{_count(alerts, 'alert')} in the last hour", "events", {"kind": "alert"})
    for kind in ("refusal", "drop"):
        if count := sum(event.kind == kind and event.at > now - RECENT_S for event in events):
            yield Problem("warning", f"{_count(count, kind)} in the last 5 minutes", "events", {"kind": kind})


def _of_fleet(survey: FleetSnapshot) -> Iterator[Problem]:
    """A lone device is named, with its trouble."""
    troubles: list[tuple[Literal["critical", "warning"], str, str]] = [
        ("critical", "alarm", "in alarm"),
        ("critical", "offline", "offline"),
        ("warning", "overdue", "overdue"),
        ("warning", "error", "with errors"),
    ]
    for level, kind, words in troubles:
        if survey.counts[kind] == 1:
            (device,) = survey.only(kind)
            yield Problem(level, _trouble(device, kind)[:200], "device", {"name": device.name})
        elif survey.counts[kind]:
            yield Problem(level, f"{_count(survey.counts[kind], 'device')} {words}", "fleet", {"only": kind})


def _trouble(device: Condition, kind: str) -> str:
    if kind == "alarm":
        return f"{device.name}: " + ", ".join(" ".join(alarm) for alarm in (device.alarms or {}).items())
    if kind == "error":
        return f"{device.name}: " + ", ".join(f"{part} error" for part in device.errors or {})
    return f"{device.name} is {kind}"


def _of_uplink(uplink: BridgeStatus) -> Iterator[Problem]:
    if uplink.state != "connected":
        needs_someone = uplink.failure is not None and uplink.failure.kind == "credentials"
        why = f": {uplink.failure.text[:200]}" if uplink.failure else ""
        yield Problem("critical" if needs_someone else "warning", f"The uplink is down{why}", "uplink")
    if uplink.refusing:
        yield Problem("critical", "The spool is full, so devices must keep their readings", "uplink")
    elif (fill := uplink.spool_bytes / uplink.spool_limit) >= SPOOL_WARNING:
        yield Problem("warning", f"The spool is {fill:.0%} full", "uplink")
    if uplink.budget is not None and uplink.month_bytes >= BUDGET_WARNING * uplink.budget:
        text = (
            f"{uplink.month_bytes / uplink.budget:.0%} of this month's {format_size(uplink.budget)} is spent"
        )
        yield Problem("critical" if uplink.budget_spent else "warning", text, "uplink")
    if uplink.refused:
        yield Problem("warning", f"The cloud refused {_count(uplink.refused, 'message')}", "uplink")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
