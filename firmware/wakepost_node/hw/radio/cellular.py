"""Cellular: a SIM7000 or BG96 modem, brought up with AT commands and then run as PPP.

Between wakes the modem keeps its registration in power-saving mode (PSM), if the network grants that. Otherwise
it is powered down.
"""

import _thread

import network

from wakepost_node import const
from wakepost_node.hw.link import Link
from wakepost_node.hw.radio.modem import Modem

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_REGISTERED = ("1", "5")  # at home, or roaming
_RESUME_MS = const(30000)  # how long a modem that was in PSM may take to find its network again
# The timers of 3GPP TS 24.008. The modem asks to stay registered for 310 h, which is longer than any interval, and
# to listen for only 2 s before it sleeps.
_REQUEST_PSM = 'AT+CPSMS=1,,,"01011111","00000001"'
_ACTIVE_TIME_UNITS_S = {"000": 2, "001": 60}
_MAX_ACTIVE_TIME_S = const(60)  # listening for longer would cost about as much as attaching again


class Cellular(Link):
    stops_radio = True
    _ppp: "Any" = None
    _signal_dbm: int | None = None

    async def join(self, timeout_ms: int) -> None:
        options: Any = self.settings.cellular
        self._options = options
        # Only the power key ends PSM, and a modem in PSM could not hold a connection.
        self._wants_psm = (
            options.get("psm", True) and "power_pin" in options and self.settings.mode == "sleep"
        )
        self._modem = modem = Modem(self, options)
        deadline_ms = self.ticks_ms() + timeout_ms
        if modem.in_psm:
            modem.deadline_ms = min(deadline_ms, self.ticks_ms() + _RESUME_MS)
            try:
                return self._dial_up(resuming=True)
            except OSError:
                self._hang_up()
                modem.power_down()
        modem.deadline_ms = deadline_ms
        return self._dial_up(resuming=False)

    async def leave(self) -> None:
        modem = self._modem
        self._hang_up()
        # If the broker did not answer, the network may have forgotten the modem, and attaching again cures that.
        if self._wants_psm and self._address and self._psm_granted():
            modem.leave_in_psm()
        else:
            modem.power_down()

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
            self.pause()
        if not any(found):
            raise OSError("cannot find " + host)
        return found[0]

    def _dial_up(self, resuming: bool) -> None:
        modem, options = self._modem, self._options
        modem.switch_on()
        modem.unlock()
        if not resuming:
            self._configure()
        while not (self._registered("+CEREG") or self._registered("+CGREG")):  # LTE, or else GPRS
            modem.pause_or_fail(500, "no network")
        quality = int(modem.query("AT+CSQ", "+CSQ")[0] or 99)
        self._signal_dbm = 2 * quality - 113 if quality < 32 else None
        modem.command("ATD*99#", 30000, "CONNECT")

        self._ppp = ppp = network.PPP(modem.uart)
        ppp.active(True)
        if options.get("user"):
            ppp.connect(security=ppp.SEC_PAP, user=options["user"], key=options.get("password", ""))
        else:
            ppp.connect()
        while not ppp.isconnected():
            modem.pause_or_fail(50, "no address; check the APN")

    def _configure(self) -> None:
        """The modem stores both settings."""
        modem = self._modem
        set_apn = 'AT+CGDCONT=1,"IP","%s"' % self._options["apn"]
        if modem.send(set_apn) is None:  # it is still attached from before a reset, perhaps with another APN
            modem.command("AT+CFUN=4", 15000)
            modem.command(set_apn)
            modem.command("AT+CFUN=1", 15000)
        modem.send(_REQUEST_PSM if self._wants_psm else "AT+CPSMS=0")  # a modem with no PSM refuses either

    def _registered(self, report: str) -> bool:
        return self._modem.query("AT%s?" % report, report, 2)[1] in _REGISTERED

    def _psm_granted(self) -> bool:
        """Whether the network gave a short active time. It is the last value but one, whose place differs by modem."""
        self._modem.send("AT+CEREG=4")
        values = self._modem.query("AT+CEREG?", "+CEREG", 2)
        self._modem.send("AT+CEREG=0")
        bits = values[-2].strip('"')
        if values[1] not in _REGISTERED or len(values) < 9 or bits[:3] not in _ACTIVE_TIME_UNITS_S:
            return False
        return _ACTIVE_TIME_UNITS_S[bits[:3]] * int(bits[3:], 2) <= _MAX_ACTIVE_TIME_S

    def _hang_up(self) -> None:
        if self._ppp:
            self._ppp.active(False)
            self._ppp = None
            self._modem.end_data_call()
