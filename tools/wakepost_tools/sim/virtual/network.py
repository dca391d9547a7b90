"""Simulated TCP over a path with delay, a rate and loss. A connection counts its bytes, and can break at any byte."""

from collections.abc import Callable
from random import Random
from typing import Final

from wakepost_tools.sim.observe.tap import Tap
from wakepost_tools.sim.scenario.faults import log_uniform
from wakepost_tools.sim.scenario.links import LinkProfile
from wakepost_tools.sim.virtual.scheduler import Action, Scheduler

MAX_SEGMENT_BYTES: Final = 1400
HEADER_BYTES: Final = 40  # IPv4 and TCP. Each segment is acknowledged by a packet of just this size.
# Bytes up and down.
TCP_OPEN_BYTES: Final = (84, 44)
TCP_CLOSE_BYTES: Final = (80, 80)
TLS_OPEN_BYTES: Final = (
    469 + 4 * HEADER_BYTES,
    824 + 4 * HEADER_BYTES,
)  # TLS 1.2 with P-256, in two round trips.
# With a pre-shared key and a 10-letter name.
PSK_OPEN_BYTES: Final = (154 + 4 * HEADER_BYTES, 109 + 4 * HEADER_BYTES)
TLS_RECORD_BYTES: Final = 29  # Added to each write.
NEVER_BREAKS: Final = 1 << 60  # More bytes than any connection carries.
MIN_RETRANSMIT_S: Final = 0.3
JITTER: Final = 0.4  # As a share of the delay.


class PathModel:
    """Decides how long data takes from one endpoint to the other. This one has a fixed delay, and no other limit."""

    def __init__(self, scheduler: Scheduler, delay_s: float) -> None:
        self.scheduler = scheduler
        self.delay_s = delay_s  # One way.

    def transmit(self, size: int, up: bool, starts_write: bool) -> tuple[float, float]:
        """Returns the seconds for which a segment occupies the sender, and the seconds until it arrives after that."""
        return 0.0, self.delay_s


class NetworkPath(PathModel):
    """The path of a link profile. It counts the bytes of all its connections, with TCP/IP and TLS."""

    def __init__(
        self, scheduler: Scheduler, profile: LinkProfile, tls: bool, random: Random, psk: bool = False
    ) -> None:
        super().__init__(scheduler, float(profile.delay))
        self.random = random
        self._uniform: Callable[[], float] = random.random
        self.tls = tls
        self._tls_open_bytes = PSK_OPEN_BYTES if psk else TLS_OPEN_BYTES
        self.seconds_per_byte = 8 / (profile.rate_kbps * 1000)
        self._loss = profile.loss_percent / 100
        self.bytes_up = self.bytes_down = self.mqtt_bytes = 0

    @property
    def billed_bytes(self) -> int:
        return self.bytes_up + self.bytes_down

    def handshake(self) -> float:
        """Counts the bytes that open a connection and later close it. Returns the seconds that opening takes."""
        up = TCP_OPEN_BYTES[0] + self.tls * self._tls_open_bytes[0]
        down = TCP_OPEN_BYTES[1] + self.tls * self._tls_open_bytes[1]
        self.bytes_up += up + TCP_CLOSE_BYTES[0]
        self.bytes_down += down + TCP_CLOSE_BYTES[1]
        return self._handshake_s(6 if self.tls else 2, up + down)

    def transmit(self, size: int, up: bool, starts_write: bool) -> tuple[float, float]:
        delay_s, attempts = self._draw_delay()
        size = (size + (TLS_RECORD_BYTES if starts_write and self.tls else 0) + HEADER_BYTES) * attempts
        self.bytes_up += size if up else HEADER_BYTES
        self.bytes_down += HEADER_BYTES if up else size
        return size * self.seconds_per_byte, delay_s

    def _handshake_s(self, one_way_trips: int, size: int) -> float:
        seconds = 0.0
        for _ in range(one_way_trips):
            seconds += self._draw_delay()[0]
        return seconds + size * self.seconds_per_byte

    def _draw_delay(self) -> tuple[float, int]:
        """Returns the seconds that a segment takes to arrive, and how many times it has to be sent."""
        random = self._uniform
        seconds, attempts = self.delay_s * (1 + JITTER * (random() - 0.5)), 1
        while random() < self._loss:
            seconds += max(MIN_RETRANSMIT_S, 3 * self.delay_s) * (1 << attempts - 1)
            attempts += 1
        return seconds, attempts


class UplinkPath(NetworkPath):
    """The path from the gateway, whose overheads are as measured between Linux and Mosquitto with TLS 1.3."""

    HEADER_BYTES: Final = 52  # IPv4, and TCP with timestamps.
    SYN_BYTES: Final = 60
    TCP_BYTES: Final = (220, 160)  # To open and close a connection, up and down.
    TLS_BYTES: Final = (1050, 1750)
    RECORD_BYTES: Final = 22

    cloud_packets = 0  # In the write that the cloud is making. Each MQTT packet is a TLS record of its own.

    def handshake(self) -> float:
        up, down = (tcp + self.tls * tls for tcp, tls in zip(self.TCP_BYTES, self.TLS_BYTES, strict=True))
        self.bytes_up += up
        self.bytes_down += down
        return self._handshake_s(4 if self.tls else 2, up + down)

    def fail_to_connect(self, silent: bool) -> None:
        """A SYN that gets no answer is sent five times before the bridge gives up. Otherwise a reset answers it."""
        self.bytes_up += self.SYN_BYTES * (5 if silent else 1)
        self.bytes_down += 0 if silent else HEADER_BYTES

    def transmit(self, size: int, up: bool, starts_write: bool) -> tuple[float, float]:
        delay_s, attempts = self._draw_delay()
        if up:  # The cloud's response acknowledges the segment.
            size = (size + self.HEADER_BYTES + self.RECORD_BYTES * (starts_write and self.tls)) * attempts
            self.bytes_up += size
        else:  # By Nagle's algorithm, the cloud sends its first packet alone and the others together.
            records, self.cloud_packets = self.cloud_packets, 0
            headers = self.HEADER_BYTES * (2 if records > 1 else 1)
            size = (size + headers + self.RECORD_BYTES * records * self.tls) * attempts
            self.bytes_down += size
            self.bytes_up += headers
        return size * self.seconds_per_byte, delay_s


def ignore(*arguments: object) -> None:
    """The default for a callback."""


class Endpoint:
    """One end of a connection, which delivers what is written to its peer, in order. It is a core's `Transport`."""

    __slots__ = (
        "_arrives_at",
        "_free_at",
        "_path",
        "_up",
        "bytes_until_break",
        "closed",
        "muted",
        "on_break",
        "on_closed",
        "on_data",
        "on_peer_close",
        "on_write",
        "peer",
    )
    peer: "Endpoint"

    def __init__(self, path: PathModel, up: bool) -> None:
        self._path, self._up = path, up
        self.on_write: Callable[[bytes], None] = ignore
        self.on_data: Callable[[bytes], None] = ignore
        self.on_peer_close: Callable[[], None] = ignore
        self.on_closed: Callable[[], object] = ignore  # Whichever end closed it.
        self.on_break: Callable[[Endpoint], None] = ignore  # `bytes_until_break` has run out.
        self.bytes_until_break = NEVER_BREAKS
        self.muted = False  # If true, nothing that it sends arrives.
        self.closed = False
        self._free_at = self._arrives_at = 0.0  # When the last segment has been sent, and when it arrives.

    def write(self, data: bytes) -> None:
        if self.closed:
            return
        self.on_write(data)
        breaks = len(data) > self.bytes_until_break and self._path.scheduler.faults_enabled and not self.muted
        if breaks:
            data = data[: self.bytes_until_break]
        self.bytes_until_break -= len(data)
        for start in range(0, len(data), MAX_SEGMENT_BYTES):
            self._send(data[start : start + MAX_SEGMENT_BYTES], start == 0)
        if breaks:
            self.on_break(self)

    def close(self) -> None:
        if not self.closed:
            self.send_fin()
            self.close_silently()

    def send_fin(self) -> None:
        """Closes the peer, once the data in flight has reached it."""
        if not self.muted:
            scheduler = self._path.scheduler
            scheduler.add(max(self._arrives_at, scheduler.now + self._path.delay_s), Arrival(self.peer, None))

    def close_silently(self) -> None:
        """Closes this end without telling the peer, as a power cut does."""
        self.closed = True
        self.on_closed()
        # This also frees the connection's tap without the garbage collector.
        self.on_write = self.on_data = self.on_peer_close = self.on_closed = self.on_break = ignore

    def _send(self, segment: bytes, starts_write: bool) -> None:
        scheduler = self._path.scheduler
        busy_s, delay_s = self._path.transmit(len(segment), self._up, starts_write)
        self._free_at = max(self._free_at, scheduler.now) + busy_s
        if not self.muted:
            self._arrives_at = max(self._arrives_at, self._free_at + delay_s)
            scheduler.add(self._arrives_at, Arrival(self.peer, segment))


class Arrival(Action):
    """A segment reaches an endpoint. None stands for FIN."""

    def __init__(self, endpoint: Endpoint, segment: bytes | None) -> None:
        self._endpoint, self._segment = endpoint, segment

    def run(self) -> None:
        endpoint, on_peer_close = self._endpoint, self._endpoint.on_peer_close
        if self._segment is None:
            endpoint.close_silently()
            on_peer_close()
        else:
            endpoint.on_data(self._segment)


def endpoint_pair(path: PathModel) -> tuple[Endpoint, Endpoint]:
    """Returns the client's and the server's end of a new connection."""
    client, server = Endpoint(path, up=True), Endpoint(path, up=False)
    client.peer, server.peer = server, client
    return client, server


class TcpConnection:
    """A connection with a tap on it, and the ways in which it can fail. `on_break` gets the name of a random fault."""

    def __init__(self, path: NetworkPath, tap: Tap, on_break: Callable[[str], None]) -> None:
        self._path, self._tap, self._on_break = path, tap, on_break
        self.client, self.server = endpoint_pair(path)
        self.client.on_write, self.server.on_write = self._client_wrote, self._server_wrote
        self.client.on_break = self.server.on_break = self._break

    def break_within(self, max_bytes: float) -> None:
        """Makes the connection break once one of its ends has sent a random number of bytes."""
        random = self._path.random
        count = int(log_uniform(random, 1, max_bytes)) - 1
        random.choice([self.client, self.server]).bytes_until_break = count

    def reset(self) -> None:
        """Closes both ends, after the data in flight has arrived."""
        for endpoint in self.client, self.server:
            endpoint.send_fin()
            endpoint.muted = True

    def silence(self) -> None:
        """Drops all further data. Neither end is told."""
        self.client.muted = self.server.muted = True

    def _client_wrote(self, data: bytes) -> None:
        self._tap.up(data)
        self._path.mqtt_bytes += len(data)

    def _server_wrote(self, data: bytes) -> None:
        self._tap.down(data)
        self._path.mqtt_bytes += len(data)

    def _break(self, sender: Endpoint) -> None:
        how = self._path.random.choice(["cut", "cut", "silent", "silent one way"])
        self._on_break(f"link {how}")
        if how == "cut":
            self.reset()
        else:
            sender.muted = True
            sender.peer.muted |= how == "silent"
