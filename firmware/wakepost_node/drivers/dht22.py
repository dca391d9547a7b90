"""DHT22 and AM2302. Option: `pin`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

UNITS = {"temperature": "°C", "humidity": "%"}


async def read(board: "Board", options: "dict[str, Any]") -> dict[str, float]:
    sensor = board.pins.dht22(options["pin"])
    # The sensor returns the measurement that the previous request started, which may be hours old. So ask twice.
    try:
        sensor.measure()
    except Exception:  # it often misses the first request after power-on
        pass
    await board.sleep_ms(2000)
    sensor.measure()
    return {"temperature": sensor.temperature(), "humidity": sensor.humidity()}
