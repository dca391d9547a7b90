"""What one device has published, as seen on its connection. The checks compare the gateway and the cloud with this."""

from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, decode_properties
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES


class DeviceReports:
    def __init__(self) -> None:
        self._last_sent: dict[str, bytes] = {}  # By message type.
        self._last_accepted: dict[str, tuple[bytes | None, float]] = {}
        self.alarms_since_state: list[bytes] = []  # Accepted after the last `state`, oldest first.
        self.answered_commands: set[bytes | None] = set()  # By correlation data.

    def sent(self, kind: str, message: Message) -> None:
        self._last_sent[kind] = message.payload
        if kind not in SEQUENCED_TYPES:
            self.answered_commands.add(decode_properties(message.properties).binary(CORRELATION_DATA))

    def accepted(self, kind: str, payload: bytes, now: float) -> None:
        self._last_accepted[kind] = payload, now
        if kind == "alarm":
            self.alarms_since_state.append(payload)
        elif kind == "state":
            self.alarms_since_state.clear()

    def last_accepted(self, kind: str) -> tuple[bytes | None, float]:
        """The payload of the last message of this type that the gateway acknowledged, and when it did."""
        return self._last_accepted.get(kind, (None, 0.0))

    def is_acknowledged(self, kind: str) -> bool:
        """Whether the last message sent was acknowledged. If not, the gateway may or may not have it."""
        return self._last_sent.get(kind) == self.last_accepted(kind)[0]
