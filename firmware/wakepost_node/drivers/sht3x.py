"""Sensirion SHT30, SHT31 and SHT35. Options: `sda`, `scl`, `address`."""

from wakepost_node.drivers.sensirion import measure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

UNITS = {"temperature": "°C", "humidity": "%"}


async def read(board: "Board", options: "dict[str, Any]") -> dict[str, float]:
    temperature, fraction = await measure(board, options, b"\x24\x00", 16)
    return {"temperature": temperature, "humidity": 100 * fraction}
