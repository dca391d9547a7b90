"""Acts when the memory budget stays full: it tells the operator, and closes the clients that hold the most."""

from typing import Final

from wakepost_gateway.broker.connections.open_connections import OpenConnections
from wakepost_gateway.config.units import format_size
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.services import Services

MAX_FULL_S: Final = 5  # Until then, clients only wait for each other.
REVIEW_INTERVAL_S: Final = 1
# The problem is raised at the first of these percentages of the room for stored state, and ends at the second.
WARNING_PERCENT: Final = 90
RECOVERED_PERCENT: Final = 80
PROBLEM: Final = "memory"


class MemoryGuard:
    def __init__(self, services: Services, connections: OpenConnections) -> None:
        self._services = services
        self._memory = services.memory
        self._connections = connections
        self._full_timer = services.timers.new(self._close_largest)
        self._review_at = 0.0

    def check(self) -> None:
        """Call it in each turn."""
        now = self._services.clock.now
        if not self._memory.messages_full:
            self._full_timer.cancel()
        elif self._full_timer.due_at == NEVER:
            self._full_timer.set(now + MAX_FULL_S)
        if now >= self._review_at:
            self._review_at = now + REVIEW_INTERVAL_S
            self._review_stored_state()

    def _close_largest(self) -> None:
        """A stored session loses nothing by this: its messages are on disk."""
        for connection in self._connections.largest_first():
            if not self._memory.messages_full or not connection.memory_bytes:
                return
            size = format_size(connection.memory_bytes)
            connection.channel.abandon()
            detail = f"limits.memory is full, and this client holds the most: {size} of unfinished messages"
            connection.close(reasons.QUOTA_EXCEEDED, detail)

    def _review_stored_state(self) -> None:
        memory, problems = self._memory, self._services.problems
        if 100 * memory.stored < RECOVERED_PERCENT * memory.payload_limit:
            problems.resolve(PROBLEM)
        elif 100 * memory.stored >= WARNING_PERCENT * memory.payload_limit:
            text = (
                "Retained messages, sessions and commands nearly fill their part of limits.memory "
                f"({format_size(memory.limit)}), and more will be refused. Delete some, or raise the limit"
            )
            problems.report(PROBLEM, "warning", text)
