"""The sending side of a connection.

Packets are buffered during a turn (see `core.py`) and written in one piece at its end. A packet that depends on
stored state, such as the PUBACK for a queued message, is held until the batch with that state is committed.
"""

from collections.abc import Callable
from typing import Final, Protocol

from librt.strings import BytesWriter
from mypy_extensions import i64

from wakepost_gateway.mqtt.aliases import AliasPolicy
from wakepost_gateway.mqtt.encoder import write_packet
from wakepost_gateway.mqtt.forwarding import forwardable
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, V5, Packet, Publish
from wakepost_gateway.runtime.memory import MemoryBudget

WORK_ITEMS_PER_TURN: Final = 20_000  # Messages or topics to examine: a few milliseconds of work.


class Transport(Protocol):
    """A socket, or a simulation of one."""

    def write(self, data: bytes, /) -> None: ...

    def close(self) -> None:
        """Closes the connection after sending all that was written."""


class Channel:
    """One connection's output buffer, and the limits that the peer announced in CONNECT or CONNACK.

    It calls `on_room` when a sender that it turned down may try again.
    A channel without `memory` is outside the memory budget.
    """

    def __init__(
        self,
        flush_queue: "FlushQueue",
        transport: Transport,
        on_room: Callable[[], None],
        memory: MemoryBudget | None = None,
    ) -> None:
        self._memory = memory or MemoryBudget()
        self._flush_queue = flush_queue
        self._transport = transport
        self._on_room: Callable[[], None] | None = on_room
        self.version: i64 = V5
        self.maximum_packet_size = MAX_PACKET_SIZE
        self.receive_maximum: i64 = 65_535
        self.aliases: AliasPolicy | None = None

        self._out = BytesWriter()
        self._required_batch: i64 = 0  # The batch that must be committed before `_out` is written.
        self._held: list[tuple[int, bytes]] = []  # Earlier turns' output, with the batch that each needs.
        self._flush_requested = False
        self._paused = False
        self._waiting_for_room = False
        self._work_done = 0
        self._work_deferred = False
        self.closed = False
        self.backlog: i64 = 0  # Bytes buffered here, not yet written to the transport.
        self.written = 0  # Bytes written to the transport.
        self._in_transport = 0  # Bytes of the write that filled the transport's buffer.
        # All output that the peer has yet to read, and the messages in flight to it.
        self.memory_bytes: i64 = 0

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
        self.hold(size)
        self._request_flush()
        return True

    def publish(self, packet: Publish) -> bool:
        """Like `send`, but also counts the packet, and holds it until its message is on disk."""
        packet.message = forwardable(packet.message)
        self.wait_for(packet.message.batch)
        if not self.send(packet):
            return False
        self._flush_queue.published += 1
        return True

    def wait_for(self, batch: i64) -> None:
        """Holds this turn's output, and so all that follows it, until a batch is committed."""
        if batch > self._required_batch:
            self._required_batch = batch

    def has_room(self, limit: i64) -> bool:
        """Whether fewer than `limit` bytes are buffered, and the memory budget allows this peer another message.

        If not, `on_room` is called when that may have changed, unless the change is an acknowledgement.
        """
        if self.backlog >= limit or self.memory_bytes >= self._memory.allowance:
            self._waiting_for_room = True
        elif self._memory.messages_full:
            self._memory.wait(self)
        else:
            return True
        return False

    def has_room_now(self, limit: i64) -> bool:
        """Like `has_room`, for a message that cannot wait. A peer that keeps reading may exceed its allowance."""
        is_behind = self._paused and self.memory_bytes >= self._memory.allowance
        return self.backlog < limit and not is_behind and not self._memory.messages_full

    def hold(self, size: i64) -> None:
        """Counts bytes against the memory budget, or gives them back if `size` is negative."""
        self.memory_bytes += size
        self._memory.messages += size

    def on_memory_free(self) -> None:
        if self._on_room is not None:
            self._on_room()

    def spend_work_budget(self, items: int) -> bool:
        """Charges `items` to this turn's work budget, which keeps one connection from delaying the others.

        Returns False if the budget is already spent. `on_room` is then called in the next turn.
        """
        if self._work_done >= WORK_ITEMS_PER_TURN:
            self._work_deferred = True
        else:
            self._work_done += items
        self._request_flush()
        return not self._work_deferred

    def pause(self) -> None:
        """Stops writing until `resume`, because the transport's buffer is full."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self.hold(-self._in_transport)
        self._in_transport = 0
        self._request_flush()
        self._report_room()

    def close(self) -> None:
        """Closes the transport once the buffered output has been written."""
        self.closed = True
        self._on_room = None
        self._memory.stop_waiting(self)
        self._request_flush()

    def waits_for_commit(self, committed: int) -> bool:
        return self._required_batch > committed

    def abandon(self) -> None:
        """Discards all output that has not been written to the transport."""
        self._out.truncate(0)
        self._held.clear()
        self.hold(-self.backlog - self._in_transport)
        self._required_batch = self.backlog = self._in_transport = 0

    def flush(self, committed: int) -> bool:
        """Writes the output whose batches are committed. Returns whether more output waits for a commit."""
        self._flush_requested, self._work_done = False, 0
        if self._work_deferred and self._on_room is not None:
            self._work_deferred = False
            self._on_room()
        if len(self._out):
            self._held.append((self._required_batch, self._out.getvalue()))
            self._out = BytesWriter()
        if self._paused and not self.closed:
            return False
        ready = [data for batch, data in self._held if batch <= committed]
        if ready:
            self._held = self._held[len(ready) :]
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
        if self._paused:
            self._in_transport += len(data)
        else:
            self.hold(-len(data))
        self._report_room()

    def _report_room(self) -> None:
        if self._waiting_for_room and self._on_room is not None:
            self._waiting_for_room = False
            self._on_room()

    def _request_flush(self) -> None:
        if not self._flush_requested:
            self._flush_requested = True
            self._flush_queue.active.append(self)


class FlushQueue:
    """The channels that have something to write."""

    def __init__(self) -> None:
        self.active: list[Channel] = []  # To be flushed at the end of this turn.
        self.waiting: dict[Channel, None] = {}  # To be flushed after the next commit. An ordered set.
        self.written = 0  # Bytes, over all channels.
        self.published: i64 = 0  # PUBLISH packets, over all channels.
        self._committed = 0

    def flush(self, committed: int) -> None:
        """Flushes each channel once. A channel that is given more output meanwhile is flushed in the next turn."""
        channels, self.active = self.active, []
        if committed != self._committed:
            self._committed = committed
            channels = list(self.waiting | dict.fromkeys(channels))
            self.waiting = {}
        for channel in channels:
            if channel.flush(committed):
                self.waiting[channel] = None

    def close_waiting(self) -> None:
        """After a failed commit, closes the connections that waited for it, so that their peers resend."""
        for channel in [*self.waiting, *self.active]:
            if channel.waits_for_commit(self._committed):
                channel.abandon()
                channel.close()
        self.waiting = {}
