"""A switch or contact, as 0 or 1. Options: `pin`, `pull`, `invert`, and `wake` to report each change at once."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

UNITS = {"input": ""}


async def read(board: "Board", options: "dict[str, Any]") -> dict[str, float]:
    return {"input": board.pins.read(options["pin"], options.get("pull")) ^ bool(options.get("invert"))}
