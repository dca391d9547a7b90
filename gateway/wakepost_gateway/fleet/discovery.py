"""Announces devices to Home Assistant by MQTT discovery: one retained message for each, built from its `state`.

Availability follows the `status` topic. Only a device's will sets that to offline, so it stays available while asleep.
"""

import re
from hashlib import sha256
from typing import Any

from msgspec import Raw, Struct, json

from wakepost_gateway import VERSION
from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.config.home_assistant import HomeAssistantSettings
from wakepost_gateway.fleet.payloads import State, read_state, reader
from wakepost_gateway.fleet.records import DISCOVERY
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.runtime.sliced_job import SlicedJob

MAX_FIELDS = 40
UPDATES_PER_SLICE = 100
SLICE_PAUSE_S = 0.01

_ID_PREFIX = "wakepost_"

# Each row is a device class, a word that the field's name must contain, and the units that the class allows.
# Home Assistant rejects a sensor whose unit does not suit its class. The first row that matches is used.
_DEVICE_CLASSES = [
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
_COUNTER_DEVICE_CLASSES = [
    ("energy", "", ("Wh", "kWh")),
    ("precipitation", "rain", ("mm", "cm", "in")),
    ("gas", "gas", ("m³",)),
    ("water", "water", ("L", "m³")),
]


class _DiscoveryMessage(Struct):
    cmps: dict[str, Raw]  # Home Assistant's abbreviation of "components".


_read_discovery_message = reader(_DiscoveryMessage, 1_000_000)


class Discovery:
    """Keeps the discovery messages up to date. If `settings` is None, it only clears those of an earlier run."""

    def __init__(self, broker: Broker, settings: HomeAssistantSettings | None) -> None:
        self._broker = broker
        self._site = broker.types.site
        self._prefix = settings.prefix if settings else ""
        self._stale: set[str] = set()
        services = broker.services
        self._update_job = SlicedJob(services.timers, services.clock, self._update_slice, SLICE_PAUSE_S)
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
        config = discovery_config(self._site, name, state)
        payload = json.encode(config)
        if old is not None and old.payload == payload:
            return
        announced = None if old is None else _read_discovery_message(old.payload)
        if announced is not None and (removed := announced.cmps.keys() - config["cmps"].keys()):
            # Home Assistant removes a component when an update lists it with nothing but its platform, "p".
            emptied = {key: {"p": "sensor"} for key in sorted(removed)}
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
        self._update_job.run_soon()

    def _update_slice(self) -> bool:
        for _ in range(min(UPDATES_PER_SLICE, len(self._stale))):
            self._update(self._stale.pop())
        return bool(self._stale)

    def _withdraw_outdated(self) -> None:
        """Clears an earlier run's discovery messages if the prefix or the site has changed since."""
        journal = self._broker.services.journal
        stored = DISCOVERY.get(journal) or b""
        current = f"{self._prefix}#{self._site}".encode() if self._prefix else b""
        if stored == current:
            return
        DISCOVERY.put(journal, "", current)
        if stored:
            prefix = stored.decode().partition("#")[0]
            for message in self._broker.retained.matching(f"{prefix}/device/+/config"):
                if message.topic.startswith(f"{prefix}/device/{_ID_PREFIX}"):
                    self._broker.clear_retained(message.topic)


def discovery_config(site: str, name: str, state: State) -> dict[str, Any]:
    identifier, topics = _identifier(name, site), f"{site}/{name}"
    components: dict[str, dict[str, str]] = {}
    for field, unit in list((state.sensors or {}).items())[:MAX_FIELDS]:
        components[_identifier(field, "telemetry")] = _sensor(f"{topics}/telemetry", field, unit)
    for field, unit in list((state.counters or {}).items())[:MAX_FIELDS]:
        components[_identifier(field, "count")] = _sensor(f"{topics}/count", field, unit, is_counter=True)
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
        component["unique_id"] = f"{identifier}_{key.removeprefix(_ID_PREFIX)}"
    return {
        "dev": {"ids": [identifier], "name": name, "mf": "Wakepost", "sw": state.firmware or "unknown"},
        "o": {"name": "Wakepost", "sw": VERSION},
        "availability_topic": f"{topics}/status",
        "availability_template": "{{ 'online' if value_json.online else 'offline' }}",
        "cmps": components,
    }


def _sensor(topic: str, field: str, unit: str, is_counter: bool = False) -> dict[str, str]:
    sensor = {
        "p": "sensor",
        "name": field.replace("_", " ").capitalize(),
        "state_topic": topic,
        # Quoting the name as JSON prevents template injection. A missing field gives None, shown as unknown.
        "value_template": "{{ value_json.get(" + json.encode(field).decode() + ") }}",
        "state_class": "total_increasing" if is_counter else "measurement",
    }
    if unit:
        sensor["unit_of_measurement"] = unit
    for device_class, word, units in _COUNTER_DEVICE_CLASSES if is_counter else _DEVICE_CLASSES:
        if unit in units and word in field.lower():
            return sensor | {"device_class": device_class}
    return sensor


def _identifier(name: str, scope: str) -> str:
    """Replaces the characters that Home Assistant does not allow, and adds a hash to keep names distinct."""
    digest = sha256(f"{scope}/{name}".encode()).hexdigest()[:10]
    return f"{_ID_PREFIX}{re.sub(r'[^A-Za-z0-9-]+', '_', name)[:40]}_{digest}"
