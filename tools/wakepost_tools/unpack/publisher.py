"""Publishes the messages of a batch of packs, until the broker has accepted each or it is clear that it never will."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from wakepost_gateway.bridge.packs import Pack
from wakepost_gateway.client.backoff import backoff_s
from wakepost_gateway.client.connection import ClientConnection, explain
from wakepost_gateway.client.rate_limiter import RateLimiter
from wakepost_gateway.client.status import Failure
from wakepost_gateway.delivery.outbound import EXPIRED, Outbound
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.forwarding import check_properties, forwardable
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.services import Services

MAX_PAUSE_S = 60
# A message is skipped once this many connections in a row have ended with only it in flight.
CLOSES_TO_SKIP = 4
SKIPS_TO_BLOCK_TOPIC = 2  # After this many on one topic, the batch's other messages to it are not tried.
# A message that the broker refuses with one of these is not retried, since it can never succeed.
PERMANENT_ERRORS = (reasons.TOPIC_NAME_INVALID, reasons.PACKET_TOO_LARGE, reasons.PAYLOAD_FORMAT_INVALID)


@dataclass
class Job:
    """A pack whose messages are being published. The job continues after a reconnect."""

    site: str
    pack: Pack
    receipt_wait_s: float  # How long its receipt may wait for later packs.
    deliveries: list[Delivery] = field(default_factory=list)
    failures: int = 0  # How many of its messages were not published.
    permanent_error: str = ""
    forbidden: str = ""  # Why the broker does not let us publish it, if it has been given up for that.


class Publisher:
    def __init__(
        self,
        services: Services,
        rate_limiter: RateLimiter | None,
        waits_for_rights: bool,
        run_by: Callable[[float], None],
    ) -> None:
        """With `waits_for_rights`, a forbidden message is retried. `run_by` asks for a later call of `publish`."""
        self._services = services
        self._rate_limiter = rate_limiter
        self._waits_for_rights = waits_for_rights
        self._run_by = run_by
        self.outbound = Outbound(services.clock, None, Queue(), self._on_failed)
        self.jobs: list[Job] = []
        self.expired = 0
        self.retries = 0  # Of this batch's refused messages.
        # After a connection has ended with messages in flight, the oldest is the suspect and is sent alone.
        self.suspect: Delivery | None = None
        self._closes = 0
        self._unsent: deque[Delivery] = deque()
        self._refused: list[Delivery] = []  # To be retried after a pause.
        self._paused_until = 0.0
        self._skipped_topics: Counter[str] = Counter()  # How many messages have been skipped, by topic.
        self._job_by_delivery: dict[Delivery, Job] = {}  # It is filled only when a message fails.

    def add(self, job: Job) -> None:
        """QoS 2 is lowered to 1, since `unpack` does not store packet identifiers across a restart."""
        clock, time = self._services.clock, job.pack.time
        made_at = clock.now - (max(0, unix - time) if time and (unix := clock.unix()) else 0)
        for topic, payload, qos, retain, properties, expiry_s in job.pack.entries:
            message = Message(
                topic, payload, 1, retain, properties, NEVER if expiry_s is None else made_at + expiry_s
            )
            if properties:
                try:
                    check_properties(message)
                except Refusal as refusal:
                    message = forwardable(message)
                    job.permanent_error = f"{refusal.detail}, so that property was escaped or left out"
            job.deliveries.append(Delivery(message, 1 if qos else 0, retain))
        self.jobs.append(job)
        self._unsent += job.deliveries

    def publish(self, connection: ClientConnection) -> bool:
        """Publishes as much as the broker has room for. Returns whether the batch is done."""
        outbound, unsent, limiter, now = (
            self.outbound,
            self._unsent,
            self._rate_limiter,
            self._services.clock.now,
        )
        restricted = not connection.retain_available or not connection.maximum_qos
        outbound.pump()
        if self._paused_until > now + 0.001:
            self._run_by(self._paused_until)
            return False
        while unsent and outbound.idle and not self._refused:
            if limiter is not None:
                if limiter.next_at > now + 0.001:
                    self._run_by(limiter.next_at)
                    return False
                limiter.count(unsent[0].message.size)
            delivery = unsent.popleft()
            if restricted:
                delivery.retain = delivery.retain and connection.retain_available
                delivery.qos = min(delivery.qos, connection.maximum_qos)
            if self._skipped_topics and self._skipped_topics[delivery.message.topic] >= SKIPS_TO_BLOCK_TOPIC:
                self._job_of(delivery).failures += 1
            else:
                outbound.push(delivery)
        if self._refused and not outbound.queue.length:
            unsent.extendleft(sorted(self._refused, key=lambda delivery: -delivery.position))
            self._refused.clear()
            self._paused_until = now + backoff_s(1, self.retries, MAX_PAUSE_S)
            self.retries += 1
            self._run_by(self._paused_until)
        return not unsent and not outbound.queue.length

    def take_jobs(self) -> list[Job]:
        """Ends a batch that is done."""
        jobs, self.jobs, self.retries, self.suspect = self.jobs, [], 0, None
        self._skipped_topics.clear()
        self._job_by_delivery.clear()
        return jobs

    def blame_oldest(self, connection: ClientConnection, failure: Failure) -> None:
        """Some brokers close the connection on a message that they dislike. Resending it would stop all packs."""
        queue = self.outbound.queue
        oldest = queue.open[queue.oldest]
        if oldest is not self.suspect:
            self.suspect, self._closes = oldest, 0
        elif self.outbound.in_flight == 1:
            self._closes += 1
            connection.made_progress = True  # While evidence builds up, reconnect without backoff.
        if self._closes >= CLOSES_TO_SKIP:
            self.outbound.withdraw(oldest)
            self._skipped_topics[topic := oldest.message.topic] += 1
            job = self._job_of(oldest)
            job.failures += 1
            job.permanent_error = f"its message to {topic[:100]!r} ends the connection ({failure.text})"

    def _on_failed(self, delivery: Delivery, reason: int, detail: str) -> None:
        """`Outbound` reports a message that the broker refused, or that expired before it was sent."""
        job = self._job_of(delivery)
        text = f"the broker refuses {delivery.message.topic!r}: {explain(reason, detail)}"
        if reason == EXPIRED:
            self.expired += 1
        elif reason in PERMANENT_ERRORS:
            job.permanent_error = text
        elif reason == reasons.NOT_AUTHORIZED and not self._waits_for_rights:
            job.forbidden = text
        else:
            if not self._refused:
                self._services.events.emit("alert", f"{text}. Its pack waits, and is tried again", "", reason)
            again = Delivery(delivery.message, delivery.qos, delivery.retain)
            again.position, self._job_by_delivery[again] = delivery.position, job
            self._refused.append(again)
            return
        job.failures += 1

    def _job_of(self, delivery: Delivery) -> Job:
        if not self._job_by_delivery:
            self._job_by_delivery = {each: job for job in self.jobs for each in job.deliveries}
        return self._job_by_delivery[delivery]
