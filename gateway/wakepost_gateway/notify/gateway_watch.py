"""Turns the gateway's own troubles into incidents: its stored problems, its disk and its uplink."""

from wakepost_gateway.bridge.bridge import Bridge
from wakepost_gateway.config.notify import Kind
from wakepost_gateway.fleet.updates import rollout
from wakepost_gateway.notify import recipient
from wakepost_gateway.notify.incidents import Incidents, Trouble
from wakepost_gateway.runtime.problems import Change, Problem
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

CHECK_INTERVAL_S = 5
# A shorter outage of the uplink, or of another recipient's service, is not worth a message.
MIN_OUTAGE_S = 300


class GatewayWatch:
    def __init__(self, services: Services, bridge: Bridge | None, incidents: Incidents) -> None:
        self._services, self._bridge, self._incidents = services, bridge, incidents
        self._job = SlicedJob(services.timers, services.clock, self._check, CHECK_INTERVAL_S)
        self._job.run_soon()
        services.problems.listeners.append(self._on_problem)

    def _on_problem(self, problem: Problem, change: Change) -> None:
        """One that has become critical is news again. One that is dismissed needs no further message."""
        if change == "updated":
            return
        subject = f"problem/{problem.key}"
        incident = self._incidents.get(problem.device, subject)
        if change == "resolved":
            self._incidents.end(problem.device, subject)
        elif incident is not None and incident.is_active:
            self._incidents.delete(incident)
        self._job.run_soon()

    def _check(self) -> bool:
        services, incidents = self._services, self._incidents
        for problem in services.problems.current():
            if (
                not problem.key.startswith(recipient.PROBLEM)
                or services.clock.now >= problem.since + MIN_OUTAGE_S
            ):
                incidents.begin(problem.device, f"problem/{problem.key}", _problem_trouble(problem))
        for incident in list(incidents.by_key.values()):
            source, _, key = incident.subject.partition("/")
            if source == "problem" and services.problems.get(key) is None:
                incidents.end(incident.device, incident.subject)
        failure = services.journal.failure
        self._set(
            "disk", failure and f"The disk cannot be written ({failure})", "The disk can be written again"
        )
        if self._bridge is None:
            incidents.update("", "uplink", {})
        else:
            self._check_uplink(self._bridge)
        return True

    def _check_uplink(self, bridge: Bridge) -> None:
        uplink = bridge.status()
        cause = f" ({uplink.failure.text})" if uplink.failure else ""
        if uplink.state == "connected":
            self._incidents.end("", "uplink")
        elif uplink.since_s >= MIN_OUTAGE_S or (uplink.failure and uplink.failure.kind == "credentials"):
            self._set("uplink", f"The uplink is down{cause}", "The uplink is connected again")
        full = "The spool is full, so devices must keep their readings" if uplink.refusing else ""
        self._set("uplink/spool", full, "The spool has room again")
        refused = "The cloud has refused messages, which are set aside" if uplink.refused else ""
        self._set("uplink/refused", refused, "No refused messages are set aside any more")

    def _set(self, subject: str, text: str, end_text: str) -> None:
        """An empty `text` means that all is well."""
        if text:
            self._incidents.begin("", subject, Trouble("gateway", text, end_text))
        else:
            self._incidents.end("", subject)


def _problem_trouble(problem: Problem) -> Trouble:
    text = problem.text if problem.device in problem.text else f"{problem.device}: {problem.text}"
    kind: Kind = "rollback" if problem.key.startswith(rollout.PROBLEM_PREFIX) else "gateway"
    return Trouble(kind, text.rstrip("."), f"Resolved: {text.partition('. ')[0].rstrip('.')}")
