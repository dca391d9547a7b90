"""Endpoints for the gateway's health: `/healthz`, and `/api/status` with its list of current problems."""

from collections.abc import Iterator
from http import HTTPStatus
from itertools import takewhile
from typing import Literal

from msgspec import Struct, field

from wakepost_gateway import VERSION
from wakepost_gateway.bridge.bridge import Bridge
from wakepost_gateway.bridge.status import BUDGET_PROBLEM, BridgeStatus
from wakepost_gateway.config.units import plural
from wakepost_gateway.fleet.fleet import Condition
from wakepost_gateway.fleet.updates import rollout
from wakepost_gateway.store.accounts import User
from wakepost_gateway.web.api.devices.snapshot import FleetSnapshot, SnapshotCache
from wakepost_gateway.web.api.events import visible_events
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.errors import ApiError
from wakepost_gateway.web.guard import user_name

RECENT_REFUSALS_S = 300
RECENT_ALERTS_S = 3600
SPOOL_WARNING_FRACTION = 0.5


class Problem(Struct):
    level: Literal["critical", "warning"]
    text: str
    view: str  # The dashboard view that has the details. `query` holds its arguments.
    query: dict[str, str] = field(default_factory=dict)
    key: str | None = None  # Only a stored problem has one, with which it can be dismissed.
    age_s: float | None = None
    count: int = 0  # What a stored problem has counted, such as lost messages.


class Dismissal(Arguments):
    keys: list[str]
    # As they were shown. One that has grown since stays.
    counts: dict[str, int] = field(default_factory=dict)


async def health(request: ApiRequest) -> object:
    journal = request.broker.services.journal
    if journal.failure:
        raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "The gateway cannot write to its disk.")
    if journal.room.spare("last") <= 0:
        raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "The gateway's disk is full.")
    return {"ok": True}


async def status(snapshots: SnapshotCache, request: ApiRequest) -> object:
    snapshot, broker = await snapshots.visible_to(request), request.broker
    uplink = request.bridge.status() if request.bridge is not None and request.may_see_site else None
    usage = broker.services.memory.usage()
    problems = [
        *_stored_problems(request),
        *_gateway_problems(request),
        *_fleet_problems(snapshot),
        *(_uplink_problems(request.bridge, uplink) if request.bridge and uplink else ()),
    ]
    return {
        "site": request.fleet.site,
        "version": VERSION,
        "user": user_name(request.identity) or None,
        "uptime_s": request.age_s(broker.statistics.started_at),
        "problems": sorted(problems, key=lambda problem: problem.level != "critical"),
        "devices": snapshot.counts,
        "clients": broker.statistics.connected,
        "messages": sum(traffic.messages for traffic in broker.router.traffic.values()),
        "retained": broker.retained.count,
        "memory": {"used": sum(usage.values()), "limit": broker.services.memory.limit, "by": usage},
        "uplink": uplink,
        "rights": _rights(request),
    }


async def dismiss(request: ApiRequest) -> object:
    """Dismissing hides a problem from everybody, so it takes the right to publish to the whole site."""
    dismissal = await request.arguments(Dismissal)
    request.check_write(f"{request.fleet.site}/status")
    counts = {problem.key: problem.count for problem in _stored_problems(request)}
    keys = [
        key
        for key in dismissal.keys
        if key in counts and dismissal.counts.get(key, counts[key]) == counts[key]
    ]
    dismissed = sum(map(request.broker.services.problems.dismiss, keys))
    if not request.broker.services.journal.failure:
        await request.wait_for_commit()
    return {"dismissed": dismissed}


def _rights(request: ApiRequest) -> dict[str, bool]:
    """The dashboard uses these to offer only what is allowed, and to say when it shows only a part of the site."""
    account, site = request.identity.account, request.fleet.site
    return {
        "see_site": request.may_see_site,
        "see_all_devices": request.may_see("+"),
        "see_all_topics": request.identity.may_read_all("#"),
        "publish": not isinstance(account, User) or bool(account.rights.write or account.patterns),
        "change_devices": any(
            request.identity.may_write(f"{site}/+/{kind}") for kind in ("command", "config")
        ),
        "dismiss": request.may_write(f"{site}/status"),
    }


def _stored_problems(request: ApiRequest) -> Iterator[Problem]:
    sees_site = request.may_see_site
    for stored in request.broker.services.problems.current():
        key, details = stored.key, (stored.key, request.age_s(stored.since), stored.count)
        if request.fleet.knows(stored.device) and request.may_see(stored.device):
            yield Problem(stored.level, stored.text, "device", {"name": stored.device}, *details)
        elif sees_site and key.startswith(rollout.PROBLEM_PREFIX):
            yield Problem(stored.level, stored.text, "updates", {}, *details)
        elif sees_site and key == BUDGET_PROBLEM:
            yield Problem(stored.level, stored.text, "uplink", {}, *details)
        elif sees_site:
            yield Problem(stored.level, stored.text, "events", {"kind": "alert"}, *details)


def _gateway_problems(request: ApiRequest) -> Iterator[Problem]:
    services = request.broker.services
    if services.journal.failure:
        text = f"The disk cannot be written: {services.journal.failure}"
        yield Problem("critical", text, "events", {"kind": "alert"})
    if services.clock.unix() is None and request.gateway.config.clock == "auto":
        yield Problem("warning", "The clock is not synchronised, so devices are not sent the time", "events")
    newest_first, now = reversed(services.events.recent), services.clock.now
    events = visible_events(
        request, list(takewhile(lambda event: event.at > now - RECENT_ALERTS_S, newest_first))
    )
    if alerts := sum(event.kind == "alert" and not event.is_problem for event in events):
        yield Problem("warning", f"{plural(alerts, 'alert')} in the last hour", "events", {"kind": "alert"})
    for kind in ("refusal", "drop"):
        if count := sum(event.kind == kind and event.at > now - RECENT_REFUSALS_S for event in events):
            yield Problem("warning", f"{plural(count, kind)} in the last 5 minutes", "events", {"kind": kind})


def _fleet_problems(snapshot: FleetSnapshot) -> Iterator[Problem]:
    """Names the device if only one has a kind of problem, and otherwise gives a count."""
    kinds: list[tuple[Literal["critical", "warning"], str, str]] = [
        ("critical", "alarm", "in alarm"),
        ("critical", "offline", "offline"),
        ("warning", "overdue", "overdue"),
        ("warning", "error", "with errors"),
    ]
    for level, kind, words in kinds:
        if snapshot.counts[kind] == 1:
            (device,) = snapshot.only(kind)
            yield Problem(level, _describe_problem(device, kind)[:200], "device", {"name": device.name})
        elif snapshot.counts[kind]:
            yield Problem(
                level, f"{plural(snapshot.counts[kind], 'device')} {words}", "fleet", {"only": kind}
            )


def _describe_problem(device: Condition, kind: str) -> str:
    if kind == "alarm":
        return f"{device.name}: " + ", ".join(" ".join(alarm) for alarm in (device.alarms or {}).items())
    if kind == "error":
        return f"{device.name}: " + ", ".join(f"{part} error" for part in device.errors or {})
    return f"{device.name} is {kind}"


def _uplink_problems(bridge: Bridge, uplink: BridgeStatus) -> Iterator[Problem]:
    if uplink.state != "connected":
        needs_operator = uplink.failure is not None and uplink.failure.kind == "credentials"
        cause = f": {uplink.failure.text[:200]}" if uplink.failure else ""
        yield Problem("critical" if needs_operator else "warning", f"The uplink is down{cause}", "uplink")
    if uplink.refusing:
        yield Problem("critical", "The spool is full, so devices must keep their readings", "uplink")
    elif (fill := uplink.spool_bytes / uplink.spool_limit) >= SPOOL_WARNING_FRACTION:
        yield Problem("warning", f"The spool is {fill:.0%} full", "uplink")
    if refused := sum(bridge.refused.type_messages.values()):
        yield Problem("warning", f"The cloud refused {plural(refused, 'message')}", "uplink")
