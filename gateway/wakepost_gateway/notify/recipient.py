"""One `[[notify]]` table at work: when its next message goes, and what happens if that fails."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from wakepost_gateway.config.notify import NotifySettings
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.notify.incidents import Incident, Incidents, Told
from wakepost_gateway.notify.wording import Notification, compose
from wakepost_gateway.services import Services

GATHER_S = 0.5  # A message waits this long for more news.
SLOW_S = 10
FIRST_RETRY_S = 2
MAX_RETRY_S = 60
PROBLEM = "notify/"

# Once `BURST` incidents of one kind have been sent in quick succession, further ones are sent together, with a pause
# between messages that doubles each time. Alarms get more messages and shorter pauses.
BURST, ALARM_BURST = 3, 20
FIRST_PAUSE_S = 30
MAX_PAUSE_S, MAX_ALARM_PAUSE_S = 900, 300
QUIET_S = 600  # This long with no message, after any pause, ends the burst.

# It is given a function to call in a later turn, with the cause of the failure or with an empty string.
Send = Callable[[NotifySettings, Notification, Callable[[str], None]], None]


class BurstLimiter:
    """Spaces out the messages about one kind of trouble."""

    def __init__(self, is_alarm: bool) -> None:
        self._burst, self._max_pause_s = (
            (ALARM_BURST, MAX_ALARM_PAUSE_S) if is_alarm else (BURST, MAX_PAUSE_S)
        )
        self._count = 0
        self._pause_s = 0.0
        self.next_at = -NEVER

    def note_message(self, now: float, incidents: int) -> None:
        if now > self.next_at + QUIET_S:
            self._count, self._pause_s = 0, 0.0
        self._count += incidents
        if self._count >= self._burst:
            self._pause_s = min(self._max_pause_s, max(FIRST_PAUSE_S, 2 * self._pause_s))
        self.next_at = now + self._pause_s


class Recipient:
    def __init__(
        self,
        services: Services,
        site: str,
        name: str,
        settings: NotifySettings,
        incidents: Incidents,
        send: Send,
    ) -> None:
        self._clock, self._problems = services.clock, services.problems
        self._site, self._name, self._settings = site, name, settings
        self._incidents = incidents
        self._send = send
        self._timer = services.timers.new(self._send_if_due)
        self._slow_timer = services.timers.new(
            partial(self._report, f"the service has not answered for {SLOW_S}s")
        )
        self._limiters: dict[tuple[str, bool], BurstLimiter] = {}  # By kind, and whether it has ended.
        self._is_sending = False
        self._retry_s = self._retry_at = 0.0
        self.sent = self.failed = 0

    def wake(self) -> None:
        """Call when an incident has changed."""
        at = max(self._clock.now + GATHER_S, self._retry_at)
        if not self._is_sending and at < self._timer.due_at:
            self._timer.set(at)

    def on_checked(self, failure: str) -> None:
        """Takes the result of checking the URL."""
        if failure:
            self._report(failure)

    def _report(self, failure: str) -> None:
        text = f"Notifications cannot be sent to [[notify]] {self._name}: {failure.rstrip('.')}"
        self._problems.report(PROBLEM + self._name, "critical", text)

    def _send_if_due(self) -> None:
        now, next_at = self._clock.now, NEVER
        news: list[Incident] = []
        for incident in self._incidents.by_key.values():
            if (at := incident.due_at(self._name, self._settings)) == NEVER:
                continue
            is_paced = self._is_paced(incident)
            # Reminders go early to share a message, or each incident would get its own.
            if at <= now or (not is_paced and at <= now + (self._settings.repeat or 0) / 2):
                news.append(incident)
            if is_paced:
                at = max(at, self._limiter(incident.kind, incident.is_over(max(at, now))).next_at)
            next_at = min(next_at, at)
        if next_at > now:
            self._timer.set(next_at + GATHER_S)
            return
        self._is_sending = True
        self._slow_timer.set(now + SLOW_S)
        sending = [(each, Told(each.count, each.is_over(now), now)) for each in news]
        notification = compose(self._site, [(each, each.told[self._name]) for each in news], now)
        self._send(self._settings, notification, partial(self._on_result, sending))

    def _on_result(self, sending: list[tuple[Incident, Told]], failure: str) -> None:
        now = self._clock.now
        self._is_sending = False
        self._slow_timer.cancel()
        if failure:
            self.failed += 1
            self._retry_s = min(MAX_RETRY_S, max(FIRST_RETRY_S, 2 * self._retry_s))
            self._retry_at = now + self._retry_s
            self._report(failure)
        else:
            self.sent += 1
            self._retry_s = 0.0
            self._problems.resolve(PROBLEM + self._name)
            self._note_sent(sending)
        self.wake()

    def _note_sent(self, sending: list[tuple[Incident, Told]]) -> None:
        paced = Counter((each.kind, told.is_over) for each, told in sending if self._is_paced(each))
        for (kind, is_over), count in paced.items():
            self._limiter(kind, is_over).note_message(self._clock.now, count)
        for incident, told in sending:
            if self._incidents.get(incident.device, incident.subject) is incident:
                incident.told[self._name] = told
                self._incidents.save(incident)

    def _is_paced(self, incident: Incident) -> bool:
        """A reminder is not, since `repeat` sets its pace."""
        told = incident.told.get(self._name)
        return told is not None and (told.is_over or not incident.is_active)

    def _limiter(self, kind: str, is_over: bool) -> BurstLimiter:
        if (kind, is_over) not in self._limiters:
            self._limiters[kind, is_over] = BurstLimiter(kind == "alarm")
        return self._limiters[kind, is_over]
