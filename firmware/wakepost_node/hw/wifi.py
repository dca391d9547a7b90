"""Wi-Fi. The access point's BSSID is remembered, which saves searching for it at each wake."""

import network

from wakepost_node import const
from wakepost_node.hw.link import Link

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_GOT_ADDRESS = const(1010)
_IDLE = const(1000)  # a status below this is ESP-IDF's reason for the last failure
_FAULTS = {
    15: "wrong password",  # as WPA2 shows it: the handshake times out
    200: "the access point went silent",
    201: "no access point",
    202: "wrong password",
    204: "wrong password",
    210: "the access point uses another kind of security",
    211: "the access point's security is too weak",
}
# A first failure is often temporary, and remains the status while the driver retries and DHCP runs.
_RETRY_GRACE_MS = const(6000)


class Wifi(Link):
    async def join(self, timeout_ms: int) -> None:
        options: Any = self.settings.wifi
        deadline_ms = self.ticks_ms() + timeout_ms
        if options.get("country"):
            network.country(options["country"])
        wlan: Any = network.WLAN(network.STA_IF)
        wlan.active(True)
        wlan.config(reconnects=3)  # or it would try for ever
        if options.get("static"):
            wlan.ifconfig(tuple(options["static"]))
        remembered, self.radio_hint = self.radio_hint, ""
        bssid = bytes.fromhex(remembered) or self._strongest(wlan, options["ssid"].encode())
        wlan.connect(options["ssid"], options.get("password", ""), bssid=bssid)

        # "Idle" can come between "connecting" and success, so only a fault or the deadline ends the wait.
        while (status := wlan.status()) != _GOT_ADDRESS:
            now_ms = self.ticks_ms()
            if now_ms >= deadline_ms:
                raise OSError("Wi-Fi: " + _FAULTS.get(status, "could not join (status %d)" % status))
            if status < _IDLE:
                deadline_ms = min(deadline_ms, now_ms + _RETRY_GRACE_MS)
            self.pause(10)
        self.radio_hint = bssid.hex() if bssid else ""

    async def leave(self) -> None:
        network.WLAN(network.STA_IF).active(False)

    def signal_dbm(self) -> int | None:
        try:
            return int(network.WLAN(network.STA_IF).status("rssi"))
        except OSError:  # the access point has just gone
            return None

    def _strongest(self, wlan: "Any", ssid: bytes) -> bytes | None:
        """The BSSID with the best signal, or None for a hidden network."""
        matches = [(each[3], each[1]) for each in wlan.scan() if each[0] == ssid]
        return bytes(max(matches)[1]) if matches else None
