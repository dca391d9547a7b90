"""Cellular: a SIM70xx or BG96 modem, brought up with AT commands and then run as PPP."""

import _thread

import machine
import network

from wakepost_node import const
from wakepost_node.hw.link import Link

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_POWER_DOWN = {"sim7000": "AT+CPOWD=1", "bg96": "AT+QPOWD=1"}
_REGISTERED = ("1", "5")  # at home, or roaming
_OFF, _WRONG_PIN = "o", "p"  # flags in `radio_hint`
_GUARD_MS = const(1100)  # the silence around "+++", and the press of PWRKEY
_MAX_RESPONSE_BYTES = const(2048)
_RECEIVE_BUFFER_BYTES = const(8192)  # a whole TCP window, since it is not read during TLS arithmetic


class Cellular(Link):
    _ppp: "Any" = None
    _signal_dbm: int | None = None

    async def join(self, timeout_ms: int) -> None:
        options: Any = self.settings.cellular
        self._options = options
        self._deadline_ms = self.ticks_ms() + timeout_ms
        self._uart: Any = machine.UART(
            options.get("uart", 1),
            options.get("baud", 115200),
            tx=options["tx"],
            rx=options["rx"],
            rxbuf=_RECEIVE_BUFFER_BYTES,
        )
        self._switch_on()
        self._command("ATE0")
        self._unlock()
        self._command('AT+CGDCONT=1,"IP","%s"' % options["apn"])
        while not (self._registered("+CEREG") or self._registered("+CGREG")):  # LTE, or else GPRS
            self._pause_or_fail(500, "no network")
        quality = int(self._query("AT+CSQ", "+CSQ")[0] or 99)
        self._signal_dbm = 2 * quality - 113 if quality < 32 else None
        self._command("ATD*99#", 30000, "CONNECT")

        self._ppp = ppp = network.PPP(self._uart)
        ppp.active(True)
        if options.get("user"):
            ppp.connect(security=ppp.SEC_PAP, user=options["user"], key=options.get("password", ""))
        else:
            ppp.connect()
        while not ppp.isconnected():
            self._pause_or_fail(50, "no address; check the APN")

    async def leave(self) -> None:
        if self._ppp:
            self._ppp.active(False)
            self._ppp = None
            self._end_data_call()
        if "power_pin" in self._options:  # with no way to switch it on again, it stays on
            command = _POWER_DOWN[self._options.get("modem", "sim7000")]
            if self._send_at(command, 3000, "DOWN") is not None:
                self.radio_hint += _OFF

    def signal_dbm(self) -> int | None:
        return self._signal_dbm

    def resolve(self, host: str) -> str:
        """Looks the name up on a second thread, since PPP reads the UART only while the main one runs Python.

        A blocking lookup on the main thread would therefore never receive its response.
        """

        def look_up() -> None:
            try:
                found.append(Link.resolve(self, host))
            except OSError:
                found.append("")

        found: list[str] = []
        _thread.start_new_thread(look_up, ())
        deadline_ms = self.ticks_ms() + self.settings.timeout_s * 1000
        while not found and self.ticks_ms() < deadline_ms:
            self.pause(10)
        if not any(found):
            raise OSError("cannot find " + host)
        return found[0]

    def _switch_on(self) -> None:
        known_off = _OFF in self.radio_hint
        self.radio_hint = self.radio_hint.replace(_OFF, "")
        if not known_off and not self._responds():
            self._end_data_call()  # a reset may have left it in a call, and PWRKEY would then switch it off
        if not self._responds() and "power_pin" in self._options:
            pressed = self._options.get("power_level", 1)
            key = machine.Pin(self._options["power_pin"], machine.Pin.OUT, value=pressed)
            self.pause(_GUARD_MS)
            key.value(1 - pressed)
        for _ in range(40):
            if self._responds():
                return
            self._pause_or_fail(200, "the modem does not answer")
        raise OSError("cellular: the modem does not answer")

    def _unlock(self) -> None:
        for _ in range(20):
            status = self._query("AT+CPIN?", "+CPIN")[0]
            if status == "READY":
                return
            if status == "SIM PIN":
                # Three wrong tries lock a SIM, so one that fails is not tried again until the next power-on.
                if _WRONG_PIN in self.radio_hint or "sim_pin" not in self._options:
                    raise OSError("cellular: the SIM needs its right PIN")
                if self._send_at('AT+CPIN="%s"' % self._options["sim_pin"], 5000) is None:
                    self.radio_hint += _WRONG_PIN
            self._pause_or_fail(500, "the SIM is not ready")
        raise OSError("cellular: the SIM is missing or locked")

    def _registered(self, report: str) -> bool:
        return self._query("AT%s?" % report, report, 2)[1] in _REGISTERED

    def _end_data_call(self) -> None:
        self.pause(_GUARD_MS)
        self._uart.write(b"+++")
        self.pause(_GUARD_MS)
        self._send_at("ATH", 300)

    def _responds(self) -> bool:
        return self._send_at("AT", 300) is not None

    def _pause_or_fail(self, duration_ms: int, cause: str) -> None:
        """Waits before another try, or raises if the time to join has run out."""
        if self.ticks_ms() >= self._deadline_ms:
            raise OSError("cellular: " + cause)
        self.pause(duration_ms)

    def _command(self, command: str, timeout_ms: int = 3000, success: str = "OK") -> None:
        if self._send_at(command, timeout_ms, success) is None:
            raise OSError("cellular: the modem refused " + command)

    def _query(self, command: str, name: str, count: int = 1) -> list[str]:
        """The values in the response line `name`, or empty ones. An unsolicited line has fewer than `count`."""
        for line in reversed(self._send_at(command, 3000) or []):
            values = line[len(name) + 1 :].strip().split(",")
            if line.startswith(name + ":") and len(values) >= count:
                return values
        return [""] * count

    def _send_at(self, command: str, timeout_ms: int, success: str = "OK") -> list[str] | None:
        """Sends a command. Returns the lines ahead of `success`, unsolicited ones included, or None if it failed."""
        self._uart.read()
        self._uart.write(command.encode() + b"\r")
        deadline_ms = self.ticks_ms() + timeout_ms
        response = b""
        while self.ticks_ms() < deadline_ms:
            self.pause(10)
            response = response[-_MAX_RESPONSE_BYTES:] + bytes(
                [byte for byte in self._uart.read() or b"" if byte < 128]
            )
            lines = [line.strip() for line in response.decode().split("\n")[:-1]]
            for index, line in enumerate(lines):
                if success in line.split():
                    return lines[:index]
                if "ERROR" in line or line == "NO CARRIER":
                    return None
        return None
