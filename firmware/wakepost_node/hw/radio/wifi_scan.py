"""Chooses among the access points of a scan, and names a failure to join. A routine wake does not load it."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

# WPA, WPA2 or both. Where WPA3 is offered the driver uses it, and that needs the passphrase.
_TAKES_KEY = (2, 3, 4)
_FAULTS = {
    15: "wrong password",  # as WPA2 shows it: the handshake times out
    200: "the access point went silent",
    201: "no access point",
    202: "wrong password",
    204: "wrong password",
    210: "the access point uses another kind of security",
    211: "the access point's security is too weak",
}


def candidates(scan: "list[Any]", networks: "list[dict[str, Any]]") -> list[tuple[int, bytes, bool]]:
    """For each network: its index, its strongest BSSID, and whether that may take a WPA2 key.

    Networks that the scan did not show come last, with a BSSID of zeros, since they may be hidden.
    """
    seen, unseen = [], []
    for index, options in enumerate(networks):
        matches = [(each[3], each[1], each[4]) for each in scan if each[0] == options["ssid"].encode()]
        if matches:
            _, bssid, security = max(matches)
            seen.append((index, bytes(bssid), security in _TAKES_KEY))
        else:
            unseen.append((index, bytes(6), True))
    return seen + unseen


def describe(status: int) -> str:
    return _FAULTS.get(status, "could not join (status %d)" % status)
