"""Sensirion SHT40, SHT41 and SHT45. Options: `sda`, `scl`, `address`."""

from wakepost_node.drivers.sensirion import measure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

UNITS = {"temperature": "°C", "humidity": "%"}


async def read(board: "Board", options: "dict[str, Any]") -> dict[str, float]:
    temperature, fraction = await measure(board, options, b"\xfd", 10)
    return {"temperature": temperature, "humidity": min(max(125 * fraction - 6, 0.0), 100.0)}
