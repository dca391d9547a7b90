"""What the demo has seen so far, gathered at the gateway and at the cloud for the views to show."""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from wakepost_gateway.config.urls import Address
from wakepost_gateway.mqtt.packets import Message

Tone = Literal["plain", "good", "bad", "alarm"]

MAX_NORMAL_WAITING = 4  # Up to this many waiting messages are not shown as a backlog.
MAX_BACKLOG_SAMPLES = 100
MAX_LOG_LINES = 50


class LogLine(NamedTuple):
    at: float
    tone: Tone
    text: str


@dataclass
class SensorView:
    """What the cloud has received from one sensor."""

    values: dict[str, float] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    last_received_at: float | None = None
    last_seq: int = -1
    alarm: bool = False


@dataclass
class DemoState:
    site: str
    broker: Address
    dashboard: Address | None
    sensors: dict[str, SensorView]
    now: float = 0.0
    taken: int = 0
    acknowledged: int = 0
    delivered: int = 0
    waiting: int = 0
    peak_waiting: int = 0  # Since the last cut.
    uplink: Literal["up", "cut", "connecting"] = "connecting"
    backlog: deque[int] = field(default_factory=lambda: deque(maxlen=MAX_BACKLOG_SAMPLES))
    lines: deque[LogLine] = field(default_factory=lambda: deque(maxlen=MAX_LOG_LINES))
    line_count: int = 0  # Including those that `lines` has dropped.

    def log(self, text: str, tone: Tone = "plain") -> None:
        self.lines.append(LogLine(self.now, tone, text))
        self.line_count += 1

    def on_gateway_message(self, message: Message) -> None:
        name, kind, body = self._read(message)
        if kind == "alarm" and body.get("level") == "high" and self.uplink != "up":
            self.log(f"{name} is too warm. Its alarm waits in the gateway with the rest.", "alarm")

    def on_cloud_message(self, message: Message) -> None:
        name, kind, body = self._read(message)
        if not kind:
            return
        sensor = self.sensors[name]
        match kind, body:
            case "telemetry", {"seq": int(seq)} if seq > sensor.last_seq:
                self.delivered += 1
                sensor.last_seq, sensor.last_received_at = seq, self.now
                sensor.values = {key: value for key, value in body.items() if isinstance(value, float)}
            case "state", _:
                sensor.state = body
            case "alarm", {"level": "ok"}:
                sensor.alarm = False
                self.log(f"The alarm of {name} clears.")
            case "alarm", _:
                sensor.alarm = True
                behind = self.acknowledged - self.delivered
                ahead = f", ahead of {behind} readings" if behind > MAX_NORMAL_WAITING else ""
                self.log(f"The alarm of {name} reaches the cloud{ahead}.", "alarm")
            case "reply", {"command": str(command), "ok": bool(ok)}:
                self.log(f'{name} wakes, {"runs" if ok else "refuses"} "{command}" and answers.', "good")

    def _read(self, message: Message) -> tuple[str, str, dict[str, Any]]:
        """Returns the device, type and JSON body, or empty ones. Anyone may publish here, so a message may be
        anything.
        """
        name, _, kind = message.topic.removeprefix(f"{self.site}/").partition("/")
        try:
            body = json.loads(message.payload)
        except (ValueError, RecursionError):
            body = None
        return (name, kind, body) if name in self.sensors and isinstance(body, dict) else ("", "", {})
