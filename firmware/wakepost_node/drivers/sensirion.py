"""What the SHT3x and SHT4x share: one command, a wait, and two words that each have a CRC."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board


def crc8(data: bytes) -> int:
    crc = 0xFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 ^ (0x31 if crc & 0x80 else 0)) & 0xFF
    return crc


async def measure(
    board: "Board", options: "dict[str, Any]", command: bytes, wait_ms: int
) -> tuple[float, float]:
    """Returns degrees Celsius, and the humidity word as a fraction of its range."""
    bus = board.pins.i2c(options["sda"], options["scl"])
    address = options.get("address", 0x44)
    bus.writeto(address, command)
    await board.sleep_ms(wait_ms)
    data = bus.readfrom(address, 6)
    if crc8(data[:2]) != data[2] or crc8(data[3:5]) != data[5]:
        raise ValueError("bad CRC; check the wiring")
    return -45 + 175 * (data[0] << 8 | data[1]) / 65535, (data[3] << 8 | data[4]) / 65535
