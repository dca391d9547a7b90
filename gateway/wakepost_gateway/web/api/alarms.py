"""Endpoints for the log of alarms: listing them, and acknowledging them."""

from http import HTTPStatus
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta

from wakepost_gateway.fleet.alarm_log import MAX_NOTE_LENGTH
from wakepost_gateway.fleet.records import Acknowledgement, Alarm, Transition
from wakepost_gateway.fleet.selector import Selector
from wakepost_gateway.net.pacing import paced
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers
from wakepost_gateway.web.errors import ApiError
from wakepost_gateway.web.guard import user_name


class AlarmQuery(Selector):
    only: Literal["all", "active", "unacknowledged"] = "all"
    search: str = ""
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0)] = 100


class NewAcknowledgement(Arguments):
    ids: list[int]
    note: Annotated[str, Meta(max_length=MAX_NOTE_LENGTH)] = ""
    by: Annotated[str, Meta(max_length=100)] = ""  # Used only where nobody logs in.


async def list_alarms(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    """The active alarms come first, and then the latest."""
    query, log = await request.arguments(AlarmQuery), request.fleet.alarms
    if query.single_name is not None and log.of(query.single_name) and request.may_see(query.single_name):
        devices = [query.single_name]  # It may have been removed.
    elif query.single_name is not None:
        devices = [request.check_device(query.single_name)]
    elif query.devices or query.group:
        devices = await request.select(query, log.devices())
    else:
        devices = [device for device in log.devices() if request.may_see(device)]
    alarms = [alarm for device in devices for alarm in log.of(device)]
    groups = {
        "all": alarms,
        "active": [alarm for alarm in alarms if alarm.ended is None],
        "unacknowledged": [alarm for alarm in alarms if alarm.acknowledged is None],
    }
    search = query.search.strip().casefold()
    found = [alarm for alarm in groups[query.only] if not search or search in _searchable(alarm)]
    now, unix = request.clock.now, request.clock.unix()
    found.sort(key=lambda each: (each.ended is not None, _age_s(each.began, now, unix), -each.id))
    fields = {"counts": {only: len(group) for only, group in groups.items()}, "found": len(found)}
    rows = (_alarm_json(request, alarm) for alarm in found[query.offset : query.offset + query.limit])
    return await transfers.send_list(request, fields, "alarms", rows)


async def acknowledge(request: ApiRequest) -> object:
    """Acknowledges all of them or, if one is unknown or forbidden, none."""
    new, log = await request.arguments(NewAcknowledgement), request.fleet.alarms
    alarms = []
    async for number in paced(request.driver, dict.fromkeys(new.ids)):
        alarm = log.by_id.get(number)
        if alarm is None or not request.may_see(alarm.device):
            raise ApiError(
                HTTPStatus.NOT_FOUND, f"There is no alarm {number}. `wakepost alarms list` shows them."
            )
        request.check_write(_command_topic(request, alarm))
        alarms.append(alarm)
    user = user_name(request.identity) or new.by.strip()
    acknowledged = [
        alarm.id
        async for alarm in paced(request.driver, alarms)
        if alarm.id in log.by_id and log.acknowledge(alarm, user, new.note.strip())
    ]
    await request.wait_for_commit()
    return {"acknowledged": acknowledged, "already": sorted(set(new.ids) - set(acknowledged))}


def _command_topic(request: ApiRequest, alarm: Alarm) -> str:
    """An acknowledgement stops notifications, so it takes the right to command the device."""
    return request.topic(alarm.device, "command")


def _searchable(alarm: Alarm) -> str:
    note = f"{alarm.acknowledged.user} {alarm.acknowledged.note}" if alarm.acknowledged else ""
    return f"{alarm.device} {alarm.field} {alarm.level} {note}".casefold()


def _alarm_json(request: ApiRequest, alarm: Alarm) -> dict[str, Any]:
    now, unix = request.clock.now, request.clock.unix()
    began, ended, acknowledged = alarm.began, alarm.ended, alarm.acknowledged

    def moment(at: Transition | Acknowledgement) -> dict[str, Any]:
        return {"time": at.unix and round(at.unix, 3), "age_s": round(_age_s(at, now, unix), 3)}

    return {
        "id": alarm.id,
        "device": alarm.device,
        "field": alarm.field,
        "level": alarm.level,
        "value": began.value,
        "limit": alarm.limit,
        "unit": request.fleet.state(alarm.device).unit_of(alarm.field),
        "began": moment(began),
        "ended": ended and moment(ended) | {"value": ended.value},
        "duration_s": round(
            max(0, _age_s(began, ended.at, ended.unix) if ended else _age_s(began, now, unix)), 3
        ),
        "acknowledged": acknowledged
        and moment(acknowledged) | {"by": acknowledged.user, "note": acknowledged.note},
        "may_acknowledge": acknowledged is None and request.may_write(_command_topic(request, alarm)),
    }


def _age_s(moment: Transition | Acknowledgement, now: float, unix: float | None) -> float:
    """Dates are preferred, since the gateway's own clock may not have counted the time that it was off."""
    return now - moment.at if unix is None or moment.unix is None else unix - moment.unix
