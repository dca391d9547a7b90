"""Distinguishes a poison message, which the cloud will never accept, from an unreliable network.

Some clouds respond to a forbidden message by closing the connection, or by ignoring it. Resending it would then block
the bridge for ever. So when connections keep ending with the same message the oldest in flight, that message becomes
the suspect, and is tested. The next connection first carries a probe: harmless traffic, several times the suspect's
size. Then it carries the suspect alone. A close at that point counts against the suspect, while a close during the
probe shows that the network is at fault. With enough failures the suspect is quarantined: the sender sets it aside.
"""

from collections import Counter
from enum import Enum
from functools import partial

from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.client.status import Failure
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Unsubscribe
from wakepost_gateway.services import Services

FAILURES_TO_QUARANTINE = 4
MAX_EXTRA_FAILURES = 6  # Each failed probe makes one more necessary, up to this many.
# For timeouts in which nothing else was acknowledged either, which are weak evidence.
TIMEOUTS_TO_QUARANTINE = 32
PROBE_ROUNDS = 4
MAX_PROBE_BYTES = 2000  # In each round.
PROBE_PACKET_ID = 0xFFFF
# After this many in a row on one topic, its messages are set aside without being sent...
QUARANTINES_TO_BLOCK = 3
BLOCK_S = 3600  # ...for this long.

# The reason codes with which a DISCONNECT blames a message.
MESSAGE_ERRORS = (
    reasons.NOT_AUTHORIZED,
    reasons.TOPIC_NAME_INVALID,
    reasons.PACKET_TOO_LARGE,
    reasons.PAYLOAD_FORMAT_INVALID,
    reasons.RETAIN_NOT_SUPPORTED,
    reasons.QOS_NOT_SUPPORTED,
)


class State(Enum):
    """How the current connection is used."""

    NORMAL = 1  # No message was under suspicion when it opened.
    PROBING = 2  # It carries the probe, and no messages.
    # The probe is over. The suspect goes alone, and each acknowledgement allows one more in flight.
    ISOLATING = 3


class PoisonDetector:
    def __init__(self, services: Services, site: str) -> None:
        self._services = services
        # The probe unsubscribes from this, which has no effect.
        self._probe_filter = f"{site}/".ljust(200, "-")
        self._state = State.NORMAL
        self._connection: ClientConnection | None = None
        self._acknowledged_count = 0  # On this connection.
        self._suspect: Delivery | None = None
        self._failures = 0.0  # The evidence against the suspect. Weak evidence adds a fraction.
        self._failed_probes = 0
        self._candidates: set[int] = set()  # The queue positions of the messages that may be the poison one.
        self._probe_timer = services.timers.new(self._send_last_ping)
        self._quarantines: Counter[str] = Counter()  # In a row, by topic.
        self._blocked: dict[str, tuple[float, Failure]] = {}  # By topic: until when, and why.

    @property
    def probing(self) -> bool:
        return self._state is State.PROBING

    @property
    def max_in_flight(self) -> int:
        return (
            1 + self._acknowledged_count if self._candidates and self._state is not State.NORMAL else 65_535
        )

    def on_open(self, connection: ClientConnection) -> None:
        self._connection, self._acknowledged_count = connection, 0
        self._state = State.PROBING if self._candidates else State.NORMAL
        if self.probing:
            self._probe(connection, PROBE_ROUNDS)

    def on_acknowledged(self, delivery: Delivery) -> None:
        self._acknowledged_count += 1
        self._candidates.discard(delivery.position)
        if self._quarantines:
            self._quarantines.pop(delivery.message.topic, None)

    def on_withdrawn(self, delivery: Delivery) -> None:
        self._candidates.discard(delivery.position)

    def on_close(
        self, connection: ClientConnection, failure: Failure, sent: list[Delivery]
    ) -> Failure | None:
        """`sent` holds the messages that got no response, oldest first.

        If the first of them is to be quarantined, returns the cause to record with it.
        """
        self._probe_timer.cancel()
        if self.probing:  # The connection failed with no message on it.
            self._state, self._failures = State.ISOLATING, 0.0
            self._failed_probes = min(self._failed_probes + 1, MAX_EXTRA_FAILURES)
        if not sent or failure.kind == "busy":
            return None
        same_suspect, isolating = sent[0] is self._suspect, self._state is State.ISOLATING
        if not same_suspect:
            self._suspect, self._failures = sent[0], 0.0
            if not self._candidates:
                self._failed_probes = 0
        # The probe says less about a message that is larger than one of its rounds.
        larger_than_probe = sent[0].message.size > MAX_PROBE_BYTES
        needed = FAILURES_TO_QUARANTINE + (MAX_EXTRA_FAILURES if larger_than_probe else self._failed_probes)
        if connection.timed_out:
            others_passed = same_suspect and self._acknowledged_count > 0
            self._failures += 1 if others_passed else FAILURES_TO_QUARANTINE / TIMEOUTS_TO_QUARANTINE
            cause = Failure("protocol", "the cloud never acknowledges it")
        elif isolating and len(sent) == 1 and not self._acknowledged_count:  # The suspect was sent alone.
            self._failures += needed if failure.reason in MESSAGE_ERRORS else 1
            cause = (
                failure if failure.reason else Failure("protocol", "the cloud closes the connection on it")
            )
        else:  # Any of the messages, or none, may be at fault. If there is reason to, test on the next connection.
            if same_suspect or isolating or failure.reason in MESSAGE_ERRORS:
                self._candidates = {delivery.position for delivery in sent}
            return None
        if self._failures < needed:
            return None
        self._quarantine(sent[0].message.topic, cause)
        return cause

    def blocked(self, topic: str) -> Failure | None:
        """Why messages on a topic must be set aside without being sent, or None if they may be sent."""
        until, cause = self._blocked.get(topic, (0.0, None))
        return cause if until > self._services.clock.now else None

    def clear(self) -> None:
        """Unblocks all topics, and forgets their past quarantines."""
        self._quarantines.clear()
        self._blocked.clear()

    def _quarantine(self, topic: str, cause: Failure) -> None:
        self._candidates.clear()
        self._quarantines[topic] += 1
        if self._quarantines[topic] >= QUARANTINES_TO_BLOCK:
            text = f"the last {QUARANTINES_TO_BLOCK} on this topic all failed: {cause.text}"
            self._blocked[topic] = self._services.clock.now + BLOCK_S, Failure("protocol", text, cause.reason)

    def _probe(self, connection: ClientConnection, rounds_left: int) -> None:
        """Sends about as many bytes as the suspect has, then a ping whose response starts the next round."""
        if not rounds_left:
            # Pause at random, or a network that cuts connections at a fixed age could always cut at the suspect.
            self._probe_timer.set(self._services.clock.now + self._services.host.random.uniform(0.1, 1))
            return
        assert self._suspect is not None
        for _ in range(0, min(self._suspect.message.size, MAX_PROBE_BYTES), len(self._probe_filter)):
            connection.channel.send(Unsubscribe(PROBE_PACKET_ID, [self._probe_filter]))
        connection.ping(partial(self._probe, connection, rounds_left - 1))

    def _send_last_ping(self) -> None:
        assert self._connection is not None
        self._connection.ping(self._finish_probe)

    def _finish_probe(self) -> None:
        assert self._connection is not None
        self._state = State.ISOLATING
        # While evidence builds up, reconnect without backoff.
        self._connection.made_progress = self._failures > 0
