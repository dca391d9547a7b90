"""Parses a device's messages into rows: drops the repeats, and works out when each reading was taken."""

from typing import Any, NamedTuple
from zlib import crc32

from msgspec import json, msgpack

from wakepost_gateway.fleet.payloads import read_alarm, read_object
from wakepost_gateway.history.blocks import Row, Value
from wakepost_gateway.history.records import DEVICE_CLOCK, GATEWAY_CLOCK, DeviceRecord

MAX_FIELDS = 256  # For each device.
MAX_FIELD_LENGTH = 100
RECENT_MESSAGES = 64  # More than a device has in flight, and so more than it can repeat.
MIN_UNIQUE_SEQ = 2**32  # A lower `seq` may start again, as it does when firmware 0.1.0 is erased.
MIN_TIME = 1_577_836_800  # The start of 2020. An earlier time comes from a clock that was never set.
MAX_TIME = 2**32
MAX_AHEAD_S = 3600  # How far a device's clock may be ahead of the gateway's, and still be believed.
MAX_AGE_S = 10 * 365 * 86_400
SAME_WAKE_S = 5  # Readings that arrive within this time of each other were sent together.

_ALARM_KEYS = {"field", "level", "limit", "value"}


class Arrival(NamedTuple):
    kind: str
    payload: bytes
    time: float  # By the gateway's clock.
    time_source: int


class Parsed(NamedTuple):
    readings: list[Row]
    alarms: list[Row]
    unreadable: int  # How many messages were left out, in whole or in part.


def parse(arrivals: list[Arrival], device: DeviceRecord, sample_s: float | None) -> Parsed:
    """Parses one device's messages, which are in order of arrival, and updates its record."""
    seen = dict.fromkeys(device.recent)
    readings: list[Row] = []
    alarms: list[Row] = []
    undated: dict[int, float] = {}  # By index in `readings`, the arrival of each sample with no time.
    unreadable = 0
    for arrival in arrivals:
        message = read_object(arrival.payload)
        if not message or (arrival.kind == "alarm" and read_alarm(arrival.payload) is None):
            unreadable += arrival.payload.strip() != b"{}"
            continue
        taken, age_s = message.pop("time", None), message.pop("age_s", None)
        seq = message.pop("seq", None)
        seq = seq if type(seq) is int and 0 <= seq < 2**63 else None
        values = {name: _value(value) for name, value in message.items() if value is not None}
        if seq is not None:
            # A repeat may carry a corrected time, so the time is compared only where `seq` may start again.
            identity = seq, crc32(msgpack.encode((values, _value(taken) if seq < MIN_UNIQUE_SEQ else None)))
            if identity in seen:
                continue
            seen[identity] = None
        latest = arrival.time + MAX_AHEAD_S if arrival.time_source == GATEWAY_CLOCK else MAX_TIME
        if isinstance(taken, int | float) and MIN_TIME <= taken <= latest:
            row = Row(taken, DEVICE_CLOCK, seq, values)
        elif isinstance(age_s, int | float) and 0 <= age_s <= min(MAX_AGE_S, arrival.time):
            row = Row(round(arrival.time - age_s), arrival.time_source, seq, values)
        else:
            row = Row(round(arrival.time), arrival.time_source, seq, values)
            if seq is not None and arrival.kind == "telemetry":
                undated[len(readings)] = arrival.time
        if arrival.kind == "alarm":
            alarms.append(row._replace(values={key: values[key] for key in values.keys() & _ALARM_KEYS}))
            continue
        if not values.keys() <= device.units.keys():
            unreadable += not _add_fields(device, values)
        readings.append(row)
    if sample_s:
        _space_out(readings, undated, sample_s, device.newest)
    device.recent = list(seen)[-RECENT_MESSAGES:]
    device.newest = readings[-1].time if readings else device.newest
    for time, source, _, _ in readings + alarms:
        if source > GATEWAY_CLOCK:
            device.estimated_from[source] = min(time, device.estimated_from.get(source, time))
    return Parsed(readings, alarms, unreadable)


def _value(value: Any) -> Value:
    """A number or a text as it is, a boolean as 0 or 1, and anything else as its JSON."""
    if type(value) is float or type(value) is str:
        return value
    return int(value) if isinstance(value, int) and abs(value) < 2**63 else json.encode(value).decode()


def _add_fields(device: DeviceRecord, values: dict[str, Value]) -> bool:
    """Notes the new fields, and removes from `values` those past the limits. Returns whether all were kept."""
    count = len(values)
    for name in [name for name in values if name not in device.units]:
        if len(device.units) < MAX_FIELDS and len(name) <= MAX_FIELD_LENGTH:
            device.units[name] = ""
        else:
            del values[name]
    return len(values) == count


def _space_out(rows: list[Row], undated: dict[int, float], sample_s: float, previous: float) -> None:
    """Dates the samples that arrived together with no time, by counting back from the last at the sampling interval.

    They are put closer together if they would otherwise begin before the reading that came ahead of them.
    """
    first = None
    for index, arrived in undated.items():
        first = index if first is None else first
        if undated.get(index + 1, MAX_TIME) - arrived >= min(SAME_WAKE_S, sample_s / 2):
            before = rows[first - 1].time if first else previous
            step_s = min(sample_s, max(0, arrived - before) / (index - first + 1))
            for each in range(first, index):
                rows[each] = rows[each]._replace(time=round(arrived - (index - each) * step_s))
            first = None
