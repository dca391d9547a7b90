"""Connects the watchers, which find incidents, to the recipients, which send word of them."""

import fnmatch
from collections.abc import Callable

from wakepost_gateway.config.notify import Kind, NotifySettings, by_name
from wakepost_gateway.core import Core
from wakepost_gateway.fleet.selector import WILDCARDS
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.notify.device_watch import DeviceWatch
from wakepost_gateway.notify.gateway_watch import GatewayWatch
from wakepost_gateway.notify.incidents import FLAP_WINDOW_S, Incident, Incidents
from wakepost_gateway.notify.recipient import PROBLEM, Recipient, Send
from wakepost_gateway.runtime.sliced_job import SlicedJob

TIDY_INTERVAL_S = 60


class Notifier:
    """Create it within a turn. The core's timers and listeners then drive it."""

    def __init__(self, core: Core, send: Send, prepare: Callable[[], None]) -> None:
        """`prepare` is called when there is news, while a message still waits for more."""
        self._prepare = prepare
        services = core.services
        self._clock, self._authenticator = services.clock, core.broker.authenticator
        self._fleet, self._problems = core.fleet, services.problems
        self._settings = by_name(core.config.notify)
        self._incidents = Incidents(services, self._recipients_of, self._on_change)
        self.recipients = {
            name: Recipient(services, core.config.site, name, settings, self._incidents, send)
            for name, settings in self._settings.items()
        }
        for problem in services.problems.starting_with(PROBLEM):
            services.problems.resolve(problem.key)  # It comes back unless the settings have been mended.
        if not self.recipients:
            for incident in list(self._incidents.by_key.values()):
                self._incidents.delete(incident)
            return
        DeviceWatch(core.broker, core.fleet, self._incidents)
        GatewayWatch(services, core.bridge, self._incidents)
        SlicedJob(services.timers, services.clock, self._tidy, TIDY_INTERVAL_S).run_now()
        SlicedJob(services.timers, services.clock, self._check_choices, TIDY_INTERVAL_S).run_now()
        self._wake()

    def _recipients_of(self, kind: Kind, device: str) -> list[str]:
        return [
            name for name, each in self._settings.items() if kind in each.kinds and self._covers(each, device)
        ]

    def _covers(self, settings: NotifySettings, device: str) -> bool:
        if not device or not (settings.devices or settings.groups):
            return True
        groups = self._authenticator.accounts.groups
        return any(fnmatch.fnmatchcase(device, pattern) for pattern in settings.devices) or any(
            device in groups.get(group, ()) for group in settings.groups
        )

    def _check_choices(self) -> bool:
        """A mistyped name or group would silence alarms, so one that matches no device is a problem."""
        groups = self._authenticator.accounts.groups
        for name, settings in self._settings.items():
            unmatched = [pattern for pattern in settings.devices if not self._matches_a_device(pattern)]
            unmatched += [f"the group {group}" for group in settings.groups if group not in groups]
            if unmatched:
                text = f"[[notify]] {name} asks for devices that do not exist: {', '.join(unmatched)}"
                self._problems.report(f"{PROBLEM}{name}/devices", "warning", text)
            else:
                self._problems.resolve(f"{PROBLEM}{name}/devices")
        return True

    def _matches_a_device(self, pattern: str) -> bool:
        if not WILDCARDS & set(pattern):
            return self._fleet.knows(pattern)
        return any(fnmatch.filter(part, pattern) for part in self._fleet.names_in_parts())

    def _on_change(self, incident: Incident) -> None:
        if any(incident.due_at(name, each) <= self._clock.now for name, each in self._settings.items()):
            self._prepare()
        self._wake()

    def _wake(self) -> None:
        for recipient in self.recipients.values():
            recipient.wake()

    def _tidy(self) -> bool:
        """Forgets the incidents that ended long ago, once nobody waits to be told of them."""
        for incident in list(self._incidents.by_key.values()):
            if incident.is_over(self._clock.now - FLAP_WINDOW_S) and all(
                incident.due_at(name, settings) == NEVER for name, settings in self._settings.items()
            ):
                self._incidents.delete(incident)
        return True
