"""A sensor of your own: an SRF02 or SRF08 ultrasonic ranger on I2C. Options: `sda`, `scl`."""

UNITS = {"distance": "cm"}


async def read(board, options):
    bus = board.pins.i2c(options["sda"], options["scl"])
    bus.writeto_mem(0x70, 0, b"\x51")  # range in centimetres
    await board.sleep_ms(70)
    return {"distance": int.from_bytes(bus.readfrom_mem(0x70, 2, 2), "big")}
