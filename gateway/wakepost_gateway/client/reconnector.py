"""Keeps a client connected: after a failure it waits with exponential backoff, then tries the broker's next address."""

from collections import deque

from wakepost_gateway.client.backoff import backoff_s
from wakepost_gateway.client.connection import ClientConnection, ConnectOptions, Handler, OpenTransport
from wakepost_gateway.client.status import Failure, FailureKind, State
from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER, V5, V311
from wakepost_gateway.services import Services

STABLE_AFTER_S = 45  # A connection that lasts this long resets the backoff, even if it carried no message.

# The first and the longest wait. An attempt on a dead network costs few bytes, but a refusal costs a TLS handshake.
BACKOFF_S: dict[FailureKind, tuple[float, float]] = {
    "network": (1, 20),
    "busy": (2, 120),
    "protocol": (1, 120),
    "credentials": (15, 600),
}


class Reconnector:
    """Makes one `ClientConnection` after another, from `start` until `stop`."""

    def __init__(
        self,
        services: Services,
        settings: LinkSettings,
        handler: Handler,
        default_client_id: str,
        maximum_packet_size: int,
    ) -> None:
        self._services = services
        self._handler = handler
        self._maximum_packet_size = maximum_packet_size
        self._version = V311 if settings.protocol == "3.1.1" else V5
        self._consecutive_failures = 0
        # Failures logged since the last connection that opened.
        self._reported: deque[str] = deque(maxlen=100)
        self._open_transport: OpenTransport | None = None  # None while stopped.
        self._timer = services.timers.new(self._connect)
        self._backoff_ends_at = self._postponed_until = 0.0
        self.settings = settings
        self.client_id = settings.client_id or default_client_id
        self.addresses = settings.addresses  # The one in use comes first.
        self.connection: ClientConnection | None = None
        self.connection_count = 0  # Of those that opened.
        self.changed_at = services.clock.now  # When it last became connected or disconnected.
        self.failure: Failure | None = None  # The latest, which a later success does not clear.
        self.failed_at = NEVER

    @property
    def state(self) -> State:
        if self.connection is not None:
            return "connected" if self.connection.open else "connecting"
        return "stopped" if self._open_transport is None else "waiting"

    @property
    def retry_at(self) -> float:
        return self._timer.due_at

    def start(self, open_transport: OpenTransport) -> None:
        self._open_transport = open_transport
        self._timer.set(self._services.clock.now)

    def stop(self) -> None:
        self._open_transport = None
        self._timer.cancel()
        if self.connection is not None:
            self.connection.close()

    def postpone(self, until: float) -> None:
        """Makes the next attempt wait until then, if that is after its backoff. A later call replaces this one."""
        self._postponed_until = until
        if self.retry_at != NEVER:
            self._timer.set(max(self._backoff_ends_at, until))

    def _connect(self) -> None:
        if self._open_transport is not None:
            options = ConnectOptions(
                self.settings, self.addresses[0], self.client_id, self._version, self._maximum_packet_size
            )
            self.connection = ClientConnection(
                self._services, options, self._open_transport, self._handler, self._on_open, self._on_close
            )

    def _on_open(self, connection: ClientConnection, session_present: bool) -> None:
        self.connection_count += 1
        self.changed_at = self._services.clock.now
        self._services.events.emit("notice", f"connected to {connection.address}", self.client_id)
        self._handler.on_open(connection, session_present)

    def _on_close(self, connection: ClientConnection, failure: Failure | None) -> None:
        now = self._services.clock.now
        self.connection = None
        self._handler.on_close(connection, failure)
        if connection.opened_at != NEVER:
            self.changed_at = now
            self._reported.clear()
        if failure is None or connection.made_progress or now - connection.opened_at > STABLE_AFTER_S:
            self._consecutive_failures = 0
        elif failure.reason == reasons.UNSUPPORTED_PROTOCOL_VERSION and self._version == V5:
            self._version = V311
            failure.text += ", so the next attempt uses MQTT 3.1.1"
        else:
            self._consecutive_failures += 1
            self.addresses.append(self.addresses.pop(0))
        if failure is not None:
            self._report(connection, failure)
        if self._open_transport is not None:
            self._backoff_ends_at = now + self._backoff_s("network" if failure is None else failure.kind)
            self._timer.set(max(self._backoff_ends_at, self._postponed_until))

    def _backoff_s(self, kind: FailureKind) -> float:
        """Doubles each time that every address has failed. Jitter keeps many gateways from reconnecting at once."""
        first_s, longest_s = BACKOFF_S[kind]
        rounds = max(0, self._consecutive_failures - 1) // len(self.addresses)
        return backoff_s(first_s, rounds, longest_s) * self._services.host.random.uniform(1, 1.5)

    def _report(self, connection: ClientConnection, failure: Failure) -> None:
        """Records a failure, and logs it unless the same one has been logged in this outage."""
        if cause := self._services.journal.failure:
            failure.text = f"the gateway cannot write to its disk: {cause}"
        self.failure, self.failed_at = failure, self._services.clock.now
        what = "no connection to" if connection.opened_at == NEVER else "lost"
        text = f"{what} {connection.address}: {failure.text}"
        if text not in self._reported:
            self._reported.append(text)
            urgent = failure.kind == "credentials"
            self._services.events.emit(
                "alert" if urgent else "disconnect", text, self.client_id, failure.reason
            )
