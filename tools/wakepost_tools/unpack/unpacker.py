"""Publishes the messages of one pack at a time, and acknowledges the pack once the broker has accepted them all."""

from collections import Counter, deque
from typing import Protocol

from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.packs import BadPack, Entry, Pack
from wakepost_gateway.client.connection import ClientConnection, explain
from wakepost_gateway.client.rate_limiter import RateLimiter
from wakepost_gateway.client.reconnector import Reconnector
from wakepost_gateway.client.status import Failure
from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.delivery.outbound import EXPIRED, Outbound
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.forwarding import check_properties, forwardable
from wakepost_gateway.mqtt.packets import (
    NEVER,
    PUBACK,
    Ack,
    Connect,
    Message,
    Packet,
    Publish,
    Suback,
    Subscribe,
    Subscription,
)
from wakepost_gateway.mqtt.reasons import ProtocolError, Refusal
from wakepost_gateway.mqtt.topics import has_control_character, has_wildcard
from wakepost_gateway.services import Services

PACKS_IN_FLIGHT = 8
MAX_PAUSE_S = 60
CLOSES_TO_SKIP = (
    4  # A message is skipped once this many connections in a row have ended with only it in flight.
)
SKIPS_TO_BLOCK_TOPIC = 2  # After this many on one topic, the pack's other messages to it are not tried.
REPLAY_NEVER = 2  # A value of the subscription option Retain Handling.

# A message that the broker refuses with one of these is not retried, since it can never succeed.
PERMANENT_ERRORS = (reasons.TOPIC_NAME_INVALID, reasons.PACKET_TOO_LARGE, reasons.PAYLOAD_FORMAT_INVALID)
ALLOWED_PROPERTIES = (
    props.PAYLOAD_FORMAT,
    props.CONTENT_TYPE,
    props.RESPONSE_TOPIC,
    props.CORRELATION_DATA,
    props.USER_PROPERTY,
)


class PackStore(Protocol):
    """What the unpacker needs to store on disk. `State` implements it."""

    def has_seen(self, pack_id: bytes) -> bool: ...

    def mark_seen(self, pack_id: bytes) -> None: ...

    def save_refused(self, payload: bytes) -> str:
        """Saves a refused pack. Returns a phrase for the log, such as "is kept as PATH"."""


class Job:
    """A pack whose messages are being published. The job continues after a reconnect."""

    def __init__(self, publish: Publish, pack: Pack, deliveries: list[Delivery]) -> None:
        self.publish = publish
        self.id = pack.id
        self.unsent = deque(deliveries)
        self.refused: list[Delivery] = []  # To be retried after a pause.
        self.retries = 0
        self.paused_until = 0.0
        self.permanent_error = ""
        # After a connection has ended with messages in flight, the oldest is the suspect and is sent alone.
        self.suspect: Delivery | None = None
        self.closes = 0
        self.skipped_topics: Counter[str] = Counter()  # How many messages have been skipped, by topic.


class Unpacker:
    """The connection's `Handler`. It subscribes to one site's packs."""

    def __init__(
        self, services: Services, settings: LinkSettings, site: str, group: str | None, store: PackStore
    ) -> None:
        self._services = services
        self._site = site
        self._topic = f"{site}/packs"
        self._filter = self._topic if group is None else f"$share/{group}/{self._topic}"
        self._store = store
        self._rate_limiter = RateLimiter(services.clock, settings.limits)
        self._outbound = Outbound(services.clock, None, Queue(), self._on_failed)
        self._inbox: deque[Publish] = deque()  # Packs, which are acknowledged in this order [MQTT-4.6.0-2].
        self._job: Job | None = None
        self._timer = services.timers.new(self._process_inbox)
        self.reconnector = Reconnector(services, settings, self, "wakepost-unpack", packs.MAX_BYTES + 100_000)
        self.subscribed = False  # Whether a subscription has succeeded on any connection so far.
        self.counts: Counter[str] = Counter()

    def prepare_connect(self, connection: ClientConnection, connect: Connect) -> None:
        connect.properties.add(props.RECEIVE_MAXIMUM, PACKS_IN_FLIGHT)

    def on_connect_refused(self, reason: int) -> None:
        pass

    def on_open(self, connection: ClientConnection, session_present: bool) -> None:
        connection.request(
            "subscribe", Subscribe(1, [Subscription(self._filter, 1, False, False, REPLAY_NEVER)])
        )
        self._outbound.attach(connection.channel)
        if self._job is not None and self._job.suspect is not None:
            connection.channel.receive_maximum = 0  # Until SUBACK shows that the connection works.

    def on_packet(self, connection: ClientConnection, packet: Packet) -> None:
        if isinstance(packet, Ack) and packet.kind == PUBACK:
            connection.window.discard("publishes")
            self._outbound.acknowledge(packet)
            _widen(connection)
        elif isinstance(packet, Publish) and packet.qos < 2:
            self._inbox.append(packet)
        elif not isinstance(packet, Suback) or not packet.reasons:
            raise ProtocolError(reasons.PROTOCOL_ERROR, f"packet type {packet.kind} was not expected")
        elif (reason := packet.reasons[0]) >= reasons.FAILURE:
            text = f"the broker denies the subscription to {self._filter!r}: {explain(reason, packet.detail)}"
            connection.end(Failure("credentials", text, reason))
        else:
            connection.window.acknowledge("subscribe")
            _widen(connection)
            self.subscribed = True
            self._services.events.emit("notice", f"unpacking {self._filter}")

    def on_room(self) -> None:
        self._timer.set(self._services.clock.now)

    def on_close(self, connection: ClientConnection, failure: Failure | None) -> None:
        self._outbound.detach()
        self._inbox.clear()
        interrupted = connection.opened_at != NEVER and self._outbound.in_flight > 0
        if interrupted and self._job is not None and failure is not None and failure.kind != "busy":
            self._blame_oldest(connection, self._job, failure)

    def _blame_oldest(self, connection: ClientConnection, job: Job, failure: Failure) -> None:
        """Some brokers close the connection on a message that they dislike. Resending it would stop all packs."""
        queue = self._outbound.queue
        oldest = queue.open[queue.oldest]
        if oldest is not job.suspect:
            job.suspect, job.closes = oldest, 0
        elif self._outbound.in_flight == 1:
            job.closes += 1
            connection.made_progress = True  # While evidence builds up, reconnect without backoff.
        if job.closes >= CLOSES_TO_SKIP:
            self._outbound.withdraw(oldest)
            self.counts["messages"] -= 1
            job.skipped_topics[oldest.message.topic] += 1
            job.permanent_error = (
                f"its message to {oldest.message.topic[:100]!r} ends the connection ({failure.text})"
            )

    def _process_inbox(self) -> None:
        connection = self.reconnector.connection
        if connection is None or not connection.open:
            return
        while self._job is not None or self._inbox:
            if self._job is None:
                self._start_job(connection, self._inbox[0])
            elif self._publish_job(connection, self._job):
                self._finish_job(connection, self._job)
            else:
                break
        if self._outbound.in_flight and "publishes" not in connection.window:
            connection.window.add("publishes", 0)  # One timeout for all of them, which each PUBACK restarts.
            connection.update_timer()

    def _start_job(self, connection: ClientConnection, publish: Publish) -> None:
        try:
            pack = packs.decode(publish.message.payload)
            self._validate(pack)
        except BadPack as error:
            self._refuse(connection, publish, str(error))
            return
        if self._store.has_seen(pack.id):
            self.counts["repeats"] += 1
            self._acknowledge(connection, publish, reasons.SUCCESS)
            return
        unix = self._services.clock.unix()
        made_at = self._services.clock.now - (max(0, unix - pack.time) if unix and pack.time else 0)
        self._job = job = Job(publish, pack, [_delivery(entry, made_at) for entry in pack.entries])
        for delivery in job.unsent:
            try:
                check_properties(delivery.message)
            except Refusal as refusal:
                delivery.message = forwardable(delivery.message)
                job.permanent_error = f"{refusal.detail}, so that property was escaped or left out"

    def _publish_job(self, connection: ClientConnection, job: Job) -> bool:
        """Publishes as much as the broker has room for. Returns whether the job is done."""
        outbound, now = self._outbound, self._services.clock.now
        outbound.pump()
        while job.unsent and outbound.idle and not job.refused:
            if (at := max(self._rate_limiter.next_at, job.paused_until)) > now + 0.001:
                self._timer.set(at)
                return False
            delivery = job.unsent.popleft()
            if job.skipped_topics.get(delivery.message.topic, 0) >= SKIPS_TO_BLOCK_TOPIC:
                continue
            delivery.retain = delivery.retain and connection.retain_available
            delivery.qos = min(delivery.qos, connection.maximum_qos)
            self._rate_limiter.count(delivery.message.size)
            self.counts["messages"] += 1
            outbound.push(delivery)
        if job.refused and not outbound.queue.length:
            job.unsent.extendleft(sorted(job.refused, key=lambda delivery: -delivery.position))
            job.refused.clear()
            job.paused_until = now + min(2.0 ** min(job.retries, 16), MAX_PAUSE_S)
            job.retries += 1
            self._timer.set(job.paused_until)
        return not job.unsent and not outbound.queue.length

    def _finish_job(self, connection: ClientConnection, job: Job) -> None:
        self._job, connection.made_progress = None, True
        self._store.mark_seen(job.id)
        if job.permanent_error:
            self._refuse(connection, job.publish, f"{job.permanent_error}. The rest of it was published")
        else:
            self.counts["packs"] += 1
            self._acknowledge(connection, job.publish, reasons.SUCCESS)

    def _on_failed(self, delivery: Delivery, reason: int, detail: str) -> None:
        """`Outbound` reports a message that the broker refused, or that expired before it was sent."""
        job = self._job
        assert job is not None
        self.counts["messages"] -= 1
        text = f"the broker refuses {delivery.message.topic!r}: {explain(reason, detail)}"
        if reason == EXPIRED:
            self.counts["expired"] += 1
        elif reason in PERMANENT_ERRORS:
            job.permanent_error = text
        else:
            if not job.refused:
                self._services.events.emit("alert", f"{text}. Its pack waits, and is tried again", "", reason)
            job.refused.append(Delivery(delivery.message, delivery.qos, delivery.retain))
            job.refused[-1].position = delivery.position

    def _refuse(self, connection: ClientConnection, publish: Publish, cause: str) -> None:
        self.counts["refused"] += 1
        outcome = self._store.save_refused(publish.message.payload)
        self._services.events.emit("refusal", f"a pack {outcome}: {cause}")
        negative_ack_allowed = self.reconnector.settings.limits.accepts_negative_puback
        self._acknowledge(
            connection, publish, reasons.PAYLOAD_FORMAT_INVALID if negative_ack_allowed else reasons.SUCCESS
        )

    def _acknowledge(self, connection: ClientConnection, publish: Publish, reason: int) -> None:
        """Skips a pack that arrived on an earlier connection. That one is acknowledged when the broker resends it."""
        if self._inbox and self._inbox[0] is publish:
            self._inbox.popleft()
            if publish.qos:
                connection.channel.send(Ack(PUBACK, publish.packet_id, reason))

    def _validate(self, pack: Pack) -> None:
        """Raises `BadPack` unless every message is valid MQTT, on a topic of this site."""
        for topic in {entry.topic for entry in pack.entries}:
            if not topic.startswith(self._site + "/") or topic == self._topic:
                raise BadPack(f"it names {topic[:200]!r}, which is not a device's topic under {self._site}/")
            if has_wildcard(topic) or has_control_character(topic) or len(topic.encode()) > 65_535:
                raise BadPack(f"it names {topic[:200]!r}, which is not a valid topic")
        for encoded in {entry.properties for entry in pack.entries}:
            try:
                properties = props.decode_properties(encoded, props.IN_PUBLISH)
            except ProtocolError as error:
                raise BadPack(f"it holds bad properties: {error.detail}") from None
            if properties.without(*ALLOWED_PROPERTIES).items:
                raise BadPack("it holds properties that no message may have")


def _widen(connection: ClientConnection) -> None:
    """Allows one more message in flight, up to the broker's Receive Maximum."""
    connection.channel.receive_maximum = min(
        connection.channel.receive_maximum + 1, connection.receive_maximum
    )


def _delivery(entry: Entry, made_at: float) -> Delivery:
    """QoS 2 is lowered to 1, since `unpack` does not store packet identifiers across a restart."""
    expires_at = NEVER if entry.expiry_s is None else made_at + entry.expiry_s
    message = Message(entry.topic, entry.payload, 1, entry.retain, entry.properties, expires_at)
    return Delivery(message, min(entry.qos, 1), entry.retain)
