"""The log: one line an event, which a client can neither forge nor flood."""

import logging
import os

from wakepost_gateway.mqtt.reasons import describe
from wakepost_gateway.runtime.events import Event
from wakepost_gateway.services import Services

LINES_A_WINDOW = 60  # Of each kind, so that a flood of one hides no other.
WINDOW_S = 60

_LEVELS = {"alert": logging.ERROR, "refusal": logging.WARNING, "drop": logging.WARNING}
_SYSLOG = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}

log = logging.getLogger("wakepost")


class JournaldFormatter(logging.Formatter):
    """journald adds the time itself, and takes the level from a prefix (sd-daemon(3))."""

    def format(self, record: logging.LogRecord) -> str:
        return f"<{_SYSLOG.get(record.levelno, 7)}>{super().format(record)}"


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(JournaldFormatter() if "JOURNAL_STREAM" in os.environ else plain)
    logging.root.addHandler(handler)
    log.setLevel(logging.INFO)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class EventLog:
    def __init__(self, services: Services) -> None:
        self._counts: dict[str, int] = {}
        self._window = services.timers.new(self._end_window)
        for event in services.events.recent:
            self._write(event)
        services.events.listeners.append(self._write)

    def _write(self, event: Event) -> None:
        if not self._counts:
            self._window.set(event.at + WINDOW_S)
        count = self._counts[event.kind] = self._counts.get(event.kind, 0) + 1
        if count <= LINES_A_WINDOW:
            client = f" client={event.client!r}" if event.client else ""
            reason = f" [{describe(event.reason)}]" if event.reason else ""
            level = _LEVELS.get(event.kind, logging.INFO)
            log.log(level, "%s%s: %s%s", event.kind, client, printable(event.text), reason)

    def _end_window(self) -> None:
        for kind, count in self._counts.items():
            if count > LINES_A_WINDOW:
                log.warning("%s: %d more in the last minute were not logged", kind, count - LINES_A_WINDOW)
        self._counts.clear()
