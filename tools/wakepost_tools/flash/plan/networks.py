"""Translates between a device file's Wi-Fi networks and the firmware's settings for them."""

from hashlib import pbkdf2_hmac
from typing import Any

from msgspec import structs

from wakepost_tools.flash.plan.device_file import Network, set_keys

_KEY_DIGITS = 64  # A password of this length is already a key.


def network_table(network: Network) -> dict[str, Any]:
    """The network as a device file would give it."""
    table = set_keys(structs.replace(network, lease=None))
    if network.lease is not None:
        table["lease"] = f"{network.lease:.0f}s"
    if "fallbacks" in table:
        table["fallbacks"] = [network_table(each) for each in table["fallbacks"]]
    return table


def network_settings(network: Network) -> dict[str, Any]:
    """The network as the firmware takes it, with the WPA2 key that the board would otherwise derive at each wake."""
    values = set_keys(network)
    if lease := values.pop("lease", None):
        values["lease_s"] = int(lease)
    if network.password and len(password := network.password.encode()) < _KEY_DIGITS:
        # IEEE 802.11i
        values["wpa2_key"] = pbkdf2_hmac("sha1", password, network.ssid.encode(), 4096, 32).hex()
    if "fallbacks" in values:
        values["fallbacks"] = [network_settings(each) for each in values["fallbacks"]]
    return values


def stored_network_table(values: dict[str, Any]) -> dict[str, Any]:
    """A network in a board's settings, as a device file would give it."""
    table: dict[str, Any] = {key: values[key] for key in ("ssid", "static") if key in values}
    table["password"] = values.get("password", "")
    if "lease_s" in values:
        table["lease"] = f"{values['lease_s']}s"
    if "fallbacks" in values:
        table["fallbacks"] = [stored_network_table(each) for each in values["fallbacks"]]
    return table
