"""Reads the sensors of the settings, each apart, so that one that fails does not stop the others."""

from wakepost_node import const
from wakepost_node.payload import describe, encode
from wakepost_node.storage.backlog import MAX_BODY

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.device import Device


def fields(options: "dict[str, Any]", units: dict[str, str]) -> dict[str, str]:
    """The published name of each of a driver's fields. A sensor's `name` replaces one, or prefixes several."""
    name = options.get("name")
    if not name:
        return {field: field for field in units}
    return {field: name if len(units) == 1 else name + "_" + field for field in units}


def label(options: "dict[str, Any]") -> str:
    return str(options.get("name") or options["driver"])


def units(device: "Device") -> dict[str, str]:
    """Each telemetry field with its unit."""
    found = {}
    for options in device.settings.sensors:
        if options["driver"] != "pulse":
            try:
                own = device.board.load(options["driver"]).UNITS
            except Exception:  # `read_all` reports it
                continue
            for field, name in fields(options, own).items():
                found[name] = options.get("unit", own[field]) if len(own) == 1 else own[field]
    return found


def measured(device: "Device") -> list[str]:
    """The fields that a threshold can watch."""
    return list(units(device)) + (["battery"] if device.settings.battery else [])


async def read_all(device: "Device") -> dict[str, str]:
    """Each field's value as JSON."""
    memory = device.memory
    if memory.hung and device.board.time_ms() >= memory.hung_until:
        memory.hung = 0
    values: dict[str, str] = {}
    faults = {}
    for index, options in enumerate(device.settings.sensors):
        if options["driver"] == "pulse":
            continue
        if memory.hung >> index & 1:
            faults[label(options)] = "it hung the board, and is left alone for a while"
            continue
        memory.sensor = index + 1
        device.remember()
        try:
            values.update(await _read(device, options, values))
        except Exception as error:
            faults[label(options)] = describe(error)
        memory.sensor = 0
    memory.suspect = 0
    if faults or device.notes.errors:
        for options in device.settings.sensors:
            device.set_error(label(options), faults.get(label(options)))
    return values


async def _read(device: "Device", options: "dict[str, Any]", taken: dict[str, str]) -> dict[str, str]:
    driver = device.board.load(options["driver"])
    names = fields(options, driver.UNITS)
    values = {}
    for field, value in (await driver.read(device.board, options)).items():
        if field not in names:
            raise ValueError("'%s' is not in its UNITS" % field)
        name = names[field]
        if name in taken or name in ("seq", "time"):
            raise ValueError("the field '%s' is taken; give this sensor a name" % name)
        if not isinstance(value, (int, float)):
            raise ValueError("'%s' is not a number" % field)
        values[name] = encode(value + 0, options.get("decimals", 2))  # the sum makes True a 1
    if _size(taken) + _size(values) > MAX_BODY:
        raise ValueError("its fields would make a reading longer than %d bytes" % MAX_BODY)
    return values


def _size(values: dict[str, str]) -> int:
    return sum([len(name.encode()) + len(value) + 4 for name, value in values.items()])


def battery_v(device: "Device") -> float | None:
    battery = device.settings.battery
    if not battery:
        return None
    try:
        volts: float = device.board.pins.read_uv(battery["pin"]) * battery.get("divider", 2) / 1e6
    except (OSError, ValueError) as error:
        device.set_error("battery pin", describe(error))
        return None
    device.set_error("battery pin", None)
    return volts if volts > 2 else None  # no board runs on less, so this one is on USB with no battery
