"""The memory budget, `limits.memory`: what each part of the gateway holds, and whether it may take more.

Each part adds an estimate of what it holds to its own counter here, and asks before it grows. The counters form three
pools: stored state, connections and messages. Each pool has a part of the budget to itself and can borrow from a
common part, so that no pool can starve another. The caches have small fixed shares.
"""

from typing import Final, Protocol

from mypy_extensions import i64

UNLIMITED: Final = 2**50

# Percentages of the budget. With three caches, and three copies of a batch while it is committed, they add up to 100.
STORED_PERCENT: Final = 10
CONNECTIONS_PERCENT: Final = 10
MESSAGES_PERCENT: Final = 15
COMMON_PERCENT: Final = 50
CACHE_PERCENT: Final = 3
UNSAVED_PERCENT: Final = 2

# Payloads may fill only this much of the room for stored state, which leaves some for sessions and subscriptions.
PAYLOAD_PERCENT: Final = 85
# Messages may borrow only this much of the budget, since the peers that hold them may never give it back.
BORROWED_BY_MESSAGES_PERCENT: Final = 20

# Clients may fill only this much of the room for connections, which leaves some for telling others to try later.
CLIENTS_PERCENT: Final = 75

MAX_UNSAVED_BYTES: Final = 8_000_000
UNFOLDED_BYTES: Final = 48_000_000  # More would slow the start after a crash.
WORKING_BYTES: Final = 80_000_000  # More messages than this in memory would not make delivery faster.
SMALL_BYTES: Final = 4096  # A connection may hold this much however short memory is.


class Waiter(Protocol):
    def on_memory_free(self) -> None: ...


class MemoryBudget:
    """All numbers are bytes."""

    def __init__(self, limit: int = UNLIMITED) -> None:
        self.limit = limit
        # Stored state. It is loaded again at each start.
        self.sessions = 0
        self.subscriptions = 0
        self.retained = 0
        self.wills = 0
        self.commands = 0
        self.devices = 0
        self.connections = 0  # Sockets and TLS state.
        self.handshakes = 0  # The part of `connections` that has yet to finish a TLS handshake.
        self.messages: i64 = 0  # In queues, in flight, and in the buffers of connections.
        self.unsaved: i64 = 0  # The messages that wait for the next commit.
        # The caches.
        self.routes = 0
        self.log = 0
        self.history = 0  # Readings that the history has yet to write to its file.

        self.cache_limit = self._share(CACHE_PERCENT)
        self.unsaved_limit: i64 = min(self._share(UNSAVED_PERCENT), MAX_UNSAVED_BYTES)
        self._working_bytes: i64 = min(self._share(MESSAGES_PERCENT), WORKING_BYTES)
        # These dicts serve as sets that keep their order.
        self._waiters: dict[Waiter, None] = {}
        self._commit_waiters: dict[Waiter, None] = {}

    @property
    def stored(self) -> int:
        return self.sessions + self.subscriptions + self.retained + self.wills + self.commands + self.devices

    @property
    def stored_limit(self) -> int:
        return self._pool_limit(self.stored, STORED_PERCENT)

    @property
    def payload_limit(self) -> int:
        """The size of the stored state at which retained messages, commands and large wills are refused."""
        return i64(self.stored_limit) * PAYLOAD_PERCENT // 100

    @property
    def unfolded_limit(self) -> int:
        """How much of the latest changes the store may hold, so that a record which changes again is not folded.

        It grows with the stored state, and with the messages in flight, which will soon be deleted. It stays within
        what `MAX_UNSAVED_BYTES` leaves unused of the batches' share.
        """
        unused = 3 * (self._share(UNSAVED_PERCENT) - self.unsaved_limit)
        return min(self.stored // 2 + 6 * self.messages, int(unused), UNFOLDED_BYTES)

    @property
    def connections_limit(self) -> int:
        return self._pool_limit(self.connections, CONNECTIONS_PERCENT)

    @property
    def connections_full(self) -> bool:
        """Whether a new socket must be closed at once."""
        return (
            self.connections > self._share(CONNECTIONS_PERCENT) and self.connections > self.connections_limit
        )

    @property
    def clients_full(self) -> bool:
        """Whether a new client must be refused in CONNACK."""
        return 100 * (self.connections - self.handshakes) > CLIENTS_PERCENT * self.connections_limit

    @property
    def messages_limit(self) -> int:
        most = self._share(MESSAGES_PERCENT + BORROWED_BY_MESSAGES_PERCENT)
        return min(self._pool_limit(self.messages, MESSAGES_PERCENT), most)

    @property
    def messages_tight(self) -> bool:
        """Whether messages that must wait should do so on disk."""
        return 2 * self.messages > self._working_bytes

    @property
    def messages_full(self) -> bool:
        """Whether no connection may take another message, in either direction."""
        return self.messages > self._working_bytes and self.messages >= self.messages_limit

    @property
    def allowance(self) -> i64:
        """How much one connection may hold. It is a fraction of what is free, so stalled peers leave some over."""
        return max(SMALL_BYTES, (self._working_bytes - self.messages) // 8)

    @property
    def must_commit(self) -> bool:
        """Whether a client that adds to the next commit must then wait for it to begin."""
        return self.unsaved > self.unsaved_limit

    def usage(self) -> dict[str, int]:
        return {
            "sessions": self.sessions,
            "subscriptions": self.subscriptions,
            "retained": self.retained,
            "wills": self.wills,
            "commands": self.commands,
            "devices": self.devices,
            "connections": self.connections,
            "messages": self.messages + self.unsaved,
            "caches": self.routes + self.log + self.history,
        }

    def wait(self, waiter: Waiter) -> None:
        """Calls the waiter once, when neither `messages_full` nor `must_commit` holds."""
        self._waiters[waiter] = None

    def wait_for_commit(self, waiter: Waiter) -> None:
        """Calls the waiter once, when `must_commit` no longer holds."""
        self._commit_waiters[waiter] = None

    def stop_waiting(self, waiter: Waiter) -> None:
        self._waiters.pop(waiter, None)
        self._commit_waiters.pop(waiter, None)

    @property
    def can_wake(self) -> bool:
        if self.must_commit:
            return False
        return bool(self._commit_waiters) or (bool(self._waiters) and not self.messages_full)

    def wake(self) -> None:
        """Calls the waiters in order, for as long as there is room. One that waits again goes to the back."""
        for _ in range(len(self._waiters) + len(self._commit_waiters)):
            if not self.can_wake:
                return
            waiters = self._waiters if self._waiters and not self.messages_full else self._commit_waiters
            waiter = next(iter(waiters))
            del waiters[waiter]
            waiter.on_memory_free()

    def _share(self, percent: i64) -> i64:
        return i64(self.limit) * percent // 100

    def _pool_limit(self, used: int, percent: int) -> int:
        """A pool's own part, and all of the common part that the other pools have not borrowed."""
        borrowed_by_others = (
            self._borrowed(self.stored, STORED_PERCENT)
            + self._borrowed(self.connections, CONNECTIONS_PERCENT)
            + self._borrowed(self.messages, MESSAGES_PERCENT)
            - self._borrowed(used, percent)
        )
        return self._share(percent) + max(0, self._share(COMMON_PERCENT) - borrowed_by_others)

    def _borrowed(self, used: int, percent: int) -> int:
        return max(0, used - self._share(percent))
