"""Keeps a client connected to a broker: when to dial, and which of its nodes."""

from typing import Protocol

from wakepost_gateway.client.connection import ClientConnection, Dial
from wakepost_gateway.client.status import Failure, FailureKind, State
from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER, V5, V311, Connack, Connect, Packet
from wakepost_gateway.services import Services

LASTING_S = 45  # A connection that lives this long was a good one, even with nothing to do.

# The first and the longest wait. Trying a dead link is free, but a refusal has cost a TLS handshake.
WAITS_S: dict[FailureKind, tuple[float, float]] = {
    "network": (1, 20),
    "busy": (2, 120),
    "protocol": (1, 120),
    "credentials": (15, 600),
}


class Client(Protocol):
    """What runs over a link."""

    def introduce(self, connection: ClientConnection, connect: Connect) -> None:
        """May change the packet, which is about to be sent."""

    def turned_away(self, reason: int) -> None: ...

    def opened(self, connection: ClientConnection, session_present: bool) -> None: ...

    def handle(self, connection: ClientConnection, packet: Packet) -> None:
        """May raise `ProtocolError`."""

    def refill(self) -> None:
        """There may be room to send."""

    def closed(self, connection: ClientConnection, failure: Failure | None) -> None:
        """Ends every call, whether it opened or not."""


class Reconnector:
    def __init__(
        self, services: Services, settings: LinkSettings, client: Client, default_id: str, incoming_size: int
    ) -> None:
        self.services = services
        self.settings = settings
        self.limits = settings.limits
        self.client = client
        self.client_id = settings.client_id or default_id
        self.incoming_size = incoming_size  # Our Maximum Packet Size.
        self.version = V311 if settings.protocol == "3.1.1" else V5
        self.addresses = settings.addresses  # The one in use comes first.
        self.connection: ClientConnection | None = None
        self.connections = 0
        self.changed_at = services.clock.now  # When it last came up or went down.
        self.failure: Failure | None = None
        self.failed_at = NEVER
        self._failures = 0  # In a row.
        self._reported: set[str] = set()  # Causes that have been reported since the link was last good.
        self._dial: Dial | None = None
        self._timer = services.timers.new(self._redial)

    @property
    def state(self) -> State:
        if self.connection is not None:
            return "connected" if self.connection.open else "connecting"
        return "stopped" if self._dial is None else "waiting"

    @property
    def retry_at(self) -> float:
        return self._timer.due_at

    def start(self, dial: Dial) -> None:
        self._dial = dial
        self._timer.set(self.services.clock.now)

    def stop(self) -> None:
        self._dial = None
        self._timer.cancel()
        if self.connection is not None:
            self.connection.close()

    def opened(self, connection: ClientConnection, connack: Connack) -> None:
        self.connections += 1
        self.changed_at = self.services.clock.now
        self.services.events.emit("notice", f"connected to {connection.address}", self.client_id)
        self.client.opened(connection, connack.session_present)

    def ended(self, connection: ClientConnection, failure: Failure | None) -> None:
        now = self.services.clock.now
        self.connection = None
        self.client.closed(connection, failure)
        if connection.opened_at != NEVER:
            self.changed_at = now
            self._reported.clear()
        if failure is None or connection.useful or now - connection.opened_at > LASTING_S:
            self._failures = 0
        elif failure.reason == reasons.UNSUPPORTED_PROTOCOL_VERSION and self.version == V5:
            self.version = V311
            failure.text += ", so MQTT 3.1.1 is next"
        else:
            self._failures += 1
            self.addresses.append(self.addresses.pop(0))
        if failure is not None:
            self._report(connection, failure)
        if self._dial is not None:
            self._timer.set(now + self._wait_s("network" if failure is None else failure.kind))

    def _wait_s(self, kind: FailureKind) -> float:
        """Each node is tried before the wait doubles. The jitter keeps a region's gateways from coming back as one."""
        first_s, longest_s = WAITS_S[kind]
        rounds = max(0, self._failures - 1) // len(self.addresses)
        return min(first_s * 2.0 ** min(rounds, 16), longest_s) * self.services.host.random.uniform(1, 1.5)

    def _report(self, connection: ClientConnection, failure: Failure) -> None:
        self.failure, self.failed_at = failure, self.services.clock.now
        text = f"{'no connection to' if connection.opened_at == NEVER else 'lost'} {connection.address}: {failure.text}"
        if text not in self._reported:
            self._reported = {*list(self._reported)[:100], text}
            urgent = failure.kind == "credentials"
            self.services.events.emit(
                "alert" if urgent else "disconnect", text, self.client_id, failure.reason
            )

    def _redial(self) -> None:
        if self._dial is not None:
            self.connection = ClientConnection(self, self.addresses[0], self._dial)
