"""An analogue input, as volts times `scale` plus `offset`. Options: `pin`, `scale`, `offset`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

UNITS = {"voltage": "V"}


async def read(board: "Board", options: "dict[str, Any]") -> dict[str, float]:
    volts = board.pins.read_uv(options["pin"]) / 1e6
    return {"voltage": volts * options.get("scale", 1) + options.get("offset", 0)}
