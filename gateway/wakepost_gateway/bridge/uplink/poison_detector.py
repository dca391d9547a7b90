"""Tells a message that the cloud will not take from a link that is merely bad.

Some clouds answer a forbidden message by closing the connection, or not at all. When connections keep ending with the
same message oldest, it is put on trial. The next connection first carries harmless traffic, several times the message's
size and for longer than it needs, and then the message alone. Only a close just then counts against it, and a close
during the control counts for it.
"""

from collections import Counter
from functools import partial

from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.client.status import Failure
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Unsubscribe
from wakepost_gateway.services import Services

STRIKES = 4
MAX_DOUBTS = 6  # Further strikes that may be needed, where the link has been seen to fail by itself.
SILENCES = 32  # A timeout is weak evidence if nothing else was acknowledged either.
CONTROL_ROUNDS = 4
CONTROL_BYTES = 2000  # A round, at most.
CONTROL_ID = 0xFFFF
CONVICTIONS = 3  # In a row on one topic, after which its messages are set aside untried for a while.
BAN_S = 3600

# What a DISCONNECT may say that can only be about a message.
ACCUSATIONS = (
    reasons.NOT_AUTHORIZED,
    reasons.TOPIC_NAME_INVALID,
    reasons.PACKET_TOO_LARGE,
    reasons.PAYLOAD_FORMAT_INVALID,
    reasons.RETAIN_NOT_SUPPORTED,
    reasons.QOS_NOT_SUPPORTED,
)


class PoisonDetector:
    def __init__(self, services: Services, site: str) -> None:
        self._services = services
        self._padding = f"{site}/".ljust(200, "-")  # A filter that we do not hold.
        self._suspect: Delivery | None = None
        self._strikes = 0.0
        self._doubts = 0
        self._uncleared: set[int] = set()  # The culprit, if there is one, is among these positions.
        self._trying = False
        self._acknowledged = 0  # On this connection.
        self._timer = services.timers.new(self._end_control)
        self._connection: ClientConnection | None = None
        self._convictions: Counter[str] = Counter()
        self._banned: dict[str, tuple[float, Failure]] = {}
        self.in_control = False

    @property
    def most_in_flight(self) -> int:
        """A trial starts with one message, and allows another for each that passes."""
        return 1 + self._acknowledged if self._trying and self._uncleared else 65_535

    def opened(self, connection: ClientConnection) -> None:
        self._connection, self._acknowledged = connection, 0
        self._trying = self.in_control = bool(self._uncleared)
        if self._trying:
            self._control(connection, CONTROL_ROUNDS)

    def acknowledged(self, delivery: Delivery) -> None:
        self._acknowledged += 1
        self._uncleared.discard(delivery.position)
        if self._convictions:
            self._convictions.pop(delivery.message.topic, None)

    def withdrawn(self, delivery: Delivery) -> None:
        self._uncleared.discard(delivery.position)

    def closed(self, connection: ClientConnection, failure: Failure, sent: list[Delivery]) -> Failure | None:
        """Takes what went unanswered on this connection, oldest first. May return a verdict on the first."""
        self._timer.cancel()
        if self.in_control:
            self.in_control, self._strikes = False, 0.0
            self._doubts = min(self._doubts + 1, MAX_DOUBTS)
        if not sent or failure.kind == "busy":
            return None
        again = sent[0] is self._suspect
        if not again:
            self._suspect, self._strikes = sent[0], 0.0
            self._doubts = self._doubts if self._uncleared else 0
        needed = STRIKES + (MAX_DOUBTS if sent[0].message.size > CONTROL_BYTES else self._doubts)
        if connection.timed_out:
            self._strikes += 1 if again and self._acknowledged else STRIKES / SILENCES
            verdict = Failure("protocol", "the cloud never acknowledges it")
        elif self._trying and len(sent) == 1 and not self._acknowledged:
            self._strikes += needed if failure.reason in ACCUSATIONS else 1
            verdict = (
                failure if failure.reason else Failure("protocol", "the cloud closes the connection on it")
            )
        else:
            if again or self._trying or failure.reason in ACCUSATIONS:
                self._uncleared = {delivery.position for delivery in sent}
            return None
        return self._convict(sent[0], verdict) if self._strikes >= needed else None

    def ban_on(self, topic: str) -> Failure | None:
        until, verdict = self._banned.get(topic, (0.0, None))
        return verdict if until > self._services.clock.now else None

    def pardon(self) -> None:
        self._convictions.clear()
        self._banned.clear()

    def _convict(self, delivery: Delivery, verdict: Failure) -> Failure:
        topic = delivery.message.topic
        self._uncleared.clear()
        self._convictions[topic] += 1
        if self._convictions[topic] >= CONVICTIONS:
            text = f"the last {CONVICTIONS} on this topic all failed: {verdict.text}"
            self._banned[topic] = self._services.clock.now + BAN_S, Failure("protocol", text, verdict.reason)
        return verdict

    def _control(self, connection: ClientConnection, rounds: int) -> None:
        if not rounds:  # A link that breaks at a fixed age must not always break at the same step.
            self._timer.set(self._services.clock.now + self._services.host.random.uniform(0.1, 1))
            return
        assert self._suspect is not None
        for _ in range(0, min(self._suspect.message.size, CONTROL_BYTES), len(self._padding)):
            connection.channel.send(Unsubscribe(CONTROL_ID, [self._padding]))
        connection.ping(partial(self._control, connection, rounds - 1))

    def _end_control(self) -> None:
        assert self._connection is not None
        self._connection.ping(self._call_witness)

    def _call_witness(self) -> None:
        assert self._connection is not None
        self.in_control, self._connection.made_progress = False, self._strikes > 0
