"""Reads the sensors and the battery. A sensor that fails, or hangs the board, does not stop the others."""

from wakepost_node import const
from wakepost_node.payload import describe, encode
from wakepost_node.storage.backlog import MAX_BODY_BYTES

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board
    from wakepost_node.storage.rtc_state import RtcState
    from wakepost_node.storage.store import Store

_SKIP_HUNG_MS = const(6 * 3600000)


def fields(options: "dict[str, Any]", units: dict[str, str]) -> dict[str, str]:
    """Maps a driver's fields to their published names. A sensor's `name` replaces one, or prefixes several."""
    name = options.get("name")
    if not name:
        return {field: field for field in units}
    return {field: name if len(units) == 1 else name + "_" + field for field in units}


def label(options: "dict[str, Any]") -> str:
    """What a sensor is called in errors and counts."""
    return str(options.get("name") or options["driver"])


async def read_all(board: "Board", store: "Store") -> dict[str, str]:
    """Returns each field's value as JSON, and sets or clears each sensor's error."""
    rtc = store.rtc
    if rtc.hung_sensors and board.time_ms() >= rtc.hung_until:
        forget_hangs(rtc)
    values: dict[str, str] = {}
    errors = {}
    for index, options in enumerate(board.settings.sensors):
        if options["driver"] == "pulse":
            continue
        if rtc.hung_sensors >> index & 1:
            errors[label(options)] = "it hung the board, and is left alone for a while"
            continue
        rtc.reading_sensor = index + 1
        rtc.save()  # so that, after a watchdog reset, `record_reset` knows which sensor hung
        try:
            values.update(await _read(board, store, options, values))
        except Exception as error:
            errors[label(options)] = describe(error)
        rtc.reading_sensor = 0
    rtc.suspect_sensor = 0
    if errors or store.flash_state.errors:
        for options in board.settings.sensors:
            store.set_error(label(options), errors.get(label(options)))
    return values


def record_reset(rtc: "RtcState", now_ms: int) -> None:
    """A sensor that was being read at two resets in a row is skipped for some hours."""
    if rtc.reading_sensor and rtc.reading_sensor == rtc.suspect_sensor:
        rtc.hung_sensors |= 1 << rtc.reading_sensor - 1
        rtc.hung_until = now_ms + _SKIP_HUNG_MS
    rtc.suspect_sensor = rtc.reading_sensor


def forget_hangs(rtc: "RtcState") -> None:
    rtc.hung_sensors = 0


async def _read(
    board: "Board", store: "Store", options: "dict[str, Any]", others: dict[str, str]
) -> dict[str, str]:
    """Reads one sensor. `others` has the values of the sensors that were read before it."""
    driver = board.load(options["driver"])
    names = fields(options, driver.UNITS)
    values = {}
    for field, value in (await driver.read(board, options)).items():
        if field not in names:
            raise ValueError("'%s' is not in its UNITS" % field)
        name = names[field]
        if name in others or name in ("seq", "time", "age_s"):
            raise ValueError("the field '%s' is taken; give this sensor a name" % name)
        if not isinstance(value, (int, float)):
            raise ValueError("'%s' is not a number" % field)
        values[name] = encode(calibrate(store, name, value), options.get("decimals", 2))
    if _size(others) + _size(values) > MAX_BODY_BYTES:
        raise ValueError("its fields would make a reading longer than %d bytes" % MAX_BODY_BYTES)
    return values


def calibrate(store: "Store", field: str, value: int | float) -> int | float:
    """Applies the field's `scale` and `offset`. Without them an integer stays one, and True becomes 1."""
    rule = store.flash_state.config["thresholds"].get(field, {})
    calibrated: int | float = value * rule.get("scale", 1) + rule.get("offset", 0)
    return calibrated


def _size(values: dict[str, str]) -> int:
    """Bytes of JSON, counting two quotes, a colon and a comma for each field."""
    return sum(len(name.encode()) + len(value) + 4 for name, value in values.items())


def read_battery(board: "Board", store: "Store") -> float | None:
    """Volts, or None if there is no battery or it cannot be read."""
    battery = board.settings.battery
    if not battery:
        return None
    try:
        volts: float = board.pins.read_uv(battery["pin"]) * battery.get("divider", 2) / 1e6
    except (OSError, ValueError) as error:
        store.set_error("battery pin", describe(error))
        return None
    store.set_error("battery pin", None)
    return volts if volts > 2 else None  # no board runs on less, so this one is on USB with no battery
