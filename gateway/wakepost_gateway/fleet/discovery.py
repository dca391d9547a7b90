"""Home Assistant's MQTT discovery: one retained message a device, made from its `state`.

Availability follows `status`, which only the will turns to offline, so a device stays available while it sleeps.
"""

import re
from hashlib import sha256
from typing import Any

from msgspec import Raw, Struct, json

from wakepost_gateway import VERSION
from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.config.home_assistant import HomeAssistantSettings
from wakepost_gateway.fleet.payloads import State, read_state, reader
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.reasons import Refusal

MAX_FIELDS = 40
UPDATED_A_TURN = 100
NEXT_TURN_S = 0.01

_KEY = "fleet/discovery"  # The topic prefix and the site that the retained messages were made for.
_MARK = "wakepost_"

# Home Assistant rejects a unit that does not suit the class, so the unit decides, and then the field's name.
_CLASSES = [
    ("temperature", "", ("°C", "°F", "K")),
    ("humidity", "humidity", ("%",)),
    ("moisture", "moisture", ("%",)),
    ("battery", "battery", ("%",)),
    ("pressure", "", ("Pa", "hPa", "kPa", "bar", "mbar", "psi")),
    ("voltage", "", ("V", "mV")),
    ("current", "", ("A", "mA")),
    ("power", "", ("W", "kW")),
    ("illuminance", "", ("lx",)),
    ("carbon_dioxide", "co2", ("ppm",)),
    ("signal_strength", "", ("dBm",)),
    ("precipitation", "rain", ("mm", "cm", "in")),
    ("distance", "", ("mm", "cm", "m")),
]
_TOTAL_CLASSES = [
    ("energy", "", ("Wh", "kWh")),
    ("precipitation", "rain", ("mm", "cm", "in")),
    ("gas", "gas", ("m³",)),
    ("water", "water", ("L", "m³")),
]


class _Announced(Struct):
    cmps: dict[str, Raw]


_read_announced = reader(_Announced, 1_000_000)


class Discovery:
    """With no settings, it only withdraws what an earlier run announced."""

    def __init__(self, broker: Broker, settings: HomeAssistantSettings | None) -> None:
        self._broker = broker
        self._site = broker.types.site
        self._prefix = settings.prefix if settings else ""
        self._stale: set[str] = set()
        self._timer = broker.services.timers.new(self._update_some)
        self._withdraw_outdated()
        if self._prefix:
            broker.watch(f"{self._site}/+/state", self._on_state)
            for message in broker.retained.matching(f"{self._site}/+/state"):
                self._on_state(message)

    def withdraw(self, name: str) -> None:
        if self._prefix and self._broker.retained.get(self._topic(name)) is not None:
            self._broker.clear_retained(self._topic(name))

    def _topic(self, name: str) -> str:
        return f"{self._prefix}/device/{_identifier(name, self._site)}/config"

    def _update(self, name: str) -> None:
        topic, retained = self._topic(name), self._broker.retained
        old, source = retained.get(topic), retained.get(f"{self._site}/{name}/state")
        if source is None or not name:
            self.withdraw(name)
            return
        if (state := read_state(source.payload)) is None:
            return
        config = describe(self._site, name, state)
        payload = json.encode(config)
        if old is not None and old.payload == payload:
            return
        announced = None if old is None else _read_announced(old.payload)
        if announced is not None and (gone := announced.cmps.keys() - config["cmps"].keys()):
            # A component is removed by one update that leaves it only its platform.
            emptied = {key: {"p": "sensor"} for key in sorted(gone)}
            self._publish(name, topic, json.encode(config | {"cmps": config["cmps"] | emptied}))
        self._publish(name, topic, payload)

    def _publish(self, name: str, topic: str, payload: bytes) -> None:
        try:
            self._broker.publish(Message(topic, payload, 1, True))
        except Refusal as refusal:
            text = f"cannot announce this device to Home Assistant: {refusal.detail}"
            self._broker.services.events.emit("drop", text, name, refusal.reason_code)

    def _on_state(self, message: Message) -> None:
        self._stale.add(self._broker.types.device_of(message.topic))
        self._timer.set(min(self._timer.due_at, self._broker.services.clock.now))

    def _update_some(self) -> None:
        for _ in range(min(UPDATED_A_TURN, len(self._stale))):
            self._update(self._stale.pop())
        if self._stale:
            self._timer.set(self._broker.services.clock.now + NEXT_TURN_S)

    def _withdraw_outdated(self) -> None:
        journal = self._broker.services.journal
        before, now = (
            journal.get(_KEY) or b"",
            f"{self._prefix}#{self._site}".encode() if self._prefix else b"",
        )
        if before == now:
            return
        journal.put(_KEY, now)
        if before:
            prefix = before.decode().partition("#")[0]
            for message in self._broker.retained.matching(f"{prefix}/device/+/config"):
                if message.topic.startswith(f"{prefix}/device/{_MARK}"):
                    self._broker.clear_retained(message.topic)


def describe(site: str, name: str, state: State) -> dict[str, Any]:
    identifier, topics = _identifier(name, site), f"{site}/{name}"
    components: dict[str, dict[str, str]] = {}
    for field, unit in list((state.sensors or {}).items())[:MAX_FIELDS]:
        components[_identifier(field, "telemetry")] = _sensor(f"{topics}/telemetry", field, unit)
    for field, unit in list((state.counters or {}).items())[:MAX_FIELDS]:
        components[_identifier(field, "count")] = _sensor(f"{topics}/count", field, unit, total=True)
    for field, unit, value in [("battery", "V", state.battery), ("signal", "dBm", state.signal)]:
        if value is not None:
            components[field] = _sensor(f"{topics}/state", field, unit) | {"entity_category": "diagnostic"}
    components["alarm"] = {
        "p": "binary_sensor",
        "name": "Alarm",
        "device_class": "problem",
        "state_topic": f"{topics}/state",
        "value_template": "{{ 'ON' if value_json.get('alarms') else 'OFF' }}",
    }
    for key, component in components.items():
        component["unique_id"] = f"{identifier}_{key.removeprefix(_MARK)}"
    return {
        "dev": {"ids": [identifier], "name": name, "mf": "Wakepost", "sw": state.firmware or "unknown"},
        "o": {"name": "Wakepost", "sw": VERSION},
        "availability_topic": f"{topics}/status",
        "availability_template": "{{ 'online' if value_json.online else 'offline' }}",
        "cmps": components,
    }


def _sensor(topic: str, field: str, unit: str, total: bool = False) -> dict[str, str]:
    sensor = {
        "p": "sensor",
        "name": field.replace("_", " ").capitalize(),
        "state_topic": topic,
        # As a JSON string, the name stays text. A sensor that failed gives None, which shows as unknown.
        "value_template": "{{ value_json.get(" + json.encode(field).decode() + ") }}",
        "state_class": "total_increasing" if total else "measurement",
    }
    if unit:
        sensor["unit_of_measurement"] = unit
    for device_class, word, units in _TOTAL_CLASSES if total else _CLASSES:
        if unit in units and word in field.lower():
            return sensor | {"device_class": device_class}
    return sensor


def _identifier(name: str, scope: str) -> str:
    """Home Assistant takes only a few characters, so a digest keeps apart the names that lose some."""
    digest = sha256(f"{scope}/{name}".encode()).hexdigest()[:10]
    return f"{_MARK}{re.sub(r'[^A-Za-z0-9-]+', '_', name)[:40]}_{digest}"
