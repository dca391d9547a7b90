"""`dht`, `onewire` and `ds18x20`, which are built into an ESP32's image."""

import world


class DHT22:
    """It answers with what it measured at the request before."""

    def __init__(self, pin):
        self._values = self._next = (-1.0, -1.0)

    def measure(self):
        self._values, self._next = self._next, world.state["dht22"]

    def temperature(self):
        return self._values[0]

    def humidity(self):
        return self._values[1]


def OneWire(pin):
    return world.state.get("ds18b20", {})


class DS18X20:
    """It says 85 until a conversion has had its 750 ms."""

    def __init__(self, temperatures):
        self._temperatures = temperatures
        self._ready_at_ms = 1 << 60

    def scan(self):
        return [bytearray(bytes.fromhex(rom)) for rom in sorted(self._temperatures)]

    def convert_temp(self):
        self._ready_at_ms = world.awake_ms + 750

    def read_temp(self, rom):
        temperature = self._temperatures[bytes(rom).hex()]
        if temperature == "stuck low":
            return 0.0
        return 85.0 if temperature is None or world.awake_ms < self._ready_at_ms else temperature

    def read_scratch(self, rom):
        if self._temperatures[bytes(rom).hex()] == "stuck low":
            return bytes(9)
        return b"\x50\x05\x4b\x46\x7f\xff\x0c\x10\x1c"
