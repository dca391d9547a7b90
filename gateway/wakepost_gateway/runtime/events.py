"""Events for the operator: refusals, disconnects, drops, alerts and notices."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from wakepost_gateway.runtime.clock import Clock

MAX_RECENT_EVENTS = 1000
MAX_TEXT_LENGTH = 400

Kind = Literal["refusal", "disconnect", "drop", "alert", "notice"]


class Event(NamedTuple):
    number: int
    at: float  # On the gateway's clock.
    kind: Kind
    client: str  # A client identifier, or empty. Like `text`, it may hold untrusted input.
    reason: int  # An MQTT reason code, or 0.
    text: str
    is_problem: bool = False  # Whether it announces a stored problem: see `problems.py`.
    unix: float | None = None  # Its date, for one from before the last restart: see `event_store.py`.


class Events:
    """Counts all events, keeps the most recent, and passes each to the listeners."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.total = 0
        self.recent: deque[Event] = deque(maxlen=MAX_RECENT_EVENTS)
        self.counts: Counter[tuple[Kind, int]] = Counter()
        self.listeners: list[Callable[[Event], None]] = []

    def emit(
        self, kind: Kind, text: str, client: str = "", reason: int = 0, is_problem: bool = False
    ) -> None:
        self.total += 1
        event = Event(
            self.total,
            self._clock.now,
            kind,
            client[:MAX_TEXT_LENGTH],
            reason,
            text[:MAX_TEXT_LENGTH],
            is_problem,
        )
        self.recent.append(event)
        self.counts[kind, reason] += 1
        for listener in self.listeners:
            listener(event)
