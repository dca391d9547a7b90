"""A SIM7000 behind a UART. It echoes, sends unsolicited lines, and takes its time to boot and to register."""

import world

_DEFAULTS = {"mode": "off", "echo": True, "power_pin": 4, "pin": None, "pin_tries": 3, "searches": 3}


class Modem:
    def __init__(self):
        self.state = world.state["modem"]
        for key, value in _DEFAULTS.items():
            self.state.setdefault(key, value)
        self._output = b""
        self._pressed_at_ms = self._ready_at_ms = self._written_at_ms = 0
        self._unlocked = not self.state["pin"]

    def on_pin(self, pin, level):
        if pin != self.state["power_pin"]:
            return
        if level:
            self._pressed_at_ms = world.uptime_ms()
        elif world.uptime_ms() - self._pressed_at_ms >= 1000:
            self.state.update(mode="command" if self.state["mode"] == "off" else "off", echo=True)
            self._ready_at_ms = world.uptime_ms() + 4500
            self._output += b"\xff\x00\r\nRDY\r\n"

    def read(self):
        """A few bytes at a time, as a UART gives them."""
        data, self._output = self._output[:24], self._output[24:]
        return data or None

    def write(self, data):
        now_ms = world.uptime_ms()
        quiet_ms, self._written_at_ms = now_ms - self._written_at_ms, now_ms
        if self.state["mode"] == "data" and data == b"+++" and quiet_ms >= 1000:
            self.state["mode"] = "command"
            self._output += b"\r\nOK\r\n"
        elif self.state["mode"] == "command" and now_ms >= self._ready_at_ms and data.endswith(b"\r"):
            command = data.decode().strip()
            world.record("at", command)
            self._output += data if self.state["echo"] else b""
            for line in ["+CEREG: 1", "SMS Ready"] + self._answer(command):  # noqa: RUF005
                self._output += b"\r\n" + line.encode() + b"\r\n"

    def _answer(self, command):
        state = self.state
        if command in ("AT", "ATH") or command.startswith("AT+CGDCONT=1,"):
            return ["OK"]
        if command == "ATE0":
            state["echo"] = False
            return ["OK"]
        if command == "AT+CPIN?":
            return ["+CPIN: " + ("READY" if self._unlocked else "SIM PIN"), "OK"]
        if command.startswith("AT+CPIN="):
            self._unlocked = command == 'AT+CPIN="{}"'.format(state["pin"])
            state["pin_tries"] -= not self._unlocked
            return ["OK" if self._unlocked else "+CME ERROR: 16"]
        if command == "AT+CEREG?":
            state["searches"] -= 1
            return ["+CEREG: 0," + ("5" if state["searches"] < 0 else "2"), "OK"]
        if command == "AT+CSQ":
            return ["+CSQ: 18,99", "OK"]
        if command == "ATD*99#" and state["searches"] < 0:
            state["mode"] = "data"
            return ["CONNECT 150000000"]
        if command == "AT+CPOWD=1":
            state["mode"] = "off"
            return ["NORMAL POWER DOWN"]
        return ["ERROR"]


modem = Modem()
