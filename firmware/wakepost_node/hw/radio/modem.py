"""A SIM7000 or BG96 modem: its power key, its SIM and its AT commands."""

import struct
import time

import machine

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.hw.link import Link

# The command that powers it down, and a press of the power key that is long enough to start it, but too short to
# stop it. A SIM7000 starts at 1 s and stops at 1.2 s; a BG96 at 500 and 650 ms.
_MODELS = {"sim7000": ("AT+CPOWD=1", 1100), "bg96": ("AT+QPOWD=1", 570)}
_UNKNOWN, _OFF, _PSM = 0, 1, 2
_HINT = ">BBI"  # the link's `radio_hint`: one of those states, whether the PIN was wrong, and when it was powered down
_HINT_BYTES = const(6)
_POWER_DOWN_S = const(10)  # a SIM7000 takes up to 6.9 s to stop, and ignores its key for 2 s more
_START_MS = const(10000)
_GUARD_MS = const(1100)  # the silence around "+++"
_MAX_RESPONSE_BYTES = const(2048)
_RECEIVE_BUFFER_BYTES = const(8192)  # a whole TCP window, since it is not read during TLS arithmetic


class Modem:
    deadline_ms = 0  # for `pause_or_fail`

    def __init__(self, link: "Link", options: "dict[str, Any]") -> None:
        self._link = link
        self._options = options
        self._power_down_command, self._press_ms = _MODELS[options.get("modem", "sim7000")]
        hint = link.radio_hint if len(link.radio_hint) == _HINT_BYTES else bytes(_HINT_BYTES)
        self._state, self._wrong_pin, self._since_s = struct.unpack(_HINT, hint)
        self.in_psm: bool = self._state == _PSM
        self.uart: Any = machine.UART(
            options.get("uart", 1),
            options.get("baud", 115200),
            tx=options["tx"],
            rx=options["rx"],
            rxbuf=_RECEIVE_BUFFER_BYTES,
        )

    def switch_on(self) -> None:
        """Brings the modem to command mode, from any state."""
        state, down_s = self._state, int(time.time()) - self._since_s
        self._remember(_UNKNOWN)
        if state == _OFF and 0 <= down_s < _POWER_DOWN_S:
            self._link.pause((_POWER_DOWN_S - down_s) * 1000)
        presses, press_at_ms = 0, 0
        while not self._responds():
            if self._link.ticks_ms() >= press_at_ms:  # again, if it was still powering down the first time
                if presses == 2:
                    raise OSError("cellular: the modem does not answer")
                if presses or state == _UNKNOWN:
                    self.end_data_call()  # a reset may have left it in one
                self._press_key()
                presses, press_at_ms = presses + 1, self._link.ticks_ms() + _START_MS
            self.pause_or_fail(100, "the modem does not answer")
        self.command("ATE0")

    def power_down(self) -> None:
        """With no power key to start it again, it stays on."""
        if "power_pin" in self._options and self.send(self._power_down_command, 3000, "DOWN") is not None:
            self._remember(_OFF)

    def leave_in_psm(self) -> None:
        """The modem goes to sleep by itself, once the network has released it."""
        self._set_key(False)
        self._remember(_PSM)

    def unlock(self) -> None:
        for _ in range(20):
            status = self.query("AT+CPIN?", "+CPIN")[0]
            if status == "READY":
                return
            if status == "SIM PIN":
                # Three wrong tries lock a SIM, so one that fails is not tried again until the next power-on.
                if self._wrong_pin or "sim_pin" not in self._options:
                    raise OSError("cellular: the SIM needs its right PIN")
                self._wrong_pin = self.send('AT+CPIN="%s"' % self._options["sim_pin"], 5000) is None
                self._remember(_UNKNOWN)
            self.pause_or_fail(500, "the SIM is not ready")
        raise OSError("cellular: the SIM is missing or locked")

    def end_data_call(self) -> None:
        """Ending PPP normally ends the call too, and then there is nothing to do."""
        if not (self._responds() or self._responds()):
            self._link.pause(_GUARD_MS)
            self.uart.write(b"+++")
            self._link.pause(_GUARD_MS)
            self.send("ATH", 300)

    def pause_or_fail(self, duration_ms: int, cause: str) -> None:
        """Waits before another try, or raises if the time to join has run out."""
        if self._link.ticks_ms() >= self.deadline_ms:
            raise OSError("cellular: " + cause)
        self._link.pause(duration_ms)

    def command(self, command: str, timeout_ms: int = 3000, success: str = "OK") -> None:
        if self.send(command, timeout_ms, success) is None:
            raise OSError("cellular: the modem refused " + command)

    def query(self, command: str, name: str, count: int = 1) -> list[str]:
        """The values in the response line `name`, or empty ones. An unsolicited line has fewer than `count`."""
        for line in reversed(self.send(command) or []):
            values = line[len(name) + 1 :].strip().split(",")
            if line.startswith(name + ":") and len(values) >= count:
                return values
        return [""] * count

    def send(self, command: str, timeout_ms: int = 3000, success: str = "OK") -> list[str] | None:
        """Sends a command. Returns the lines ahead of `success`, unsolicited ones included, or None if it failed."""
        link = self._link
        self.uart.read()
        self.uart.write(command.encode() + b"\r")
        deadline_ms = link.ticks_ms() + timeout_ms
        response = b""
        while link.ticks_ms() < deadline_ms:
            link.pause()
            response = response[-_MAX_RESPONSE_BYTES:] + bytes(
                [byte for byte in self.uart.read() or b"" if byte < 128]
            )
            lines = [line.strip() for line in response.decode().split("\n")[:-1]]
            for index, line in enumerate(lines):
                if success in line.split():
                    return lines[:index]
                if "ERROR" in line or line == "NO CARRIER":
                    return None
        return None

    def _responds(self) -> bool:
        return self.send("AT", 300) is not None

    def _press_key(self) -> None:
        if "power_pin" in self._options:
            self._set_key(True)
            self._link.pause(self._press_ms)
            self._set_key(False)

    def _set_key(self, pressed: bool) -> None:
        """The pin is held through deep sleep, since a key that floats can wake the modem."""
        options: Any = {"value": self._options.get("power_level", 1) ^ (not pressed), "hold": not pressed}
        machine.Pin(self._options["power_pin"], machine.Pin.OUT, **options)

    def _remember(self, state: int) -> None:
        self._state, self._since_s = state, int(time.time())
        self._link.radio_hint = struct.pack(_HINT, state, self._wrong_pin, self._since_s)
