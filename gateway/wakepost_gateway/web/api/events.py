"""The endpoint that lists recent events, each with advice on what its reason code usually means."""

from typing import Annotated, Any

from msgspec import Meta

from wakepost_gateway.mqtt import reasons
from wakepost_gateway.runtime.events import Event, Kind
from wakepost_gateway.web.api.request import ApiRequest, Arguments

ADVICE = {
    reasons.BAD_USER_NAME_OR_PASSWORD: "Check the name with `wakepost device list` or `wakepost user list`. "
    "A device that was removed or added again must be flashed again.",
    reasons.NOT_AUTHORIZED: "The client has no login, or its login does not allow this.",
    reasons.CLIENT_IDENTIFIER_NOT_VALID: "Change the client identifier in the client's settings.",
    reasons.CONNECTION_RATE_EXCEEDED: "Something keeps trying a wrong password from that address.",
    reasons.SESSION_TAKEN_OVER: "This is harmless if it happens once: the old connection had been lost unnoticed. "
    "If it repeats, two clients share one identifier.",
    reasons.KEEP_ALIVE_TIMEOUT: "The client lost its power or its network while it was connected.",
    reasons.MAXIMUM_CONNECT_TIME: "The link is very weak, or this was a port scan or a health check.",
    reasons.PROTOCOL_ERROR: "The client broke a rule of MQTT, which points to a fault in its library.",
    reasons.MALFORMED_PACKET: "The client has a fault, or the link garbles what it sends.",
    reasons.UNSUPPORTED_PROTOCOL_VERSION: "Set the client to MQTT 5 or 3.1.1.",
    reasons.PACKET_TOO_LARGE: "Send less at once, or raise the receiver's maximum packet size.",
    reasons.RECEIVE_MAXIMUM_EXCEEDED: "The client keeps publishing without waiting for acknowledgements.",
    reasons.QUOTA_EXCEEDED: "A queue, a limit or the disk is full. A device keeps a refused reading, and "
    "sends it again later.",
    reasons.SERVER_BUSY: "The client should try again later. If this lasts, check [limits] and the disk.",
    reasons.ADMINISTRATIVE_ACTION: "An operator changed or removed this login.",
}


class EventQuery(Arguments):
    kind: Kind | None = None
    client: str | None = None
    search: str = ""
    after: int = 0
    limit: Annotated[int, Meta(ge=0)] = 100


async def list_events(request: ApiRequest) -> object:
    query = await request.arguments(EventQuery)
    search = query.search.strip().casefold()
    found = [
        event
        for event in reversed(request.broker.services.events.recent)
        if event.number > query.after
        and query.kind in (None, event.kind)
        and query.client in (None, event.client)
        and (not search or search in f"{event.client} {_reason(event)} {event.text}".casefold())
    ]
    found = visible_events(request, found)
    return {"found": len(found), "events": [_event_json(request, event) for event in found[: query.limit]]}


def visible_events(request: ApiRequest, events: list[Event]) -> list[Event]:
    """Filters events by the user's rights.

    An event's text can name any topic, so only a user who may read `#` sees them all. Others see the events of
    devices that they may see, and the gateway's alerts and notices if they may read the whole site.
    """
    if request.identity.may_read_all("#"):
        return events
    sees_site = request.may_see_site
    return [
        event
        for event in events
        if (request.fleet.knows(event.client) and request.may_see(event.client))
        or (event.kind in ("alert", "notice") and sees_site)
    ]


def _reason(event: Event) -> str:
    return reasons.describe(event.reason) if event.reason else ""


def _event_json(request: ApiRequest, event: Event) -> dict[str, Any]:
    unix = request.clock.unix()
    return {
        "number": event.number,
        "age_s": round(unix - event.unix, 3) if unix and event.unix else request.age_s(event.at),
        "kind": event.kind,
        "client": event.client,
        "is_device": request.fleet.knows(event.client),
        "reason_code": event.reason,
        "reason": _reason(event),
        "text": event.text,
        "advice": _advice(request, event),
    }


def _advice(request: ApiRequest, event: Event) -> str:
    """`ADVICE` applies only to this broker's clients. The same codes mean other things when the cloud sends them."""
    is_client = event.client and (
        request.bridge is None or event.client != request.bridge.reconnector.client_id
    )
    return ADVICE.get(event.reason, "") if is_client and event.kind in ("refusal", "disconnect") else ""
