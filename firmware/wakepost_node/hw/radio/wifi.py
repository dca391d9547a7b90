"""Wi-Fi: joins the network that worked last time by the quickest way, and otherwise scans for any that it knows.

The quick way goes straight to the remembered access point and channel, gives the WPA2 key in place of the passphrase
that it is derived from, and reuses the address from DHCP. If any of that fails, the same wake joins in full.
"""

import struct
import time

import network

from wakepost_node import const
from wakepost_node.hw.link import Link

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_GOT_ADDRESS = const(1010)
_IDLE = const(1000)  # a status below this is ESP-IDF's reason for the last failure
# A first failure is often temporary, and remains the status while the driver retries and DHCP runs.
_RETRY_GRACE_MS = const(6000)
_NEVER = const(0xFFFFFFFF)
_DAY_S = const(86400)
# `radio_hint`: the network's index, the BSSID, the channel, the time before which the WPA2 key is not tried,
# the time of the DHCP lease, and its four addresses.
_HINT = ">B6sBII16s"
_HINT_BYTES = const(32)


class Wifi(Link):
    stops_radio = True
    _reused_lease = False

    async def join(self, timeout_ms: int) -> None:
        """`timeout_ms` applies to each network."""
        first: Any = self.settings.wifi
        self._networks = [first] + first.get("fallbacks", [])
        self._timeout_ms = timeout_ms
        self._wlan: Any = network.WLAN(network.STA_IF)
        self._wlan.active(True)
        self._wlan.config(reconnects=3)  # or it would try for ever
        self._uses_dhcp = True
        hint, self.radio_hint = self.radio_hint, b""
        if len(hint) != _HINT_BYTES or not self._join_quickly(hint):
            self._join_in_full(hint)

    async def open(self, timeout_ms: int) -> None:
        try:
            await super().open(timeout_ms)
        except OSError:
            if not self._reused_lease:
                raise
            # The router may have been replaced, or have given the address to another host.
            self._wlan.active(False)
            self._wlan.active(True)
            self._join_in_full(b"")
            await super().open(timeout_ms)

    async def leave(self) -> None:
        if self.radio_hint and not self._address:  # the broker did not answer, so the lease is in doubt
            self.radio_hint = self.radio_hint[:-16] + bytes(16)
        network.WLAN(network.STA_IF).active(False)

    def signal_dbm(self) -> int | None:
        try:
            return int(self._wlan.status("rssi"))
        except OSError:  # the access point has just gone
            return None

    def _join_quickly(self, hint: bytes) -> bool:
        index, bssid, channel, key_after_s, leased_s, lease = struct.unpack(_HINT, hint)
        wlan, options, now_s = self._wlan, self._networks[index], int(time.time())
        # DHCP itself renews at half the lease. A device that stays connected needs it running for that.
        self._reused_lease = (
            any(lease)
            and 0 <= now_s - leased_s < options.get("lease_s", 0) // 2
            and self.settings.mode == "sleep"
        )
        addresses = options.get("static")
        if self._reused_lease:
            addresses = ["%d.%d.%d.%d" % tuple(lease[start : start + 4]) for start in (0, 4, 8, 12)]
        self._set_addresses(addresses)
        key = options.get("wpa2_key") if now_s >= key_after_s else None
        # `connect` with arguments clears the channel, and nothing else sets the name and the key. A channel can be
        # set only between attempts. It is where the driver starts to look, so a wrong one is harmless.
        wlan.connect(options["ssid"], key or options.get("password", ""), bssid=bssid if any(bssid) else None)
        wlan.disconnect()
        try:
            wlan.config(channel=channel)
        except (OSError, RuntimeError):  # the driver was busy, and will scan every channel
            pass
        wlan.connect()
        if self._wait_for_address(self._timeout_ms // 2) != _GOT_ADDRESS:
            return False
        self._remember(index, bssid, key_after_s, leased_s if self._reused_lease else now_s)
        return True

    def _join_in_full(self, failed_hint: bytes) -> None:
        from wakepost_node.hw.radio.wifi_scan import candidates, describe

        wlan = self._wlan
        self._reused_lease, self.radio_hint = False, b""
        wlan.disconnect()
        failure = ""
        for index, bssid, takes_key in candidates(wlan.scan(), self._networks):
            options = self._networks[index]
            self._set_addresses(options.get("static"))
            wlan.connect(options["ssid"], options.get("password", ""), bssid=bssid if any(bssid) else None)
            status = self._wait_for_address(self._timeout_ms)
            if status == _GOT_ADDRESS:
                now_s = int(time.time())
                # If this access point has just failed the quick way, the key may be why.
                key_after_s = now_s + _DAY_S if failed_hint[:7] == bytes((index,)) + bssid else 0
                self._remember(index, bssid, key_after_s if takes_key else _NEVER, now_s)
                return
            wlan.disconnect()
            failure = failure or describe(status)
        raise OSError("Wi-Fi: " + failure)

    def _set_addresses(self, addresses: "list[str] | None") -> None:
        """None means DHCP, which raises if it is started twice."""
        if addresses or not self._uses_dhcp:
            self._wlan.ifconfig(addresses or "dhcp")
        self._uses_dhcp = not addresses

    def _wait_for_address(self, timeout_ms: int) -> int:
        """Returns the last status."""
        deadline_ms = self.ticks_ms() + timeout_ms
        # "Idle" can come between "connecting" and success, so only a fault or the deadline ends the wait.
        while (status := self._wlan.status()) != _GOT_ADDRESS:
            now_ms = self.ticks_ms()
            if status < _IDLE:
                deadline_ms = min(deadline_ms, now_ms + _RETRY_GRACE_MS)
            if now_ms >= deadline_ms:
                break
            self.pause()
        return int(status)

    def _remember(self, index: int, bssid: bytes, key_after_s: int, leased_s: int) -> None:
        lease = bytes([int(part) for part in ".".join(self._wlan.ifconfig()).split(".")])
        channel = self._wlan.config("channel")
        self.radio_hint = struct.pack(_HINT, index, bssid, channel, key_after_s, leased_s, lease)
