"""`machine` as on an ESP32."""

import world
from fake_modem import modem
from world import state

PWRON_RESET, HARD_RESET, WDT_RESET, DEEPSLEEP_RESET = 1, 2, 3, 4
_ENODEV = 19
_LP_AON_GPIO_MUX_REG = 0x600B1028


class Registers:
    """`mem32`. On a C6, a pin that ext1 watched stays routed to low-power IO until its bit is cleared."""

    def __setitem__(self, address, value):
        assert (state["chip"], address) == ("esp32c6", _LP_AON_GPIO_MUX_REG), "this would crash the chip"
        state["low_power_pins"] = value


mem32 = Registers()


def reset_cause():
    return state["reset_cause"]


def wake_reason():
    return state["wake_reason"]


def deepsleep(sleep_ms=0):
    assert sleep_ms > 0, "it would sleep for ever"
    if state["wake_on"].get("7", (0,))[0] > 5:
        raise ValueError("wake-up pin not supported")
    if state["chip"] == "esp32c6" and "3" in state["wake_on"]:
        state["low_power_pins"] = 1 << state["wake_on"]["3"][0]
    world.end("deep sleep", DEEPSLEEP_RESET, sleep_ms)


class WDT:
    """It cannot stop, but making another sets a new timeout."""

    def __init__(self, timeout):
        state["watchdog_ms"] = timeout
        self.feed()

    def feed(self):
        world.watchdog_at_ms = world.awake_ms + state["watchdog_ms"]


class RTC:
    def memory(self, data=None):
        if data is None:
            return bytes.fromhex(state["memory"])
        if len(data) > 2048:
            raise ValueError("buffer too long")
        state["memory"] = data.hex()
        return None

    def datetime(self, moment):
        year, month, day, _, hour, minute, second, microsecond = moment
        days = sum(366 if past % 4 == 0 else 365 for past in range(2000, year)) + day - 1
        days += sum((31, 29 if year % 4 == 0 else 28, 31, 30, 31, 30, 31, 31, 30, 31, 30)[: month - 1])
        seconds = ((days * 24 + hour) * 60 + minute) * 60 + second
        state["clock_ms"] = seconds * 1000 + microsecond // 1000 - world.awake_ms


class Pin:
    IN, OUT, PULL_DOWN, PULL_UP, IRQ_RISING, IRQ_FALLING = 1, 3, 1, 2, 1, 2

    def __init__(self, number, mode=None, pull=None, value=None, hold=None):
        if not 0 <= number < 49:
            raise ValueError("invalid pin")
        # Asking for a pull that the pin lacks is no error.
        self.number, self._pull = number, None if state["chip"] == "esp32" and number >= 34 else pull
        self._charged_at_ms = world.awake_ms + 4 if number in state.get("long_wires", ()) else 0
        if mode == Pin.OUT:
            self.value(value)
        if hold:
            world.record("hold", number)
        modem.on_hold(number, bool(hold))

    def value(self, level=None):
        if level is None:
            if state.get("low_power_pins", 0) >> self.number & 1:
                return 0
            pulled_up = self._pull == Pin.PULL_UP and world.awake_ms >= self._charged_at_ms
            return state["levels"].get(str(self.number), int(pulled_up))
        state["levels"][str(self.number)] = level
        world.record("pin", self.number, level)
        modem.on_pin(self.number, level)
        return None

    def irq(self, handler, trigger):
        """`edges` are the levels that the pin goes through while awake, each with a bounce."""
        for level in state.get("edges", ()):
            state["levels"][str(self.number)] = level
            handler(self)
            handler(self)


class ADC:
    ATTN_11DB = 3

    def __init__(self, pin, atten):
        if pin.number == 5:
            raise ValueError("invalid pin")
        self._pin = pin

    def read_uv(self):
        return state["microvolts"].get(str(self._pin.number), 1900000)


class SoftI2C:
    def __init__(self, scl, sda, freq):
        self._written_at_ms = 0

    def writeto(self, address, data):
        self._chip(address)
        self._written_at_ms = world.awake_ms
        world.record("i2c", address, data.hex())

    def readfrom(self, address, size):
        if world.awake_ms < self._written_at_ms + 9:  # a Sensirion chip does not answer while it measures
            raise OSError(_ENODEV)
        return bytes.fromhex(self._chip(address)["read"])[:size]

    def writeto_mem(self, address, register, data):
        self.writeto(address, bytes((register,)) + data)

    def readfrom_mem(self, address, register, size):
        return bytes.fromhex(self._chip(address)["registers"][str(register)])[:size]

    def _chip(self, address):
        if str(address) not in state["i2c"]:
            raise OSError(_ENODEV)
        return state["i2c"][str(address)]


def UART(number, baud, tx, rx, rxbuf):
    return modem
