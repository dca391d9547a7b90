"""Saves the recent events, so that they survive a restart.

An occasional event is saved at once. A flood soon uses up `BURST` such saves, and then writes only every `PAUSE_S`.
"""

from itertools import takewhile

from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.events import MAX_RECENT_EVENTS, Event, Events
from wakepost_gateway.runtime.timers import Timers
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.table import Table

GATHER_S = 0.5
BURST = 8
PAUSE_S = 600

EVENTS = Table("event/", Event, "event", named=False)  # A ring, keyed by the event's number.


class EventStore:
    def __init__(self, events: Events, journal: Journal, clock: Clock, timers: Timers) -> None:
        self._events, self._journal, self._clock = events, journal, clock
        self._timer = timers.new(self.save)
        self._next_save_at = -NEVER
        stored = sorted(event for _, event in EVENTS.scan(journal))
        self._saved_number = stored[-1].number if stored else 0
        since_start = [event._replace(number=event.number + self._saved_number) for event in events.recent]
        events.recent.clear()
        events.recent.extend(stored + since_start)
        events.total += self._saved_number
        events.listeners.append(self._on_event)
        for event in since_start:
            self._on_event(event)

    def save(self) -> None:
        now, unix = self._clock.now, self._clock.unix()
        for event in takewhile(lambda each: each.number > self._saved_number, reversed(self._events.recent)):
            dated = event._replace(unix=None if unix is None else unix - (now - event.at))
            EVENTS.put(self._journal, str(event.number % MAX_RECENT_EVENTS), dated)
        self._saved_number = self._events.total
        self._next_save_at = max(self._next_save_at, now - BURST * PAUSE_S) + PAUSE_S
        self._timer.cancel()

    def _on_event(self, event: Event) -> None:
        if self._timer.due_at == NEVER:
            self._timer.set(max(self._next_save_at, self._clock.now + GATHER_S))
