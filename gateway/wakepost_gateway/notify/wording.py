"""Puts incidents into words."""

from collections import Counter
from datetime import datetime
from typing import Literal, NamedTuple

from wakepost_gateway.config.notify import Kind
from wakepost_gateway.config.units import plural
from wakepost_gateway.notify.incidents import Incident, Told

MAX_LINES = 20
MAX_TITLE_LENGTH = 120

_COUNTED: dict[Kind, tuple[str, str]] = {
    "alarm": ("alarm", "alarms"),
    "gateway": ("gateway problem", "gateway problems"),
    "offline": ("device offline", "devices offline"),
    "sensor": ("failed sensor", "failed sensors"),
    "rollback": ("failed update", "failed updates"),
    "battery": ("low battery", "low batteries"),
}


class Notification(NamedTuple):
    """Plain text, which may hold anything that a device has sent."""

    title: str
    lines: list[str]
    severity: Literal["info", "success", "warning", "failure"]  # Apprise's `NotifyType`.


def compose(site: str, news: list[tuple[Incident, Told]], now: float) -> Notification:
    """One message for all the news, the most urgent first. Each `Told` is what the recipient knew before."""
    order = list(_COUNTED)
    news = sorted(news, key=lambda each: (each[0].is_over(now), order.index(each[0].kind), each[0].began_at))
    lines = [_line(incident, told, now) for incident, told in news[:MAX_LINES]]
    if len(news) > MAX_LINES:
        lines.append(f"And {len(news) - MAX_LINES:,} more. The dashboard and `wakepost status` list them.")
    wrong = Counter(incident.kind for incident, _ in news if not incident.is_over(now))
    if len(news) == 1:
        title = news[0][0].text if wrong else news[0][0].end_text
    else:
        counts = [f"{count:,} {_COUNTED[kind][count != 1]}" for kind, count in wrong.items()]
        over = len(news) - wrong.total()
        title = ", ".join([*counts, f"{over:,} back to normal"] if over else counts)
    title = f"{site}: {title}"
    if len(title) > MAX_TITLE_LENGTH:
        title = title[: MAX_TITLE_LENGTH - 1] + "…"
    return Notification(title, lines, "failure" if "alarm" in wrong else "warning" if wrong else "success")


def format_date(unix: float) -> str:
    """In the gateway's time zone, which it names."""
    return f"{datetime.fromtimestamp(unix).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _line(incident: Incident, told: Told, now: float) -> str:
    times = incident.count - told.count
    sentences = []
    if told.is_over or not incident.is_over(now):
        sentences.append(incident.text + _dated("since" if incident.is_active else "at", incident.began_unix))
    if incident.is_over(now):
        sentences.append(incident.end_text + _dated("since", incident.ended_unix))
    elif not told.is_over:
        sentences.append("This is a reminder, since nobody has acknowledged it")
    elif incident.steady_s:
        sentences.append("It comes and goes, so the next message will wait until it has settled")
    if times > told.is_over:
        sentences.append(f"It has begun {plural(times, 'time')}{' more' * (not told.is_over)}")
    return ". ".join(sentences) + "."


def _dated(word: str, unix: float | None) -> str:
    return "" if unix is None else f", {word} {format_date(unix)}"
