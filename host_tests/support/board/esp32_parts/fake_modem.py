"""A SIM7000 or a BG96 behind a UART, and its network. It echoes, sends unsolicited lines, and takes its time.

The key's timings are from each maker's hardware design guide, and the forms of +CPSMS and +CEREG from 3GPP TS 27.007
and SIMCom's low-power examples. The network's delays are invented. Times are by the board's clock as it would be had it
never been set, so the modem runs on while the board sleeps.
"""

import world

_MODELS = {
    "sim7000": {
        "on_press_ms": 1000,
        "off_press_ms": 1200,
        "start_ms": 4500,
        "stop_ms": 6900 + 2000,
        "power_down": ("AT+CPOWD=1", ["NORMAL POWER DOWN"]),
        "cell": '"5B57","01A50B1A",7,"00"',  # SIMCom adds the routing area
    },
    "bg96": {
        "on_press_ms": 500,
        "off_press_ms": 650,
        "start_ms": 4900,
        "stop_ms": 2000,
        "power_down": ("AT+QPOWD=1", ["OK", "POWERED DOWN"]),
        "cell": '"5B57","1A50B1A",8',
    },
}
_DEFAULTS = {
    "model": "sim7000",
    "mode": "off",  # or "command", "data" or "psm"
    "echo": True,
    "power_pin": 4,
    "pin": None,
    "pin_tries": 3,
    "attach_ms": 8000,
    "active_time": "11100000",  # what the network grants to a modem that asks for PSM; this is "deactivated"
    "loses_network_in_psm": False,
    "ignores_ppp_end": False,
    "attaches": 0,
    "early_presses": 0,
    "psm_requested": False,
    "key_held": False,
    "unlocked": False,
    "registered_at_ms": 0,
    "ready_at_ms": 0,
    "used_at_ms": 0,
}
_RELEASE_MS = 10000  # the network releases a silent modem after this, and the active time begins


def _now_ms():
    return world.state.get("elapsed_ms", 0) + world.awake_ms


class Modem:
    def __init__(self):
        self.state = state = world.state["modem"]
        for key, value in _DEFAULTS.items():
            state.setdefault(key, value)
        self._model = _MODELS[state["model"]]
        self._output = b""
        self._pressed_at_ms = None
        self._written_at_ms = self._cereg_mode = 0
        idle_ms = world.state.get("elapsed_ms", 0) - state["used_at_ms"]
        # a floating key wakes it
        if state["mode"] == "command" and self._psm_granted() and state["key_held"]:
            active_s = int(state["active_time"][3:], 2) * (2, 60, 360)[int(state["active_time"][:3], 2)]
            if idle_ms > _RELEASE_MS + active_s * 1000:
                state["mode"] = "psm"
        state["woke_in"] = state["mode"]

    def on_hold(self, pin, held):
        if pin == self.state["power_pin"]:
            self.state["key_held"] = held

    def on_pin(self, pin, level):
        state = self.state
        if pin != state["power_pin"]:
            return
        pressed_at_ms, self._pressed_at_ms = self._pressed_at_ms, _now_ms() if level else None
        if level or pressed_at_ms is None:
            return
        held_ms = _now_ms() - pressed_at_ms
        if state["mode"] in ("command", "data"):
            if held_ms >= self._model["off_press_ms"]:
                self._stop()
        elif pressed_at_ms < state["ready_at_ms"]:
            state["early_presses"] += 1
        elif held_ms >= self._model["on_press_ms"]:
            ready_at_ms = pressed_at_ms + self._model["start_ms"]
            if state["mode"] == "off":
                self._attach(ready_at_ms)
            else:
                state["registered_at_ms"] = 1 << 60 if state["loses_network_in_psm"] else ready_at_ms + 500
            state.update(mode="command", echo=True, unlocked=False, ready_at_ms=ready_at_ms)
            self._output += b"\xff\x00\r\nRDY\r\n"

    def end_ppp(self):
        if self.state["mode"] == "data" and not self.state["ignores_ppp_end"]:
            self.state["mode"] = "command"
            self._output += b"\r\nNO CARRIER\r\n"

    def read(self):
        """A few bytes at a time, as a UART gives them."""
        data, self._output = self._output[:48], self._output[48:]
        return data or None

    def write(self, data):
        state, now_ms = self.state, _now_ms()
        quiet_ms, self._written_at_ms = now_ms - self._written_at_ms, now_ms
        if state["mode"] == "data" and data == b"+++" and quiet_ms >= 1000:
            state["mode"] = "command"
            self._output += b"\r\nOK\r\n"
        elif state["mode"] == "command" and now_ms >= state["ready_at_ms"] and data.endswith(b"\r"):
            command = data.decode().strip()
            world.record("at", command)
            state["used_at_ms"] = now_ms
            self._output += data if state["echo"] else b""
            for line in ["+CEREG: 1", "SMS Ready"] + self._answer(command):  # noqa: RUF005
                self._output += b"\r\n" + line.encode() + b"\r\n"

    def _attach(self, at_ms):
        self.state["attaches"] += 1
        self.state["registered_at_ms"] = at_ms + self.state["attach_ms"]

    def _stop(self):
        self.state.update(mode="off", ready_at_ms=_now_ms() + self._model["stop_ms"])

    def _registered(self):
        return _now_ms() >= self.state["registered_at_ms"]

    def _psm_granted(self):
        return self.state["psm_requested"] and not self.state["active_time"].startswith("111")

    def _registration(self):
        if not self._registered():
            return f"+CEREG: {self._cereg_mode},2"
        if self._cereg_mode < 4:
            return f"+CEREG: {self._cereg_mode},5"
        active_time = self.state["active_time"] if self._psm_granted() else "11100000"
        return '+CEREG: 4,5,{},,,"{}","01011111"'.format(self._model["cell"], active_time)

    def _answer(self, command):
        state = self.state
        name, _, value = command.partition("=")
        if command == "AT+CPIN?":
            return ["+CPIN: " + ("SIM PIN" if state["pin"] and not state["unlocked"] else "READY"), "OK"]
        if command == "AT+CEREG?":
            return [self._registration(), "OK"]
        if command == "AT+CSQ":
            return ["+CSQ: 18,99", "OK"]
        if command == "ATD*99#" and self._registered():
            state["mode"] = "data"
            return ["CONNECT 150000000"]
        if command == self._model["power_down"][0]:
            self._stop()
            return self._model["power_down"][1]
        if name == "AT+CPIN":
            state["unlocked"] = value == '"{}"'.format(state["pin"])
            state["pin_tries"] -= not state["unlocked"]
            return ["OK" if state["unlocked"] else "+CME ERROR: 16"]
        if name == "AT+CGDCONT":  # a BG96 does not let an active context be changed
            return ["ERROR" if state["model"] == "bg96" and self._registered() else "OK"]
        if name == "AT+CPSMS":
            state["psm_requested"] = value.startswith("1")
        elif name == "AT+CEREG":
            self._cereg_mode = int(value)
        elif command == "AT+CFUN=4":
            state["registered_at_ms"] = 1 << 60
        elif command == "AT+CFUN=1":
            self._attach(_now_ms())
        elif command == "ATE0":
            state["echo"] = False
        elif command not in ("AT", "ATH"):
            return ["ERROR"]
        return ["OK"]


modem = Modem()
