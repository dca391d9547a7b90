"""DS18B20. Options: `pin`, and `rom` in hexadecimal when several share it."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

UNITS = {"temperature": "°C"}


async def read(board: "Board", options: "dict[str, Any]") -> dict[str, float]:
    bus = board.pins.ds18x20(options["pin"])
    roms = [bytes.fromhex(options["rom"])] if options.get("rom") else bus.scan()
    if not roms:
        raise ValueError("none found; check the wiring and the pull-up resistor")
    if len(roms) > 1:
        raise ValueError("set 'rom' to one of " + ", ".join([bytes(rom).hex() for rom in roms]))
    bus.convert_temp()
    await board.sleep_ms(750)
    temperature = bus.read_temp(roms[0])
    # The sensor also reads 85 after losing power, and then this scratchpad byte still has its reset value.
    if temperature == 85 and bus.read_scratch(roms[0])[6] == 0x0C:
        raise ValueError("it did not measure; check its power")
    if temperature == 0 and not any(bus.read_scratch(roms[0])):  # all zeros have a valid CRC
        raise ValueError("its line is stuck low; check the wiring and the pull-up resistor")
    return {"temperature": temperature}
