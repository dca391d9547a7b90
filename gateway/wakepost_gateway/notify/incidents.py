"""Incidents: what is wrong or was wrong lately, and what each recipient has been told of it.

Messages are not queued. Each is written when it can be sent, from the incidents that its recipient has not been told
of, so an outage of any length ends in one message that is up to date.
"""

from collections.abc import Callable
from typing import NamedTuple

from wakepost_gateway.config.notify import Kind, NotifySettings
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import Record
from wakepost_gateway.store.table import Table

MAX_INCIDENTS = 5000
RESERVED_FOR_ALARMS = 1000
MAX_INCIDENTS_PER_DEVICE = 100
MAX_TEXT_LENGTH = 400

# An incident that comes back within `FLAP_WINDOW_S` is flapping. It then counts as over only once it has stayed
# away for `STEADY_FACTOR` times as long as it did before, and for at least `MIN_STEADY_S`. If it stays in the same
# way, that is news too.
FLAP_WINDOW_S = 3600
STEADY_FACTOR = 3
MIN_STEADY_S = 300


class Trouble(NamedTuple):
    """Something that is wrong now."""

    kind: Kind
    text: str
    end_text: str  # What to say once it is over.
    unix: float | None = None  # When it began, if that was before now.


class Told(Record):
    """The last that one recipient heard of an incident."""

    count: int = 0  # How many times it had begun by then.
    is_over: bool = True
    at: float = 0.0


class Incident(Record):
    """One trouble, through all the times that it comes back. Its key is `incident/DEVICE/SUBJECT`."""

    device: str  # Empty for the gateway itself.
    subject: str
    kind: Kind
    told: dict[str, Told]  # By the name of each recipient that wants it.
    text: str = ""
    end_text: str = ""
    count: int = 0
    began_at: float = 0.0  # The latest time that the gateway learnt of it, on its own clock.
    began_unix: float | None = None
    ended_at: float = NEVER
    ended_unix: float | None = None
    steady_s: float = 0.0
    longest_s: float = 0.0  # The longest that it has lasted before, since it began to flap.
    is_acknowledged: bool = False

    @property
    def key(self) -> str:
        return f"{self.device}/{self.subject}"

    @property
    def is_active(self) -> bool:
        return self.ended_at == NEVER

    def is_over(self, now: float) -> bool:
        return now >= self.ended_at + self.steady_s

    def note_return(self, now: float) -> None:
        """Call when it comes back after an end, to judge whether it is flapping."""
        away_s, lasted_s = now - self.ended_at, self.ended_at - self.began_at
        if away_s < max(FLAP_WINDOW_S, self.steady_s):
            self.steady_s = max(MIN_STEADY_S, self.steady_s, STEADY_FACTOR * min(away_s, FLAP_WINDOW_S))
            self.longest_s = max(self.longest_s, min(lasted_s, FLAP_WINDOW_S))
        else:
            self.steady_s = self.longest_s = 0.0

    def due_at(self, name: str, settings: NotifySettings) -> float:
        """When a recipient should next be told of it, or `NEVER`."""
        if (told := self.told.get(name)) is None:
            return NEVER
        if told.is_over:
            at = self.began_at + settings.delay
            is_dealt_with = settings.delay > 0 and (self.is_acknowledged or self.ended_at < at)
            return NEVER if told.count == self.count or is_dealt_with else at
        if not self.is_active:
            return self.ended_at + self.steady_s
        if self.is_acknowledged:
            return NEVER
        at = NEVER if settings.repeat is None else told.at + settings.repeat
        if told.count < self.count:  # It has flapped since, and may now have come to stay.
            at = min(at, self.began_at + max(MIN_STEADY_S, STEADY_FACTOR * self.longest_s))
        return at


INCIDENTS = Table("incident/", Incident, "notification", named=False)


class Incidents:
    """`recipients_of` gives the names of those who want a kind of trouble for a device."""

    def __init__(
        self,
        services: Services,
        recipients_of: Callable[[Kind, str], list[str]],
        on_change: Callable[[Incident], None],
    ) -> None:
        self._journal, self._clock, self._problems = services.journal, services.clock, services.problems
        self._recipients_of = recipients_of
        self._on_change = on_change
        self.by_key: dict[str, Incident] = {}
        self.by_device: dict[str, dict[str, Incident]] = {}  # And then by subject.
        self._ended: dict[str, Incident] = {}  # Those of `by_key` that are not active.
        for _, incident in INCIDENTS.scan(self._journal):
            self._index(incident)

    def get(self, device: str, subject: str) -> Incident | None:
        return self.by_key.get(f"{device}/{subject}")

    def update(self, device: str, prefix: str, troubles: dict[str, Trouble]) -> None:
        """Begins these troubles, by subject, and ends the device's others whose subjects start with `prefix`."""
        for subject in list(self.by_device.get(device, ())):
            if subject.startswith(prefix) and subject not in troubles:
                self.end(device, subject)
        for subject, trouble in troubles.items():
            self.begin(device, subject, trouble)

    def begin(self, device: str, subject: str, trouble: Trouble) -> None:
        """If it is already active, this only brings its recipients up to date."""
        incident, now = self.get(device, subject), self._clock.now
        names = self._recipients_of(trouble.kind, device)
        if incident is None:
            if not names or not self._make_room(device, trouble.kind):
                return
            incident = Incident(device, subject, trouble.kind, {})
        elif incident.is_active and list(incident.told) == names:
            return
        unheard_from = max(0, incident.count - incident.is_active)  # A new recipient hears of this time only.
        incident.told = {name: incident.told.get(name) or Told(unheard_from) for name in names}
        if not incident.is_active:
            incident.note_return(now)
        if not incident.is_active or not incident.count:
            incident.text = trouble.text[:MAX_TEXT_LENGTH]
            incident.end_text = trouble.end_text[:MAX_TEXT_LENGTH]
            incident.began_at, incident.began_unix = now, trouble.unix or self._clock.unix()
            incident.ended_at, incident.is_acknowledged = NEVER, False
            incident.count += 1
        self.save(incident)

    def end(self, device: str, subject: str, text: str = "", unix: float | None = None) -> None:
        if (incident := self.get(device, subject)) is not None and incident.is_active:
            incident.ended_at, incident.ended_unix = self._clock.now, unix or self._clock.unix()
            incident.end_text = text[:MAX_TEXT_LENGTH] or incident.end_text
            self.save(incident)

    def acknowledge(self, device: str, subject: str) -> None:
        if (incident := self.get(device, subject)) is not None and not incident.is_acknowledged:
            incident.is_acknowledged = True
            self.save(incident)

    def save(self, incident: Incident) -> None:
        self._index(incident)
        INCIDENTS.put(self._journal, incident.key, incident)
        self._journal.require()
        self._on_change(incident)

    def delete(self, incident: Incident) -> None:
        key, of_device = incident.key, self.by_device[incident.device]
        self._ended.pop(key, None)
        del self.by_key[key], of_device[incident.subject]
        if not of_device:
            del self.by_device[incident.device]
        INCIDENTS.delete(self._journal, key)

    def _index(self, incident: Incident) -> None:
        self.by_key[incident.key] = incident
        if incident.is_active:
            self._ended.pop(incident.key, None)
        else:
            self._ended[incident.key] = incident
        self.by_device.setdefault(incident.device, {})[incident.subject] = incident

    def _make_room(self, device: str, kind: Kind) -> bool:
        """At a limit, an incident that has ended makes way. The gateway's own troubles always fit."""
        candidates = self.by_device.get(device, {})
        if len(candidates) < MAX_INCIDENTS_PER_DEVICE:
            limit = MAX_INCIDENTS if kind == "alarm" else MAX_INCIDENTS - RESERVED_FOR_ALARMS
            if len(self.by_key) < limit or not device:
                return True
            candidates = self._ended
        ended = next((each for each in candidates.values() if not each.is_active), None)
        if ended is not None:
            self.delete(ended)
        elif candidates is self._ended:
            text = "Thousands of things are wrong at once, so notifications leave some of them out"
            self._problems.add("too-many-incidents", "warning", 0, lambda _: text)
        return ended is not None
