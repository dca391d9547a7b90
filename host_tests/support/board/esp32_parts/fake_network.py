"""`network` as on an ESP32."""

import world
from fake_modem import modem
from world import state

STA_IF = 0
IDLE, CONNECTING, GOT_ADDRESS, NO_ACCESS_POINT, WRONG_PASSWORD = 1000, 1001, 1010, 201, 202

online = False


def country(code):
    world.record("country", code)


class Station:
    def __init__(self):
        self._active = False
        self._outcome = IDLE
        self._ready_at_ms = 0

    def active(self, on):
        global online
        self._active, online = on, False
        world.record("radio", on)

    def config(self, reconnects):
        world.record("reconnects", reconnects)

    def ifconfig(self, addresses):
        world.record("static", *addresses)

    def scan(self):
        world.record("scan")
        world.skipped_ms += 2000
        return [
            (each[0].encode(), bytes.fromhex(each[2]), 6, each[3], 3, False)
            for each in state["access_points"]
        ]

    def connect(self, ssid, key, bssid=None):
        if not self._active or self._outcome != IDLE:
            raise OSError("Wifi Internal State Error")
        world.record("connect", ssid, bssid and bssid.hex())
        matches = [each for each in state["access_points"] if each[0] == ssid]
        matches = [each for each in matches if not bssid or each[2] == bssid.hex()]
        self._ready_at_ms = world.uptime_ms() + 300
        if not state["access_points"]:
            self._outcome = GOT_ADDRESS
        else:
            self._outcome = (
                NO_ACCESS_POINT if not matches else GOT_ADDRESS if matches[0][1] == key else WRONG_PASSWORD
            )

    def status(self, what=None):
        global online
        if what == "rssi":
            return -61
        if state["wlan_statuses"]:
            return state["wlan_statuses"].pop(0)
        status = CONNECTING if world.uptime_ms() < self._ready_at_ms else self._outcome
        online = status == GOT_ADDRESS
        return status


_station = Station()


def WLAN(interface):
    return _station


class PPP:
    SEC_PAP = 1

    def __init__(self, uart):
        self._active = self._connect_called = False

    def active(self, on):
        global online
        self._active, online = on, False

    def connect(self, security=0, user=None, key=None):
        if not self._active:
            raise OSError("must be active")
        world.record("ppp", security, user, key)
        self._connect_called = True

    def isconnected(self):
        global online
        online = self._connect_called and modem.state["mode"] == "data"
        return online
