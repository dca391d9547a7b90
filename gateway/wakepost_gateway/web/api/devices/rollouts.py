"""Endpoints for updates. Those that put code on a device are served only on the Unix socket (see `routes.py`)."""

from collections import defaultdict
from http import HTTPStatus
from itertools import islice
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.rollouts import FAILURES, Rollout
from wakepost_gateway.fleet.selector import Selector, natural_sort_key
from wakepost_gateway.fleet.settings import base_config
from wakepost_gateway.fleet.updates import ENDED, file_id
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers, paced
from wakepost_gateway.web.errors import ApiError

MAX_REQUEST_BYTES = 32_000_000
MAX_FAILURES_SHOWN = 10
CANARY_ORDER = (
    "awake",
    "asleep",
    "overdue",
    "offline",
    "new",
)  # A canary that never wakes would hold up the rest.


class Offer(Arguments):
    """An update for the devices that share one description."""

    devices: list[str]
    before: str  # The `id` of the description that the package was built for.
    after: bytes
    package: Annotated[int, Meta(ge=0)]  # An index into `NewRollout.packages`.


class NewRollout(Arguments):
    summary: Annotated[str, Meta(max_length=200)]
    packages: list[bytes]
    offers: list[Offer]
    canary: Annotated[int, Meta(ge=0)] = 0


class RolloutNumber(Arguments):
    number: int


class RolloutQuery(RolloutNumber):
    limit: Annotated[int, Meta(ge=0, le=10**9)] = 100


async def list_descriptions(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    """What the selected boards will hold once their queued updates are done. Equal ones are listed together."""
    by_description: dict[bytes, list[str]] = {}
    configs: dict[bytes, dict[str, Any]] = defaultdict(dict)  # By description, and then by device.
    needs_usb: list[str] = []
    not_reported: list[str] = []
    async for name in paced(request, await request.select(await request.arguments(Selector))):
        if (description := request.fleet.updates.description(name)) is not None:
            by_description.setdefault(description, []).append(name)
            if config := request.fleet.retained(name, "config"):
                configs[description][name] = base_config(config, request.fleet.retained(name, "state"))
        else:
            (needs_usb if request.fleet.condition(name).needs_usb else not_reported).append(name)
    rows = (
        {"id": file_id(each), "description": each, "devices": names, "configs": configs[each]}
        for each, names in by_description.items()
    )
    fields = {"needs_usb": needs_usb, "not_reported": not_reported}
    return await transfers.send_list(request, fields, "descriptions", rows)


async def start(transfers: Transfers, request: ApiRequest) -> object:
    """Queues the update for every device or for none."""
    request.http = request.http.clone(client_max_size=MAX_REQUEST_BYTES)
    new, fleet = await transfers.read_arguments(request, NewRollout), request.fleet
    offers = {name: offer for offer in new.offers for name in offer.devices}
    if not offers or any(offer.package >= len(new.packages) for offer in new.offers):
        raise UserError("A rollout needs at least one device, and a package for each.")
    request.broker.check_disk()
    ranks = {
        name: (CANARY_ORDER.index(fleet.condition(name).status), natural_sort_key(name))
        async for name in paced(request, offers)
    }
    rollout = fleet.rollouts.create(new.summary, min(new.canary, len(offers)))
    try:
        async for name in paced(request, sorted(offers, key=ranks.__getitem__)):
            offer = offers[name]
            if file_id(fleet.updates.description(name) or b"") != offer.before:
                raise UserError(f"{name} changed while its update was built. Run the command again.")
            fleet.rollouts.add(rollout, name, new.packages[offer.package], offer.after)
        fleet.rollouts.start(rollout)
    finally:
        if rollout.record.stage == "queuing":
            request.gateway.driver.turn()
            fleet.rollouts.cancel(rollout)
    return await _committed(request, rollout)


async def revert(request: ApiRequest) -> object:
    rollout = _find(request, (await request.arguments(RolloutNumber)).number)
    request.broker.check_disk()
    return await _committed(request, request.fleet.rollouts.revert(rollout))


async def cancel(request: ApiRequest) -> object:
    """Cancelling puts no code on a device, so a user may do it who could change the settings of all its devices."""
    rollout = _find(request, (await request.arguments(RolloutNumber)).number)
    async for name in paced(request, list(rollout.members)):
        request.check_write(f"{request.fleet.site}/{name}/config")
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
    queued = request.fleet.updates.queued(name)
    progress = queued[0] if queued else request.fleet.updates.last(name)
    if progress is None or not (queued or progress.phase in FAILURES):
        return None
    return {
        "phase": progress.phase,
        "cause": progress.cause,
        "received": progress.received,
        "size": progress.size,
        "queued": len(queued),
        "rollout": request.fleet.rollouts.number_of(name, progress.serial),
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
