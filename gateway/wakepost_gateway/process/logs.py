"""The gateway's log, with one line for each event. It is escaped and rate-limited, since clients supply the text."""

import logging
import os

from wakepost_gateway.mqtt.reasons import describe
from wakepost_gateway.runtime.events import Event, Kind
from wakepost_gateway.runtime.report_limiter import ReportLimiter
from wakepost_gateway.services import Services

LINES_PER_WINDOW = 60  # For each kind of event, so that a flood of one kind does not hide the others.
WINDOW_S = 60

_LEVELS = {"alert": logging.ERROR, "refusal": logging.WARNING, "drop": logging.WARNING}
_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}

log = logging.getLogger("wakepost")


class JournaldFormatter(logging.Formatter):
    """journald adds the time itself, and takes the level from a prefix (sd-daemon(3))."""

    def format(self, record: logging.LogRecord) -> str:
        return f"<{_SYSLOG_PRIORITIES.get(record.levelno, 7)}>{super().format(record)}"


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(JournaldFormatter() if "JOURNAL_STREAM" in os.environ else plain)
    logging.root.addHandler(handler)
    log.setLevel(logging.INFO)


def printable(text: str) -> str:
    """Escapes line breaks and other unprintable characters."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class EventLog:
    """Writes the gateway's events to the log, starting with those that have already happened."""

    def __init__(self, services: Services) -> None:
        self._limiter: ReportLimiter[Kind] = ReportLimiter(
            services.timers, services.clock, WINDOW_S, self._write_sum, LINES_PER_WINDOW
        )
        for event in services.events.recent:
            self._write(event)
        services.events.listeners.append(self._write)

    def _write(self, event: Event) -> None:
        if self._limiter.allow(event.kind):
            client = f" client={event.client!r}" if event.client else ""
            reason = f" [{describe(event.reason)}]" if event.reason else ""
            level = _LEVELS.get(event.kind, logging.INFO)
            log.log(level, "%s%s: %s%s", event.kind, client, printable(event.text), reason)

    def _write_sum(self, kind: Kind, count: int) -> None:
        log.warning("%s: %d more in the last minute were not logged", kind, count)
