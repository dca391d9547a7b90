"""The sending side of connections. Packets gather during a turn, and leave when what they promise is on disk."""

from collections.abc import Callable
from typing import Final, Protocol

from librt.strings import BytesWriter

from wakepost_gateway.mqtt.aliases import AliasPolicy
from wakepost_gateway.mqtt.encoder import write_packet
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, V5, Packet, Publish

ITEMS_A_TURN: Final = 20_000  # Some milliseconds of looking at messages or topics.


class Transport(Protocol):
    def write(self, data: bytes, /) -> None: ...

    def close(self) -> None:
        """Closes once what was written has gone."""


class Channel:
    """One connection's output, and the terms that its peer set for it."""

    def __init__(self, flush_queue: "FlushQueue", transport: Transport, on_room: Callable[[], None]) -> None:
        self._flush_queue = flush_queue
        self._transport = transport
        self._on_room: Callable[[], None] | None = on_room
        self.version = V5
        self.maximum_packet_size = MAX_PACKET_SIZE
        self.receive_maximum = 65_535
        self.aliases: AliasPolicy | None = None

        self._out = BytesWriter()
        self._needs = 0  # The batch that `_out` waits for.
        self._held: list[tuple[int, bytes]] = []
        self._listed = False
        self._paused = False
        self._starved = False
        self._worked = 0
        self._deferred = False
        self.closed = False
        self.backlog = 0  # Bytes that the transport has not been given.
        self.written = 0  # Bytes that it has.

    def send(self, packet: Packet) -> bool:
        """Returns False, and sends nothing, if the packet is larger than the peer accepts [MQTT-3.1.2-24]."""
        if self.closed:
            return True
        start = len(self._out)
        write_packet(self._out, packet, self.version)
        size = len(self._out) - start
        if size > self.maximum_packet_size:
            self._out.truncate(start)
            return False
        self.backlog += size
        self._list()
        return True

    def publish(self, packet: Publish) -> bool:
        """Like `send`, but also counts the packet, and holds it until its message is on disk."""
        self.wait_for(packet.message.batch)
        if not self.send(packet):
            return False
        self._flush_queue.published += 1
        return True

    def wait_for(self, batch: int) -> None:
        """Holds this turn's output, and so all that follows it, until a batch is committed."""
        if batch > self._needs:
            self._needs = batch

    def has_room(self, limit: int) -> bool:
        """Whether the backlog is under a limit. If it is not, `on_room` is called once some has left."""
        if self.backlog < limit:
            return True
        self._starved = True
        return False

    def may_work(self, items: int) -> bool:
        """Rations long jobs for this connection. If this turn's share is spent, `on_room` is called in the next."""
        if self._worked >= ITEMS_A_TURN:
            self._deferred = True
        else:
            self._worked += items
        self._list()
        return not self._deferred

    def pause(self) -> None:
        """The transport's buffer is full."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._list()

    def close(self) -> None:
        """Closes the transport, after what has been sent."""
        self.closed = True
        self._on_room = None
        self._list()

    def waits_on_disk(self, committed: int) -> bool:
        return self._needs > committed

    def abandon(self) -> None:
        """Forgets all that has not left."""
        self._out.truncate(0)
        self._held.clear()
        self._needs = self.backlog = 0

    def flush(self, committed: int) -> bool:
        """Writes what may leave, in one piece. Returns whether the rest waits for a commit."""
        self._listed, self._worked = False, 0
        if self._deferred and self._on_room is not None:
            self._deferred = False
            self._on_room()
        if len(self._out):
            self._held.append((self._needs, self._out.getvalue()))
            self._out = BytesWriter()
        if self._paused and not self.closed:
            return False
        ready = [data for batch, data in self._held if batch <= committed]
        if ready:
            del self._held[: len(ready)]
            self._write(b"".join(ready))
        if self._held:
            return True
        if self.closed:
            self._transport.close()
        return False

    def _write(self, data: bytes) -> None:
        self.backlog -= len(data)
        self.written += len(data)
        self._flush_queue.written += len(data)
        self._transport.write(data)
        if self._starved and self._on_room is not None:
            self._starved = False
            self._on_room()

    def _list(self) -> None:
        if not self._listed:
            self._listed = True
            self._flush_queue.active.append(self)


class FlushQueue:
    """The channels that have something to write."""

    def __init__(self) -> None:
        self.active: list[Channel] = []
        self.waiting: dict[Channel, None] = {}
        self.written = 0  # Bytes, over all channels.
        self.published = 0  # PUBLISH packets, over all channels.
        self._committed = 0

    def flush(self, committed: int) -> None:
        """A channel that fills again as it empties stays active, for the next turn."""
        channels, self.active = self.active, []
        if committed != self._committed:
            self._committed = committed
            channels = list(self.waiting | dict.fromkeys(channels))
            self.waiting = {}
        for channel in channels:
            if channel.flush(committed):
                self.waiting[channel] = None

    def cut_waiting(self) -> None:
        """A commit failed. Whoever waited for it is told nothing, and will try again."""
        for channel in [*self.waiting, *self.active]:
            if channel.waits_on_disk(self._committed):
                channel.abandon()
                channel.close()
        self.waiting = {}
