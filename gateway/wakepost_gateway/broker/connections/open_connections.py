"""The set of connections that have not closed, accepted or not."""

from typing import Protocol

from wakepost_gateway.delivery.channel import Channel


class OpenConnection(Protocol):
    """`Connection` explains these."""

    channel: Channel

    @property
    def memory_bytes(self) -> int: ...

    def close(self, reason: int, detail: str) -> None: ...


class OpenConnections:
    def __init__(self) -> None:
        # These dicts serve as sets that keep their order.
        self._all: dict[OpenConnection, None] = {}
        self._large_unauthenticated: dict[OpenConnection, None] = {}

    def add(self, connection: OpenConnection) -> int:
        """Returns how many connections are now open."""
        self._all[connection] = None
        return len(self._all)

    def is_open(self, connection: OpenConnection) -> bool:
        return connection in self._all

    def mark_large_unauthenticated(self, connection: OpenConnection) -> int:
        """Notes that it buffers over `SMALL_BUFFER_BYTES` before being accepted. Returns how many now do."""
        self._large_unauthenticated[connection] = None
        return len(self._large_unauthenticated)

    def mark_accepted(self, connection: OpenConnection) -> None:
        self._large_unauthenticated.pop(connection, None)

    def remove(self, connection: OpenConnection) -> None:
        self._all.pop(connection, None)
        self._large_unauthenticated.pop(connection, None)

    def largest_first(self) -> list[OpenConnection]:
        return sorted(self._all, key=lambda connection: -connection.memory_bytes)

    def close_all(self, reason: int, detail: str) -> None:
        for connection in list(self._all):
            connection.close(reason, detail)
