"""Lists the fields that a device measures, without reading its sensors."""

from wakepost_node import const
from wakepost_node.sensing.sensors import fields

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board


def telemetry_units(board: "Board") -> dict[str, str]:
    """Each telemetry field with its unit."""
    result = {}
    for options in board.settings.sensors:
        if options["driver"] != "pulse":
            try:
                units = board.load(options["driver"]).UNITS
            except Exception:  # `sensors.read_all` reports a driver that does not load
                continue
            for field, name in fields(options, units).items():
                result[name] = options.get("unit", units[field]) if len(units) == 1 else units[field]
    return result


def threshold_fields(board: "Board") -> list[str]:
    """The fields that may have a threshold."""
    return list(telemetry_units(board)) + (["battery"] if board.settings.battery else [])
