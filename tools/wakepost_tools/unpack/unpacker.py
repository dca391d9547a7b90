"""Takes packs from the broker, has their messages published, and only then acknowledges and confirms them."""

from collections import Counter, deque
from functools import partial
from typing import Protocol

from msgspec import json

from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.packs import BadPack, Dictionary, Pack, UnknownDictionary
from wakepost_gateway.bridge.session import MAX_FILTERS_PER_PACKET, REPLAY_NEVER
from wakepost_gateway.client.connection import ClientConnection, explain
from wakepost_gateway.client.rate_limiter import RateLimiter
from wakepost_gateway.client.reconnector import Reconnector
from wakepost_gateway.client.status import Failure
from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt import reasons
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
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.mqtt.topics import has_wildcard, is_too_long
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.runtime.timers import Timer
from wakepost_gateway.services import Services
from wakepost_tools.unpack.members import Members
from wakepost_tools.unpack.publisher import Job, Publisher
from wakepost_tools.unpack.sites import Site, SiteFilters

PACKS_IN_FLIGHT = 32
MAX_INBOX_AT_QOS_0 = 2000  # Flow control does not limit these. A gateway resends one that is dropped.
# Waiting packs are published together, up to these sizes, so that small ones need not each wait for a round trip.
BATCH_MESSAGES, BATCH_BYTES = 2000, 1_000_000
RECEIPT_DELAY_S = 0.5  # Even a prompt receipt waits this long, so that a run of packs shares one.
# Beyond this, the site that has been silent for longest is forgotten until it sends again.
MAX_SITES = 20_000
COUNTS = ("packs", "messages", "repeats", "expired", "refused", "unreadable", "receipts")


class PackStore(Protocol):
    """What the unpacker needs to store on disk. `State` implements it."""

    def has_seen(self, key: bytes) -> bool: ...

    def mark_seen(self, keys: list[bytes]) -> None: ...

    def save_refused(self, payload: bytes) -> str:
        """Saves a refused pack. Returns a phrase for the log, such as "is kept as PATH"."""


class Unpacker:
    """The connection's `Handler`."""

    def __init__(
        self,
        services: Services,
        settings: LinkSettings,
        filters: SiteFilters,
        group: str | None,
        store: PackStore,
    ) -> None:
        self._services = services
        self._filters = filters
        self._group = group
        self._share = ""  # What the filters of packs begin with.
        self._members: Members | None = None
        self._store = store
        self._inbox_job = SlicedJob(services.timers, services.clock, self._process_inbox)
        limits = settings.limits
        self._rate_limiter = RateLimiter(services.clock, limits) if limits.publishes_a_second else None
        # One site's missing rights must not hold up the others.
        self._publisher = Publisher(services, self._rate_limiter, not filters.many, self._inbox_job.run_by)
        self._inbox: deque[Publish] = deque()
        self._acks: list[Ack] = []  # Sent when the batch is done, in the order of arrival [MQTT-4.6.0-2].
        self._subscribing: dict[int, list[Subscription]] = {}  # By packet identifier.
        self._receipt_timers: dict[str, Timer] = {}
        self._busy: Counter[str] = Counter()  # By site, its messages in the inbox and its packs in the batch.
        self._counts: Counter[str] = Counter()
        self.starts_batches = True  # Cleared before a stop. The broker keeps the packs that then wait.
        self.sites: dict[str, Site] = {}  # The one that sent last is last.
        self.reconnector = Reconnector(services, settings, self, "wakepost-unpack", packs.MAX_BYTES + 100_000)
        self.subscribed = False  # Whether subscribing has succeeded on any connection so far.

    @property
    def counts(self) -> dict[str, int]:
        return {name: self._counts[name] for name in COUNTS} | {"expired": self._publisher.expired}

    @property
    def problem(self) -> str:
        """Why packs are not being unpacked, or "" if they are."""
        if self.reconnector.state != "connected" or self._subscribing:
            return "not connected to the broker"
        return "the broker refuses the messages of a pack" if self._publisher.retries else ""

    @property
    def is_publishing(self) -> bool:
        """Whether a batch is under way, and nothing holds it up."""
        return bool(self._publisher.jobs) and not self.problem

    def stop(self) -> None:
        """Sends the receipts that were waiting, and disconnects."""
        for site in self.sites.values():
            if site.has_news:
                site.wants_resend = False
                self._send_receipt(site)
        self.reconnector.stop()

    def prepare_connect(self, connection: ClientConnection, connect: Connect) -> None:
        connect.properties.add(props.RECEIVE_MAXIMUM, PACKS_IN_FLIGHT)

    def on_connect_refused(self, reason: int) -> None:
        pass

    def on_open(self, connection: ClientConnection, session_present: bool) -> None:
        """Every member of a group needs every dictionary. The retained ones also tell which sites match a filter."""
        wanted, self._subscribing = [], {}
        if self._group is not None and connection.sharing_available:
            self._share, self._members = f"$share/{self._group}/", None
        elif self._group is not None:
            topic, own_id = f"wakepost-unpack/{self._group}", self.reconnector.client_id
            self._share = ""
            self._members = self._members or Members(self._services, topic, own_id, self._catch_up)
            wanted.append(Subscription(topic, 1, False, False, REPLAY_NEVER))
        for each in self._filters.filters:
            wanted.append(Subscription(f"{each}/dictionary", 1))
            wanted.append(Subscription(f"{self._share}{each}/packs", 1, False, False, REPLAY_NEVER))
        packet_ids = self._publisher.outbound.spare_packet_ids()
        for start in range(0, len(wanted), MAX_FILTERS_PER_PACKET):
            packet_id = next(packet_ids)
            self._subscribing[packet_id] = subscriptions = wanted[start : start + MAX_FILTERS_PER_PACKET]
            connection.request(("subscribe", packet_id), Subscribe(packet_id, subscriptions))
        self._publisher.outbound.attach(connection.channel)
        if self._publisher.suspect is not None:
            connection.channel.receive_maximum = 0  # Until SUBACK shows that the connection works.

    def on_packet(self, connection: ClientConnection, packet: Packet) -> None:
        if isinstance(packet, Ack) and packet.kind == PUBACK:
            connection.window.discard("publishes")
            self._publisher.outbound.acknowledge(packet)
            if connection.channel.receive_maximum < connection.receive_maximum:
                connection.channel.receive_maximum += 1
        elif (
            isinstance(packet, Publish)
            and self._members
            and packet.topic == self._members.topic
            and not packet.qos
        ):
            self._members.on_heartbeat(packet.message.payload)
        elif isinstance(packet, Publish) and packet.qos < 2:
            if packet.qos or len(self._inbox) < MAX_INBOX_AT_QOS_0:
                self._inbox.append(packet)
                self._busy[packet.topic.rpartition("/")[0]] += 1
        elif isinstance(packet, Suback) and packet.packet_id in self._subscribing:
            self._on_suback(connection, packet)
        else:
            raise ProtocolError(reasons.PROTOCOL_ERROR, f"packet type {packet.kind} was not expected")

    def on_room(self) -> None:
        self._inbox_job.run_soon()

    def on_close(self, connection: ClientConnection, failure: Failure | None) -> None:
        """The batch goes on after a reconnect. Its packs are acknowledged when the broker resends them."""
        self._publisher.outbound.detach()
        self._inbox.clear()
        self._acks.clear()
        self._busy = Counter(job.site for job in self._publisher.jobs)
        interrupted = connection.opened_at != NEVER and self._publisher.outbound.in_flight > 0
        if interrupted and failure is not None and failure.kind != "busy":
            self._publisher.blame_oldest(connection, failure)

    def _on_suback(self, connection: ClientConnection, suback: Suback) -> None:
        connection.window.acknowledge(("subscribe", suback.packet_id))
        for subscription, reason in zip(
            self._subscribing.pop(suback.packet_id), suback.reasons, strict=False
        ):
            if reason >= reasons.FAILURE:
                name = subscription.topic_filter
                text = f"the broker denies the subscription to {name!r}: {explain(reason, suback.detail)}"
                if not name.endswith("/dictionary"):
                    connection.end(Failure("credentials", text, reason))
                    return
                self._services.events.emit("alert", f"{text}. Packs will be larger", "", reason)
        if self._subscribing:
            return
        connection.channel.receive_maximum = max(connection.channel.receive_maximum, 1)
        self.subscribed = True
        names = ", ".join(f"{self._share}{each}/packs" for each in self._filters.filters)
        self._services.events.emit("notice", f"unpacking {names}")
        if self._members is not None:
            self._members.start(connection)
        self._catch_up()

    def _catch_up(self) -> None:
        """Asks for the packs that were missed while we were not subscribed, or while another member had their site."""
        for name in [*self.sites, *[each for each in self._filters.filters if not has_wildcard(each)]]:
            self._request_resend(self._site(name))

    def _process_inbox(self) -> bool:
        connection, publisher = self.reconnector.connection, self._publisher
        if connection is None or not connection.open:
            return False
        while publisher.jobs or (self._inbox and self.starts_batches):
            if not publisher.jobs:
                self._start_batch()
            if not publisher.publish(connection):
                break
            self._finish_batch(connection)
        if publisher.outbound.in_flight and "publishes" not in connection.window:
            connection.window.add("publishes", 0)  # One timeout for all of them, which each PUBACK restarts.
            connection.update_timer()
        return False

    def _start_batch(self) -> None:
        count = size = 0
        while self._inbox and count < BATCH_MESSAGES and size < BATCH_BYTES:
            publish = self._inbox.popleft()
            name, _, kind = publish.topic.rpartition("/")
            job, reason = None, reasons.SUCCESS
            try:
                job = self._open(name, kind, publish.message.payload)
            except BadPack as error:
                reason = self._refuse(publish.message.payload, str(error))
            if job is None:
                self._busy[name] -= 1
            else:
                self._publisher.add(job)
                count += len(job.deliveries)
                size += sum([each.message.size for each in job.deliveries])
            if publish.qos:
                self._acks.append(Ack(PUBACK, publish.packet_id, reason))

    def _open(self, name: str, kind: str, payload: bytes) -> Job | None:
        """Returns None if there is nothing to publish. Raises `BadPack` for what cannot be read at all."""
        if name not in self.sites and name not in self._filters:
            raise BadPack(f"it came from {name[:200]!r}, through a subscription that an earlier run made")
        if is_too_long(f"{name}/receipts"):
            raise BadPack(f"it came from {name[:200]!r}, a name too long for the topic of its receipts")
        site = self._site(name)
        if kind == "dictionary":
            if payload:  # An empty one only deletes the retained message.
                self._take_dictionary(site, Dictionary(payload))
            return None
        if not self._owns(site):
            return None
        try:
            pack = packs.decode(payload, site.dictionaries)
        except UnknownDictionary:
            self._counts["unreadable"] += 1
            self._request_resend(site)
            return None
        try:
            self._filters.check(name, pack)
        except BadPack as error:
            self._refuse(packs.encode(pack), str(error))
            self._confirm(site, pack, 0)
            return None
        if any(job.pack.id == pack.id and job.site == name for job in self._publisher.jobs):
            self._counts["repeats"] += 1
        # A state folder from version 0.1.0 holds the id alone.
        elif self._store.has_seen(_key(name, pack)) or self._store.has_seen(pack.id):
            self._counts["repeats"] += 1
            self._confirm(site, pack, 0)
        else:
            is_small = payload.startswith(packs.SMALL_MAGIC)
            return Job(name, pack, site.dictionaries[0].receipt_wait_s if is_small else 0)
        return None

    def _take_dictionary(self, site: Site, dictionary: Dictionary) -> None:
        site.add_dictionary(dictionary)
        site.wants_resend |= dictionary.empty  # With this, a gateway asks whether we have missed anything.
        self._schedule_receipt(site, 0)

    def _finish_batch(self, connection: ClientConnection) -> None:
        jobs, connection.made_progress = self._publisher.take_jobs(), True
        if keys := [_key(job.site, job.pack) for job in jobs if not job.forbidden]:
            self._store.mark_seen(keys)
        for job in jobs:
            site = self._site(job.site)
            self._busy[job.site] -= 1
            self._counts["messages"] += len(job.deliveries) - job.failures
            site.forbidden = bool(job.forbidden)
            if job.forbidden:
                self._refuse(packs.encode(job.pack), f"{job.forbidden}. Its gateway keeps it too")
                continue
            if job.permanent_error:
                self._refuse(packs.encode(job.pack), f"{job.permanent_error}. The rest of it was published")
            else:
                self._counts["packs"] += 1
            self._confirm(site, job.pack, job.receipt_wait_s)
        for ack in self._acks:
            connection.channel.send(ack)
        self._acks.clear()
        self._busy = +self._busy  # Drops the counts that have reached zero.

    def _refuse(self, payload: bytes, cause: str) -> int:
        """Keeps a copy, and returns the reason code with which to refuse it."""
        self._counts["refused"] += 1
        self._services.events.emit("refusal", f"a pack {self._store.save_refused(payload)}: {cause}")
        may_refuse = self.reconnector.settings.limits.accepts_negative_puback
        return reasons.PAYLOAD_FORMAT_INVALID if may_refuse else reasons.SUCCESS

    def _site(self, name: str) -> Site:
        if name in self.sites:
            site = self.sites[name] = self.sites.pop(name)
        else:
            site = self.sites[name] = Site(name)
            self._receipt_timers[name] = self._services.timers.new(partial(self._send_receipt, site))
            self._request_resend(site)
        if len(self.sites) > MAX_SITES:
            self._receipt_timers.pop(self.sites.pop(next(iter(self.sites))).name).discard()
        return site

    def _owns(self, site: Site) -> bool:
        return self._members is None or self._members.owns(site.name)

    def _confirm(self, site: Site, pack: Pack, wait_s: float) -> None:
        site.add_done(pack.id)
        self._schedule_receipt(site, 0 if site.wants_resend else wait_s)
        if site.receipt_is_full:
            self._send_receipt(site)

    def _request_resend(self, site: Site) -> None:
        site.wants_resend = True
        self._schedule_receipt(site, 0)

    def _schedule_receipt(self, site: Site, wait_s: float) -> None:
        site.receipt_at = min(site.receipt_at, self._services.clock.now + wait_s + RECEIPT_DELAY_S)
        self._receipt_timers[site.name].set(site.receipt_at)

    def _send_receipt(self, site: Site) -> None:
        """Receipts use QoS 0, which costs the gateway fewer bytes. It asks again if one is lost."""
        connection, limiter = self.reconnector.connection, self._rate_limiter
        if connection is None or not connection.open:
            return  # Subscribing again schedules a receipt for every site.
        now, timer = self._services.clock.now, self._receipt_timers[site.name]
        # If a receipt ended the connection, a message that is being tested would get the blame.
        if self._publisher.suspect is not None or (
            limiter is not None and limiter.next_at > now + RECEIPT_DELAY_S
        ):
            timer.set(now + RECEIPT_DELAY_S)
            return
        timer.cancel()
        site.receipt_at = NEVER
        if not self._owns(site) and not site.has_news:
            return
        payload = json.encode(site.take_receipt(self._busy[site.name] > 0 or not self._owns(site)))
        connection.channel.send(Publish(Message(f"{site.name}/receipts", payload), 0, False))
        self._counts["receipts"] += 1
        if limiter is not None:
            limiter.count(len(payload))


def _key(site: str, pack: Pack) -> bytes:
    """Includes the site, so that no site can make another's packs look like repeats."""
    return pack.id + site.encode()
