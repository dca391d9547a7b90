"""Gives the demo's gateway a simulated past, so that its charts have weeks to show from the start."""

import time
from contextlib import closing
from pathlib import Path
from random import Random

from msgspec import json, structs

from wakepost_gateway.config.units import Duration
from wakepost_gateway.fleet.payloads import State
from wakepost_gateway.history.archive import DAY_S, Archive
from wakepost_gateway.history.readings import Arrival
from wakepost_gateway.history.records import GATEWAY_CLOCK, DeviceRecord
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.sim.device.signals import Noise, SignalGenerator
from wakepost_tools.sim.scenario.events import HeatWave
from wakepost_tools.sim.scenario.schema import Signal

PAST_S = 14 * DAY_S
SAMPLE_S = 900
PERIODS_S = {"wave": DAY_S, "drain": 5 * DAY_S}
UNITS = {"humidity": "%", "level": "%", "temperature": "°C"}
WARM_FREEZER, LIMIT = "freezer-1", -12
# How long ago each began, and how long it lasted.
WARM_SPELLS = [(9 * DAY_S, 5 * 3600), (14 * 3600, 2 * 3600)]


def write_past(data_dir: Path, signals: dict[str, dict[str, Signal]]) -> None:
    """`signals` are by device and field. The live fleet's days last minutes, and here they last a day."""
    data_dir.mkdir(parents=True)
    archive = Archive(DataFolder(data_dir).history)
    with closing(archive.database):
        for name, fields in signals.items():
            state = State(sample_s=SAMPLE_S, sensors=UNITS)
            archive.add(name, DeviceRecord(), _messages(name, fields, int(time.time())), state)
        archive.save()


def _messages(name: str, signals: dict[str, Signal], now: int) -> list[Arrival]:
    spells = [
        HeatWave(at=Duration(PAST_S - ago), duration=Duration(length), rise=11) for ago, length in WARM_SPELLS
    ]
    generators = {
        field: SignalGenerator(
            structs.replace(signal, period=Duration(PERIODS_S[signal.shape])),
            field,
            Noise(Random(name + field)),
            spells if (name, field) == (WARM_FREEZER, "temperature") else [],
        )
        for field, signal in signals.items()
    }
    messages, was_high = [], False
    for at in range(now - PAST_S, now, SAMPLE_S):
        values = {field: round(each.value(at - now + PAST_S, at), 1) for field, each in generators.items()}
        sent: list[tuple[str, dict[str, object]]] = [("telemetry", {**values})]
        if name == WARM_FREEZER and (values["temperature"] > LIMIT) != was_high:
            was_high = not was_high
            level = "high" if was_high else "ok"
            sent.append(
                (
                    "alarm",
                    {"field": "temperature", "level": level, "limit": LIMIT, "value": values["temperature"]},
                )
            )
        messages += [
            Arrival(kind, json.encode({"time": at, **body}), at, GATEWAY_CLOCK) for kind, body in sent
        ]
    return messages
