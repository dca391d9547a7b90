"""`--trace`: one device's wakes and packets, as lines of text."""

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
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES, UPLINK
from wakepost_tools.sim.runtime import Runtime
from wakepost_tools.sim.scenario.schema import DAY_S

MAX_PAYLOAD_BYTES = 160
_KINDS = (
    "CONNECT CONNACK PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE SUBACK UNSUBSCRIBE UNSUBACK "
    "PINGREQ PINGRESP DISCONNECT"
)
_NAMES = dict(enumerate(_KINDS.split(), packets.CONNECT))

TraceSink = Callable[[float, str], None]  # Takes the time and the line.


class Trace:
    """Formats events for a sink. `subject` is a device's name, or `UPLINK` for every packet on the uplink.

    A device's trace also shows its own messages on the uplink, and the uplink's CONNACK and DISCONNECT packets.
    """

    def __init__(self, runtime: Runtime, subject: str, sink: TraceSink) -> None:
        self._runtime = runtime
        self.subject = subject
        self._sink = sink
        self._traced_exchanges: set[tuple[bool, int]] = set()  # Direction and packet identifier.

    def event(self, who: str, text: str) -> None:
        now = self._runtime.now
        self._sink(now, f"{format_run_time(now)}  {who:<{max(len(self.subject), 7)}}  {printable(text)}")

    def packet(self, who: str, up: bool, packet: Packet) -> None:
        if who == self.subject or self._concerns_device(up, packet):
            self.event(who, f"  {'->' if up else '<-'} {describe(packet)}")

    def note(self, who: str, event: str, detail: object) -> None:
        self.event(who, f"  makes {event} {detail}" if event in SEQUENCED_TYPES else f"  {event}: {detail}")

    def sleep(self, who: str, duration_ms: int) -> None:
        self.event(who, f"sleeps for {format_duration(duration_ms / 1000)}")

    def _concerns_device(self, up: bool, packet: Packet) -> bool:
        if isinstance(packet, Publish):
            own = self.subject in packet.message.topic.split("/")
            (self._traced_exchanges.add if own else self._traced_exchanges.discard)((up, packet.packet_id))
            return own
        if isinstance(packet, Ack):
            return (
                up if packet.kind == packets.PUBREL else not up,
                packet.packet_id,
            ) in self._traced_exchanges
        return isinstance(packet, Connack | Disconnect) and self.subject != UPLINK


class Excerpt:
    """A trace sink that keeps only the lines around `since`, and the last lines before `until`."""

    LINES_BEFORE, LINES_AFTER, LINES_LAST = 20, 40, 15

    def __init__(self, since: float, until: float) -> None:
        self._since, self._until = since, until
        self._before: deque[str] = deque(maxlen=self.LINES_BEFORE)
        self._after: list[str] = []
        self._last: deque[str] = deque(maxlen=self.LINES_LAST)
        self._later_count = 0

    def add(self, at: float, line: str) -> None:
        if at < self._since or at == self._until == self._since:
            self._before.append(line)
        elif at <= self._until and len(self._after) < self.LINES_AFTER:
            self._after.append(line)
        elif at <= self._until:
            self._later_count += 1
            self._last.append(line)

    def lines(self) -> list[str]:
        gap = (
            [f"... {self._later_count - self.LINES_LAST:,} lines ..."]
            if self._later_count > self.LINES_LAST
            else []
        )
        return [*self._before, *self._after, *gap, *self._last]


def format_run_time(seconds: float) -> str:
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
