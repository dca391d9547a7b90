"""Raises a problem for each device whose login is refused, and resolves it once the device is seen again.

A refusal alone is only an event. A sleeping device may cause one a day, and would look healthy in between.
"""

from collections.abc import Callable

from wakepost_gateway.mqtt import reasons
from wakepost_gateway.runtime.events import Event
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

PROBLEM_PREFIX = "login/"
CHECK_EVERY_S = 5
LOGIN_REASONS = (reasons.BAD_USER_NAME_OR_PASSWORD, reasons.NOT_AUTHORIZED, reasons.CONNECTION_RATE_EXCEEDED)


class Lockouts:
    def __init__(
        self, services: Services, is_device: Callable[[str], bool], seen_at: Callable[[str], float | None]
    ) -> None:
        self._problems, self._clock = services.problems, services.clock
        self._is_device = is_device
        self._seen_at = seen_at
        self._check_job = SlicedJob(services.timers, services.clock, self._check, CHECK_EVERY_S)
        if self._problems.starting_with(PROBLEM_PREFIX):
            self._check_job.run_soon()
        services.events.listeners.append(self._on_event)

    def _on_event(self, event: Event) -> None:
        name, key = event.client, PROBLEM_PREFIX + event.client
        if event.kind != "refusal" or event.reason not in LOGIN_REASONS or self._problems.get(key):
            return
        # A connected device is not locked out.
        if self._is_device(name) and not self._seen_since(name, event.at):
            text = f"{name} cannot log in: {event.text}"
            self._problems.report(key, "critical", text, name)
            self._check_job.run_by(self._clock.now + CHECK_EVERY_S)

    def _check(self) -> bool:
        for problem in self._problems.starting_with(PROBLEM_PREFIX):
            if not self._is_device(problem.device) or self._seen_since(problem.device, problem.since):
                self._problems.resolve(problem.key)
        return bool(self._problems.starting_with(PROBLEM_PREFIX))

    def _seen_since(self, name: str, at: float) -> bool:
        seen_at = self._seen_at(name)
        return seen_at is not None and seen_at >= at
