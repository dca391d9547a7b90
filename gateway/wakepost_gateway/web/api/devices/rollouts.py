"""Endpoints for updates. Those that put code on a device are served only on the Unix socket (see `routes.py`)."""

from collections import defaultdict
from http import HTTPStatus
from itertools import chain, islice
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Raw, json

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.fleet import Fleet
from wakepost_gateway.fleet.selector import Selector
from wakepost_gateway.fleet.settings import base_config
from wakepost_gateway.fleet.updates.queues import MAX_QUEUED
from wakepost_gateway.fleet.updates.records import ENDED, FAILURES, Offer, Progress
from wakepost_gateway.fleet.updates.rollout import Rollout
from wakepost_gateway.net.pacing import paced
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers
from wakepost_gateway.web.errors import ApiError

MAX_REQUEST_BYTES = 32_000_000
MAX_FAILURES_SHOWN = 10
# A canary that never wakes would hold up the rest.
CANARY_ORDER = ("awake", "asleep", "overdue", "offline", "new")

_NOT_REPORTED = Progress(0, "", 0, "", "", "not reported")


class NewOffer(Arguments):
    """An update for the boards that share one description."""

    package: Annotated[int, Meta(ge=0)]  # An index into `NewRollout.packages`.
    after: bytes


class NewRollout(Arguments):
    summary: Annotated[str, Meta(max_length=200)]
    devices: Annotated[list[str], Meta(min_length=1)]
    packages: list[bytes]
    offers: dict[str, NewOffer | None]  # As in `RolloutRecord`.
    canary: Annotated[int, Meta(ge=0)] = 0


class RolloutNumber(Arguments):
    number: int


class RolloutQuery(RolloutNumber):
    limit: Annotated[int, Meta(ge=0, le=10**9)] = 100


async def list_descriptions(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    """What the selected boards will hold once their queued updates are done. Equal ones are listed together.

    `others` lists the remaining devices by the reason, and `configs` pairs each `config` with the devices that have it.
    """
    fleet, names = request.fleet, await request.select(await request.arguments(Selector))
    by_description: dict[str, list[str]] = defaultdict(list)
    others: dict[str, list[str]] = defaultdict(list)
    configs: dict[bytes, list[str]] = defaultdict(list)
    async for name in paced(request.driver, names):
        reason = _why_no_description(request, name)
        (others[reason] if reason else by_description[fleet.updates.description_id(name)]).append(name)
        if config := fleet.retained(name, "config"):
            configs[json.encode(base_config(config, fleet.retained(name, "state")))].append(name)
    rows = (
        {"id": key, "description": fleet.updates.files.get(key), "devices": devices}
        for key, devices in by_description.items()
    )
    fields = {"others": others, "configs": [(Raw(config), devices) for config, devices in configs.items()]}
    return await transfers.send_list(request, fields, "descriptions", rows)


async def start(transfers: Transfers, request: ApiRequest) -> object:
    """Queues the update for every device or for none."""
    new, fleet = await transfers.read_arguments(request, NewRollout, MAX_REQUEST_BYTES), request.fleet
    by_status: dict[str, list[str]] = {status: [] for status in CANARY_ORDER}
    async for name in paced(request.driver, dict.fromkeys(new.devices)):
        by_status[fleet.condition(request.check_device(name)).status].append(name)
    request.broker.check_disk()
    rollout = fleet.rollouts.create(new.summary, _store_offers(fleet, new), min(new.canary, len(new.devices)))
    try:
        async for name in paced(request.driver, chain(*by_status.values())):
            fleet.rollouts.add(rollout, name)
        fleet.rollouts.start(rollout)
    finally:
        if rollout.record.stage == "queuing":
            request.driver.turn()
            fleet.rollouts.cancel(rollout)
    return await _committed(request, rollout)


async def revert(request: ApiRequest) -> object:
    rollout = _find(request, (await request.arguments(RolloutNumber)).number)
    request.broker.check_disk()
    return await _committed(request, request.fleet.rollouts.revert(rollout))


async def cancel(request: ApiRequest) -> object:
    """Cancelling puts no code on a device, so a user may do it who could change the settings of all its devices."""
    rollout = _find(request, (await request.arguments(RolloutNumber)).number)
    async for name in paced(request.driver, list(rollout.members)):
        request.check_write(request.topic(name, "config"))
    if rollout.has_ended:
        raise UserError(f"Rollout {rollout.number} has already ended.")
    request.broker.check_disk()
    request.fleet.rollouts.cancel(rollout)
    return await _committed(request, rollout)


async def list_rollouts(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    rollouts = list(request.fleet.rollouts.by_number.values()) if request.may_see("+") else []
    return await transfers.send_list(
        request, {}, "rollouts", (rollout_json(request, each) for each in rollouts[::-1])
    )


async def show(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    query = await request.arguments(RolloutQuery)
    rollout = _find(request, query.number)
    rows = (_member_json(rollout, name) for name in list(islice(rollout.members, query.limit)))
    return await transfers.send_list(request, rollout_json(request, rollout), "devices", rows)


def rollout_json(request: ApiRequest, rollout: Rollout) -> dict[str, Any]:
    record, ended = rollout.record, sum(rollout.counts[phase] for phase in ENDED)
    return {
        "number": rollout.number,
        "summary": record.summary,
        "age_s": request.age_s(record.started_at),
        "state": rollout.state,
        "canary": record.canary,
        "reverted_by": rollout.reversal and rollout.reversal.number,
        "total": ended + rollout.unfinished,
        "unfinished": rollout.unfinished,
        "phases": +rollout.counts,
        "failures": [_member_json(rollout, name) for name in rollout.failed[:MAX_FAILURES_SHOWN]],
    }


def update_json(request: ApiRequest, name: str) -> dict[str, Any] | None:
    """The update that a device takes next or, if it has none, the last one if that failed."""
    fleet = request.fleet
    queued = fleet.updates.queued(name)
    progress = queued[0] if queued else fleet.updates.last(name)
    number: int | None
    if unreported := fleet.rollouts.waiting_for_report(name):
        progress, number = _NOT_REPORTED, unreported[0].number
    elif progress is None or not (queued or progress.phase in FAILURES):
        return None
    else:
        number = fleet.rollouts.number_of(name, progress.serial)
    return {
        "phase": progress.phase,
        "cause": progress.cause,
        "received": progress.received,
        "size": progress.size,
        "queued": fleet.rollouts.waiting_count(name),
        "rollout": number,
    }


def _why_no_description(request: ApiRequest, name: str) -> str:
    """Why no update can be built for a device now, or an empty string if one can."""
    fleet = request.fleet
    condition = fleet.condition(name)
    if condition.needs_usb:
        return "needs_usb"
    if name not in request.broker.authenticator.accounts.devices:
        return "no_login"
    if fleet.rollouts.waiting_count(name) >= MAX_QUEUED:
        return "queue_full"
    if fleet.updates.description_id(name):
        return ""
    return "not_reported" if condition.build or condition.status == "new" else "other_firmware"


def _store_offers(fleet: Fleet, new: NewRollout) -> dict[str, Offer | None]:
    if {offer.package for offer in new.offers.values() if offer} != set(range(len(new.packages))):
        raise UserError("Each offer needs a package, and each package an offer.")
    ids = [fleet.updates.add(package) for package in new.packages]
    return {
        before: None if offer is None else Offer(ids[offer.package], fleet.updates.files.add(offer.after))
        for before, offer in new.offers.items()
    }


def _member_json(rollout: Rollout, name: str) -> dict[str, str]:
    return {"name": name, "phase": rollout.members[name].phase, "cause": rollout.members[name].cause}


def _find(request: ApiRequest, number: int) -> Rollout:
    request.check_read(f"{request.fleet.site}/+/+")
    if (rollout := request.fleet.rollouts.by_number.get(number)) is None:
        raise ApiError(
            HTTPStatus.NOT_FOUND, f"There is no rollout {number}. `wakepost rollout list` shows them."
        )
    return rollout


async def _committed(request: ApiRequest, rollout: Rollout) -> dict[str, Any]:
    answer = rollout_json(request, rollout)
    await request.wait_for_commit()
    return answer
