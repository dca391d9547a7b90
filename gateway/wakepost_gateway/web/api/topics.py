"""Endpoints for topics: browsing and clearing retained messages, publishing, and streaming live messages."""

import asyncio
import heapq
from collections import deque
from collections.abc import Iterator
from http import HTTPStatus
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, json

from wakepost_gateway.broker.auth.identity import RuledIdentity
from wakepost_gateway.broker.checks import check_message
from wakepost_gateway.broker.routing.retained import Slot
from wakepost_gateway.config.types import Qos
from wakepost_gateway.config.units import format_size
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.topics import SHARE, check_filter, check_topic
from wakepost_gateway.mqtt.tree import Node
from wakepost_gateway.net.pacing import SLICE_SIZE, in_slices, paced
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.web.api.messages import PREVIEW_BYTES, message_json
from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.api.transfers import Transfers, start_response
from wakepost_gateway.web.errors import ApiError
from wakepost_gateway.web.guard import Guard

SAMPLE_INTERVAL_S = 0.25
OVERLOADED_SAMPLE_INTERVAL_S = 1.0  # Used while messages are being skipped, to spare the broker.
SAMPLE_MESSAGES = 100
SAMPLE_BYTES = 400_000
MAX_IDLE_SAMPLES = 20  # After this many with no messages, an empty line of JSON detects a closed connection.
WRITE_TIMEOUT_S = 10
MAX_STREAMS = 32
CLEARED_PER_COMMIT = 250

TopicText = Annotated[str, Meta(pattern="^[^\0]*$")]


class ChildrenQuery(Arguments):
    parent: str | None = None
    limit: Annotated[int, Meta(ge=1, le=5000)] = 100


class FilterQuery(Arguments):
    filter: TopicText


class Clearing(FilterQuery):
    search: str = ""
    version: int | None = None  # From a listing, so that what was retained since then is left alone.


class RetainedQuery(Arguments):
    filter: TopicText = "#"
    search: str = ""
    limit: Annotated[int, Meta(ge=0)] | None = None
    payload_bytes: Annotated[int, Meta(ge=0)] = PREVIEW_BYTES


class NewMessage(Arguments):
    topic: TopicText
    payload: str = ""
    encoding: Literal["text", "hex"] = "text"
    qos: Qos = 1
    retain: bool = False
    expiry_s: Annotated[float, Meta(ge=1, lt=2**32)] | None = None


async def list_children(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    """Lists the levels directly below one node of the tree of retained topics."""
    query, tree = await request.arguments(ChildrenQuery), request.broker.retained.tree
    node = tree.root if query.parent is None else tree.node(query.parent)
    children = {} if node is None else node.children
    prefix = "" if query.parent is None else query.parent + "/"
    identity = request.identity
    if isinstance(identity, RuledIdentity) and not (prefix and identity.may_read_all(prefix + "#")):
        children = {
            level: child
            async for part in in_slices(request.driver, list(children.items()))
            for level, child in part
            if _has_readable_topic(prefix + level, child, identity)
        }
    first = [(level, children[level]) for level in heapq.nsmallest(query.limit, children)]
    levels = (_level_json(request, prefix, level, child) for level, child in first)
    return await transfers.send_list(request, {"total": len(children)}, "levels", levels)


async def list_retained(transfers: Transfers, request: ApiRequest) -> web.StreamResponse:
    query = await request.arguments(RetainedQuery)
    version = request.broker.retained.version
    found = await _readable_retained(request, query.filter, query.search)
    first = found[: query.limit]
    messages = (message_json(each, request.clock.now, query.payload_bytes) for each in first)
    may_clear = request.identity.may_write(query.filter) or all(
        [
            request.identity.may_write(each.topic)
            async for part in in_slices(request.driver, found)
            for each in part
        ]
    )
    fields = {"total": len(found), "version": version, "may_clear": may_clear}
    return await transfers.send_list(request, fields, "messages", messages)


async def clear_retained(request: ApiRequest) -> object:
    """Clears the matching messages that the user may read, or none if the user may not write to all of them."""
    query, retained = await request.arguments(Clearing), request.broker.retained
    version = retained.version if query.version is None else query.version
    found = await _readable_retained(request, query.filter, query.search)
    if query.filter.startswith("$") or not request.identity.may_write(query.filter):
        async for part in in_slices(request.driver, found):
            for message in part:
                if retained.is_unchanged_since(message.topic, version):
                    request.identity.check_publish(request.broker.router.route(message.topic))
    request.broker.check_disk()
    total, cleared = len(found), 0
    while found:  # In many commits, so that those of other clients stay quick.
        request.driver.turn()
        for message in [found.pop() for _ in range(min(len(found), CLEARED_PER_COMMIT))]:
            if retained.is_unchanged_since(message.topic, version):
                request.broker.clear_retained(message.topic)
                cleared += 1
        await request.wait_for_commit()
    return {"cleared": cleared, "kept": total - cleared}


async def publish(transfers: Transfers, request: ApiRequest) -> object:
    max_packet_bytes = request.broker.limits.maximum_packet_size
    new = await transfers.read_arguments(request, NewMessage, 2 * max_packet_bytes + 100_000)
    _check_length(new.topic)
    check_topic(new.topic)
    try:
        payload = bytes.fromhex(new.payload) if new.encoding == "hex" else new.payload.encode()
    except ValueError:
        raise UserError("A payload in hex must be pairs of the digits 0 to 9 and a to f.") from None
    expires_at = NEVER if new.expiry_s is None else request.clock.now + new.expiry_s
    message = Message(new.topic, payload, new.qos, new.retain, b"", expires_at)
    if message.size > max_packet_bytes:
        raise UserError(
            f"The message is larger than limits.maximum_packet_size, {format_size(max_packet_bytes)}."
        )
    check_message(message, request.broker.limits)
    request.check_write(new.topic)
    has_subscribers = request.broker.publish(message, request.identity) == 0
    if message.batch or message.retain or request.broker.services.memory.must_commit:
        await request.wait_for_commit()
    return {"heard": has_subscribers}


class Sample:
    """The newest messages on a stream. Of a large one it keeps only the preview."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.newest: deque[tuple[int, Message | dict[str, Any]]] = deque()  # Each with its size.
        self._size = 0
        self.skipped = False

    def add(self, message: Message) -> None:
        size = min(message.size, len(message.topic) + 2 * PREVIEW_BYTES)
        self.newest.append(
            (size, message if size == message.size else message_json(message, self._clock.now))
        )
        self._size += size
        while len(self.newest) > SAMPLE_MESSAGES or self._size > SAMPLE_BYTES:
            self._size -= self.newest.popleft()[0]
            self.skipped = True

    def take_json(self) -> bytes:
        now = self._clock.now
        messages = [message_json(each, now) if isinstance(each, Message) else each for _, each in self.newest]
        line = json.encode({"messages": messages, "skipped": self.skipped})
        self.newest.clear()
        self._size, self.skipped = 0, False
        return line


class MessageStreams:
    """Streams live messages over HTTP, as one line of JSON for each sample of the traffic.

    A stream holds only the newest messages, so its memory is bounded however fast they are published.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._open_count = 0

    async def subscribe(self, request: ApiRequest) -> web.StreamResponse:
        topic_filter = (await request.arguments(FilterQuery)).filter
        _check_filter(request, topic_filter)
        identity = request.identity
        reads_all = identity.may_read_all(topic_filter)
        if not (isinstance(identity, RuledIdentity) and identity.may_read_some(topic_filter)):
            request.check_read(topic_filter)
        if self._open_count >= MAX_STREAMS:
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, f"{MAX_STREAMS} subscriptions are open. Close one.")
        sample = Sample(request.clock)

        def add_if_readable(message: Message) -> None:
            if identity.may_read_all(message.topic):
                sample.add(message)

        unsubscribe = request.broker.watch(topic_filter, sample.add if reads_all else add_if_readable)
        self._open_count += 1
        try:
            response = await start_response(request, "application/x-ndjson")
            try:
                await self._send_samples(request, sample, response)
            except TimeoutError:
                if request.http.transport is not None:
                    request.http.transport.abort()
            return response
        finally:
            self._open_count -= 1
            request.driver.turn()
            unsubscribe()

    async def _send_samples(self, request: ApiRequest, sample: Sample, response: web.StreamResponse) -> None:
        idle_samples = MAX_IDLE_SAMPLES
        while self._guard.is_still_valid(request.identity):
            skipped = sample.skipped
            if sample.newest or idle_samples >= MAX_IDLE_SAMPLES:
                request.driver.turn()
                line = sample.take_json()
                idle_samples = 0
                async with asyncio.timeout(WRITE_TIMEOUT_S):
                    await response.write(line + b"\n")
            idle_samples += 1
            await asyncio.sleep(OVERLOADED_SAMPLE_INTERVAL_S if skipped else SAMPLE_INTERVAL_S)


async def _readable_retained(request: ApiRequest, topic_filter: str, search: str) -> list[Message]:
    _check_filter(request, topic_filter)
    text, may_read = search.strip().casefold(), request.identity.may_read_all
    reads_all, found = may_read(topic_filter), list[Message]()
    async for some in paced(request.driver, _walk(request.broker.retained.tree.root, topic_filter)):
        found += [each for each in some if text in each.topic.casefold()] if text else some
    if reads_all:
        return found
    return [each async for part in in_slices(request.driver, found) for each in part if may_read(each.topic)]


def _walk(root: Node[Slot], topic_filter: str) -> Iterator[list[Message]]:
    """The messages that match a filter, level by level in order, a few at a time. The tree may change in between."""
    levels = topic_filter.split("/")
    stack = [(root, 0)]  # Each node, with the index of the filter's level that applies to its children.
    while stack:
        found = []
        for _ in range(SLICE_SIZE):
            if not stack:
                break
            node, index = stack.pop()
            level = levels[index] if index < len(levels) else None
            if level in (None, "#") and node.value is not None and node.value.message is not None:
                found.append(node.value.message)
            if not (children := node.children):
                continue
            if level in ("+", "#"):
                # [MQTT-4.7.2-1]
                names = [each for each in children if node is not root or not each.startswith("$")]
                below = index + (level == "+")
                stack += [(children[name], below) for name in sorted(names, reverse=True)]
            elif level in children:
                stack.append((children[level], index + 1))
        yield found


def _check_filter(request: ApiRequest, topic_filter: str) -> None:
    _check_length(topic_filter)
    check_filter(topic_filter)
    if topic_filter.startswith(SHARE):
        raise UserError("A shared subscription would take messages from its group. Leave out $share/NAME/.")
    if topic_filter.count("/") >= request.broker.limits.topic_levels:
        raise UserError(f"A filter may have at most {request.broker.limits.topic_levels} levels.")


def _check_length(topic: str) -> None:
    if len(topic.encode(errors="replace")) > 65_535:
        raise UserError("A topic may have at most 65,535 bytes.")


def _level_json(request: ApiRequest, prefix: str, level: str, node: Node[Slot]) -> dict[str, Any]:
    topic, may_read = prefix + level, request.identity.may_read_all
    message = node.value.message if node.value is not None and may_read(topic) else None
    return {
        "level": level,
        "topic": topic,
        "branches": bool(node.children),
        "count": node.count if may_read(topic + "/#") else None,
        "may_clear": request.identity.may_write(topic + "/#"),
        "message": None if message is None else message_json(message, request.clock.now),
    }


def _has_readable_topic(topic: str, node: Node[Slot], identity: RuledIdentity) -> bool:
    """Whether the user may read a retained topic at or below this node."""
    levels = topic.split("/")
    return any(
        identity.may_read_all(slot.topic)
        for each in identity.read_filters()
        for slot in _matching_below(levels, node, each.split("/"))
    )


def _matching_below(levels: list[str], node: Node[Slot], filter_levels: list[str]) -> Iterator[Slot]:
    """Matches a filter's levels first against `levels`, the path to `node`, and then against the tree below it."""
    first, rest = filter_levels[0] if filter_levels else None, filter_levels[1:]
    if node.value is not None and (first == "#" or (first is None and not levels)):
        yield node.value
    if first == "#":
        for child in node.children.values():
            yield from _matching_below([], child, filter_levels)
    elif levels:
        if first in ("+", levels[0]):
            yield from _matching_below(levels[1:], node, rest)
    elif first == "+":
        for child in node.children.values():
            yield from _matching_below([], child, rest)
    elif first in node.children:
        yield from _matching_below([], node.children[first], rest)
