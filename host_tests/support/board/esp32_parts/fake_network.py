"""`network` as on an ESP32, after its port's `network_wlan.c`.

An access point is `[ssid, password, bssid in hex, dBm]`, and then optionally a dict of `channel`, `security` (as
`scan` numbers it), `hidden` and `key`, the WPA2 key that its password gives. The delays are invented.
"""

import world
from fake_modem import modem
from world import state

STA_IF = 0
IDLE, CONNECTING, GOT_ADDRESS, NO_ACCESS_POINT, WRONG_PASSWORD = 1000, 1001, 1010, 201, 202
WPA2 = 3
SCAN_MS, ASSOCIATE_MS, DERIVE_KEY_MS, DHCP_MS = 2000, 200, 300, 1500

online = False


def _access_points():
    for ssid, password, bssid, dbm, *rest in state["access_points"]:
        point = {
            "ssid": ssid,
            "password": password,
            "bssid": bssid,
            "dbm": dbm,
            "channel": 6,
            "security": WPA2,
        }
        point.update(*rest)
        yield point


def _dhcp_addresses():
    subnet = state.get("subnet", "192.168.1.")
    return (subnet + "77", "255.255.255.0", subnet + "1", subnet + "1")


def address_works():
    return _station.static is None or _station.static[2] == _dhcp_addresses()[2]


class Station:
    def __init__(self):
        self._active = self._started = False
        self._outcome = self._ssid = self._key = self._bssid = self.static = None
        self._fault = self._channel = self._ready_at_ms = 0

    def active(self, on):
        global online
        self._active, self._started, online = on, False, False
        world.record("radio", on)

    def config(self, query=None, reconnects=None, channel=None):
        if query == "channel":
            return self._channel
        if self._started:
            raise RuntimeError("Wifi Unknown Error 0xffffffff")
        if channel is not None:
            self._channel = channel
        return None

    def ifconfig(self, addresses=None):
        if addresses is None:
            return self.static or _dhcp_addresses()
        if addresses == "dhcp" and self.static is None:
            raise RuntimeError("Wifi Unknown Error 0x5004")
        self.static = None if addresses == "dhcp" else tuple(addresses)
        return None

    def scan(self):
        if self._started:
            return []
        world.record("scan")
        world.spend(SCAN_MS)
        return [
            (
                b"" if point.get("hidden") else point["ssid"].encode(),
                bytes.fromhex(point["bssid"]),
                point["channel"],
                point["dbm"],
                point["security"],
                False,
            )
            for point in _access_points()
        ]

    def connect(self, ssid=None, key=None, bssid=None):
        """Arguments replace the whole configuration, the channel included. With none, it is kept."""
        if not self._active or self._started:
            raise OSError("Wifi Internal State Error")
        if ssid is not None:
            self._ssid, self._key, self._bssid, self._channel = ssid, key, bssid and bssid.hex(), 0
        self._started, self._outcome = True, None

    def disconnect(self):
        global online
        self._started = online = False

    def status(self, what=None):
        """The reason for a failure stays until an attempt succeeds, even while the next one runs."""
        global online
        if what == "rssi":
            return -61
        if self._started and self._outcome is None:
            self._attempt()
        if state["wlan_statuses"]:
            return state["wlan_statuses"].pop(0)
        if self._started and world.awake_ms >= self._ready_at_ms:
            online = self._outcome == GOT_ADDRESS
            self._fault = 0 if online else self._outcome
        return GOT_ADDRESS if online else self._fault or (CONNECTING if self._started else IDLE)

    def _attempt(self):
        world.record("connect", self._ssid, self._bssid)
        points = [
            point
            for point in _access_points()
            if point["ssid"] == self._ssid and self._bssid in (None, point["bssid"])
        ]
        if not state["access_points"]:
            points = [{"password": self._key, "channel": 6, "security": WPA2}]
        if not points:
            self._outcome, self._ready_at_ms = NO_ACCESS_POINT, world.awake_ms + SCAN_MS
            return
        point = points[0]
        by_key = point["security"] == WPA2 and self._key == point.get("key")
        self._outcome = GOT_ADDRESS if by_key or self._key == point["password"] else WRONG_PASSWORD
        steps = {
            "search": (self._channel != point["channel"]) * SCAN_MS // 2,
            "derive key": (len(self._key) < 64) * DERIVE_KEY_MS,
            "dhcp": (self.static is None and self._outcome == GOT_ADDRESS) * DHCP_MS,
        }
        world.record("steps", *sorted(step for step in steps if steps[step]))
        self._channel = point["channel"]
        self._ready_at_ms = world.awake_ms + ASSOCIATE_MS + sum(steps.values())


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
        if not on:
            modem.end_ppp()

    def connect(self, security=0, user=None, key=None):
        if not self._active:
            raise OSError("must be active")
        world.record("ppp", security, user, key)
        self._connect_called = True

    def isconnected(self):
        global online
        online = self._connect_called and modem.state["mode"] == "data"
        return online
