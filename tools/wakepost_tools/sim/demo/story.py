"""What the demo has seen so far, gathered at the gateway and at the cloud for the views to show."""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from wakepost_gateway.config.urls import Address
from wakepost_gateway.mqtt.packets import Message

Tone = Literal["plain", "good", "bad", "alarm"]

IN_PASSING = 4  # So few waiting messages are no backlog.
HISTORY = 100
LINES_KEPT = 50


class Line(NamedTuple):
    at: float
    tone: Tone
    text: str


@dataclass
class Sensor:
    """As the cloud knows it."""

    values: dict[str, float] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    heard_at: float | None = None
    last_seq: int = -1
    alarm: bool = False


@dataclass
class Story:
    site: str
    broker: Address
    dashboard: Address | None
    sensors: dict[str, Sensor]
    now: float = 0.0
    taken: int = 0
    acknowledged: int = 0
    delivered: int = 0
    waiting: int = 0
    most_waiting: int = 0  # Since the last cut.
    uplink: Literal["up", "cut", "dialling"] = "dialling"
    backlog: deque[int] = field(default_factory=lambda: deque(maxlen=HISTORY))
    lines: deque[Line] = field(default_factory=lambda: deque(maxlen=LINES_KEPT))
    told: int = 0  # How many lines there have ever been.

    def tell(self, text: str, tone: Tone = "plain") -> None:
        self.lines.append(Line(self.now, tone, text))
        self.told += 1

    def at_gateway(self, message: Message) -> None:
        name, kind, body = self._read(message)
        if kind == "alarm" and body.get("level") == "high" and self.uplink != "up":
            self.tell(f"{name} is too warm. Its alarm waits in the gateway with the rest.", "alarm")

    def at_cloud(self, message: Message) -> None:
        name, kind, body = self._read(message)
        if not kind:
            return
        sensor = self.sensors[name]
        match kind, body:
            case "telemetry", {"seq": int(seq)} if seq > sensor.last_seq:
                self.delivered += 1
                sensor.last_seq, sensor.heard_at = seq, self.now
                sensor.values = {key: value for key, value in body.items() if isinstance(value, float)}
            case "state", _:
                sensor.state = body
            case "alarm", {"level": "ok"}:
                sensor.alarm = False
                self.tell(f"The alarm of {name} clears.")
            case "alarm", _:
                sensor.alarm = True
                behind = self.acknowledged - self.delivered
                ahead = f", ahead of {behind} readings" if behind > IN_PASSING else ""
                self.tell(f"The alarm of {name} reaches the cloud{ahead}.", "alarm")
            case "reply", {"command": str(command), "ok": bool(ok)}:
                self.tell(f'{name} wakes, {"runs" if ok else "refuses"} "{command}" and answers.', "good")

    def _read(self, message: Message) -> tuple[str, str, dict[str, Any]]:
        """The broker is open to whoever runs the demo, so a message may be anything."""
        name, _, kind = message.topic.removeprefix(f"{self.site}/").partition("/")
        try:
            body = json.loads(message.payload)
        except (ValueError, RecursionError):
            body = None
        return (name, kind, body) if name in self.sensors and isinstance(body, dict) else ("", "", {})
