"""The API of topics: the tree of retained messages, listening in, publishing and clearing."""

import asyncio
import heapq
from collections import deque
from http import HTTPStatus
from operator import attrgetter
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, json

from wakepost_gateway.broker.checks import check_message
from wakepost_gateway.broker.routing.retained import Slot
from wakepost_gateway.config.types import Qos
from wakepost_gateway.config.units import format_size
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.topics import SHARE, check_filter, check_topic
from wakepost_gateway.mqtt.tree import Node
from wakepost_gateway.store.accounts import User
from wakepost_gateway.web.api.messages import PREVIEW_BYTES, message_json
from wakepost_gateway.web.api.request import ApiError, ApiRequest, Arguments, slices

SAMPLE_EVERY_S = 0.25
FLOODED_EVERY_S = 1.0  # Nobody can read them all anyway.
SAMPLE_MESSAGES = 100
QUIET_SAMPLES = 20  # After these, an empty one is sent, which finds out whether the reader has gone.
STALL_S = 10
MAX_LISTENERS = 32

Text = Annotated[str, Meta(pattern="^[^\0]*$")]


class Branch(Arguments):
    parent: str | None = None
    limit: Annotated[int, Meta(ge=1, le=5000)] = 100


class Filtered(Arguments):
    filter: Text


class Search(Arguments):
    filter: Text = "#"
    limit: Annotated[int, Meta(ge=0)] | None = None
    payload_bytes: Annotated[int, Meta(ge=0)] = PREVIEW_BYTES


class Publication(Arguments):
    topic: Text
    payload: str = ""
    encoding: Literal["text", "hex"] = "text"
    qos: Qos = 1
    retain: bool = False
    expiry_s: Annotated[float, Meta(ge=1, lt=2**32)] | None = None


async def branch(call: ApiRequest) -> object:
    """One level of the tree."""
    query, tree = await call.arguments(Branch), call.broker.retained.tree
    node = tree.root if query.parent is None else tree.node(query.parent)
    children = {} if node is None else node.children
    prefix = "" if query.parent is None else query.parent + "/"
    account = call.identity.account
    if isinstance(account, User) and not (prefix and call.identity.may_subscribe(prefix + "#")):
        children = {
            level: child
            async for part in slices(call.gateway, list(children.items()))
            for level, child in part
            if _leads_to_readable(prefix + level, child, account.read)
        }
    levels = heapq.nsmallest(query.limit, children)
    return {"total": len(children), "levels": [_level(call, prefix, each, children[each]) for each in levels]}


async def list_retained(call: ApiRequest) -> web.StreamResponse:
    """The answer may be as large as all that is retained, so it is written as it is made."""
    search = await call.arguments(Search)
    found = await _readable(call, search.filter)
    count = len(found) if search.limit is None else search.limit
    first = heapq.nsmallest(count, found, attrgetter("topic"))
    response = await _stream(call, "application/json")
    await response.write(b'{"total":%d,"messages":[' % len(found))
    comma = b""
    async for part in slices(call.gateway, first):
        messages = [message_json(each, call.clock.now, search.payload_bytes) for each in part]
        await response.write(comma + json.encode(messages)[1:-1])
        comma = b","
    await response.write(b"]}")
    return response


async def clear_retained(call: ApiRequest) -> object:
    """Clears nothing unless the caller may clear it all."""
    found = await _readable(call, (await call.arguments(Filtered)).filter)
    async for part in slices(call.gateway, found):
        for message in part:
            call.identity.check_publish(call.broker.router.route(message.topic))
    call.broker.check_disk()
    async for part in slices(call.gateway, found):
        for message in part:
            call.broker.clear_retained(message.topic)
    await call.durable()
    return {"cleared": len(found)}


async def publish(call: ApiRequest) -> object:
    largest = call.broker.limits.maximum_packet_size
    call.request = call.request.clone(client_max_size=2 * largest + 100_000)
    new = await call.arguments(Publication)
    _check_length(new.topic)
    check_topic(new.topic)
    try:
        payload = bytes.fromhex(new.payload) if new.encoding == "hex" else new.payload.encode()
    except ValueError:
        raise UserError("A payload in hex must be pairs of the digits 0 to 9 and a to f.") from None
    expires_at = NEVER if new.expiry_s is None else call.clock.now + new.expiry_s
    message = Message(new.topic, payload, new.qos, new.retain, b"", expires_at)
    if message.size > largest:
        raise UserError(f"The message is larger than limits.maximum_packet_size, {format_size(largest)}.")
    check_message(message, call.broker.limits)
    call.check_write(new.topic)
    heard = call.broker.publish(message, call.identity) == 0
    if message.batch or message.retain:
        await call.durable()
    return {"heard": heard}


async def listen(call: ApiRequest) -> web.StreamResponse:
    """A line of JSON for each sample of the traffic. However fast that is, only the newest messages are held."""
    topic_filter = (await call.arguments(Filtered)).filter
    _check_filter(call, topic_filter)
    call.check_read(topic_filter)
    if call.site.listeners >= MAX_LISTENERS:
        raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, f"{MAX_LISTENERS} subscriptions are open. Close one.")
    newest: deque[Message] = deque(maxlen=SAMPLE_MESSAGES + 1)
    stop = call.broker.watch(topic_filter, newest.append)
    call.site.listeners += 1
    try:
        response = await _stream(call, "application/x-ndjson")
        try:
            await _send_samples(call, newest, response)
        except TimeoutError:
            if call.request.transport is not None:
                call.request.transport.abort()
        return response
    finally:
        call.site.listeners -= 1
        call.gateway.driver.turn()
        stop()


async def _send_samples(call: ApiRequest, newest: deque[Message], response: web.StreamResponse) -> None:
    quiet = QUIET_SAMPLES
    while call.site.guard.still_admits(call.identity):
        skipped = len(newest) > SAMPLE_MESSAGES
        if newest or quiet >= QUIET_SAMPLES:
            call.gateway.driver.turn()
            messages = [message_json(each, call.clock.now) for each in list(newest)[-SAMPLE_MESSAGES:]]
            line = json.encode({"messages": messages, "skipped": skipped})
            newest.clear()
            quiet = 0
            async with asyncio.timeout(STALL_S):
                await response.write(line + b"\n")
        quiet += 1
        await asyncio.sleep(FLOODED_EVERY_S if skipped else SAMPLE_EVERY_S)


async def _stream(call: ApiRequest, content_type: str) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type, "X-Accel-Buffering": "no"})
    await response.prepare(call.request)
    return response


async def _readable(call: ApiRequest, topic_filter: str) -> list[Message]:
    _check_filter(call, topic_filter)
    found, may_read = call.broker.retained.matching(topic_filter), call.identity.may_subscribe
    if may_read(topic_filter):
        return found
    return [each async for part in slices(call.gateway, found) for each in part if may_read(each.topic)]


def _check_filter(call: ApiRequest, topic_filter: str) -> None:
    _check_length(topic_filter)
    check_filter(topic_filter)
    if topic_filter.startswith(SHARE):
        raise UserError("A shared subscription would take messages from its group. Leave out $share/NAME/.")
    if topic_filter.count("/") >= call.broker.limits.topic_levels:
        raise UserError(f"A filter may have at most {call.broker.limits.topic_levels} levels.")


def _check_length(topic: str) -> None:
    if len(topic.encode(errors="replace")) > 65_535:
        raise UserError("A topic may have at most 65,535 bytes.")


def _level(call: ApiRequest, prefix: str, level: str, node: Node[Slot]) -> dict[str, Any]:
    topic, may_read = prefix + level, call.identity.may_subscribe
    message = node.value.message if node.value is not None and may_read(topic) else None
    return {
        "level": level,
        "topic": topic,
        "branches": bool(node.children),
        "count": node.count if may_read(topic + "/#") else None,
        "message": None if message is None else message_json(message, call.clock.now),
    }


def _leads_to_readable(topic: str, node: Node[Slot], filters: tuple[str, ...]) -> bool:
    """Whether one of the filters matches a retained topic at or below this node."""
    levels = topic.split("/")
    usable = [each for each in filters if not (topic.startswith("$") and each[0] in "+#")]  # [MQTT-4.7.2-1]
    return any(_reaches(levels, node, each.split("/")) for each in usable)


def _reaches(levels: list[str], node: Node[Slot], wanted: list[str]) -> bool:
    """Follows a filter, first along the levels that lead to a node and then through the tree below it."""
    if not wanted:
        return not levels and node.value is not None
    first, *rest = wanted
    if first == "#":
        return True
    if levels:
        return first in ("+", levels[0]) and _reaches(levels[1:], node, rest)
    if first == "+":
        return any(_reaches([], child, rest) for child in node.children.values())
    return first in node.children and _reaches([], node.children[first], rest)
