"""One device's story, packet by packet, as lines of text."""

from collections import deque
from collections.abc import Callable

from wakepost_gateway.config.units import format_duration
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import (
    Ack,
    Connack,
    Connect,
    Disconnect,
    Packet,
    Publish,
    Suback,
    Subscribe,
)
from wakepost_gateway.process.logs import printable
from wakepost_tools.sim.observe.ledger import NUMBERED, UPLINK
from wakepost_tools.sim.scenario.schema import DAY_S
from wakepost_tools.sim.world import World

MAX_PAYLOAD_BYTES = 160
_KINDS = (
    "CONNECT CONNACK PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE SUBACK UNSUBSCRIBE UNSUBACK "
    "PINGREQ PINGRESP DISCONNECT"
)
_NAMES = dict(enumerate(_KINDS.split(), packets.CONNECT))

Sink = Callable[[float, str], None]


class Trace:
    """Of the uplink, a device's trace has its own messages and the connecting. `UPLINK` has every packet."""

    def __init__(self, world: World, subject: str, sink: Sink) -> None:
        self._world = world
        self.subject = subject
        self._sink = sink
        self._followed: set[tuple[bool, int]] = set()  # Uplink exchanges, by way and packet identifier.

    def event(self, who: str, text: str) -> None:
        now = self._world.now
        self._sink(now, f"{moment(now)}  {who:<{max(len(self.subject), 7)}}  {printable(text)}")

    def packet(self, who: str, up: bool, packet: Packet) -> None:
        if who == self.subject or self._concerns_device(up, packet):
            self.event(who, f"  {'->' if up else '<-'} {describe(packet)}")

    def note(self, who: str, event: str, detail: object) -> None:
        self.event(who, f"  makes {event} {detail}" if event in NUMBERED else f"  {event}: {detail}")

    def sleep(self, who: str, duration_ms: int) -> None:
        self.event(who, f"sleeps for {format_duration(duration_ms / 1000)}")

    def _concerns_device(self, up: bool, packet: Packet) -> bool:
        if isinstance(packet, Publish):
            own = self.subject in packet.message.topic.split("/")
            (self._followed.add if own else self._followed.discard)((up, packet.packet_id))
            return own
        if isinstance(packet, Ack):
            return (up if packet.kind == packets.PUBREL else not up, packet.packet_id) in self._followed
        return isinstance(packet, Connack | Disconnect) and self.subject != UPLINK


class Excerpt:
    """A sink that keeps what leads up to one moment and follows it, and then what leads up to a later one."""

    BEFORE, AFTER, LAST = 20, 40, 15

    def __init__(self, since: float, until: float) -> None:
        self._since, self._until = since, until
        self._before: deque[str] = deque(maxlen=self.BEFORE)
        self._after: list[str] = []
        self._last: deque[str] = deque(maxlen=self.LAST)
        self._passed = 0

    def add(self, at: float, line: str) -> None:
        if at < self._since or at == self._until == self._since:
            self._before.append(line)
        elif at <= self._until and len(self._after) < self.AFTER:
            self._after.append(line)
        elif at <= self._until:
            self._passed += 1
            self._last.append(line)

    def lines(self) -> list[str]:
        gap = [f"... {self._passed - self.LAST:,} lines ..."] if self._passed > self.LAST else []
        return [*self._before, *self._after, *gap, *self._last]


def moment(seconds: float) -> str:
    days, ms = divmod(round(seconds * 1000), DAY_S * 1000)
    return f"{days}d {ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms % 60_000 / 1000:06.3f}"


def describe(packet: Packet) -> str:
    return " ".join([_NAMES[packet.kind], *(str(part) for part in _details(packet) if part)])


def _details(packet: Packet) -> list[object]:
    if isinstance(packet, Publish):
        message = packet.message
        correlation = props.decode_properties(message.properties).binary(props.CORRELATION_DATA)
        return [
            packet.qos and f"#{packet.packet_id}",
            f"qos={packet.qos}",
            packet.duplicate and "dup",
            packet.retain and "retain",
            packet.alias and f"alias={packet.alias}",
            packet.expiry_s >= 0 and f"expiry={packet.expiry_s}s",
            correlation and f"correlation={correlation!r}",
            message.topic,
            _payload(message.payload),
        ]
    if isinstance(packet, Ack):
        return [f"#{packet.packet_id}", packet.reason and reasons.describe(packet.reason), packet.detail]
    if isinstance(packet, Connect):
        return [
            packet.client_id,
            packet.clean_start and "clean-start",
            f"session-expiry={format_duration(packet.properties.number(props.SESSION_EXPIRY, 0))}",
            packet.will and f"will-delay={format_duration(packet.will.delay_s)}",
        ]
    if isinstance(packet, Connack):
        session = "session-present" if packet.session_present else "new-session"
        return [reasons.describe(packet.reason) if packet.reason else session]
    if isinstance(packet, Subscribe):
        return [f"#{packet.packet_id}", *(each.topic_filter for each in packet.subscriptions)]
    if isinstance(packet, Suback):
        return [f"#{packet.packet_id}", packet.reasons]
    return [reasons.describe(packet.reason)] if isinstance(packet, Disconnect) else []


def _payload(payload: bytes) -> str:
    if not payload.startswith(b"{"):
        return f"({len(payload)} bytes)"
    text = payload.decode(errors="replace")
    return text if len(text) <= MAX_PAYLOAD_BYTES else text[:MAX_PAYLOAD_BYTES] + "..."
