"""Endpoints for the history: a device's chart, and exports."""

from contextlib import suppress
from http import HTTPStatus
from typing import Annotated

from aiohttp import web
from msgspec import Meta, field, structs

from wakepost_gateway.history.archive import DAY_S
from wakepost_gateway.history.charts import chart, recent_readings
from wakepost_gateway.history.export.dates import parse_range, parse_zone
from wakepost_gateway.history.export.export import ExportOptions, export
from wakepost_gateway.history.worker import HistoryError
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers
from wakepost_gateway.web.errors import ApiError
from wakepost_gateway.web.guard import Guard

MAX_POINTS = 2000
CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "jsonl": "application/jsonl",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


class ChartQuery(Arguments, kw_only=True):
    name: str
    first: str | None = field(name="from", default=None)
    last: str | None = field(name="to", default=None)
    timezone: str | None = None
    points: Annotated[int, Meta(ge=1, le=MAX_POINTS)] = 360


async def show_chart(request: ApiRequest) -> object:
    query = await request.arguments(ChartQuery)
    request.check_device(query.name)
    history = request.gateway.history
    now, kept_since = history.now(), history.kept_since()
    start, end = parse_range(query.first, query.last, parse_zone(query.timezone), now)
    end = max(now, start) + 1 if query.last is None else end
    start = end - DAY_S if query.first is None else start
    width_s = (end - start) / query.points
    drawn = await history.read(
        lambda archive: chart(archive, query.name, max(start, kept_since), end, width_s),
        [query.name],
        may_lag=True,
    )
    unix_offset = history.now() - request.clock.now
    latest = {
        key: (at + unix_offset, value)
        for at, values in request.fleet.latest_readings(query.name)
        for key, value in values.items()
    }
    return {
        "from": start,
        "to": end,
        "now": now,
        "clock_trusted": request.clock.unix() is not None,
        "latest": latest,
        **structs.asdict(drawn),
    }


async def recent_series(request: ApiRequest, name: str) -> dict[str, list[tuple[float | None, float]]]:
    """For each field, the ages and values of its latest readings. A field with none lately has its last value."""
    history = request.gateway.history
    series: dict[str, list[tuple[float | None, float]]] = {}
    with suppress(HistoryError):  # It shows as a problem, and the device's other details are still good.
        rows = await history.read(lambda archive: recent_readings(archive, name), [name], may_lag=True)
        now = history.now()
        for row in rows:
            for key, value in row.values.items():
                if not isinstance(value, str):
                    series.setdefault(key, []).append((round(max(0, now - row.time), 3), value))
    latest = request.fleet.latest_readings(name)
    return {
        key: [(request.age_s(at), value)] for at, values in latest for key, value in values.items()
    } | series


async def download(guard: Guard, transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    options = await request.arguments(ExportOptions)

    def may_see(name: str) -> bool:
        return sees_all or request.may_see(name)

    def check_login() -> None:
        if not guard.is_still_valid(request.identity):
            raise ApiError(HTTPStatus.UNAUTHORIZED, "The login has been changed or removed.")

    sees_all = request.may_see("+")
    if options.single_name is not None:
        request.check_read(request.topic(options.single_name, "+"))
    kind = "alarms" if options.alarms else "summary" if options.summary else "readings"
    headers = {
        "Content-Type": CONTENT_TYPES[options.format],
        "Content-Disposition": f'attachment; filename="wakepost-{kind}.{options.format}"',
    }
    chunks = export(request.driver, request.gateway.history, options, may_see)
    return await transfers.send_file(request, headers, chunks, check_login)
