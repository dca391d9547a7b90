"""Bosch BME280, by the floating-point formulas of its data sheet. Options: `sda`, `scl`, `address`."""

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

UNITS = {"temperature": "°C", "humidity": "%", "pressure": "hPa"}

_CHIP_ID, _CALIBRATION, _HUMIDITY_CALIBRATION = 0xD0, 0x88, 0xE1
_CONTROL_HUMIDITY, _CONTROL, _DATA = 0xF2, 0xF4, 0xF7
_SKIPPED = 0x80000  # the raw value when nothing was measured


async def read(board: "Board", options: "dict[str, Any]") -> dict[str, float]:
    bus = board.pins.i2c(options["sda"], options["scl"])
    address = options.get("address", 0x76)
    if bus.readfrom_mem(address, _CHIP_ID, 1) != b"\x60":
        raise ValueError("not a BME280; a BMP280 is often sold as one")
    bus.writeto_mem(address, _CONTROL_HUMIDITY, b"\x01")
    bus.writeto_mem(address, _CONTROL, b"\x25")  # one sample of each, then sleep
    await board.sleep_ms(10)
    data = bus.readfrom_mem(address, _DATA, 8)
    raw_pressure, raw_temperature = (int.from_bytes(data[at : at + 3], "big") >> 4 for at in (0, 3))
    if raw_temperature == _SKIPPED:
        raise ValueError("it did not measure")

    calibration = struct.unpack("<HhhHhhhhhhhhBB", bus.readfrom_mem(address, _CALIBRATION, 26))
    h2, h3, e4, e5, e6, h6 = struct.unpack("<hBbBbb", bus.readfrom_mem(address, _HUMIDITY_CALIBRATION, 7))
    humidity_calibration = (calibration[13], h2, h3, e4 * 16 | e5 & 15, e6 * 16 | e5 >> 4, h6)
    fine = _fine_temperature(raw_temperature, calibration[:3])
    return {
        "temperature": fine / 5120,
        "humidity": _humidity(data[6] << 8 | data[7], fine, humidity_calibration),
        "pressure": _pascals(raw_pressure, fine, calibration[3:12]) / 100,
    }


def _fine_temperature(raw: int, calibration: tuple[int, ...]) -> float:
    """The data sheet's `t_fine`, on which the other two formulas depend."""
    t1, t2, t3 = calibration
    delta = raw / 131072 - t1 / 8192
    return delta * (8 * t2 + delta * t3)


def _pascals(raw: int, fine: float, calibration: tuple[int, ...]) -> float:
    p1, p2, p3, p4, p5, p6, p7, p8, p9 = calibration
    delta_t = fine / 2 - 64000
    offset = delta_t * (delta_t * p6 / 32768 + 2 * p5) / 16384 + 16 * p4
    gain = p1 * (1 + delta_t * (delta_t * p3 / 524288 + p2) / 524288 / 32768)
    linear = (1048576 - raw - offset) * 6250 / gain
    return linear + (linear * (linear * p9 / 65536 + p8) / 32768 + p7) / 16


def _humidity(raw: int, fine: float, calibration: tuple[int, ...]) -> float:
    h1, h2, h3, h4, h5, h6 = calibration
    delta_t = (fine - 76800) / 67108864
    linear = (raw - 64 * h4 - 4096 * h5 * delta_t) * h2 / 65536 * (1 + h6 * delta_t * (1 + h3 * delta_t))
    return min(max(linear * (1 - h1 * linear / 524288), 0.0), 100.0)
