"""The stand-in for a sensor's driver. `guest.py` runs it on MicroPython too."""

from wakepost_node.sensing.sensors import fields

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SimulatedDriver:
    """It waits as long as the chip would, and then reads the board's signals."""

    def __init__(self, units: dict[str, str], conversion_ms: int) -> None:
        self.UNITS = units
        self.conversion_ms = conversion_ms

    async def read(self, board: "Any", options: "dict[str, Any]") -> dict[str, float]:
        await board.sleep_ms(self.conversion_ms)
        names = fields(options, self.UNITS)
        return {field: board.measure(names[field]) for field in sorted(names)}
